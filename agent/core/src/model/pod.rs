//! What decisions need to know of a pod.

use std::collections::BTreeMap;

use super::MetadataExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{
    BatchPod, BurstWish, Bytes, Converted, PodUid, Qos, Resources, Workload,
    eviction::{self, DoNotEvict},
    marks, names, other_agent, requests,
};

/// The priority of `system-cluster-critical`; `system-node-critical` is above it.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// Holds a static pod's own UID, which names its cgroup.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: PodUid,
    /// Differs from `uid` for a static pod.
    pub cgroup_uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub workload: Workload,
    pub qos: Qos,
    pub priority: i32,
    /// As the scheduler counts them.
    pub requests: Resources,
    /// Absent until kubelet has accepted the pod.
    pub started: Option<Timestamp>,
    pub daemon_set: Option<String>,
    pub mirror: bool,
    /// It has one of the system's priority classes.
    pub critical: bool,
    /// It is annotated with Katalyst's class for system pods, in a namespace where that counts.
    pub system_cores: bool,
    /// For a terminating pod, when its grace period ends.
    pub gone_by: Option<Timestamp>,
    /// Katalyst's class below all others.
    pub reclaimed: bool,
    pub labels: BTreeMap<String, String>,
    pub declared_evictable: bool,
    pub do_not_evict: Option<DoNotEvict>,
    /// An eviction would lose the data in an `emptyDir` on disk.
    pub has_local_data: bool,
    pub volcano_best_effort: bool,
    /// Kubelet's static CPU manager would give it cores of its own.
    pub wants_whole_cores: bool,
    pub batch: Option<BatchPod>,
    /// The pod is another project's agent, which amplifies or throttles the node.
    pub is_other_agent: bool,
    pub burst_request: Option<BurstWish>,
    /// Kubelet has yet to lower one of the pod's CPU limits.
    pub cpu_limit_is_shrinking: bool,
    /// Whether the pod's requests became batch resources when it was created.
    pub batch_conversion: Option<Converted>,
}

impl Pod {
    /// Absent for a finished pod, which holds nothing.
    pub fn from_api(pod: &api::Pod) -> Option<Self> {
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref());
        if matches!(
            status.and_then(|status| status.phase.as_deref()),
            Some("Succeeded" | "Failed")
        ) {
            return None;
        }
        let annotated = |key, value| {
            pod.annotations()
                .get(key)
                .is_some_and(|found| found == value)
        };
        let uid = PodUid(pod.metadata.uid.clone().unwrap_or_else(|| pod.name_any()));
        let mirror = pod.annotations().get(MIRROR);
        let qos = requests::qos(spec, status);
        let priority = spec.priority.unwrap_or(0);
        let class = spec.priority_class_name.as_deref();
        let daemon_set = (pod.owner_references().iter())
            .find(|owner| owner.kind.ends_with("DaemonSet"))
            .map(|owner| owner.name.clone());
        Some(Self {
            cgroup_uid: mirror.map_or_else(|| uid.clone(), |own| PodUid(own.clone())),
            uid,
            namespace: pod.namespace().unwrap_or_else(|| "default".into()),
            name: pod.name_any(),
            workload: Workload::of(pod),
            qos,
            priority,
            requests: requests::of(spec, status),
            started: status
                .and_then(|status| status.start_time.as_ref())
                .map(|time| time.0),
            is_other_agent: daemon_set
                .as_ref()
                .is_some_and(|owner| other_agent::is_other_agent(pod, owner)),
            daemon_set,
            mirror: mirror.is_some(),
            critical: priority >= CRITICAL_PRIORITY
                || matches!(
                    class,
                    Some("system-node-critical" | "system-cluster-critical")
                ),
            system_cores: annotated(names::KATALYST_QOS, "system_cores"),
            gone_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            reclaimed: annotated(names::KATALYST_QOS, "reclaimed_cores"),
            labels: pod.labels().clone(),
            declared_evictable: annotated(names::EVICTABLE, "true"),
            do_not_evict: DoNotEvict::of(pod),
            has_local_data: eviction::has_local_data(pod),
            volcano_best_effort: annotated(names::VOLCANO_QOS, "BE"),
            wants_whole_cores: qos == Qos::Guaranteed && requests::has_whole_cores(spec),
            batch: BatchPod::from_api(spec, status),
            burst_request: marks::burst_request(pod.annotations()),
            cpu_limit_is_shrinking: status.is_some_and(|status| marks::is_shrinking(spec, status)),
            batch_conversion: marks::batch_conversion(pod.annotations()),
        })
    }

    /// Whether the pod itself is kept out of the idle class.
    pub fn is_system(&self) -> bool {
        self.is_cluster_critical() || self.system_cores
    }

    /// Whether Kubernetes marks the pod as one that the cluster depends on. Only such a pod may
    /// change how its neighbours are governed, since anyone can write an annotation.
    pub fn is_cluster_critical(&self) -> bool {
        self.critical || self.mirror || self.namespace == "kube-system"
    }

    /// Whether the pod runs on room that online pods have left, in any project's spelling.
    pub fn is_batch(&self) -> bool {
        self.batch.is_some() || self.reclaimed || self.volcano_best_effort
    }

    /// The memory that the pod has asked for, as ordinary or as batch memory.
    pub fn memory_request(&self) -> Bytes {
        let batch = self.batch.as_ref().map(|batch| batch.held.memory);
        self.requests.memory.max(batch.unwrap_or_default())
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// Whether a scheduler is removing the pod to make room for another.
pub fn is_preempted(pod: &api::Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| {
        it.reason
            .as_ref()
            .is_some_and(|reason| reason.starts_with("PreemptionBy"))
    })
}
