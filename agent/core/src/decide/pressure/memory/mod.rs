//! The memory pressure rule, which acts before kubelet or the OOM killer has to.
//!
//! Unlike the other rules it takes a sample each second, and on every reclaim alert of the kernel.
//! Page cache is left out of every reading, so that streaming through it is no pressure. Most growth
//! stops by itself, so the rule taints the node early and evicts only at the last safe moment.

mod detect;
mod eviction_timer;
pub(crate) mod forecast;
mod headroom;

use std::{collections::VecDeque, time::Duration};

use self::{detect::Finding, eviction_timer::EvictionTimer};
use super::{
    blame::describe_worst_leak,
    request::EvictionRequest,
    rule::{Alarm, OptionalReading, Rule},
    victim::Candidate,
};
use crate::{
    decide::{
        input::{MemorySample, Snapshot},
        reason::PressureReason,
    },
    model::{Moment, Taint},
    policy::{EvictionCause, MemoryPressure, NodePolicy, Sourced},
};

/// How long a memory taint outlasts its cause.
pub(super) const TAINT_DURATION: Duration = Duration::from_secs(60);
/// The least time between two samples that are compared. Pressure must show in two such intervals
/// in a row, so that one allocation is no trend.
const MIN_INTERVAL: Duration = Duration::from_millis(900);
const SAMPLE_RETENTION: Duration = MIN_INTERVAL.saturating_mul(6);
/// The grace period of a victim is short, since it may still be growing.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct MemoryPressureRule {
    /// The recent samples, the oldest first.
    samples: VecDeque<MemorySample>,
    /// Whether the last sample showed pressure.
    is_alarmed: bool,
    /// When pressure was last found, and what was found.
    last_finding: Option<(Moment, Finding)>,
    eviction_timer: EvictionTimer,
}

impl Rule for MemoryPressureRule {
    type Settings = MemoryPressure;
    const TITLE: &str = "Memory pressure";
    const TAINT: Taint = Taint::MemoryPressure;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<MemoryPressure>> {
        policy.memory_pressure.as_ref()
    }

    fn needs(&self, reading: OptionalReading) -> bool {
        reading == OptionalReading::PodMemory && self.is_alarmed
    }

    /// Reports what [`Self::observe`] last found.
    fn evaluate(&mut self, snapshot: &Snapshot, settings: &MemoryPressure) -> Option<Alarm> {
        let (found_at, finding) = self.last_finding.as_ref()?;
        if snapshot.now.since(*found_at) >= TAINT_DURATION {
            return None;
        }

        let reason = PressureReason::Memory {
            shortage: finding.shortage,
            leak: describe_worst_leak(snapshot, &finding.culprits),
        };

        // An old finding keeps the taint, but only a present one evicts.
        let mut eviction = None;
        if self.is_alarmed
            && let Some(excess) = finding.excess
        {
            let cause = EvictionCause::MemoryPressure;
            let mut request =
                EvictionRequest::new(cause, finding.starved, excess, &settings.victims);
            request.victims.grace = Some(GRACE_PERIOD);
            request.victims.reclaimed_grace = None;
            request.culprits = finding.culprits.clone();
            request.termination_timeout = finding.time_left;
            eviction = Some(request);
        }
        Some(Alarm { reason, eviction })
    }
}

impl MemoryPressureRule {
    /// Whether the last sample showed pressure.
    pub(crate) fn is_alarmed(&self) -> bool {
        self.is_alarmed
    }

    /// Whether `sample` should get each pod's memory, which is costly to read, before it is observed.
    ///
    /// One interval of growth or stalls is enough, so that the second, which raises the alarm, can
    /// already be put down to its pods.
    pub(crate) fn wants_pods(&self, sample: &MemorySample, settings: &MemoryPressure) -> bool {
        if self.eviction_timer.is_running() {
            return true;
        }
        let Some(earlier) = self.sample_before(sample) else {
            return false;
        };

        detect::approaches_limit(earlier, sample, settings.min_free)
            || detect::stall(&[earlier, sample]).is_some()
    }

    /// Takes a sample, and looks for pressure. A reading that failed is `None`, and raises no alarm.
    pub(crate) fn observe(&mut self, sample: Option<MemorySample>, settings: &MemoryPressure) {
        self.is_alarmed = false;
        let Some(sample) = sample else {
            self.samples.clear();
            return;
        };

        let now = sample.now;
        self.eviction_timer.observe(&sample);
        self.samples
            .retain(|old| now.since(old.now) < SAMPLE_RETENTION);
        self.samples.push_back(sample);

        if let Some(finding) = self.find_pressure(settings) {
            self.is_alarmed = true;
            self.last_finding = Some((now, finding));
        }
    }

    /// Starts to measure how long it takes until one of these candidates has freed its memory.
    pub(super) fn start_timing_eviction(&mut self, candidates: &[Candidate], now: Moment) {
        if let Some(latest) = self.samples.back()
            && let Some(pods) = &latest.by_pod
        {
            self.eviction_timer.start(candidates, pods, now);
        }
    }

    fn find_pressure(&self, settings: &MemoryPressure) -> Option<Finding> {
        let last = self.samples.back()?;
        let middle = self.sample_before(last)?;
        let first = self.sample_before(middle)?;
        let samples = [first, middle, last];

        let eviction_time = self.eviction_timer.expected_duration();
        detect::stall(&samples)
            .or_else(|| detect::growth(samples, settings.min_free, eviction_time))
    }

    /// The latest sample that is at least [`MIN_INTERVAL`] older than `later`.
    fn sample_before(&self, later: &MemorySample) -> Option<&MemorySample> {
        self.samples
            .iter()
            .rfind(|earlier| later.now.since(earlier.now) >= MIN_INTERVAL)
    }
}
