//! The names that Plimsoll reads and writes on Kubernetes objects.

use k8s_openapi::api::core::v1::NodeStatus;
use serde::{Deserialize, Serialize};

use super::{PerResource, Quantities, Resource};

const KATALYST: &str = "katalyst.kubewharf.io";

pub const EVICTABLE: &str = "katalyst.kubewharf.io/evictable";
pub const KATALYST_QOS: &str = "katalyst.kubewharf.io/qos_level";
/// The label by which a `NodeOvercommitConfig` selects nodes.
pub const OVERCOMMIT_POOL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
pub const VOLCANO_QOS: &str = "volcano.sh/qos-level";
pub const PAUSED: &str = "plimsoll.dev/paused";
/// A pod's wish for CPU burst.
pub const CPU_BURST: &str = "plimsoll.dev/cpu-burst";
/// The policy that turned a pod's requests into batch resources, or that only observes and would have.
pub const CONVERTED_BY: &str = "plimsoll.dev/batch-converted-by";
pub const WOULD_CONVERT: &str = "plimsoll.dev/batch-observed-by";
/// Marks a pod between the webhook's two passes.
pub const CONVERSION_PENDING: &str = "plimsoll.dev/batch-pending";
/// The label that says why a selected pod was not converted.
pub const NOT_CONVERTED: &str = "plimsoll.dev/batch-not-converted";
/// What each container of a converted pod had asked for.
pub const ORIGINAL_RESOURCES: &str = "plimsoll.dev/original-resources";
/// Exempts a Node from one pause of the whole cluster.
pub const RESUMED: &str = "plimsoll.dev/resumed";
/// The controller's request to a Node's agent to move one pod.
pub const MOVE: &str = "plimsoll.dev/move";
/// The label of the Leases that make up the eviction budget.
pub const BUDGET: &str = "plimsoll.dev/budget";
/// While a Node has it, its agent follows no policy, and undoes what it did.
pub const RELEASED: &str = "plimsoll.dev/released";
/// Marks an amplified Node whose pods request more than its real size.
pub const OVERFULL: &str = "plimsoll.dev/overfull";
/// Until this time, the size guard lets through a report in which kubelet says that it is Ready.
pub const REPORT_UNTIL: &str = "plimsoll.dev/allow-report-until";
/// On Plimsoll's Namespace: the most real memory, and the most amplified memory, of any one node.
pub const LARGEST_REAL_MEMORY: &str = "plimsoll.dev/largest-real-memory";
pub const LARGEST_AMPLIFIED_MEMORY: &str = "plimsoll.dev/largest-amplified-memory";
/// Holds the taints for which a cordon stands in, while a DaemonSet gets its pod.
pub const SUSPENDED_TAINTS: &str = "plimsoll.dev/suspended-taints";
/// Marks that cordon as Plimsoll's own.
pub const CORDONED: &str = "plimsoll.dev/cordoned";
/// Present, as `static`, while kubelet's CPU manager gives pods exclusive cores.
pub const CPU_MANAGER: &str = "plimsoll.dev/cpu-manager";
pub const KATALYST_CPU_MANAGER: &str = "katalyst.kubewharf.io/overcommit_cpu_manager";
/// Marks the batch resources on a Node as Plimsoll's own.
pub const BATCH_OWNER: &str = "plimsoll.dev/batch";
pub const BATCH: PerResource<&str> = PerResource {
    cpu: "kubernetes.io/batch-cpu",
    memory: "kubernetes.io/batch-memory",
};

pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";

/// The names that the chart gives its objects.
pub mod objects {
    pub const AGENT: &str = "plimsoll-agent";
    pub const CONTROLLER: &str = "plimsoll-controller";
    /// A Secret, a Service and the webhook's configuration.
    pub const WEBHOOK: &str = "plimsoll-webhook";
    pub const CONFINEMENT: &str = "plimsoll-confinement";
    /// The admission policy that guards the eviction budget.
    pub const BUDGET: &str = "plimsoll-budget";
    /// The admission policy that keeps a Node's real size from being stored.
    pub const SIZE_GUARD: &str = "plimsoll-size-guard";
    /// The admission policy that refuses to delete an overfull Node.
    pub const NODE_DELETION: &str = "plimsoll-node-deletion";
    /// The admission policy that refuses to delete Plimsoll while a Node is amplified.
    pub const REMOVAL: &str = "plimsoll-removal";
    /// The ConfigMap that pauses the cluster.
    pub const PAUSE: &str = "plimsoll-pause";
    /// Cluster Autoscaler's ConfigMap, which is its only dependable sign.
    pub const AUTOSCALER_STATUS: &str = "cluster-autoscaler-status";
    /// The ConfigMap in which the controller says whether Cluster Autoscaler runs.
    pub const AUTOSCALER: &str = "plimsoll-cluster-autoscaler";
    const POLICY: &str = "plimsoll-amplification";

