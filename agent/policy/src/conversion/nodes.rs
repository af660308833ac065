//! Sums up the nodes that offer batch resources, in a form that an admission policy can evaluate.

use std::{cmp::Reverse, collections::BTreeSet};

use k8s_openapi::api::core::v1 as api;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use plimsoll_core::model::{Bytes, ForeignTaint, Millicores, Node, Resources};

/// Every agent is sent each change of a status, so an offer keeps only this many leading bits.
const SIGNIFICANT_BITS: u32 = 3;

/// The nodes that offer batch resources. A pod that fits this can run on at least one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchNodes {
    /// The labels that all of them have, as key=value.
    #[schemars(with = "Vec<String>")]
    pub labels: BTreeSet<String>,
    /// The taints of the node with the fewest.
    pub taints: Vec<ForeignTaint>,
    /// The batch-cpu that this node offers, rounded down.
    #[schemars(with = "i64")]
    pub cpu_millis: Millicores,
    /// The batch-memory that this node offers, rounded down.
    #[schemars(with = "i64")]
    pub memory_bytes: Bytes,
    /// Whether every node that takes ordinary pods is among them.
    pub whole_cluster: bool,
}

impl BatchNodes {
    /// Takes each node with its offer, and how many nodes of the cluster have no lasting taint.
    pub fn of(offers: &[(&Node, Resources)], untainted_nodes: usize) -> Option<Self> {
        let (roomiest, offer) = offers.iter().max_by_key(|(node, offer)| {
            let size = u128::from(offer.cpu.0) * u128::from(offer.memory.0);
            (Reverse(node.foreign_taints.len()), size)
        })?;

        let mut labels = BTreeSet::new();
        for (key, value) in &roomiest.labels {
            if offers
                .iter()
                .all(|(node, _)| node.labels.get(key) == Some(value))
            {
                labels.insert(format!("{key}={value}"));
            }
        }

        let untainted_offers = offers
            .iter()
            .filter(|(node, _)| node.foreign_taints.is_empty());
        Some(Self {
            labels,
            taints: roomiest.foreign_taints.clone(),
            cpu_millis: Millicores(round_down(offer.cpu.0)),
            memory_bytes: Bytes(round_down(offer.memory.0)),
            whole_cluster: untainted_offers.count() == untainted_nodes,
        })
    }

    pub(super) fn match_selector(&self, spec: &api::PodSpec) -> bool {
        let mut selector = spec.node_selector.iter().flatten();
        selector.all(|(key, value)| self.labels.contains(&format!("{key}={value}")))
    }

    pub(super) fn are_tolerated(&self, spec: &api::PodSpec) -> bool {
        let tolerations = spec.tolerations.as_deref().unwrap_or_default();
        self.taints
            .iter()
            .all(|taint| tolerations.iter().any(|each| tolerates(each, taint)))
    }

    pub(super) fn have_room_for(&self, requests: Resources) -> bool {
        requests.fits_within(Resources {
            cpu: self.cpu_millis,
            memory: self.memory_bytes,
        })
    }
}

/// The numeric operators count as no match, as in the admission policy.
fn tolerates(toleration: &api::Toleration, taint: &ForeignTaint) -> bool {
    let key = toleration.key.as_deref().unwrap_or_default();
    let effect = toleration.effect.as_deref().unwrap_or_default();
    let value_matches = match toleration.operator.as_deref().unwrap_or("Equal") {
        "Exists" => true,
        "Equal" => toleration.value.as_deref().unwrap_or_default() == taint.value,
        _ => false,
    };
    value_matches
        && (key.is_empty() || key == taint.key)
        && (effect.is_empty() || effect == taint.effect)
}

fn round_down(amount: u64) -> u64 {
    let dropped_bits = (u64::BITS - amount.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    amount >> dropped_bits << dropped_bits
}
