//! What a policy does for single pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Share};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Protection {
    pub burst: Option<Bursting>,
    pub cache_first: Option<CacheFirst>,
    /// The pods whose requests become batch resources.
    pub conversion: Option<PodSelection>,
    pub starvation: Option<Starvation>,
    /// Absent: the default.
    pub slow_pods: Option<SlowPods>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bursting {
    /// The most, of a container's quota.
    pub share: Share,
    /// The pods that need not ask for themselves.
    pub pods: Option<PodSelection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheFirst {
    pub bytes_per_second: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Starvation {
    /// Of the pod's batch CPU request.
    pub below: Share,
    pub after: Duration,
    pub evict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlowPods {
    /// Absent: no pod is told.
    pub mean_wait: Option<Duration>,
    pub after: Duration,
}

impl Default for SlowPods {
    fn default() -> Self {
        Self {
            mean_wait: Some(Duration::from_millis(5)),
            after: Duration::from_mins(5),
        }
    }
}

// Plain enough for an admission policy to evaluate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSelection {
    #[schemars(with = "Vec<String>")]
    pub namespaces: BTreeSet<String>,
    pub labels: Vec<LabelTest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelTest {
    pub key: String,
    /// Empty: any value.
    pub values: Vec<String>,
    pub negated: bool,
}

impl PodSelection {
    /// With no namespaces it is for all of them.
    pub fn selects(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        let passes = |LabelTest {
                          key,
                          values,
                          negated,
                      }: &LabelTest| {
            labels
                .get(key)
                .is_some_and(|it| values.is_empty() || values.contains(it))
                != *negated
        };
        (self.namespaces.is_empty() || self.namespaces.contains(namespace))
            && self.labels.iter().all(passes)
    }
}
