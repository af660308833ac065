//! Works out each policy's conversion from the nodes that it governs.

use std::collections::BTreeMap;

use plimsoll_core::{
    model::{Bytes, Millicores, Node, Resources},
    policy::{PodProtection, Source, Sourced},
};
use plimsoll_policy::{BatchNodes, Conversion};

type Offer<'a> = (&'a Node, Resources);

/// The policies that convert pods, each with its nodes' offers of batch resources.
#[derive(Default)]
pub(crate) struct BatchOffers<'a> {
    policies: BTreeMap<Source, (Conversion, Vec<Offer<'a>>)>,
    untainted_nodes: usize,
}

impl<'a> BatchOffers<'a> {
    /// Takes each node of the cluster, with the policy that governs it.
    pub(crate) fn add(&mut self, node: &'a Node, policy: Option<&Sourced<PodProtection>>) {
        self.untainted_nodes += usize::from(node.foreign_taints.is_empty());
        let Some(policy) = policy else { return };
        let Some(pods) = &policy.rule.conversion else {
            return;
        };

        let (_, offers) = self
            .policies
            .entry(policy.source.clone())
            .or_insert_with(|| {
                (
                    Conversion {
                        pods: pods.clone(),
                        observe: policy.observe,
                        nodes: None,
                    },
                    Vec::new(),
                )
            });
        if let Some(offer) = offer_of(node, policy.observe) {
            offers.push((node, offer));
        }
    }

    /// A policy whose nodes offer nothing has no conversion, since its pods could run nowhere.
    pub(crate) fn into_conversions(self) -> impl Iterator<Item = (Source, Option<Conversion>)> {
        self.policies
            .into_iter()
            .map(move |(source, (conversion, offers))| {
                let nodes = BatchNodes::of(&offers, self.untainted_nodes);
                (
                    source,
                    nodes.map(|nodes| Conversion {
                        nodes: Some(nodes),
                        ..conversion
                    }),
                )
            })
    }
}

/// A policy that only observes offers nothing, so the node's size stands in for its offer.
fn offer_of(node: &Node, observe: bool) -> Option<Resources> {
    if node.is_released() {
        return None;
    } else if observe {
        return Some(node.real.allocatable);
    }
    let batch = node.batch?;
    Some(Resources {
        cpu: Millicores(batch.cpu?),
        memory: Bytes(batch.memory?),
    })
}
