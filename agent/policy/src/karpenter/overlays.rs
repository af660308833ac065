//! Applies `NodeOverlay`s to offerings as Karpenter's controller does, conflicts included.
//!
//! Overlays are tried in order of precedence: the heaviest first, and of equal weights the later
//! name. Each is either accepted or rejected whole. The first accepted overlay that sets an
//! offering's price, or a resource of an instance type, wins, and adjustments never stack.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Serialize;

use super::labels::{Labels, label_or_empty};
use crate::{NodeRequirement, Overlay};
use plimsoll_core::model::names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE};

/// The result of [`apply_overlays`].
pub struct AppliedOverlays<'a> {
    /// The status of each overlay, sorted by name.
    pub statuses: Vec<OverlayStatus>,
    /// The effect on each offering, in the order of the offerings.
    pub effects: Vec<OverlayEffect<'a>>,
}

/// Whether an overlay was accepted, as its `Ready` condition reports it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OverlayStatus {
    pub name: String,
    pub ready: bool,
    pub reason: OverlayReason,
    pub message: String,
    /// How many offerings the overlay matches.
    pub offerings: usize,
}

/// The reason in an overlay's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum OverlayReason {
    Ready,
    /// Another overlay of the same weight sets the same price or resource.
    Conflict,
    /// The overlay is invalid.
    RuntimeValidation,
}

impl OverlayReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Conflict => "Conflict",
            Self::RuntimeValidation => "RuntimeValidation",
        }
    }
}

/// What the accepted overlays change about one offering.
#[derive(Clone, Debug)]
pub struct OverlayEffect<'a> {
    pub priced_by: Option<&'a Overlay>,
    /// Offerings that get their capacity from the same overlays share one map.
    pub capacity: Arc<AddedCapacity<'a>>,
}

impl OverlayEffect<'_> {
    /// The offering's price once the overlays are applied.
    pub fn price(&self, list_price: f64) -> f64 {
        match self.priced_by.and_then(|overlay| overlay.price) {
            Some(price) => price.applied_to(list_price),
            None => list_price,
        }
    }
}

/// The extended resources that overlays add to an instance type, by name.
pub type AddedCapacity<'a> = BTreeMap<&'a str, AddedResource<'a>>;

/// An extended resource that an overlay adds.
#[derive(Clone, Copy, Debug)]
pub struct AddedResource<'a> {
    /// The quantity, as the overlay writes it.
    pub quantity: &'a str,
    pub overlay: &'a Overlay,
}

/// Decides which overlays are accepted, and what they do to each offering.
pub fn apply_overlays<'overlays, 'labels>(
    overlays: &'overlays [Overlay],
    offerings: impl IntoIterator<Item = &'labels Labels>,
) -> AppliedOverlays<'overlays> {
    let offerings: Vec<_> = offerings.into_iter().collect();
    let mut matcher = OfferingMatcher::new(&offerings);
    let mut accepted = AcceptedOverlays::new(&offerings);

    let mut by_precedence: Vec<_> = overlays.iter().collect();
    by_precedence.sort_by_key(|overlay| Reverse((overlay.weight, &overlay.name)));

    let mut statuses = Vec::new();
    for overlay in by_precedence {
        if !overlay.errors.is_empty() {
            let errors = overlay.errors.join("; ");
            statuses.push(status(overlay, OverlayReason::RuntimeValidation, errors, 0));
            continue;
        }

        let matched = matcher.matching(&overlay.requirements);
        if let Some(conflict) = accepted.find_conflict(overlay, &matched) {
            statuses.push(status(
                overlay,
                OverlayReason::Conflict,
                conflict,
                matched.len(),
            ));
        } else {
            accepted.add(overlay, &matched);
            statuses.push(status(
                overlay,
                OverlayReason::Ready,
                String::new(),
                matched.len(),
            ));
        }
    }
    statuses.sort_by(|a, b| a.name.cmp(&b.name));

    AppliedOverlays {
        statuses,
        effects: accepted.effects(),
    }
}

