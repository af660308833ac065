//! Karpenter's kind `NodeOverlay`, which changes the price or capacity of instance types.
//!
//! An overlay governs no node, and so is no [`Policy`](super::Policy). The planning commands apply
//! overlays to their price lists.

use std::collections::BTreeMap;

use kube::api::ApiResource;
use plimsoll_core::model::quantity;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api_resource::{OVERLAY_KIND, overlay_resource},
    diagnostics::Diagnostics,
    document::Document,
    json::{LenientString, UnknownFields},
    labels::is_qualified_name,
    node_requirement::NodeRequirement,
};

const MAX_REQUIREMENTS: usize = 100;
/// The resources that an overlay may not add: the standard ones, and those that Karpenter's AWS
/// provider knows by itself.
const BUILT_IN_RESOURCES: [&str; 9] = [
    "cpu",
    "memory",
    "ephemeral-storage",
    "pods",
    "vpc.amazonaws.com/pod-eni",
    "vpc.amazonaws.com/efa",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "habana.ai/gaudi",
];

/// Changes the price or the extra capacity of the instance types that it matches.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.price) || !has(self.priceAdjustment)",
    "message": "set price or priceAdjustment, not both",
}]))]
pub(crate) struct NodeOverlaySpec {
    /// What an instance type must all meet. An empty list matches every type.
    #[schemars(length(max = 100))]
    requirements: Vec<NodeRequirement>,
    /// Replaces the price.
    #[schemars(with = "Option<String>", pattern(r"^[0-9]+(\.[0-9]+)?$"))]
    price: Option<LenientString>,
    /// A signed amount or percentage, such as +0.50 or -30%.
    #[schemars(
        with = "Option<String>",
        pattern(r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-[0-9]{1,2}(\.[0-9]+)?%|-100%)$")
    )]
    price_adjustment: Option<LenientString>,
    /// The higher weight wins. Left out, it counts as 0.
    #[schemars(range(min = 1, max = 10000))]
    weight: Option<i32>,
    /// Extended resources to add.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)",
        "message": "cpu, memory, ephemeral-storage and pods cannot be overlaid",
    }]))]
    capacity: Option<BTreeMap<String, CapacityQuantity>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// A quantity, such as 1 or 100Mi.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-int-or-string" = true))]
struct CapacityQuantity(#[schemars(with = "Value")] LenientString);

/// A parsed `NodeOverlay`, which may be invalid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    pub name: String,
    /// The source of the object as messages name it, which is usually the path of a file.
    pub origin: String,
    /// The overlay's precedence. The higher weight wins.
    pub weight: i32,
    pub requirements: Vec<NodeRequirement>,
    pub price: Option<PriceChange>,
    /// The quantity of each extended resource to add, as it was written.
    pub capacity: BTreeMap<String, String>,
    /// The reasons why the overlay is invalid. An overlay that has any has no effect.
    pub errors: Vec<String>,
    /// The paths of fields that are accepted and have no effect.
    pub not_acted_on: Vec<String>,
}

impl Overlay {
    pub const KIND: &str = OVERLAY_KIND;

    pub fn api_resource() -> ApiResource {
        overlay_resource()
    }

    /// Parses the overlays among `documents`, and orders them by name.
    ///
    /// If two have the same name, the later one counts.
    pub fn among(documents: &[Document]) -> Vec<Self> {
        let mut by_name = BTreeMap::new();
        for document in Document::of_kind(documents, Self::KIND) {
            let overlay = Self::read(document);
            by_name.insert(overlay.name.clone(), overlay);
        }
        by_name.into_values().collect()
    }

    /// Parses and validates one overlay. Any problems are in the result's `errors`.
    pub fn read(document: &Document) -> Self {
        let object = &document.value;
        let mut diagnostics = Diagnostics::default();

        let api_version = Self::api_resource().api_version;
        if object["apiVersion"] != api_version {
            diagnostics.error("apiVersion", format!("write {api_version}"));
        }

        let name = match LenientString::deserialize(&object["metadata"]["name"]) {
            Ok(LenientString(name)) => name,
            Err(_) => String::new(),
        };
        if name.is_empty() {
            diagnostics.error("metadata.name", "is missing; add one");
        }

        let from_spec = match diagnostics.deserialize::<NodeOverlaySpec>("spec", &object["spec"]) {
            Some(spec) => spec.parse(&mut diagnostics),
            None => Self::default(),
        };

        Self {
            name,
            origin: document.origin.clone(),
            errors: diagnostics.errors,
            not_acted_on: diagnostics.not_acted_on,
            ..from_spec
        }
    }

    /// Whether an instance type with these labels meets every requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.matches(labels))
    }
}

