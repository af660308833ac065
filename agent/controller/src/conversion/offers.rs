//! Works out each policy's conversion from the batch resources that its nodes offer.
//!
//! A converted pod can run only on a node that has batch resources, so a conversion describes those
//! nodes as well as the pods to convert.

use std::collections::BTreeMap;

use plimsoll_core::{
    model::{Bytes, Millicores, Node, Resources},
    policy::{PodProtection, Source, Sourced},
};
use plimsoll_policy::{BatchNodes, Conversion};

/// Collects the nodes' offers of batch resources, for each policy that converts pods.
#[derive(Default)]
pub(crate) struct BatchOffers<'a> {
    policies: BTreeMap<Source, ConvertingPolicy<'a>>,
    /// How many nodes of the whole cluster have no taint from anyone else.
    untainted_nodes: usize,
}

struct ConvertingPolicy<'a> {
    /// The conversion as the policy asks for it, with no nodes yet.
    conversion: Conversion,
    /// Each of the policy's nodes that offers batch resources, and how much.
    offers: Vec<(&'a Node, Resources)>,
}

impl<'a> BatchOffers<'a> {
    /// Adds a node, with the `ColocationPolicy` that governs it. Every node must be added.
    pub(crate) fn add(&mut self, node: &'a Node, policy: Option<&Sourced<PodProtection>>) {
        if node.foreign_taints.is_empty() {
            self.untainted_nodes += 1;
        }

        let Some(policy) = policy else {
            return;
        };
        let Some(pods) = &policy.rule.conversion else {
            return;
        };

        let entry = self.policies.entry(policy.source.clone());
        let converting = entry.or_insert_with(|| ConvertingPolicy {
            conversion: Conversion {
                pods: pods.clone(),
                observe: policy.observe,
                nodes: None,
            },
            offers: Vec::new(),
        });
        if let Some(offer) = offer_of(node, policy) {
            converting.offers.push((node, offer));
        }
    }

    /// Returns each policy's conversion. That is `None` for a policy whose nodes offer nothing,
    /// since its pods could run nowhere.
    pub(crate) fn into_conversions(self) -> BTreeMap<Source, Option<Conversion>> {
        let mut conversions = BTreeMap::new();
        for (source, policy) in self.policies {
            let nodes = BatchNodes::of(&policy.offers, self.untainted_nodes);
            let conversion = nodes.map(|nodes| Conversion {
                nodes: Some(nodes),
                ..policy.conversion
            });
            conversions.insert(source, conversion);
        }
        conversions
    }
}

fn offer_of(node: &Node, policy: &Sourced<PodProtection>) -> Option<Resources> {
    if node.is_released() {
        return None;
    }
    // A policy that only observes publishes no batch resources, so the node's size stands in.
    if policy.observe {
        return Some(node.real.allocatable);
    }

    let batch = node.batch?;
    Some(Resources {
        cpu: Millicores(batch.cpu?),
        memory: Bytes(batch.memory?),
    })
}