fn status(
    overlay: &Overlay,
    reason: OverlayReason,
    message: String,
    offerings: usize,
) -> OverlayStatus {
    OverlayStatus {
        name: overlay.name.clone(),
        ready: reason == OverlayReason::Ready,
        reason,
        message,
        offerings,
    }
}

/// Finds the offerings that meet a set of requirements.
///
/// There are far more offerings than values of a label, so each requirement is evaluated once for
/// each distinct value.
struct OfferingMatcher<'a> {
    offerings: &'a [&'a Labels],
    values_by_key: HashMap<&'a str, LabelValues<'a>>,
}

impl<'a> OfferingMatcher<'a> {
    fn new(offerings: &'a [&'a Labels]) -> Self {
        Self {
            offerings,
            values_by_key: HashMap::new(),
        }
    }

    /// Returns the indexes of the offerings that meet every requirement.
    fn matching(&mut self, requirements: &'a [NodeRequirement]) -> Vec<usize> {
        let mut matched: Vec<_> = (0..self.offerings.len()).collect();
        for requirement in requirements {
            let values = self
                .values_by_key
                .entry(requirement.key())
                .or_insert_with(|| LabelValues::new(requirement.key(), self.offerings));

            let is_allowed: Vec<_> = values
                .distinct
                .iter()
                .map(|value| requirement.allows(*value))
                .collect();
            matched.retain(|offering| is_allowed[values.index_by_offering[*offering]]);
        }
        matched
    }
}

/// The values that the offerings have for one label.
struct LabelValues<'a> {
    /// Each value once. `None` stands for the offerings that lack the label.
    distinct: Vec<Option<&'a str>>,
    /// The index in `distinct` of each offering's value.
    index_by_offering: Vec<usize>,
}

impl<'a> LabelValues<'a> {
    fn new(key: &str, offerings: &[&'a Labels]) -> Self {
        let mut distinct = Vec::new();
        let mut index_by_value = HashMap::new();
        let mut index_by_offering = Vec::new();

        for labels in offerings {
            let value = labels.get(key).map(String::as_str);
            let index = *index_by_value.entry(value).or_insert(distinct.len());
            if index == distinct.len() {
                distinct.push(value);
            }
            index_by_offering.push(index);
        }

        Self {
            distinct,
            index_by_offering,
        }
    }
}

/// The overlays that have been accepted so far, and what each applies to.
///
/// A price belongs to an offering. Capacity belongs to a *type*: an instance type within one
/// NodePool, with all its offerings.
struct AcceptedOverlays<'overlays, 'labels> {
    offerings: &'labels [&'labels Labels],
    type_by_offering: Vec<usize>,
    /// The accepted overlays, in order of precedence.
    overlays: Vec<&'overlays Overlay>,
    pricing_by_offering: Vec<Option<Pricing<'overlays>>>,
    /// The indexes in `overlays` of those that add capacity to each type.
    capacity_sources_by_type: Vec<Vec<usize>>,
}

/// The accepted overlays that set the price of one offering.
#[derive(Clone, Copy)]
struct Pricing<'a> {
    /// The first of them, whose price applies.
    winner: &'a Overlay,
    /// The last of them. It has the lowest weight, so a later overlay can tie only with that
    /// weight.
    latest: &'a Overlay,
}

