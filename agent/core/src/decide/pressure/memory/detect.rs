//! The two signs of memory pressure: growth that is on course for a limit, and tasks that stall in
//! reclaim.

use std::time::Duration;

use super::{
    forecast::GrowthForecast,
    headroom::{LIMITS, headroom},
};
use crate::{
    decide::{
        input::{MemorySample, low_memory_threshold},
        pressure::request::StarvedResource,
        reason::{Depletion, MemoryShortage},
    },
    model::{Amount, Bytes, PodUid},
};

/// Memory that would run out within this time is under pressure.
const HORIZON: Duration = Duration::from_secs(30);
/// With more than this share of the node left, fast growth is only a pod starting.
const LOW_HEADROOM_SHARE: f64 = 1.0 / 3.0;
/// Pods are read once growth is within this factor of an alarm, so that they are known by then.
const EARLY_READ_FACTOR: f64 = 1.5;
/// Tasks stall when together they spend this share of the time in reclaim.
const STALL_SHARE: f64 = 0.2;
/// A pod is evicted when the memory would last for less than this many times an eviction's duration.
const LEAD_FACTOR: u32 = 3;
const MIN_LEAD_TIME: Duration = Duration::from_secs(5);

/// Memory pressure, as seen in the latest samples.
pub(super) struct Finding {
    pub(super) shortage: MemoryShortage,
    pub(super) starved: StarvedResource,
    /// By how many bytes it is too late to wait with an eviction, or `None` while there is time.
    pub(super) excess: Option<f64>,
    /// The cgroups of the pods that drive the growth.
    pub(super) culprits: Vec<PodUid>,
    /// How long the node can still wait for a terminating pod's memory.
    pub(super) time_left: Duration,
}

/// Whether growth from one sample to the next comes close to raising an alarm.
pub(super) fn approaches_limit(from: &MemorySample, to: &MemorySample, min_free: Bytes) -> bool {
    let seconds = to.now.since(from.now).as_secs_f64();
    let low_headroom = EARLY_READ_FACTOR * LOW_HEADROOM_SHARE * to.node.allocatable.as_f64();

    LIMITS.into_iter().any(|limit| {
        let Some(before) = headroom(from, limit, min_free) else {
            return false;
        };
        let Some(after) = headroom(to, limit, min_free) else {
            return false;
        };

        let rate = (before.bytes - after.bytes).max(0.0) / seconds;
        let left = after.effective().bytes;
        left < low_headroom && EARLY_READ_FACTOR * rate * HORIZON.as_secs_f64() >= left
    })
}

/// Looks for growth that would reach a limit within the horizon. If there are several such limits,
/// one that calls for an eviction comes first.
///
/// `eviction_time` is how long an eviction takes to free memory on this node.
pub(super) fn growth(
    samples: [&MemorySample; 3],
    min_free: Bytes,
    eviction_time: Duration,
) -> Option<Finding> {
    let [first, middle, last] = samples;
    let mut forecast = forecast_between(middle, last)?;
    if let Some(earlier) = forecast_between(first, middle) {
        forecast.keep_faster_rates(&earlier);
    }
    let lead_time = (LEAD_FACTOR * eviction_time).clamp(MIN_LEAD_TIME, HORIZON);
    let low_headroom = LOW_HEADROOM_SHARE * last.node.allocatable.as_f64();

    let findings = LIMITS.into_iter().filter_map(|limit| {
        let used = |sample: &MemorySample| Some(-headroom(sample, limit, min_free)?.bytes);
        let rate = lowest_rate(&samples, used)?.max(0.0);
        let left = headroom(last, limit, min_free)?.effective();

        let runs_out = forecast.bytes_within(rate, HORIZON) >= left.bytes;
        if left.bytes >= low_headroom || !runs_out {
            return None;
        }

        let overrun = forecast.bytes_within(rate, lead_time) - left.bytes;
        Some(Finding {
            shortage: MemoryShortage::Growth {
                limit: left.limit,
                headroom: Bytes::from_f64(left.bytes),
                per_second: Bytes::from_f64(rate),
            },
            starved: StarvedResource::Memory,
            excess: (overrun >= 0.0).then_some(overrun),
            culprits: forecast.culprits(rate, left.bytes),
            time_left: time_to_fill(left.bytes, rate),
        })
    });
    findings.min_by_key(|finding| finding.excess.is_none())
}

/// Looks for reclaim that lasts through all the samples, where there is little left to reclaim.
pub(super) fn stall(samples: &[&MemorySample]) -> Option<Finding> {
    let last = *samples.last()?;
    let in_direct_reclaim =
        lowest_rate(samples, |sample| Some(sample.stalled?.node.as_secs_f64()))?;
    let at_kubepods_limit = lowest_rate(samples, |sample| {
        Some(sample.stalled?.kubepods.as_secs_f64())
    })?;
    let low = low_memory_threshold(last.node.allocatable);

    if at_kubepods_limit >= STALL_SHARE
        && let Some(limit) = last.pods_limit_without_huge_pages()
        && limit - last.pods < low
    {
        let headroom = limit - last.pods;
        let depletion = Depletion::Kubepods { headroom };
        return Some(stall_finding(at_kubepods_limit, depletion, low - headroom));
    }

    if in_direct_reclaim < STALL_SHARE {
        return None;
    }
    if last.available < low {
        let available = last.available;
        let depletion = Depletion::Node { available };
        return Some(stall_finding(in_direct_reclaim, depletion, low - available));
    }

    let node = *last.numa_under_pressure.first()?;
    let missing = node.low - node.free;
    Some(stall_finding(
        in_direct_reclaim,
        Depletion::Numa(node),
        missing,
    ))
}

/// A stall always calls for an eviction at once. `missing` is how much memory would end it.
fn stall_finding(stalled_share: f64, depletion: Depletion, missing: Bytes) -> Finding {
    let starved = match depletion {
        Depletion::Kubepods { .. } | Depletion::Node { .. } => StarvedResource::Memory,
        Depletion::Numa(node) => StarvedResource::Numa(node),
    };
    Finding {
        shortage: MemoryShortage::Stall {
            stalled_share,
            depletion,
        },
        starved,
        excess: Some(missing.as_f64()),
        culprits: Vec::new(),
        time_left: MIN_LEAD_TIME,
    }
}

/// Returns `None` unless both samples have each pod's memory.
fn forecast_between(from: &MemorySample, to: &MemorySample) -> Option<GrowthForecast> {
    let before = from.by_pod.as_ref()?;
    let after = to.by_pod.as_ref()?;
    let elapsed = to.now.since(from.now);
    Some(GrowthForecast::between(before, after, elapsed))
}

/// How long `headroom` bytes last at `rate` bytes a second. With no growth there is no hurry.
fn time_to_fill(headroom: f64, rate: f64) -> Duration {
    let time = Duration::try_from_secs_f64(headroom / rate).unwrap_or(HORIZON);
    time.clamp(MIN_LEAD_TIME, HORIZON)
}

/// The lowest change of `value` in a second, among the intervals between these samples.
fn lowest_rate(
    samples: &[&MemorySample],
    value: impl Fn(&MemorySample) -> Option<f64>,
) -> Option<f64> {
    let mut lowest = f64::INFINITY;
    for [from, to] in samples.array_windows() {
        let seconds = to.now.since(from.now).as_secs_f64();
        let rate = (value(to)? - value(from)?) / seconds;
        lowest = lowest.min(rate);
    }
    Some(lowest)
}
