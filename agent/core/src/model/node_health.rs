//! The health of a node's kubelet, as far as the stored Node shows it.
//!
//! The size guard can refuse kubelet's status reports, so the agent needs to know whether they are
//! getting through.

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

        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        let heartbeat = ready.and_then(|ready| ready.last_heartbeat_time.as_ref());
        let boot_id = status.node_info.as_ref().map(|info| info.boot_id.clone());

        Self {
            ready: ready.is_some_and(|ready| ready.status == "True"),
            last_heartbeat: heartbeat.map(|time| time.0),
            boot_id: boot_id.filter(|id| !id.is_empty()),
        }
    }
}
