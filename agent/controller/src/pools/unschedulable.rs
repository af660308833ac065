//! Looks for pods that fit on no node.
//!
//! The controller watches no pods, and cannot tell which pool an unscheduled one is meant for. So
//! any such pod in the cluster counts for every pool.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};
use plimsoll_core::decide::pool::UnschedulablePods;

/// How many unscheduled pods are read. A batch queue can hold many thousands.
const MAX_PODS_READ: u32 = 50;

pub(super) async fn find(client: &Client) -> Result<UnschedulablePods> {
    let unscheduled = ListParams::default()
        .fields("spec.nodeName=,status.phase=Pending")
        .limit(MAX_PODS_READ);
    let pods = Api::<api::Pod>::all(client.clone());

    let now = Timestamp::now();
    let mut found = UnschedulablePods::default();
    for pod in pods.list(&unscheduled).await? {
        if let Some(since) = unschedulable_since(&pod) {
            found.add(now.duration_since(since));
        }
    }
    Ok(found)
}

/// Returns `None` for a pod that the scheduler has not tried yet, as one behind a scheduling gate.
fn unschedulable_since(pod: &api::Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions.find(|condition| {
        condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable")
    })?;
    Some(condition.last_transition_time.as_ref()?.0)
}
