//! What is done for single pods: CPU burst, whose cache goes first, and word of their waits.

pub(crate) mod burst;
mod cache;
mod waits;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::{burst::Burster, cache::Trimmer, waits::Waits};
use super::{
    input::ClusterView,
    reason::{Event, EventSubject},
};
use crate::model::BatchConversion;

type Notes = Vec<(Event, EventSubject)>;

#[derive(Default)]
pub(super) struct Protector {
    pub burst: Burster,
    pub cache: Trimmer,
    pub waits: Waits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodsStatus {
    /// How many pods ask for a burst that policy allows, and how many have one.
    pub burst_asked: usize,
    pub bursting: usize,
    pub burst_withheld: Option<String>,
    /// The workloads that are throttled while they leave much of their limit unused.
    pub would_gain_from_burst: BTreeSet<String>,
    pub cache: Option<String>,
    /// How many pods' requests became batch resources, and how many only would have.
    pub converted: usize,
    pub conversion_observed: usize,
    pub starving: Vec<String>,
    pub slow: Vec<String>,
}

impl Protector {
    pub(crate) fn status(&self, view: Option<&ClusterView>) -> PodsStatus {
        let pods = view.map(|view| view.pods.watched()).unwrap_or_default();
        let count = |how| {
            pods.iter()
                .filter(|pod| pod.batch_conversion == Some(how))
                .count()
        };
        PodsStatus {
            burst_asked: self.burst.asking,
            bursting: self.burst.in_force,
            burst_withheld: self.burst.withheld.clone(),
            would_gain_from_burst: self.waits.would_gain(),
            cache: self.cache.figures.clone(),
            converted: count(BatchConversion::Applied),
            conversion_observed: count(BatchConversion::Observed),
            starving: self.waits.names(true),
            slow: self.waits.names(false),
        }
    }
}
