//! Applies `NodeOverlay`s to offerings as Karpenter's controller does, conflicts included.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Serialize;

use super::{
    catalog::{Labels, Offering},
    size::RealNode,
};
use plimsoll_core::model::{
    names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE},
    quantity,
};
use plimsoll_policy::Overlay;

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
    /// Offerings with the same overlays share this.
    pub capacity: Arc<Capacity<'a>>,
}

/// Each resource, its amount, and the overlay that gives it.
pub type Capacity<'a> = BTreeMap<&'a str, (&'a str, &'a Overlay)>;

/// The values of one label, so that a requirement is judged once for each value.
struct Values<'a> {
    distinct: Vec<Option<&'a str>>,
    /// For each offering, its value's place among those.
    places: Vec<usize>,
}

impl<'a> Values<'a> {
    fn of(key: &str, offerings: &'a [Offering]) -> Self {
        let (mut distinct, mut known) = (Vec::new(), HashMap::new());
        let places = offerings.iter().map(|offering| {
            let value = offering.labels.get(key).map(String::as_str);
            *known.entry(value).or_insert_with(|| {
                distinct.push(value);
                distinct.len() - 1
            })
        });
        Self {
            places: places.collect(),
            distinct,
        }
    }
}

/// A verdict for each overlay, by name, and an effect for each offering.
pub fn apply<'a>(
    overlays: &'a [Overlay],
    offerings: &[Offering],
) -> (Vec<Verdict>, Vec<Effect<'a>>) {
    let mut types = HashMap::new();
    let type_of = |offering: &'_ Offering| {
        let next = types.len();
        *types
            .entry([NODE_POOL, INSTANCE_TYPE].map(|key| offering.label(key).to_owned()))
            .or_insert(next)
    };
    let type_of: Vec<_> = offerings.iter().map(type_of).collect();
    let mut ordered: Vec<_> = overlays.iter().collect();
    ordered.sort_by_key(|overlay| Reverse((overlay.weight, &overlay.name)));

    // The first and the last accepted overlay that prices each offering, and all that give each type resources.
    let mut pricing = vec![None::<[&Overlay; 2]>; offerings.len()];
    let (mut giving, mut verdicts, mut labels) = (
        vec![Vec::<usize>::new(); types.len()],
        Vec::new(),
        HashMap::new(),
    );
    for (rank, &overlay) in ordered.iter().enumerate() {
        let mut matched =
            Vec::from_iter((0..offerings.len()).filter(|_| overlay.errors.is_empty()));
        for requirement in &overlay.requirements {
            let values = labels
                .entry(requirement.key())
                .or_insert_with(|| Values::of(requirement.key(), offerings));
            let allowed: Vec<_> = values
                .distinct
                .iter()
                .map(|value| requirement.allows(*value))
                .collect();
            matched.retain(|index| allowed[values.places[*index]]);
        }
        let tied = |other: &&Overlay| other.weight == overlay.weight;
        let conflict = matched.iter().find_map(|&index| {
            let on_price = pricing[index].map(|it| it[1]).filter(tied).filter(|_| overlay.price.is_some());
            // Karpenter compares only with the overlay that it accepted last, so of three with one
            // weight it can miss a clash of capacity between the first and the third.
            let (other, what) = on_price.map(|other| (other, "the price")).or_else(|| {
                let other = giving[type_of[index]].last().map(|rank| ordered[*rank]).filter(tied)?;
                Some((other, overlay.capacity.keys().find(|name| other.capacity.contains_key(*name))?))
            })?;
            Some(format!(
                "conflict with overlay {}, which has the same weight and also sets {what} of {}; change one weight",
                other.name,
                describe(&offerings[index])
            ))
        });
        let (reason, message) = match conflict {
            _ if !overlay.errors.is_empty() => ("RuntimeValidation", overlay.errors.join("; ")),
            Some(message) => ("Conflict", message),
            None => ("Ready", String::new()),
        };
        let ready = reason == "Ready";
        for &index in matched.iter().filter(|_| ready) {
            if overlay.price.is_some() {
                pricing[index].get_or_insert([overlay; 2])[1] = overlay;
            }
            // Capacity goes to the whole type if any of its offerings matches.
            let given = &mut giving[type_of[index]];
            given.extend(
                (!overlay.capacity.is_empty() && given.last() != Some(&rank)).then_some(rank),
            );
        }
        verdicts.push(Verdict {
            name: overlay.name.clone(),
            ready,
            reason,
            message,
            offerings: matched.len(),
        });
    }
    verdicts.sort_by(|a, b| a.name.cmp(&b.name));

    let mut shared = HashMap::new();
    let capacities = giving.iter().map(|ranks| {
        let given = ranks.iter().rev().flat_map(|rank| {
            ordered[*rank]
                .capacity
                .iter()
                .map(|(name, amount)| (name.as_str(), (amount.as_str(), ordered[*rank])))
        });
        shared
            .entry(ranks)
            .or_insert_with(|| Arc::new(given.collect::<Capacity>()))
            .clone()
    });
    let capacities: Vec<Arc<Capacity>> = capacities.collect();
    let effect = |(index, offering): (usize, &Offering)| {
        let priced_by = pricing[index].map(|it| it[0]);
        let price = priced_by
            .and_then(|it| it.price)
            .map_or(offering.list_price, |it| it.applied_to(offering.list_price));
        Effect {
            price,
            priced_by,
            capacity: capacities[type_of[index]].clone(),
        }
    };
    (verdicts, offerings.iter().enumerate().map(effect).collect())
}

/// As in "m5.large spot us-east-1a".
pub fn describe(offering: &Offering) -> String {
    let parts = [INSTANCE_TYPE, CAPACITY_TYPE, ZONE, NODE_POOL].map(|key| offering.label(key));
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Warns of each resource that an overlay promises and real nodes lack, since pods that ask for it
/// would get a new node and stay pending.
pub fn broken_promises(overlays: &[Overlay], nodes: &[RealNode]) -> Vec<String> {
    let offerings: Vec<_> = nodes
        .iter()
        .map(|node| of_node(&node.name, &node.labels))
        .collect();
    let mut short = BTreeMap::<_, Vec<&str>>::new();
    for (node, effect) in nodes.iter().zip(apply(overlays, &offerings).1) {
        for (&resource, &(promised, overlay)) in effect.capacity.iter() {
            if node.extended.get(resource).copied().unwrap_or(0)
                < quantity::count(promised).unwrap_or(0)
            {
                short
                    .entry((&overlay.name, resource, promised))
                    .or_default()
                    .push(&node.name);
            }
        }
    }
    let warnings = short.into_iter().map(|((overlay, resource, promised), nodes)| {
        format!(
            "overlay {overlay} promises {resource}={promised}, and {} of the nodes have less, such as {}; \
             an overlay creates nothing, so provide it by a device plugin or the node's set-up",
            nodes.len(),
            nodes[0]
        )
    });
    warnings.collect()
}

/// A node with no instance type is a type of its own.
pub fn of_node(name: &str, labels: &Labels) -> Offering {
    let mut offering = Offering::named(
        labels.get(INSTANCE_TYPE).map_or(name, String::as_str),
        "on-demand",
    );
    offering.labels.extend(labels.clone());
    offering
}
