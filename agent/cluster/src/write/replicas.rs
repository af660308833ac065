//! Finds the other pods of a pod's workload, which an agent does not watch.

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};
use plimsoll_core::model::{Pod, Workload};

use crate::pods::is_ready;

/// The endings of the label keys whose values differ between the pods of one workload.
const PER_POD_LABEL_SUFFIXES: [&str; 3] = ["index", "pod-name", "replica-id"];
/// How many running replicas are looked at. A workload may have thousands, and each is large.
const MAX_REPLICAS_READ: u32 = 20;

/// The parameters that list the pods which have this pod's labels.
pub(super) fn with_labels_of(pod: &Pod) -> ListParams {
    let mut shared_labels = pod.labels.clone();
    shared_labels.retain(|key, _| {
        let mut suffixes = PER_POD_LABEL_SUFFIXES.iter();
        !suffixes.any(|suffix| key.ends_with(suffix))
    });
    ListParams::default().labels_from(&shared_labels.into_iter().collect())
}

/// Whether the pod's workload would keep serving without it. The answer may wrongly be no, but the
/// read is consistent, so it is never yes for a replica that has just been evicted.
pub(super) async fn has_other_ready_replica(client: &Client, pod: &Pod) -> Result<bool> {
    let params = with_labels_of(pod)
        .fields(&format!("status.phase=Running,metadata.name!={}", pod.name))
        .limit(MAX_REPLICAS_READ);
    let pods = Api::<api::Pod>::namespaced(client.clone(), &pod.namespace);

    let others = pods.list(&params).await?;
    Ok(others.iter().any(|other| {
        let is_terminating = other.metadata.deletion_timestamp.is_some();
        is_ready(other) && !is_terminating && Workload::of(other) == pod.workload
    }))
}
