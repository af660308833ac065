//! Applies `NodeOverlay`s to offerings as Karpenter's controller does, conflicts included.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::catalog::{Labels, Offering};
use crate::{
    model::{
        names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE},
        quantity,
    },
    policy::Overlay,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub name: String,
    pub ready: bool,
    /// `Ready`, `Conflict` or `RuntimeValidation`.
    pub reason: &'static str,
    pub message: String,
    /// How many offerings it matches.
    pub offerings: usize,
}

/// What the overlays make of one offering.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effect<'a> {
    pub price: f64,
    pub priced_by: Option<&'a Overlay>,
    /// Each resource, and the overlay that gives it.
    pub capacity: BTreeMap<&'a str, &'a Overlay>,
}

/// The accepted overlays that touch one offering, heaviest first.
#[derive(Clone, Default)]
struct Claims<'a> {
    price: Vec<&'a Overlay>,
    capacity: Vec<&'a Overlay>,
}

impl Claims<'_> {
    /// Karpenter compares only with the overlay that it accepted last, so of three with one weight
    /// it can miss a clash of capacity between the first and the third.
    fn clash(&self, overlay: &Overlay, prices_it: bool) -> Option<(&str, String)> {
        let tied = |other: &&&Overlay| other.weight == overlay.weight;
        let on_price = self.price.last().filter(tied).filter(|_| prices_it);
        on_price.map(|other| (other.name.as_str(), "the price".into())).or_else(|| {
            let other = self.capacity.last().filter(tied)?;
            let shared = overlay.capacity.keys().find(|name| other.capacity.contains_key(*name))?;
            Some((&other.name, shared.clone()))
        })
    }
}

/// A verdict for each overlay, by name, and an effect for each offering.
pub fn apply<'a>(
    overlays: &'a [Overlay],
    offerings: &[Offering],
) -> (Vec<Verdict>, Vec<Effect<'a>>) {
    let mut types = BTreeMap::<_, Vec<usize>>::new();
    for (index, offering) in offerings.iter().enumerate() {
        let key = [NODE_POOL, INSTANCE_TYPE].map(|key| offering.label(key));
        types.entry(key).or_default().push(index);
    }
    let mut ordered: Vec<_> = overlays.iter().collect();
    ordered.sort_by_key(|overlay| Reverse((overlay.weight, &overlay.name)));

    let (mut claims, mut verdicts) = (vec![Claims::default(); offerings.len()], Vec::new());
    for overlay in ordered {
        let is_valid = overlay.errors.is_empty();
        let matches = |offering: &Offering| is_valid && overlay.matches(&offering.labels);
        let matched: Vec<_> = offerings.iter().map(matches).collect();
        // Capacity goes to the whole type if any of its offerings matches.
        let touched = types.values().filter(|it| it.iter().any(|index| matched[*index]));
        let touched = touched.flatten().copied();
        let prices = |index: usize| matched[index] && overlay.price.is_some();
        let conflict = touched.clone().filter(|index| matched[*index]).find_map(|index| {
            let (other, what) = claims[index].clash(overlay, prices(index))?;
            Some(format!(
                "conflict with overlay {other}, which has the same weight and also sets {what} of {}; change one weight",
                describe(&offerings[index])
            ))
        });
        let (reason, message) = match conflict {
            _ if !is_valid => ("RuntimeValidation", overlay.errors.join("; ")),
            Some(message) => ("Conflict", message),
            None => ("Ready", String::new()),
        };
        let (ready, offerings) =
            (reason == "Ready", matched.iter().filter(|matched| **matched).count());
        for index in touched.filter(|_| ready) {
            claims[index].price.extend(prices(index).then_some(overlay));
            claims[index].capacity.extend((!overlay.capacity.is_empty()).then_some(overlay));
        }
        verdicts.push(Verdict { name: overlay.name.clone(), ready, reason, message, offerings });
    }
    verdicts.sort_by(|a, b| a.name.cmp(&b.name));
    (verdicts, offerings.iter().zip(&claims).map(|(it, claims)| effect(it, claims)).collect())
}

fn effect<'a>(offering: &Offering, claims: &Claims<'a>) -> Effect<'a> {
    let priced_by = claims.price.first().copied();
    let price = priced_by.and_then(|overlay| overlay.price);
    let lightest_first = claims.capacity.iter().rev();
    Effect {
        price: price.map_or(offering.list_price, |price| price.applied_to(offering.list_price)),
        priced_by,
        capacity: lightest_first
            .flat_map(|overlay| overlay.capacity.keys().map(|name| (name.as_str(), *overlay)))
            .collect(),
    }
}

/// As in "m5.large spot us-east-1a".
pub fn describe(offering: &Offering) -> String {
    let parts = [INSTANCE_TYPE, CAPACITY_TYPE, ZONE, NODE_POOL].map(|key| offering.label(key));
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A node that exists, with its capacity.
pub struct RealNode {
    pub name: String,
    pub labels: Labels,
    pub capacity: BTreeMap<String, String>,
}

/// Warns of each resource that an overlay promises and real nodes lack, since pods that ask for it
/// would get a new node and stay pending.
pub fn broken_promises(overlays: &[Overlay], nodes: &[RealNode]) -> Vec<String> {
    let offerings: Vec<_> = nodes.iter().map(|node| of_node(&node.name, &node.labels)).collect();
    let count = |amount: Option<&String>| {
        amount.and_then(|amount| quantity::count(amount).ok()).unwrap_or(0)
    };
    let mut short = BTreeMap::<_, Vec<&str>>::new();
    for (node, effect) in nodes.iter().zip(apply(overlays, &offerings).1) {
        for (resource, overlay) in effect.capacity {
            let promised = overlay.capacity.get(resource);
            if count(node.capacity.get(resource)) < count(promised) {
                short.entry((&overlay.name, resource, promised)).or_default().push(&node.name);
            }
        }
    }
    let warnings = short.into_iter().map(|((overlay, resource, promised), nodes)| {
        format!(
            "overlay {overlay} promises {resource}={}, and {} of the nodes have less, such as {}; \
             an overlay creates nothing, so provide it by a device plugin or the node's set-up",
            promised.map_or("", String::as_str),
            nodes.len(),
            nodes[0]
        )
    });
    warnings.collect()
}

/// A node with no instance type is a type of its own.
pub fn of_node(name: &str, labels: &Labels) -> Offering {
    let mut offering =
        Offering::named(labels.get(INSTANCE_TYPE).map_or(name, String::as_str), "on-demand");
    offering.labels.extend(labels.clone());
    offering
}
