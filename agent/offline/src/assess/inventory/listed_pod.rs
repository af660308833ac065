//! What an assessment keeps of each pod that the API server lists.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;
use plimsoll_core::{
    decide::{EvictionCause, may_evict},
    model::{Pod, Qos, names::BATCH, other_requests},
    policy::EvictionScope,
};
use plimsoll_scheduler::{PodConstraints, PodInfo, ResourceList};

use super::nodes::ListedNode;
use crate::assess::history::{Confinement, PoolHistory};

/// A pod that the cluster still has, whether it is running or has finished.
pub(super) struct ListedPod {
    pub(super) pod: Arc<Pod>,
    pub(super) scheduling: PodInfo,
    pub(super) confinement: Confinement,
    pub(super) node_name: String,
    /// The time at which it started, or `None` if it has finished.
    pub(super) running_since: Option<Timestamp>,
}

impl ListedPod {
    /// Returns `None` for a pod that is on no node.
    pub(super) fn new<'a>(
        mut object: api::Pod,
        find_node: impl Fn(&str) -> Option<&'a ListedNode>,
    ) -> Option<Self> {
        // `Pod::from_api` rejects a finished pod by its phase, but here its past use counts.
        let phase = object
            .status
            .as_mut()
            .and_then(|status| status.phase.take());
        let mut pod = Pod::from_api(&object)?;
        let spec = object.spec.as_ref()?;
        let node_name = spec.node_name.clone()?;

        let running_since = if matches!(phase.as_deref(), Some("Succeeded" | "Failed")) {
            None
        } else {
            let created = object.creation_timestamp().map(|time| time.0);
            Some(pod.started.or(created).unwrap_or(Timestamp::MIN))
        };

        let mut extended = other_requests(spec);
        extended.retain(|name, _| name != BATCH.cpu && name != BATCH.memory);
        let scheduling = PodInfo {
            requests: ResourceList::for_pod(pod.requests).with_extended(extended),
            constraints: Arc::new(PodConstraints::from_api(&object)),
        };

        let confinement = match find_node(&node_name).and_then(|node| node.zone.clone()) {
            Some(zone) if has_volume_claim(spec) => Confinement::Zone(zone),
            Some(_) | None => Confinement::None,
        };

        // Kubelet ends a static pod's name with its node's.
        if pod.mirror
            && let Some(name) = pod.name.strip_suffix(&format!("-{node_name}"))
        {
            pod.workload.name = name.into();
        }
        // A step is the mean of five minutes, by which time a pod has warmed up.
        pod.started = Some(Timestamp::MIN);
        pod.termination_deadline = None;
        pod.labels = BTreeMap::new();

        Some(Self {
            pod: Arc::new(pod),
            scheduling,
            confinement,
            node_name,
            running_since,
        })
    }

    pub(super) fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Whether an `OvercommitPolicy` could evict the pod, if its workload has so many running.
    pub(super) fn is_movable(&self, running_pods: usize) -> bool {
        let pod = &self.pod;
        let scope = EvictionScope::Replicated;
        let has_other_replica = running_pods > 1 || !scope.needs_ready_replica(pod);

        may_evict(pod, scope, EvictionCause::Rebalance, Timestamp::MIN)
            && pod.workload.is_replicated()
            && has_other_replica
    }

    /// Adds a caveat to `pool` for each thing about this pod that a trial only assumes.
    pub(super) fn remark_on_assumptions(&self, pool: &mut PoolHistory) {
        if self.pod.is_per_node() {
            return;
        }
        let mut add = |caveat: &str| pool.caveats.add(self.pod.workload.to_string(), caveat);

        for need in &self.scheduling.constraints.unsupported {
            add(&format!("{need} is not judged, and may need more nodes"));
        }
        if self.confinement != Confinement::None {
            add("has a volume, and counts as able to move within its zone");
        }
        if self.pod.is_batch() && self.pod.qos == Qos::BestEffort {
            add("is batch work, so its CPU use is not counted; it gets less CPU on fewer nodes");
        }
        if self.pod.wants_whole_cores && !pool.static_cpu_manager {
            add(
                "is assumed to run on shared CPUs; if kubelet gives it exclusive cores, add \
                 --static-cpu-manager",
            );
        }
    }
}

fn has_volume_claim(spec: &api::PodSpec) -> bool {
    let mut volumes = spec.volumes.iter().flatten();
    volumes.any(|volume| volume.persistent_volume_claim.is_some())
}