impl NodeOverlaySpec {
    /// Returns an overlay in which only the fields that come from the spec are set.
    fn parse(self, diagnostics: &mut Diagnostics) -> Overlay {
        diagnostics.record_unknown("spec", &self.unknown);

        if self.requirements.len() > MAX_REQUIREMENTS {
            let problem = format!("has more than {MAX_REQUIREMENTS}; merge some");
            diagnostics.error("spec.requirements", problem);
        }
        for (index, requirement) in self.requirements.iter().enumerate() {
            requirement.validate(&format!("spec.requirements[{index}]"), diagnostics);
        }

        let capacity = self.parse_capacity(diagnostics);
        let weight = match self.weight {
            Some(weight) => diagnostics.check_range("spec.weight", weight, 1..=10_000),
            None => 0,
        };
        let price = self.parse_price(diagnostics);

        Overlay {
            weight,
            requirements: self.requirements,
            price,
            capacity,
            ..Overlay::default()
        }
    }

    fn parse_capacity(&self, diagnostics: &mut Diagnostics) -> BTreeMap<String, String> {
        let mut capacity = BTreeMap::new();
        for (name, CapacityQuantity(LenientString(amount))) in self.capacity.iter().flatten() {
            let path = format!("spec.capacity.{name}");
            if BUILT_IN_RESOURCES.contains(&name.as_str()) || !is_qualified_name(name) {
                let hint = "name an extended resource such as example.com/fuse";
                diagnostics.error(&path, format!("cannot be overlaid; {hint}"));
            } else if let Err(problem) = quantity::count(amount) {
                diagnostics.error(&path, problem);
            }

            capacity.insert(name.clone(), amount.clone());
        }
        capacity
    }

    fn parse_price(&self, diagnostics: &mut Diagnostics) -> Option<PriceChange> {
        match (&self.price, &self.price_adjustment) {
            (None, None) => None,
            (Some(_), Some(_)) => {
                diagnostics.error("spec.price", "excludes priceAdjustment; remove one of them");
                None
            }
            (Some(LenientString(text)), None) => {
                let price = PriceChange::parse_fixed(text);
                if price.is_none() {
                    let problem = format!("invalid price {text:?}; write it like \"0.25\"");
                    diagnostics.error("spec.price", problem);
                }
                price
            }
            (None, Some(LenientString(text))) => {
                let adjustment = PriceChange::parse_adjustment(text);
                if adjustment.is_none() {
                    let hint = "write it in quotes and with a sign, like \"+0.50\" or \"-30%\", \
                                down to \"-100%\"";
                    let problem = format!("invalid adjustment {text:?}; {hint}");
                    diagnostics.error("spec.priceAdjustment", problem);
                }
                adjustment
            }
        }
    }
}

/// The change that an overlay makes to the price of an instance type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriceChange {
    /// Replaces the price.
    Fixed(f64),
    /// Adds an amount, which may be negative.
    Plus(f64),
    /// Adds a percentage of the price, which may be negative.
    PlusPercent(f64),
}

impl PriceChange {
    /// Returns the changed price, which is never below zero.
    pub fn applied_to(self, list_price: f64) -> f64 {
        let price = match self {
            Self::Fixed(price) => price,
            Self::Plus(amount) => list_price + amount,
            Self::PlusPercent(percent) => list_price * (1.0 + percent / 100.0),
        };
        price.max(0.0)
    }

    /// Parses `spec.price`, which needs a digit before any decimal point, as in the CRD's pattern.
    fn parse_fixed(text: &str) -> Option<Self> {
        if text.starts_with('.') {
            return None;
        }
        parse_decimal(text).map(Self::Fixed)
    }

    /// Parses `spec.priceAdjustment`, such as `+0.50` or `-30%`.
    fn parse_adjustment(text: &str) -> Option<Self> {
        let (sign, magnitude) = text.split_at_checked(1)?;

        match (sign, magnitude.strip_suffix('%')) {
            ("+", None) => Some(Self::Plus(parse_decimal(magnitude)?)),
            ("-", None) => Some(Self::Plus(-parse_decimal(magnitude)?)),
            ("+", Some(percent)) => Some(Self::PlusPercent(parse_decimal(percent)?)),
            ("-", Some(percent)) if is_valid_discount(percent) => {
                Some(Self::PlusPercent(-parse_decimal(percent)?))
            }
            _ => None,
        }
    }
}

/// Whether a percentage has one or two digits before any decimal point, or is exactly `100`.
fn is_valid_discount(percent: &str) -> bool {
    let integer_digits = percent.find('.').unwrap_or(percent.len());
    matches!(integer_digits, 1 | 2) || percent == "100"
}

/// Parses a decimal number that has no sign and no exponent, and does not end in a point.
fn parse_decimal(text: &str) -> Option<f64> {
    let is_plain = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    if !is_plain || text.ends_with('.') {
        return None;
    }
    text.parse().ok().filter(|value: &f64| value.is_finite())
}
