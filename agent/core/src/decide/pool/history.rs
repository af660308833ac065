//! A pool's load over the last week, as each day's peak.
//!
//! The load is kept as a *load factor*: the share of their requests that pods use. That holds
//! however many nodes the pool has, and whichever of them are gone since.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    decide::size::history::{HistorySlot, SLOTS_PER_DAY},
    model::{Node, NodeSample, PerResource, Reserve, Resource, Resources},
};

/// A week touches this many calendar days.
const KEPT_DAYS: u64 = 8;
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The samples that a day of history needs, which is 18 hours' worth.
const MIN_SAMPLES: usize = SLOTS_PER_DAY * 3 / 4;
/// The history is stale once it has had no sample for this long.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(15);
/// The busiest nodes are those above this share of the pool, by requests.
const BUSY_PERCENTILE: f64 = 0.9;
/// A node with less than this share of each resource requested holds little but DaemonSets, whose
/// load says nothing of the pods that will fill it.
const MIN_REQUESTED_SHARE: f64 = 0.25;
/// The agents' predictions stand in for history once this share of the nodes has one.
const MIN_PREDICTED_SHARE: f64 = 0.9;

/// The load factors of one resource, at one time or at their peaks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoadFactors {
    pub(super) whole_pool: f64,
    pub(super) busiest_nodes: f64,
}

impl LoadFactors {
    /// Returns `None` if the nodes request nothing.
    fn of(mut nodes: Vec<NodeLoad>) -> Option<Self> {
        nodes.retain(|node| node.requests > 0.0);
        nodes.sort_by(|a, b| a.factor().total_cmp(&b.factor()));
        let requests: f64 = nodes.iter().map(|node| node.requests).sum();
        let usage: f64 = nodes.iter().map(|node| node.usage).sum();

        let mut requests_so_far = 0.0;
        let at_percentile = nodes.iter().find(|node| {
            requests_so_far += node.requests;
            requests_so_far >= BUSY_PERCENTILE * requests
        })?;

        Some(Self {
            whole_pool: to_thousandths(usage / requests),
            busiest_nodes: to_thousandths(at_percentile.factor()),
        })
    }

    fn max(self, other: Self) -> Self {
        Self {
            whole_pool: self.whole_pool.max(other.whole_pool),
            busiest_nodes: self.busiest_nodes.max(other.busiest_nodes),
        }
    }
}

/// The requests and the use of one resource on one node.
struct NodeLoad {
    requests: f64,
    usage: f64,
}

impl NodeLoad {
    fn factor(&self) -> f64 {
        self.usage / self.requests
    }
}

/// What was seen on one calendar day.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Day {
    samples: usize,
    peak: PerResource<Option<LoadFactors>>,
    largest_pod: Resources,
    /// The reserve that lowered the target the most.
    reserve: Option<Reserve>,
}

/// The last week of one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PoolHistory {
    /// The days, by their number since the Unix epoch.
    days: BTreeMap<i64, Day>,
    first_sample: Option<Timestamp>,
    last_sample: Option<Timestamp>,
    /// The peaks include the agents' predictions, which rest on a day of history or more.
    is_backfilled: bool,
}

impl PoolHistory {
    pub(super) fn record(&mut self, now: Timestamp, sampled: &[(&Node, &NodeSample)]) {
        self.forget_old_days(now);
        self.first_sample.get_or_insert(now);
        let is_new_slot = self.last_sample.map(HistorySlot::of) != Some(HistorySlot::of(now));
        self.last_sample = Some(now);

        let today = self.days.entry(HistorySlot::of(now).day()).or_default();
        if is_new_slot {
            today.samples += 1;
        }

        let mut in_use = Vec::new();
        for (node, sample) in sampled {
            today.largest_pod = today.largest_pod.max(sample.largest_pod);
            if is_in_use(node, sample) {
                in_use.push(*sample);
            }
        }
        self.raise_peaks(now, &in_use, |sample| Some(sample.usage));

        // Agents that have fetched history from Prometheus spare the pool its first day. Later on
        // their predictions would add nothing but the error of summing each node's own peak.
        let predicted = in_use.iter().filter_map(|sample| sample.predicted_peak);
        let predicted_share = predicted.count() as f64 / in_use.len().max(1) as f64;
        if self.sample_count() < MIN_SAMPLES / 2 && predicted_share >= MIN_PREDICTED_SHARE {
            self.raise_peaks(now, &in_use, |sample| sample.predicted_peak);
            self.is_backfilled = true;
        }
    }