    /// The admission policy that turns pods' requests into batch resources.
    pub const CONVERSION: &str = "plimsoll-batch";
    /// The admission policy that turns `batch-cpu` in cores into millicores.
    pub const BATCH_UNITS: &str = "plimsoll-batch-units";
    pub const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
    /// The version, kind and name of each object that may carry amplification to a Node.
    pub const ADMISSION: [(&str, &str, &str); 5] = [
        ("v1", "MutatingAdmissionPolicyBinding", POLICY),
        ("v1beta1", "MutatingAdmissionPolicyBinding", POLICY),
        ("v1", "MutatingAdmissionPolicy", POLICY),
        ("v1beta1", "MutatingAdmissionPolicy", POLICY),
        ("v1", "MutatingWebhookConfiguration", WEBHOOK),
    ];
}

/// The two maps of a Node's status that amplification changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Capacity,
    Allocatable,
}

impl Field {
    pub const ALL: [Self; 2] = [Self::Capacity, Self::Allocatable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Capacity => "capacity",
            Self::Allocatable => "allocatable",
        }
    }

    pub fn of(self, status: &NodeStatus) -> Option<&Quantities> {
        if self == Self::Capacity {
            status.capacity.as_ref()
        } else {
            status.allocatable.as_ref()
        }
    }
}

/// The annotation that holds kubelet's own value.
pub fn original(field: Field, resource: Resource) -> String {
    format!("{KATALYST}/original_{}_{resource}", field.name())
}

/// The annotation that admission copies into the status.
pub fn overcommit(field: Field, resource: Resource) -> String {
    format!("{KATALYST}/overcommit_{}_{resource}", field.name())
}

pub fn static_ratio(resource: Resource) -> String {
    format!("{KATALYST}/{resource}_overcommit_ratio")
}

pub fn realtime_ratio(resource: Resource) -> String {
    format!("{KATALYST}/realtime_{resource}_overcommit_ratio")
}

pub fn predicted_ratio(resource: Resource) -> String {
    format!("{KATALYST}/predict_{resource}_overcommit_ratio")
}

/// The annotation that holds the real allocatable for which the amplified values were computed.
/// It is also what marks a Node as amplified by Plimsoll.
pub fn computed_for(resource: Resource) -> String {
    format!("plimsoll.dev/computed-for-{resource}")
}

/// Plimsoll's taints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Taint {
    Load,
    CpuPressure,
    MemoryPressure,
    NumaPressure,
    OfflineEvicting,
    Busy,
}

macro_rules! autoscaler_key {
    ($name:literal) => {
        concat!(
            "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-",
            $name
        )
    };
}

impl Taint {
    pub const ALL: [Self; 6] = [
        Self::Load,
        Self::CpuPressure,
        Self::MemoryPressure,
        Self::NumaPressure,
        Self::OfflineEvicting,
        Self::Busy,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Load => "plimsoll.dev/load",
            Self::CpuPressure => "node.katalyst.kubewharf.io/SystemCPU",
            Self::MemoryPressure => "node.katalyst.kubewharf.io/MemoryPressure",
            Self::NumaPressure => "node.katalyst.kubewharf.io/NumaMemoryPressure",
            Self::OfflineEvicting => "volcano.sh/offline-job-evicting",
            Self::Busy => "plimsoll.dev/busy",
        }
    }

    pub fn effect(self) -> &'static str {
        if self == Self::Busy {
            "PreferNoSchedule"
        } else {
            "NoSchedule"
        }
    }

    /// The other keys are Katalyst's and Volcano's too.
    pub fn is_only_plimsolls(self) -> bool {
        matches!(self, Self::Load | Self::Busy)
    }

    pub fn key_in(self, keys: TaintKeys) -> &'static str {
        match (keys, self) {
            (TaintKeys::Usual, _) => self.key(),
            (_, Self::Load) => autoscaler_key!("load"),
            (_, Self::CpuPressure) => autoscaler_key!("cpu-pressure"),
            (_, Self::MemoryPressure) => autoscaler_key!("memory-pressure"),
            (_, Self::NumaPressure) => autoscaler_key!("numa-pressure"),
            (_, Self::OfflineEvicting) => autoscaler_key!("offline-evicting"),
            (_, Self::Busy) => autoscaler_key!("busy"),
        }
    }

    /// By either of its keys.
    pub fn from_key(key: &str) -> Option<Self> {
        let has = |taint: &Self| taint.key() == key || taint.key_in(TaintKeys::Autoscaler) == key;
        Self::ALL.into_iter().find(has)
    }
}

/// How the taints are spelt on a Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaintKeys {
    #[default]
    Usual,
    /// Under the prefix that Cluster Autoscaler leaves out of its model of a new node.
    Autoscaler,
}
