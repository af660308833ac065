//! Karpenter's `NodeOverlay`. It governs no node: it is for planning.

use std::collections::BTreeMap;

use kube::api::ApiResource;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Document, Requirement, api_resource,
    findings::{Findings, Other, Text},
    labels::is_qualified_name,
};
use plimsoll_core::model::quantity;

const MAX_REQUIREMENTS: usize = 100;
/// The standard resources, and those that Karpenter's AWS provider knows by itself.
const NOT_OVERLAID: [&str; 9] = [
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
pub(crate) struct Spec {
    /// What an instance type must all meet. An empty list matches every type.
    #[schemars(length(max = 100))]
    requirements: Vec<Requirement>,
    /// Replaces the price.
    #[schemars(with = "Option<String>", pattern(r"^[0-9]+(\.[0-9]+)?$"))]
    price: Option<Text>,
    /// A signed amount or percentage, such as +0.50 or -30%.
    #[schemars(
        with = "Option<String>",
        pattern(r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-[0-9]{1,2}(\.[0-9]+)?%|-100%)$")
    )]
    price_adjustment: Option<Text>,
    /// The higher weight wins. Left out, it counts as 0.
    #[schemars(range(min = 1, max = 10000))]
    weight: Option<i32>,
    /// Extended resources to add.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)",
        "message": "cpu, memory, ephemeral-storage and pods cannot be overlaid",
    }]))]
    capacity: Option<BTreeMap<String, Quantity>>,
    #[serde(flatten)]
    other: Other,
}

/// A quantity, such as 1 or 100Mi.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-int-or-string" = true))]
struct Quantity(#[schemars(with = "Value")] Text);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Price {
    Fixed(f64),
    Plus(f64),
    PlusPercent(f64),
}

impl Price {
    pub fn applied_to(self, base: f64) -> f64 {
        let price = match self {
            Self::Fixed(price) => price,
            Self::Plus(amount) => base + amount,
            Self::PlusPercent(percent) => base * (1.0 + percent / 100.0),
        };
        price.max(0.0)
    }

    fn adjustment(text: &str) -> Option<Self> {
        let (sign, rest) = text.split_at_checked(1)?;
        let (digits, percent) = rest
            .strip_suffix('%')
            .map_or((rest, false), |digits| (digits, true));
        let (whole, amount) = decimal(digits)?;
        match (sign, percent) {
            ("+", false) => Some(Self::Plus(amount)),
            ("-", false) => Some(Self::Plus(-amount)),
            ("+", true) => Some(Self::PlusPercent(amount)),
            ("-", true) if (1..=2).contains(&whole) || digits == "100" => {
                Some(Self::PlusPercent(-amount))
            }
            _ => None,
        }
    }
}

/// How many digits stand before the point, and the value.
fn decimal(text: &str) -> Option<(usize, f64)> {
    let plain = !text.ends_with('.') && text.bytes().all(|c| c.is_ascii_digit() || c == b'.');
    let value = text
        .parse()
        .ok()
        .filter(|value: &f64| plain && value.is_finite())?;
    Some((text.find('.').unwrap_or(text.len()), value))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overlay {
    pub name: String,
    pub origin: String,
    pub weight: i32,
    pub requirements: Vec<Requirement>,
    pub price: Option<Price>,
    /// Each resource's quantity, as it was written.
    pub capacity: BTreeMap<String, String>,
    /// With any, the overlay has no effect.
    pub errors: Vec<String>,
    pub not_acted_on: Vec<String>,
}

impl Overlay {
    pub const KIND: &str = api_resource::OVERLAY;

    pub fn api_resource() -> ApiResource {
        api_resource::overlay_resource()
    }

    /// The overlays among the documents, by name. Of two with one name the later counts.
    pub fn among(documents: &[Document]) -> Vec<Self> {
        let overlays = Document::of_kind(documents, Self::KIND).map(Self::read);
        let by_name: BTreeMap<_, _> = overlays.map(|it| (it.name.clone(), it)).collect();
        by_name.into_values().collect()
    }

    pub fn read(Document { origin, value }: &Document) -> Self {
        let (mut findings, version) = (Findings::default(), Self::api_resource().api_version);
        if value["apiVersion"] != version {
            findings.error("apiVersion", format!("write {version}"));
        }
        let name = Text::deserialize(&value["metadata"]["name"])
            .map(|name| name.0)
            .unwrap_or_default();
        if name.is_empty() {
            findings.error("metadata.name", "is missing; add one");
        }
        let spec: Option<Spec> = findings.decode("spec", &value["spec"]);
        let overlay = spec
            .map(|spec| spec.check(&mut findings))
            .unwrap_or_default();
        let Findings {
            errors,
            not_acted_on,
            ..
        } = findings;
        Self {
            name,
            origin: origin.clone(),
            errors,
            not_acted_on,
            ..overlay
        }
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.matches(labels))
    }
}

impl Spec {
    fn check(self, findings: &mut Findings) -> Overlay {
        findings.ignore("spec", &self.other);
        if self.requirements.len() > MAX_REQUIREMENTS {
            let problem = format!("has more than {MAX_REQUIREMENTS}; merge some");
            findings.error("spec.requirements", problem);
        }
        for (index, requirement) in self.requirements.iter().enumerate() {
            requirement.check(&format!("spec.requirements[{index}]"), findings);
        }
        let price = match (self.price, self.price_adjustment) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(("spec.price", "excludes priceAdjustment; remove one of them".into())),
            (Some(Text(text)), None) => match decimal(&text) {
                Some((1.., price)) => Ok(Some(Price::Fixed(price))),
                _ => Err(("spec.price", format!("{text:?} is no price; write it like \"0.25\""))),
            },
            (None, Some(Text(text))) => Price::adjustment(&text).map(Some).ok_or_else(|| {
                let fix = "write it in quotes and with a sign, like \"+0.50\" or \"-30%\", down to \"-100%\"";
                ("spec.priceAdjustment", format!("{text:?} is no adjustment; {fix}"))
            }),
        };
        let capacity: BTreeMap<_, _> = self
            .capacity
            .into_iter()
            .flatten()
            .map(|(name, amount)| (name, amount.0.0))
            .collect();
        for (name, amount) in &capacity {
            let path = format!("spec.capacity.{name}");
            if NOT_OVERLAID.contains(&name.as_str()) || !is_qualified_name(name) {
                let fix = "name an extended resource such as example.com/fuse";
                findings.error(&path, format!("cannot be overlaid; {fix}"));
            } else if let Err(problem) = quantity::count(amount) {
                findings.error(&path, problem);
            }
        }
        let weight = self
            .weight
            .map_or(0, |it| findings.within("spec.weight", it, 1..=10_000));
        let price = price
            .map_err(|(path, why)| findings.error(path, why))
            .unwrap_or_default();
        Overlay {
            weight,
            requirements: self.requirements,
            price,
            capacity,
            ..Overlay::default()
        }
    }
}
