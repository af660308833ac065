//! The schema of each kind's `status`.
//!
//! These types only generate the CRDs, in which their doc comments are the descriptions. The
//! controller writes each status as plain JSON.
#![expect(dead_code, reason = "these types exist to generate schemas from")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;

use crate::conversion::Conversion;

// The fields that every kind has.
/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct CommonStatus {
    /// The generation that the conditions describe.
    observed_generation: Option<i64>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Option<Vec<ConditionSchema>>,
}

// Kubernetes' standard condition, but requiring only the fields that Katalyst always writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct ConditionSchema {
    r#type: String,
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    status: String,
    reason: Option<String>,
    message: Option<String>,
    observed_generation: Option<i64>,
    last_transition_time: Option<Time>,
}

// The fields of every kind that selects nodes.
/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct MatchedNodesStatus {
    #[schemars(flatten)]
    common: CommonStatus,
    /// How many nodes the object governs.
    matched_nodes: Option<i64>,
}

// The status of a `ColocationPolicy`. Admission reads `conversion` to convert pods.
/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct ColocationStatus {
    #[schemars(flatten)]
    common: MatchedNodesStatus,
    conversion: Option<Conversion>,
}

// The status of an `OvercommitPolicy`.
/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct PoolStatus {
    #[schemars(flatten)]
    common: MatchedNodesStatus,
    /// Karpenter or ClusterAutoscaler, if one of them may remove the pool's nodes.
    autoscaler: Option<String>,
    /// The CPU ratio of an autoscaled pool. In a fixed pool each node has its own.
    cpu_ratio: Option<f64>,
    /// The memory ratio of an autoscaled pool.
    memory_ratio: Option<f64>,
    /// The CPU load that the pool aims at, after its reserve.
    cpu_target_percent: Option<f64>,
    /// The loss that the reserve covers: none, node or zone.
    survives: Option<String>,
}

// The status of a `NodeOvercommitConfig`.
/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct OvercommitStatus {
    #[schemars(flatten)]
    common: MatchedNodesStatus,
    /// The first 100 of the nodes that the object governs.
    matched_node_list: Option<Vec<String>>,
}

// The status of an `AdminQoSConfiguration`.
/// What Plimsoll made of the object, and the fields that Katalyst's controller writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct EvictionStatus {
    #[schemars(flatten)]
    common: MatchedNodesStatus,
    target_nodes: Option<i32>,
    canary_nodes: Option<i32>,
    updated_target_nodes: Option<i32>,
    updated_nodes: Option<i32>,
    collision_count: Option<i32>,
    current_hash: Option<String>,
}

// The status of a `KatalystCustomConfig`.
/// What Plimsoll made of the object, and the fields that Katalyst's controller writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct AllowListStatus {
    #[schemars(flatten)]
    common: CommonStatus,
    invalid_target_config_list: Option<Vec<String>>,
}
