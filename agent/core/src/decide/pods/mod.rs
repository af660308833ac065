//! The features that act on single pods, and not on the node as a whole.
//!
//! - [`burst`] decides which online (Guaranteed and Burstable) pods get a CPU burst.
//! - [`cache`] reclaims best-effort pods' page cache before the kernel takes anyone else's.
//! - [`waits`] finds the pods that wait too long for a CPU.

pub(crate) mod burst;
pub(crate) mod cache;
pub(crate) mod waits;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::{burst::BurstPlanner, cache::CacheReclaimPlanner, waits::WaitMonitor};
use super::input::ClusterView;
use crate::model::BatchConversion;

/// The state of each per-pod feature.
#[derive(Default)]
pub(super) struct PodFeatures {
    pub(super) bursts: BurstPlanner,
    pub(super) cache: CacheReclaimPlanner,
    pub(super) waits: WaitMonitor,
}

/// The per-pod features' part of the agent's `/status` page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodsStatus {
    /// How many pods ask for a burst that the policy allows.
    pub burst_asked: usize,
    /// How many pods have a burst.
    pub bursting: usize,
    /// Why the node gives no bursts, in words.
    pub burst_withheld: Option<String>,
    /// The workloads that are throttled while they leave much of their CPU limit unused.
    pub would_gain_from_burst: BTreeSet<String>,
    /// The free memory and the best-effort page cache, in words.
    pub cache: Option<String>,
    /// How many pods had their requests converted to batch resources.
    pub converted: usize,
    /// How many pods would have been converted by a policy that only observes.
    pub conversion_observed: usize,
    /// The best-effort pods that starve for CPU, as `namespace/name`.
    pub starving: Vec<String>,
    /// The online pods that wait too long for a CPU, as `namespace/name`.
    pub slow: Vec<String>,
}

impl PodFeatures {
    pub(super) fn status(&self, view: Option<&ClusterView>) -> PodsStatus {
        let pods = view.map(|view| view.pods.watched()).unwrap_or_default();
        let count_pods = |conversion| {
            pods.iter()
                .filter(|pod| pod.batch_conversion == Some(conversion))
                .count()
        };

        PodsStatus {
            burst_asked: self.bursts.asking_pods(),
            bursting: self.bursts.bursting_pods(),
            burst_withheld: self.bursts.withheld().map(|reason| reason.to_string()),
            would_gain_from_burst: self.waits.workloads_that_burst_would_help(),
            cache: self.cache.state().map(|state| state.to_string()),
            converted: count_pods(BatchConversion::Applied),
            conversion_observed: count_pods(BatchConversion::Observed),
            starving: self.waits.starving_pod_names(),
            slow: self.waits.slow_pod_names(),
        }
    }
}
