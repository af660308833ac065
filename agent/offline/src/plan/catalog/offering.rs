//! A machine on sale, with the labels that its provider and Karpenter would give its node.

use std::collections::BTreeMap;

use crate::plan::reservation::Machine;
use plimsoll_core::model::{
    Amount, Bytes, Millicores,
    names::{ARCH, CAPACITY_TYPE, INSTANCE_TYPE, ZONE},
};

pub const CAPACITY_TYPES: [&str; 2] = ["on-demand", "spot"];

/// Karpenter's prefix, and that of EKS Auto Mode.
const AWS: [&str; 2] = ["karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-"];
const AZURE: &str = "karpenter.azure.com/sku-";
/// The labels that only a spot node has, and their values.
const SPOT: [(&str, &str); 2] = [
    ("cloud.google.com/gke-spot", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

pub type Labels = BTreeMap<String, String>;

/// One way to buy one instance type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offering {
    pub labels: Labels,
    pub machine: Machine,
    pub gpus: Gpus,
    /// For an hour.
    pub list_price: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gpus {
    pub count: u64,
    /// Absent if neither the catalogue nor the type's name tells.
    pub maker: Option<Maker>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Nvidia,
    Amd,
    Habana,
    Aws,
}

impl Gpus {
    pub fn resource(self) -> &'static str {
        match self.maker.unwrap_or(Maker::Nvidia) {
            Maker::Nvidia => "nvidia.com/gpu",
            Maker::Amd => "amd.com/gpu",
            Maker::Habana => "habana.ai/gaudi",
            Maker::Aws => "aws.amazon.com/neuron",
        }
    }
}

impl Maker {
    /// By the words for its GPU, or else by the type's name.
    fn of(model: &str, name: &str) -> Option<Self> {
        let (model, name) = (model.to_lowercase(), name.to_lowercase());
        let says = |words: &[&str]| words.iter().any(|word| model.contains(word));
        let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let is_azures_amd = ["mi300", "v620", "v710"].iter().any(|it| name.contains(it))
            || (name.starts_with("standard_nv") && name.ends_with("as_v4"));
        Some(match () {
            () if says(&["nvidia", "tesla"]) => Self::Nvidia,
            () if says(&["amd", "radeon", "instinct"]) || begins(&["g4ad."]) || is_azures_amd => {
                Self::Amd
            }
            () if says(&["habana", "gaudi"]) || begins(&["dl1."]) => Self::Habana,
            () if says(&["inferentia", "trainium"]) || begins(&["inf", "trn"]) => Self::Aws,
            () if begins(&["standard_n", "a2-", "a3-", "a4", "g2-", "g4-"]) => Self::Nvidia,
            () if begins(&["g", "p"]) && name.contains('.') => Self::Nvidia,
            () => return None,
        })
    }
}

/// Whether an offering that lacks this label is known not to have it.
pub fn is_known_by_absence(key: &str) -> bool {
    let of_gpu = AWS
        .iter()
        .chain([&AZURE])
        .filter_map(|prefix| key.strip_prefix(prefix));
    of_gpu
        .into_iter()
        .any(|it| ["gpu-count", "gpu-manufacturer"].contains(&it))
        || SPOT.iter().any(|it| it.0 == key)
}

/// Of a node with these labels.
pub fn capacity_type(labels: &Labels) -> &'static str {
    let marks = [
        (CAPACITY_TYPE, "spot"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
    ];
    let is_spot = SPOT
        .iter()
        .chain(&marks)
        .any(|(key, value)| labels.get(*key).is_some_and(|it| it == value));
    CAPACITY_TYPES[usize::from(is_spot)]
}

/// One instance type, as any price list gives it.
#[derive(Default)]
pub(super) struct Listing<'a> {
    pub name: &'a str,
    pub cores: f64,
    pub mib: f64,
    /// By capacity type.
    pub prices: [Option<f64>; 2],
    pub arch: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub family: Option<&'a str>,
    pub generation: Option<u64>,
    pub gpus: u64,
    pub gpu_model: Option<&'a str>,
    pub max_pods: Option<u64>,
}

