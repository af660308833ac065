//! The parts of a Kubernetes Pod that decisions need.
//!
//! A whole Pod is large, so each is reduced to a [`Pod`] as soon as it has been parsed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{
    BatchConversion, BatchPod, BurstRequest, Bytes, DoNotEvict, PodUid, Qos, Resources, Workload,
    burst, eviction, metadata::MetadataExt, names, other_agent, qos, requests,
};

/// The priority of `system-cluster-critical`. That of `system-node-critical` is above it.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// The annotation of a mirror pod. It holds the static pod's own UID, which names its cgroup.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// An unfinished pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: PodUid,
    /// The UID that names the pod's cgroup. It differs from `uid` for a static pod.
    pub cgroup_uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub workload: Workload,
    /// The name of the DaemonSet that owns the pod.
    pub daemon_set: Option<String>,

    /// When kubelet accepted the pod, or `None` if it has yet to.
    pub started: Option<Timestamp>,
    /// When the grace period ends, if the pod is terminating.
    pub termination_deadline: Option<Timestamp>,

    pub qos: Qos,
    pub priority: i32,
    /// The pod's requests, as the scheduler counts them.
    pub requests: Resources,
    /// Kubelet's static CPU manager would give the pod cores of its own.
    pub wants_whole_cores: bool,
    /// The pod's batch resources, if it names any.
    pub batch: Option<BatchPod>,
    /// Whether the pod's requests became batch resources when it was created.
    pub batch_conversion: Option<BatchConversion>,
    /// What the pod's annotations say about CPU burst.
    pub burst_request: Option<BurstRequest>,
    /// Kubelet has yet to lower one of the pod's CPU limits.
    pub cpu_limit_is_shrinking: bool,

    /// The pod is the API server's mirror of a static pod.
    pub mirror: bool,
    /// The pod has one of the system's priority classes.
    pub critical: bool,
    /// The pod is annotated with Katalyst's class for system pods, in a namespace that allows it.
    pub system_cores: bool,
    /// The pod is annotated with `reclaimed_cores`, Katalyst's class below all others.
    pub reclaimed: bool,
    /// The pod is annotated with Volcano's best-effort class.
    pub volcano_best_effort: bool,
    /// The pod is another project's agent, which amplifies or throttles the node.
    pub is_other_agent: bool,

    /// The pod's owner has allowed its eviction with [`names::EVICTABLE`].
    pub declared_evictable: bool,
    /// The reason, if any, why the pod must not be evicted.
    pub do_not_evict: Option<DoNotEvict>,
    /// An eviction would lose the data in an `emptyDir` on disk.
    pub has_local_data: bool,
    /// The node's policy reserves the pod's whole request for it, and forbids its eviction. The Pod
    /// object does not show this: see `NodePolicy::mark_if_reserved`.
    pub reserved: bool,
}

impl Pod {
    /// Returns `None` for a finished pod, which holds no resources.
    pub fn from_api(pod: &api::Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let status = pod.status.as_ref();
        if status.is_some_and(is_finished) {
            return None;
        }

        let uid = PodUid(pod.metadata.uid.clone().unwrap_or_else(|| pod.name_any()));
        let static_pod_uid = pod.annotation(MIRROR_ANNOTATION);
        let cgroup_uid = match static_pod_uid {
            Some(static_pod_uid) => PodUid(static_pod_uid.to_owned()),
            None => uid.clone(),
        };

        let daemon_set = owning_daemon_set(pod);
        let start_time = status.and_then(|status| status.start_time.as_ref());
        let deletion_time = pod.metadata.deletion_timestamp.as_ref();
        let katalyst_class = pod.annotation(names::KATALYST_QOS);

        Some(Self {
            uid,
            cgroup_uid,
            namespace: pod.namespace_or_default(),
            name: pod.name_any(),
            labels: pod.labels().clone(),
            workload: Workload::of(pod),
            daemon_set: daemon_set.map(str::to_owned),

            started: start_time.map(|time| time.0),
            termination_deadline: deletion_time.map(|time| time.0),

            qos: Qos::of(spec, status),
            priority: spec.priority.unwrap_or(0),
            requests: requests::pod_requests(spec, status),
            wants_whole_cores: qos::wants_whole_cores(spec, status),
            batch: BatchPod::from_api(spec, status),
            batch_conversion: BatchConversion::from_annotations(pod.annotations()),
            burst_request: BurstRequest::from_annotations(pod.annotations()),
            cpu_limit_is_shrinking: status
                .is_some_and(|status| burst::cpu_limit_is_shrinking(spec, status)),

            mirror: static_pod_uid.is_some(),
            critical: has_critical_priority(spec),
            system_cores: katalyst_class == Some("system_cores"),
            reclaimed: katalyst_class == Some("reclaimed_cores"),
            volcano_best_effort: pod.annotation(names::VOLCANO_QOS) == Some("BE"),
            is_other_agent: daemon_set.is_some_and(|name| other_agent::is_other_agent(pod, name)),

            declared_evictable: eviction::is_declared_evictable(pod),
            do_not_evict: DoNotEvict::of(pod),
            has_local_data: eviction::has_local_data(pod),
            reserved: false,
        })
    }

    /// Returns `namespace/name`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether the pod is a system pod, by Kubernetes' marks or by its own annotation. Such a pod
    /// is itself kept out of the idle scheduling class.
    pub fn is_system(&self) -> bool {
        self.is_cluster_critical() || self.system_cores
    }

    /// Whether Kubernetes marks the pod as one that the cluster depends on. Only such a pod may
    /// change how its neighbours are governed, since anyone can write an annotation.
    pub fn is_cluster_critical(&self) -> bool {
        self.critical || self.mirror || self.namespace == "kube-system"
    }

    /// Whether the pod runs on capacity that online pods leave unused, by any project's convention.
    pub fn is_batch(&self) -> bool {
        self.batch.is_some() || self.reclaimed || self.volcano_best_effort
    }

    /// Whether the pod comes and goes with its node, as a DaemonSet's pod and a static pod do.
    pub fn is_per_node(&self) -> bool {
        self.daemon_set.is_some() || self.mirror
    }

    /// The memory that the pod has asked for, as ordinary or as batch memory.
    pub fn memory_request(&self) -> Bytes {
        match &self.batch {
            Some(batch) => self.requests.memory.max(batch.requests.memory),
            None => self.requests.memory,
        }
    }
}

/// Whether a scheduler is removing the pod to make way for another.
pub fn is_preempted(pod: &api::Pod) -> bool {
    let Some(status) = &pod.status else {
        return false;
    };
    let conditions = status.conditions.iter().flatten();
    conditions
        .filter_map(|condition| condition.reason.as_ref())
        .any(|reason| reason.starts_with("PreemptionBy"))
}

fn is_finished(status: &api::PodStatus) -> bool {
    matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
}

fn has_critical_priority(spec: &api::PodSpec) -> bool {
    let has_critical_class = matches!(
        spec.priority_class_name.as_deref(),
        Some("system-node-critical" | "system-cluster-critical")
    );
    has_critical_class || spec.priority.unwrap_or(0) >= CRITICAL_PRIORITY
}

/// Returns the name of the pod's DaemonSet. Any kind whose name ends in `DaemonSet` counts.
fn owning_daemon_set(pod: &api::Pod) -> Option<&str> {
    let mut owners = pod.owner_references().iter();
    let daemon_set = owners.find(|owner| owner.kind.ends_with("DaemonSet"))?;
    Some(&daemon_set.name)
}