impl<'overlays, 'labels> AcceptedOverlays<'overlays, 'labels> {
    fn new(offerings: &'labels [&'labels Labels]) -> Self {
        let mut type_indexes = HashMap::new();
        let mut type_by_offering = Vec::new();
        for labels in offerings {
            let pool = label_or_empty(labels, NODE_POOL);
            let instance_type = label_or_empty(labels, INSTANCE_TYPE);
            let next_index = type_indexes.len();
            let index = *type_indexes
                .entry((pool, instance_type))
                .or_insert(next_index);
            type_by_offering.push(index);
        }

        Self {
            offerings,
            type_by_offering,
            overlays: Vec::new(),
            pricing_by_offering: vec![None; offerings.len()],
            capacity_sources_by_type: vec![Vec::new(); type_indexes.len()],
        }
    }

    /// Describes the overlay's first conflict on the offerings that it matches, if it has one.
    fn find_conflict(&self, overlay: &Overlay, matched: &[usize]) -> Option<String> {
        matched.iter().find_map(|&offering| {
            self.price_conflict(overlay, offering)
                .or_else(|| self.capacity_conflict(overlay, offering))
        })
    }

    fn price_conflict(&self, overlay: &Overlay, offering: usize) -> Option<String> {
        let other = self.pricing_by_offering[offering]?.latest;
        if overlay.price.is_none() || other.weight != overlay.weight {
            return None;
        }
        Some(conflict_message(
            other,
            "the price",
            self.offerings[offering],
        ))
    }

    fn capacity_conflict(&self, overlay: &Overlay, offering: usize) -> Option<String> {
        // Karpenter compares only with the overlay that it accepted last, so of three with one
        // weight it can miss a conflict between the first and the third.
        let sources = &self.capacity_sources_by_type[self.type_by_offering[offering]];
        let other = self.overlays[*sources.last()?];
        if other.weight != overlay.weight {
            return None;
        }

        let mut resources = overlay.capacity.keys();
        let resource = resources.find(|name| other.capacity.contains_key(*name))?;
        Some(conflict_message(other, resource, self.offerings[offering]))
    }

    fn add(&mut self, overlay: &'overlays Overlay, matched: &[usize]) {
        let overlay_index = self.overlays.len();
        self.overlays.push(overlay);

        for &offering in matched {
            if overlay.price.is_some() {
                let pricing = &mut self.pricing_by_offering[offering];
                let winner = pricing.map_or(overlay, |earlier| earlier.winner);
                *pricing = Some(Pricing {
                    winner,
                    latest: overlay,
                });
            }

            // Capacity goes to the whole type if any of its offerings matches.
            let sources = &mut self.capacity_sources_by_type[self.type_by_offering[offering]];
            if !overlay.capacity.is_empty() && sources.last() != Some(&overlay_index) {
                sources.push(overlay_index);
            }
        }
    }

    fn effects(&self) -> Vec<OverlayEffect<'overlays>> {
        let mut capacity_by_sources = HashMap::new();
        let mut capacity_by_type = Vec::new();
        for sources in &self.capacity_sources_by_type {
            let capacity = capacity_by_sources
                .entry(sources)
                .or_insert_with(|| Arc::new(self.merge_capacity(sources)));
            capacity_by_type.push(Arc::clone(capacity));
        }

        self.pricing_by_offering
            .iter()
            .zip(&self.type_by_offering)
            .map(|(pricing, type_index)| OverlayEffect {
                priced_by: pricing.map(|pricing| pricing.winner),
                capacity: Arc::clone(&capacity_by_type[*type_index]),
            })
            .collect()
    }

    /// Takes each resource from the first of these overlays that sets it.
    fn merge_capacity(&self, sources: &[usize]) -> AddedCapacity<'overlays> {
        let mut capacity = AddedCapacity::new();
        for &source in sources {
            let overlay = self.overlays[source];
            for (name, quantity) in &overlay.capacity {
                capacity
                    .entry(name)
                    .or_insert(AddedResource { quantity, overlay });
            }
        }
        capacity
    }
}

fn conflict_message(other: &Overlay, property: &str, offering: &Labels) -> String {
    format!(
        "conflict with overlay {}, which has the same weight and also sets {property} of {}; \
         change one weight",
        other.name,
        describe_offering(offering)
    )
}

/// Names an offering, as in "m5.large spot us-east-1a".
fn describe_offering(labels: &Labels) -> String {
    let parts: Vec<_> = [INSTANCE_TYPE, CAPACITY_TYPE, ZONE, NODE_POOL]
        .into_iter()
        .map(|key| label_or_empty(labels, key))
        .filter(|value| !value.is_empty())
        .collect();
    parts.join(" ")
}