    fn raise_peaks(
        &mut self,
        now: Timestamp,
        samples: &[&NodeSample],
        usage_of: impl Fn(&NodeSample) -> Option<Resources>,
    ) {
        let today = self.days.entry(HistorySlot::of(now).day()).or_default();

        for resource in Resource::ALL {
            let load_of = |sample: &&NodeSample| {
                Some(NodeLoad {
                    requests: sample.shared_requests.get(resource),
                    usage: usage_of(sample)?.get(resource),
                })
            };
            if let Some(factors) = LoadFactors::of(samples.iter().filter_map(load_of).collect()) {
                let peak = today.peak[resource].get_or_insert(factors);
                *peak = peak.max(factors);
            }
        }
    }

    /// Records the reserve that the pool needs now, and returns the largest for the same domain since
    /// yesterday. The zones' shares change as services scale, and the ratio must not follow them.
    pub(super) fn hold_reserve(&mut self, now: Timestamp, needed: Reserve) -> Reserve {
        let larger = |a: Reserve, b: Option<Reserve>| match b {
            Some(b) if b.domain == a.domain && b.max_cpu_target < a.max_cpu_target => b,
            Some(_) | None => a,
        };

        let day = HistorySlot::of(now).day();
        let today = self.days.entry(day).or_default();
        let of_today = larger(needed, today.reserve);
        today.reserve = Some(of_today);

        let yesterday = self.days.get(&(day - 1));
        larger(of_today, yesterday.and_then(|day| day.reserve))
    }

    /// Drops the days that are over a week old, and any that a clock which was set back has left in
    /// the far future.
    pub(super) fn forget_old_days(&mut self, now: Timestamp) {
        let today = HistorySlot::of(now).day();
        self.days.retain(|day, _| day.abs_diff(today) < KEPT_DAYS);

        if self.days.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.days.is_empty()
    }

    /// The week's highest load factors, or `None` if no node has been in use.
    pub(super) fn peak(&self, resource: Resource) -> Option<LoadFactors> {
        let peaks = self.days.values().filter_map(|day| day.peak[resource]);
        peaks.reduce(LoadFactors::max)
    }

    pub(super) fn largest_pod(&self) -> Resources {
        let largest = self.days.values().map(|day| day.largest_pod);
        largest.fold(Resources::default(), Resources::max)
    }

    pub(super) fn has_a_day(&self, now: Timestamp) -> bool {
        let spans_a_day = self
            .first_sample
            .is_some_and(|first| now.duration_since(first) >= DAY);
        self.is_backfilled || (spans_a_day && self.sample_count() >= MIN_SAMPLES)
    }

    pub(super) fn is_stale(&self, now: Timestamp) -> bool {
        self.last_sample
            .is_none_or(|last| now.duration_since(last).abs() > STALE_AFTER)
    }

    fn sample_count(&self) -> usize {
        let counts = self.days.values().map(|day| day.samples);
        counts.fold(0, usize::saturating_add)
    }
}

fn is_in_use(node: &Node, sample: &NodeSample) -> bool {
    Resource::ALL.into_iter().any(|resource| {
        let least = MIN_REQUESTED_SHARE * node.real.allocatable.get(resource);
        sample.shared_requests.get(resource) >= least
    })
}

/// Rounds a load factor, so that it is short in the stored record.
fn to_thousandths(factor: f64) -> f64 {
    (factor * 1000.0).round() / 1000.0
}
