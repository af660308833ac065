//! A summary of the nodes that offer batch resources.
//!
//! A converted pod can run only on such a node, so admission must know that one of them suits it.
//! An admission policy cannot list nodes. The controller therefore publishes this summary in the
//! policy's status, in a form that is plain enough for CEL.

use std::{cmp::Reverse, collections::BTreeSet};

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{Bytes, ForeignTaint, Millicores, Node, Resources};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The number of leading bits to which an offer is rounded. Every agent is sent each change of a
/// policy's status, so small changes of an offer must not show.
const SIGNIFICANT_BITS: u32 = 3;

// The taints and the amounts are all those of one real node. The doc comments are part of the CRD.
/// The nodes that offer batch resources. A pod that fits this can run on at least one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchNodes {
    /// The labels that all of them have, as key=value.
    #[schemars(with = "Vec<String>")]
    pub labels: BTreeSet<String>,
    /// The taints of the node with the fewest.
    pub taints: Vec<ForeignTaint>,
    /// The batch-cpu that this node publishes, rounded down.
    #[schemars(with = "i64")]
    pub cpu_millis: Millicores,
    /// The batch-memory that this node publishes, rounded down.
    #[schemars(with = "i64")]
    pub memory_bytes: Bytes,
    /// Whether every node that takes ordinary pods is among them.
    pub whole_cluster: bool,
}

impl BatchNodes {
    /// Summarizes the nodes in `offers`, each of which comes with the batch resources it offers.
    ///
    /// `untainted_nodes` is the number of nodes in the whole cluster that have no lasting taint.
    pub fn of(offers: &[(&Node, Resources)], untainted_nodes: usize) -> Option<Self> {
        // The node that stands for all is the one with the fewest taints, then the largest offer.
        let (best_node, best_offer) = offers.iter().max_by_key(|(node, offer)| {
            let offer_size = u128::from(offer.cpu.0) * u128::from(offer.memory.0);
            (Reverse(node.foreign_taints.len()), offer_size)
        })?;

        let mut common_labels = BTreeSet::new();
        for (key, value) in &best_node.labels {
            let is_on_every_node = offers
                .iter()
                .all(|(node, _)| node.labels.get(key) == Some(value));
            if is_on_every_node {
                common_labels.insert(format_label(key, value));
            }
        }

        let untainted_batch_nodes = offers
            .iter()
            .filter(|(node, _)| node.foreign_taints.is_empty())
            .count();

        Some(Self {
            labels: common_labels,
            taints: best_node.foreign_taints.clone(),
            cpu_millis: Millicores(round_down(best_offer.cpu.0)),
            memory_bytes: Bytes(round_down(best_offer.memory.0)),
            whole_cluster: untainted_batch_nodes == untainted_nodes,
        })
    }

    /// Whether all the nodes match the pod's `nodeSelector`.
    pub(super) fn match_node_selector(&self, spec: &api::PodSpec) -> bool {
        let mut required_labels = spec.node_selector.iter().flatten();
        required_labels.all(|(key, value)| self.labels.contains(&format_label(key, value)))
    }

    pub(super) fn are_tolerated_by(&self, spec: &api::PodSpec) -> bool {
        let tolerations = spec.tolerations.as_deref().unwrap_or_default();
        self.taints.iter().all(|taint| {
            tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
        })
    }

    pub(super) fn can_fit(&self, requests: Resources) -> bool {
        requests.fits_within(Resources {
            cpu: self.cpu_millis,
            memory: self.memory_bytes,
        })
    }
}

fn format_label(key: &str, value: &str) -> String {
    format!("{key}={value}")
}

fn tolerates(toleration: &api::Toleration, taint: &ForeignTaint) -> bool {
    let key = toleration.key.as_deref().unwrap_or_default();
    let key_matches = key.is_empty() || key == taint.key;

    let effect = toleration.effect.as_deref().unwrap_or_default();
    let effect_matches = effect.is_empty() || effect == taint.effect;

    let value_matches = match toleration.operator.as_deref().unwrap_or("Equal") {
        "Exists" => true,
        "Equal" => toleration.value.as_deref().unwrap_or_default() == taint.value,
        // The numeric operators count as no match, as they do in the admission policy.
        _ => false,
    };

    key_matches && effect_matches && value_matches
}

/// Clears all but the leading [`SIGNIFICANT_BITS`] of `amount`.
fn round_down(amount: u64) -> u64 {
    let used_bits = u64::BITS - amount.leading_zeros();
    let dropped_bits = used_bits.saturating_sub(SIGNIFICANT_BITS);
    (amount >> dropped_bits) << dropped_bits
}
