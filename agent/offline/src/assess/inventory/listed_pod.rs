//! What an assessment keeps of each pod that the API server lists.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::model::{Pod, names::BATCH, other_requests};
use plimsoll_scheduler::{PodConstraints, PodInfo, ResourceList};

use super::nodes::NodeIndex;
use crate::{
    assess::pool::{PoolHistory, ReplicaHistory},
    replay::PodTimeline,
};

/// A pod that the cluster still has, whether it is running or has finished.
pub(super) struct ListedPod {
    /// The pod as a replica, with an empty timeline.
    pub(super) replica: ReplicaHistory,
    /// The index of its node's pool, or `None` if that node is not assessed.
    pub(super) pool: Option<usize>,
    /// The time at which it started, or `None` if it has finished.
    pub(super) running_since: Option<Timestamp>,
}

impl ListedPod {
    /// Combines a pod's model with what only its API `object` and that object's `spec` hold.
    pub(super) fn new(
        pod: Pod,
        object: &api::Pod,
        spec: &api::PodSpec,
        phase: Option<&str>,
        node: Option<NodeIndex>,
    ) -> Self {
        let running_since = if matches!(phase, Some("Succeeded" | "Failed")) {
            None
        } else {
            let created = object.creation_timestamp().map(|time| time.0);
            Some(pod.started.or(created).unwrap_or(Timestamp::MIN))
        };

        let pinned_node = if pod.is_per_node() {
            node.map(|index| index.node)
        } else {
            None
        };

        let mut extended = other_requests(spec);
        extended.retain(|name, _| name != BATCH.cpu && name != BATCH.memory);
        let scheduling = PodInfo {
            requests: ResourceList::for_pod(pod.requests).with_extended(extended),
            constraints: Arc::new(PodConstraints::from_api(object)),
        };

        let replayed_pod = Pod {
            // A step is the mean of five minutes, by which time a pod is no longer young.
            started: Some(Timestamp::MIN),
            termination_deadline: None,
            labels: BTreeMap::new(),
            ..pod
        };

        Self {
            replica: ReplicaHistory {
                pod: Arc::new(replayed_pod),
                scheduling,
                timeline: PodTimeline::default(),
                pinned_node,
            },
            pool: node.map(|index| index.pool),
            running_since,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.replica.pod.name
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Adds a caveat to `pool` for each need of this pod that a trial's scheduler ignores.
    pub(super) fn remark_on_unmodelled_needs(&self, spec: &api::PodSpec, pool: &mut PoolHistory) {
        // A pinned pod is never scheduled.
        if self.replica.pinned_node.is_some() {
            return;
        }
        let workload = self.replica.pod.workload.to_string();

        let mut unmodelled = self
            .replica
            .scheduling
            .constraints
            .unsupported
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>();
        if has_volume_claim(spec) {
            unmodelled.push("where its volumes can go".into());
        }
        for need in unmodelled {
            let caveat = format!("{need} is not judged, and may need more nodes");
            pool.caveats.add(&workload, caveat);
        }

        if self.replica.pod.wants_whole_cores && !pool.static_cpu_manager {
            pool.caveats.add(
                &workload,
                "counts as sharing its cores; if kubelet gives it its own, add \
                 --static-cpu-manager",
            );
        }
    }
}

fn has_volume_claim(spec: &api::PodSpec) -> bool {
    let mut volumes = spec.volumes.iter().flatten();
    volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
}