impl Listing<'_> {
    pub(super) fn offerings(&self) -> impl Iterator<Item = Offering> {
        let &Self {
            name,
            cores,
            mib,
            gpus,
            max_pods,
            ..
        } = self;
        let arch = self.arch.map(architecture);
        let machine = Machine {
            cpu: Millicores::from_f64(1000.0 * cores),
            nominal_memory: Bytes::from_f64(mib * f64::from(1 << 20)),
            max_pods,
            is_arm: arch.as_deref() == Some("arm64"),
            ..Machine::default()
        };
        let gpus = Gpus {
            count: gpus,
            maker: Maker::of(self.gpu_model.unwrap_or_default(), name),
        };
        let maker = format!("{:?}", gpus.maker.unwrap_or(Maker::Nvidia)).to_lowercase();
        let has_gpu = gpus.count > 0 && gpus.maker != Some(Maker::Aws);
        CAPACITY_TYPES
            .into_iter()
            .zip(self.prices)
            .filter_map(move |(capacity_type, price)| {
                let mut it = Offering {
                    machine,
                    gpus,
                    list_price: price?,
                    ..Offering::named(name, capacity_type)
                };
                it.set(ARCH, arch.as_ref());
                it.set(ZONE, self.zone);
                it.describe("family", self.family);
                it.describe("generation", self.generation);
                it.describe("cpu", Some(cores));
                it.describe("memory", Some(mib));
                it.describe("gpu-count", has_gpu.then_some(gpus.count));
                it.describe("gpu-manufacturer", has_gpu.then_some(&maker));
                Some(it)
            })
    }
}

/// As a node's label spells it.
fn architecture(text: &str) -> String {
    let text = text.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    match () {
        () if says(&["arm", "aarch64", "graviton", "ampere", "apple"]) => "arm64".into(),
        () if says(&["x86", "x64", "amd", "intel", "64-bit"]) => "amd64".into(),
        () => text,
    }
}

impl Offering {
    /// With the labels that follow from a name such as `m5.large`, `Standard_D4s_v5` or `n2-standard-4`.
    pub fn named(instance_type: &str, capacity_type: &str) -> Self {
        let mut it = Self::default();
        it.set(INSTANCE_TYPE, Some(instance_type));
        it.set(CAPACITY_TYPE, Some(capacity_type));
        it.set(
            "eks.amazonaws.com/capacityType",
            Some(capacity_type.replace('-', "_").to_uppercase()),
        );
        SPOT.iter()
            .for_each(|(key, value)| it.set(key, (capacity_type == "spot").then_some(value)));
        if let Some(sku) = instance_type.strip_prefix("Standard_") {
            it.describe("name", Some(instance_type));
            it.describe("family", sku.get(..1));
            it.describe(
                "version",
                Some(sku.rsplit_once("_v").map_or("1", |parts| parts.1)),
            );
        } else if let Some((family, size)) = instance_type.split_once('.') {
            it.describe("family", Some(family));
            it.describe("size", Some(size));
            it.describe(
                "category",
                family.split(|c: char| !c.is_ascii_alphabetic()).next(),
            );
            it.describe(
                "generation",
                family
                    .split(|c: char| !c.is_ascii_digit())
                    .find(|it| !it.is_empty()),
            );
        } else {
            it.set(
                "cloud.google.com/machine-family",
                instance_type.split_once('-').map(|parts| parts.0),
            );
        }
        it
    }

    /// Empty if it has no such label.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    fn set(&mut self, key: &str, value: Option<impl ToString>) {
        self.labels
            .extend(value.map(|value| (key.into(), value.to_string())));
    }

    /// Sets a label under each of its provider's prefixes.
    fn describe(&mut self, what: &str, value: Option<impl ToString>) {
        let is_azures = self.label(INSTANCE_TYPE).starts_with("Standard_");
        for prefix in AWS.iter().chain(is_azures.then_some(&AZURE)) {
            self.set(
                &format!("{prefix}{what}"),
                value.as_ref().map(ToString::to_string),
            );
        }
    }
}
