//! The keys of the annotations, labels and resources that Plimsoll reads and writes.
//!
//! Plimsoll understands the policies and annotations of Katalyst and Volcano, so some keys are
//! theirs. The keys of the taints are with [`Taint`](super::Taint).

pub mod objects;

use super::{PerResource, Resource, SizeField};

const KATALYST: &str = "katalyst.kubewharf.io";

// Annotations and labels of pods.

/// The annotation by which a pod's owner allows or forbids its eviction.
pub const EVICTABLE: &str = "katalyst.kubewharf.io/evictable";
/// The annotation with a pod's class in Katalyst, such as `reclaimed_cores`.
pub const KATALYST_QOS: &str = "katalyst.kubewharf.io/qos_level";
/// The annotation with a pod's class in Volcano, such as `BE`.
pub const VOLCANO_QOS: &str = "volcano.sh/qos-level";
/// The annotation by which a pod asks for CPU burst.
pub const CPU_BURST: &str = "plimsoll.dev/cpu-burst";
/// Names the policy that turned a pod's requests into batch resources.
pub const CONVERTED_BY: &str = "plimsoll.dev/batch-converted-by";
/// Names the policy that would have converted the pod, but only observes.
pub const WOULD_CONVERT: &str = "plimsoll.dev/batch-observed-by";
/// Marks a pod between the webhook's two passes.
pub const CONVERSION_PENDING: &str = "plimsoll.dev/batch-pending";
/// The label that says why a selected pod was not converted.
pub const NOT_CONVERTED: &str = "plimsoll.dev/batch-not-converted";
/// Holds what each container of a converted pod had asked for.
pub const ORIGINAL_RESOURCES: &str = "plimsoll.dev/original-resources";

// Annotations of Nodes.

/// Pauses the Node's agent, with any value but `false`.
pub const PAUSED: &str = "plimsoll.dev/paused";
/// Exempts the Node from one pause of the whole cluster.
pub const RESUMED: &str = "plimsoll.dev/resumed";
/// Makes the Node's agent follow no policy, and undo what it did.
pub const RELEASED: &str = "plimsoll.dev/released";
/// Holds the controller's request that the Node's agent move one pod.
pub const MOVE: &str = "plimsoll.dev/move";
/// Marks an amplified Node whose pods request more than its real size.
pub const OVERFULL: &str = "plimsoll.dev/overfull";
/// Holds a time until which the size guard lets through a report in which kubelet says that it is
/// Ready.
pub const REPORT_UNTIL: &str = "plimsoll.dev/allow-report-until";
/// Holds the taints for which a cordon stands in, while a DaemonSet gets its pod.
pub const SUSPENDED_TAINTS: &str = "plimsoll.dev/suspended-taints";
/// Marks that cordon as Plimsoll's own.
pub const CORDONED: &str = "plimsoll.dev/cordoned";
/// Has the value `static` while kubelet's CPU manager gives pods exclusive cores.
pub const CPU_MANAGER: &str = "plimsoll.dev/cpu-manager";
/// Katalyst's equivalent of [`CPU_MANAGER`].
pub const KATALYST_CPU_MANAGER: &str = "katalyst.kubewharf.io/overcommit_cpu_manager";
/// Marks the batch resources on the Node as Plimsoll's own.
pub const BATCH_OWNER: &str = "plimsoll.dev/batch";

// Labels of Nodes.

/// The label by which a `NodeOvercommitConfig` selects nodes.
pub const OVERCOMMIT_POOL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";

// Keys on other objects.

/// The label of the Leases that make up the eviction budget.
pub const BUDGET: &str = "plimsoll.dev/budget";
/// Holds, on Plimsoll's Namespace, the most real memory of any one node.
pub const LARGEST_REAL_MEMORY: &str = "plimsoll.dev/largest-real-memory";
/// Holds, on Plimsoll's Namespace, the most amplified memory of any one node.
pub const LARGEST_AMPLIFIED_MEMORY: &str = "plimsoll.dev/largest-amplified-memory";
/// Holds, on Plimsoll's Namespace, the [`NewNodeTable`](super::NewNodeTable).
pub const NEW_NODE_RATIOS: &str = "plimsoll.dev/new-node-ratios";

/// The extended resources in which a node offers its unused capacity to batch pods.
pub const BATCH: PerResource<&str> = PerResource {
    cpu: "kubernetes.io/batch-cpu",
    memory: "kubernetes.io/batch-memory",
};

/// The Node annotation that holds kubelet's own value of a status field.
pub fn original(field: SizeField, resource: Resource) -> String {
    format!("{KATALYST}/original_{}_{resource}", field.name())
}

/// The Node annotation that holds the amplified value, which admission copies into the status.
pub fn overcommit(field: SizeField, resource: Resource) -> String {
    format!("{KATALYST}/overcommit_{}_{resource}", field.name())
}

/// The Node annotation that holds the policy's static ratio.
pub fn static_ratio(resource: Resource) -> String {
    format!("{KATALYST}/{resource}_overcommit_ratio")
}

/// The Node annotation that holds the ratio that the current load allows.
pub fn realtime_ratio(resource: Resource) -> String {
    format!("{KATALYST}/realtime_{resource}_overcommit_ratio")
}

/// The Node annotation that holds the ratio that was predicted from history.
pub fn predicted_ratio(resource: Resource) -> String {
    format!("{KATALYST}/predict_{resource}_overcommit_ratio")
}

/// The Node annotation that holds the real allocatable for which the amplified values were
/// computed. It is also what marks a Node as amplified by Plimsoll.
pub fn computed_for(resource: Resource) -> String {
    format!("plimsoll.dev/computed-for-{resource}")
}
