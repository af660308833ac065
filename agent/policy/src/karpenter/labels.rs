//! The labels that Karpenter and the cloud providers give a node of some instance type.

use std::{collections::BTreeMap, fmt};

use plimsoll_core::model::names::{CAPACITY_TYPE, INSTANCE_TYPE};

/// The labels of a node, or of an offering.
pub type Labels = BTreeMap<String, String>;

/// The prefixes of the labels that describe an instance: Karpenter's, and that of EKS Auto Mode.
const AWS_PREFIXES: [&str; 2] = ["karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-"];
const AZURE_PREFIX: &str = "karpenter.azure.com/sku-";
/// The start of the name of every Azure instance type.
const AZURE_TYPE_PREFIX: &str = "Standard_";
const EKS_CAPACITY_TYPE: &str = "eks.amazonaws.com/capacityType";
const GKE_MACHINE_FAMILY: &str = "cloud.google.com/machine-family";

/// The keys and values of the labels that only a spot node has.
const SPOT_ONLY_LABELS: [(&str, &str); 5] = [
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
];

/// How an instance is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapacityType {
    OnDemand,
    Spot,
}

impl CapacityType {
    pub const ALL: [Self; 2] = [Self::OnDemand, Self::Spot];

    /// Reads the capacity type from a node's labels, by any provider's convention.
    pub fn of_node(labels: &Labels) -> Self {
        let has_label = |key: &str, value: &str| label_or_empty(labels, key) == value;
        let is_spot = has_label(CAPACITY_TYPE, Self::Spot.as_str())
            || has_label(EKS_CAPACITY_TYPE, Self::Spot.as_eks_str())
            || SPOT_ONLY_LABELS
                .iter()
                .any(|(key, value)| has_label(key, value));

        if is_spot { Self::Spot } else { Self::OnDemand }
    }

    /// The value of Karpenter's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
        }
    }

    fn as_eks_str(self) -> &'static str {
        match self {
            Self::OnDemand => "ON_DEMAND",
            Self::Spot => "SPOT",
        }
    }
}

impl fmt::Display for CapacityType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The value of a label, or an empty string if the label is missing.
pub fn label_or_empty<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

/// Derives the labels that follow from an instance type's name, such as `m5.large` on AWS,
/// `Standard_D4s_v5` on Azure or `n2-standard-4` on Google Cloud.
pub fn instance_labels(instance_type: &str, capacity_type: CapacityType) -> Labels {
    let mut labels = Labels::new();
    labels.insert(INSTANCE_TYPE.into(), instance_type.into());
    labels.insert(CAPACITY_TYPE.into(), capacity_type.as_str().into());
    labels.insert(EKS_CAPACITY_TYPE.into(), capacity_type.as_eks_str().into());
    if capacity_type == CapacityType::Spot {
        for (key, value) in SPOT_ONLY_LABELS {
            labels.insert(key.into(), value.into());
        }
    }

    if let Some(sku) = instance_type.strip_prefix(AZURE_TYPE_PREFIX) {
        set_instance_label(&mut labels, "name", instance_type);
        set_azure_labels(&mut labels, sku);
    } else if let Some((family, size)) = instance_type.split_once('.') {
        set_aws_labels(&mut labels, family, size);
    } else if let Some((family, _shape)) = instance_type.split_once('-') {
        labels.insert(GKE_MACHINE_FAMILY.into(), family.into());
    }
    labels
}

/// Sets the labels of a SKU such as `D4s_v5`, which has the family `D` and the version 5.
fn set_azure_labels(labels: &mut Labels, sku: &str) {
    if let Some(family) = sku.get(..1) {
        set_instance_label(labels, "family", family);
    }

    let version = sku
        .rsplit_once("_v")
        .map_or("1", |(_name, version)| version);
    set_instance_label(labels, "version", version);
}

/// Sets the labels of a family such as `m6i`, which has the category `m` and the generation 6.
fn set_aws_labels(labels: &mut Labels, family: &str, size: &str) {
    set_instance_label(labels, "family", family);
    set_instance_label(labels, "size", size);

    let category: String = family
        .chars()
        .take_while(char::is_ascii_alphabetic)
        .collect();
    set_instance_label(labels, "category", category);

    let mut digit_runs = family.split(|c: char| !c.is_ascii_digit());
    if let Some(generation) = digit_runs.find(|digits| !digits.is_empty()) {
        set_instance_label(labels, "generation", generation);
    }
}

/// Sets a label that describes the instance, such as its `family`, under AWS's prefixes. An Azure
/// instance type gets it under Azure's prefix too.
pub fn set_instance_label(labels: &mut Labels, property: &str, value: impl fmt::Display) {
    for prefix in AWS_PREFIXES {
        labels.insert(format!("{prefix}{property}"), value.to_string());
    }
    if label_or_empty(labels, INSTANCE_TYPE).starts_with(AZURE_TYPE_PREFIX) {
        labels.insert(format!("{AZURE_PREFIX}{property}"), value.to_string());
    }
}

/// Whether the node of an offering that lacks this label is certain to lack it too.
///
/// That is so for the labels of GPUs and of spot instances. Any other label that an offering lacks
/// may just be missing from the catalogue.
pub fn is_absent_unless_set(key: &str) -> bool {
    let describes_gpus = AWS_PREFIXES
        .iter()
        .chain([&AZURE_PREFIX])
        .filter_map(|prefix| key.strip_prefix(prefix))
        .any(|property| matches!(property, "gpu-count" | "gpu-manufacturer"));

    describes_gpus
        || SPOT_ONLY_LABELS
            .iter()
            .any(|(spot_key, _)| *spot_key == key)
}

/// Gives the labels of an existing node as an offering: its own, and those that follow from its
/// instance type. A node without an instance type counts as a type of its own.
pub fn node_as_offering(node_name: &str, node_labels: &Labels) -> Labels {
    let instance_type = node_labels
        .get(INSTANCE_TYPE)
        .map_or(node_name, String::as_str);

    let mut labels = instance_labels(instance_type, CapacityType::OnDemand);
    labels.extend(node_labels.clone());
    labels
}
