//! Single queries for pods, for callers that have no watch of them.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};
use plimsoll_core::{
    decide::{PodUsage, Snapshot},
    model::{Node, Pod, Resources},
};
use plimsoll_policy::InstallOptions;
use plimsoll_runtime::clock;

use crate::selectors::{bound_to, nominated_for};

/// Lists the unfinished pods that a field selector selects. The read is consistent, so it misses no
/// pod that was written before it.
pub(crate) async fn list_pods(client: &Client, field_selector: &str) -> Result<Vec<Pod>> {
    let params = ListParams::default().fields(field_selector);
    let pods = Api::<api::Pod>::all(client.clone()).list(&params).await?;
    Ok(pods.iter().filter_map(Pod::from_api).collect())
}

/// Lists the pods that a field selector selects from the API server's cache, which is cheap but may
/// lag.
pub async fn list_cached_pods(
    client: &Client,
    field_selector: &str,
) -> kube::Result<Vec<api::Pod>> {
    let params = ListParams::default().fields(field_selector).match_any();
    let pods = Api::all(client.clone()).list(&params).await?;
    Ok(pods.items)
}

/// Describes a node as far as the API server knows it. The snapshot has no readings of use.
pub async fn read_snapshot(
    client: &Client,
    node: Node,
    install_options: &InstallOptions,
) -> Result<Snapshot> {
    let nominated = list_cached_pods(client, &nominated_for(&node.name)).await?;
    let bound = list_cached_pods(client, &bound_to(&node.name)).await?;

    let mut pods = Vec::new();
    for pod in bound.iter().filter_map(Pod::from_api) {
        let pod = install_options.apply_overrides(pod);
        pods.push(PodUsage::unread(Arc::new(pod)));
    }

    Ok(Snapshot {
        now: clock::now(),
        wall: Timestamp::now(),
        pods,
        nominated: sum_requests(&nominated),
        static_cpu_manager: node.has_static_cpu_manager(),
        node,
        ..Snapshot::default()
    })
}

/// Sums the requests of the pods that have not finished.
pub(crate) fn sum_requests(pods: &[api::Pod]) -> Resources {
    let unfinished = pods.iter().filter_map(Pod::from_api);
    unfinished.map(|pod| pod.requests).sum()
}

pub fn is_ready(pod: &api::Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Whether the scheduler has tried the pod, and found no node for it.
pub fn is_unschedulable(pod: &api::Pod) -> bool {
    let reason = condition(pod, "PodScheduled").and_then(|scheduled| scheduled.reason.as_deref());
    reason == Some("Unschedulable")
}

fn condition<'a>(pod: &'a api::Pod, type_: &str) -> Option<&'a api::PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == type_)
}
