//! The names of the objects that the Helm chart installs, and of others that Plimsoll looks up.

pub const AGENT: &str = "plimsoll-agent";
pub const CONTROLLER: &str = "plimsoll-controller";
/// The name of the webhook's Secret, its Service and its configuration.
pub const WEBHOOK: &str = "plimsoll-webhook";

// ConfigMaps.

/// The ConfigMap that pauses the cluster.
pub const PAUSE: &str = "plimsoll-pause";
/// Cluster Autoscaler's own ConfigMap, which is the only dependable sign that it runs.
pub const AUTOSCALER_STATUS: &str = "cluster-autoscaler-status";
/// The ConfigMap in which the controller says whether Cluster Autoscaler runs.
pub const AUTOSCALER: &str = "plimsoll-cluster-autoscaler";
/// The ConfigMap in which the controller publishes the state of each pool.
pub const POOLS: &str = "plimsoll-pools";
/// The ConfigMap in which the controller keeps each pool's history.
pub const POOL_HISTORY: &str = "plimsoll-pool-history";

// Admission policies.

/// The API group of admission policies and webhook configurations.
pub const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
/// The admission policy that restricts what Plimsoll's own components may write.
pub const CONFINEMENT: &str = "plimsoll-confinement";
/// The admission policy that guards the eviction budget.
pub const BUDGET: &str = "plimsoll-budget";
/// The admission policy that keeps a Node's real size from being stored.
pub const SIZE_GUARD: &str = "plimsoll-size-guard";
/// The admission policy that refuses to delete an overfull Node.
pub const NODE_DELETION: &str = "plimsoll-node-deletion";
/// The admission policy that refuses to delete Plimsoll while a Node is amplified.
pub const REMOVAL: &str = "plimsoll-removal";
/// The admission policy that turns pods' requests into batch resources.
pub const CONVERSION: &str = "plimsoll-batch";
/// The admission policy that turns `batch-cpu` in cores into millicores.
pub const BATCH_UNITS: &str = "plimsoll-batch-units";
/// The admission policy that amplifies a Node of an autoscaled pool as it is created.
pub const NEW_NODES: &str = "plimsoll-new-nodes";
/// The admission policy that copies the amplified size into a Node's status.
const AMPLIFICATION: &str = "plimsoll-amplification";

/// The API version, kind and name of each object that may carry amplification to a Node.
pub const ADMISSION: [(&str, &str, &str); 5] = [
    ("v1", "MutatingAdmissionPolicyBinding", AMPLIFICATION),
    ("v1beta1", "MutatingAdmissionPolicyBinding", AMPLIFICATION),
    ("v1", "MutatingAdmissionPolicy", AMPLIFICATION),
    ("v1beta1", "MutatingAdmissionPolicy", AMPLIFICATION),
    ("v1", "MutatingWebhookConfiguration", WEBHOOK),
];
