//! What the stored Node says of its kubelet.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

/// The parts of a Node's status that show whether kubelet's reports are being stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHealth {
    pub ready: bool,
    /// When kubelet sent the last report that was stored, by the node's clock.
    pub last_heartbeat: Option<Timestamp>,
    /// The kernel's boot ID in that report.
    pub boot_id: Option<String>,
}

impl NodeHealth {
    pub fn of(node: &api::Node) -> Self {
        let Some(status) = &node.status else {
            return Self::default();
        };
        let ready = status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == "Ready");
        let boot_id = status.node_info.as_ref().map(|info| info.boot_id.clone());
        Self {
            ready: ready.is_some_and(|ready| ready.status == "True"),
            last_heartbeat: ready.and_then(|ready| Some(ready.last_heartbeat_time.as_ref()?.0)),
            boot_id: boot_id.filter(|id| !id.is_empty()),
        }
    }
}
