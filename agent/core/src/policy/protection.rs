//! The settings of the features that act on single pods, and not on the node as a whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Share};

/// The per-pod features that a policy turns on. Except for `slow_pods`, `None` means off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodProtection {
    pub burst: Option<BurstSettings>,
    pub cache_first: Option<CacheFirstSettings>,
    /// The pods whose requests become batch resources.
    pub conversion: Option<PodSelection>,
    pub starvation: Option<StarvationSettings>,
    /// `None` means the default settings.
    pub slow_pods: Option<SlowPodSettings>,
}

/// The settings for CPU burst, which lets a container spend the CPU limit that it left unused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BurstSettings {
    /// The largest burst, as a share of a container's quota.
    #[serde(rename = "share")]
    pub max_share: Share,
    /// The pods that get a burst without asking for it in an annotation.
    pub pods: Option<PodSelection>,
}

/// The settings for reclaiming the best-effort pods' page cache before anyone else's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheFirstSettings {
    /// The highest rate at which cache is reclaimed.
    pub bytes_per_second: Bytes,
}

/// The settings for finding batch pods that get too little CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StarvationSettings {
    /// A pod starves while it gets less than this share of its batch CPU request.
    pub below: Share,
    /// How long a pod must starve before it is reported.
    pub after: Duration,
    /// Whether the pod is also evicted.
    pub evict: bool,
}

/// The settings for the Event that a pod gets when it waits too long for a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlowPodSettings {
    /// The mean wait at which a pod is slow. `None` turns the Events off.
    pub mean_wait: Option<Duration>,
    /// How long a pod must be slow before it gets the Event.
    pub after: Duration,
}

impl Default for SlowPodSettings {
    fn default() -> Self {
        Self {
            mean_wait: Some(Duration::from_millis(5)),
            after: Duration::from_mins(5),
        }
    }
}

// A set of pods, chosen by namespace and labels. Its form is simple enough for an admission policy
// to evaluate. This type and the next are part of a CRD, where doc comments become descriptions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSelection {
    #[schemars(with = "Vec<String>")]
    pub namespaces: BTreeSet<String>,
    pub labels: Vec<LabelRequirement>,
}

impl PodSelection {
    /// Whether a pod is in the set. An empty list of namespaces matches all of them.
    pub fn selects(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        let namespace_matches = self.namespaces.is_empty() || self.namespaces.contains(namespace);
        let labels_match = self
            .labels
            .iter()
            .all(|requirement| requirement.matches(labels));
        namespace_matches && labels_match
    }
}

// A term of a label selector. It covers In and Exists and, when negated, NotIn and DoesNotExist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    pub key: String,
    /// Empty: any value.
    pub values: Vec<String>,
    pub negated: bool,
}

impl LabelRequirement {
    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let has_label = labels
            .get(&self.key)
            .is_some_and(|value| self.values.is_empty() || self.values.contains(value));
        if self.negated { !has_label } else { has_label }
    }
}
