//! Karpenter's `NodeOverlay`. Only its schema is needed here.
#![expect(dead_code, reason = "these types exist to generate a schema from")]

use std::collections::BTreeMap;

use schemars::JsonSchema;

use crate::policy::findings::Other;

/// Changes the price or the extra capacity of the instance types that it matches.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", extend("x-kubernetes-validations" = [{
    "rule": "!has(self.price) || !has(self.priceAdjustment)",
    "message": "set price or priceAdjustment, not both",
}]))]
pub struct Spec {
    /// What an instance type must all meet. An empty list matches every type.
    #[schemars(length(max = 100))]
    requirements: Vec<Requirement>,
    /// Replaces the price.
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?$"))]
    price: Option<String>,
    /// A signed amount or percentage, such as +0.50 or -30%.
    #[schemars(pattern(
        r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-[0-9]{1,2}(\.[0-9]+)?%|-100%)$"
    ))]
    price_adjustment: Option<String>,
    /// The higher weight wins. Left out, it counts as 0.
    #[schemars(range(min = 1, max = 10000))]
    weight: Option<i32>,
    /// Extended resources to add.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)",
        "message": "cpu, memory, ephemeral-storage and pods cannot be overlaid",
    }]))]
    capacity: Option<BTreeMap<String, Quantity>>,
    #[schemars(flatten)]
    other: Other,
}

#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(self.operator in ['In', 'NotIn']) || (has(self.values) && size(self.values) > 0)",
        "message": "In and NotIn need at least one value",
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || \
            (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "a comparison needs exactly one whole number of at least 0",
    },
]))]
struct Requirement {
    #[schemars(length(max = 316))]
    key: String,
    operator: Operator,
    #[schemars(inner(length(max = 63)))]
    values: Option<Vec<String>>,
    #[schemars(flatten)]
    other: Other,
}

/// A quantity, such as 1 or 100Mi.
#[derive(JsonSchema)]
#[schemars(extend("x-kubernetes-int-or-string" = true))]
struct Quantity(serde_json::Value);

#[derive(JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}
