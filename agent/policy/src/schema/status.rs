//! The status of each kind. Only the schemas are needed here.
#![expect(dead_code, reason = "these types exist to generate schemas from")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;

use crate::conversion::Conversion;

/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The generation that the conditions describe.
    observed_generation: Option<i64>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Option<Vec<Condition>>,
}

// The standard condition, but with only the fields required that Katalyst always writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    status: String,
    reason: Option<String>,
    message: Option<String>,
    observed_generation: Option<i64>,
    last_transition_time: Option<Time>,
}

/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct Matching {
    #[schemars(flatten)]
    common: Status,
    /// How many nodes the object governs.
    matched_nodes: Option<i64>,
}

/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct Colocation {
    #[schemars(flatten)]
    common: Matching,
    conversion: Option<Conversion>,
}

/// What Plimsoll made of the object.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct Overcommit {
    #[schemars(flatten)]
    common: Matching,
    /// The first 100 of the nodes that the object governs.
    matched_node_list: Option<Vec<String>>,
}

/// What Plimsoll made of the object, and the fields that Katalyst's controller writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct Eviction {
    #[schemars(flatten)]
    common: Matching,
    target_nodes: Option<i32>,
    canary_nodes: Option<i32>,
    updated_target_nodes: Option<i32>,
    updated_nodes: Option<i32>,
    collision_count: Option<i32>,
    current_hash: Option<String>,
}

/// What Plimsoll made of the object, and the fields that Katalyst's controller writes.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
pub(crate) struct AllowList {
    #[schemars(flatten)]
    common: Status,
    invalid_target_config_list: Option<Vec<String>>,
}
