//! The last week's use of the pods that are on a node now, added up slot by slot.
//!
//! Adding up every pod's week in each cycle would cost too much on a large node. So the sum is kept
//! and updated: a new slot is appended, and a workload that comes or goes costs one week's work.

use std::collections::BTreeMap;

use super::history::{History, HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK};
use crate::model::{Resource, Workload};

/// While some workload has a day of history, the others are checked again after this many slots.
const RECHECK_INTERVAL: i64 = 12;
/// Rebuilding the sum is quicker than advancing it by more slots than this.
const MAX_ADVANCE: i64 = SLOTS_PER_DAY as i64;
/// Later samples change how gaps are filled, so the sum is rebuilt after this many slots.
const REBUILD_INTERVAL: i64 = SLOTS_PER_DAY as i64;
/// However rare the week's highest CPU peak looks, this share of it is expected again.
const MIN_SHARE_OF_CPU_PEAK: f64 = 0.85;

/// How many pods each workload has on the node.
pub(super) type PodCounts<'a> = BTreeMap<&'a Workload, usize>;

/// The two highest daily peaks of a week.
#[derive(Clone, Copy, Debug, Default)]
pub struct DailyPeaks {
    pub highest: f64,
    pub second_highest: f64,
}

impl DailyPeaks {
    /// Counts one more day, whose peak this was.
    pub fn add_day(&mut self, peak: f64) {
        self.second_highest = peak.min(self.highest).max(self.second_highest);
        self.highest = peak.max(self.highest);
    }

    /// The CPU peak that is expected again. A peak that came only once counts for a little less.
    pub fn expected_cpu(self) -> f64 {
        let typical = f64::midpoint(self.highest, self.second_highest);
        typical.max(self.highest * MIN_SHARE_OF_CPU_PEAK)
    }
}

/// A workload that has pods on the node.
#[derive(Clone, Copy)]
struct Contribution {
    pods: usize,
    /// The slot up to which its week was added to the sum. It has had a sample in each slot since.
    /// A workload with no day of history is not in the sum, and has `None`.
    added_at: Option<HistorySlot>,
}

/// What became of an attempt to update the sum in place.
#[derive(Clone, Copy, PartialEq)]
enum Advance {
    Unchanged,
    Changed,
    NeedsRebuild,
}

/// The sum of one resource.
#[derive(Default)]
pub(super) struct WeeklySum {
    workloads: BTreeMap<Workload, Contribution>,
    /// The use in each slot of the week up to `end`. It is empty before the first update.
    week: Vec<f64>,
    end: HistorySlot,
    built_at: HistorySlot,
    rechecked_at: HistorySlot,
    pub(super) peaks: DailyPeaks,
    /// Some workload has a day of history, whether or not it has a pod here now.
    pub(super) history_has_a_day: bool,
}

impl WeeklySum {
    /// Whether the workload has a day of history, and so is in the sum.
    pub(super) fn includes(&self, workload: &Workload) -> bool {
        self.workloads
            .get(workload)
            .is_some_and(|contribution| contribution.added_at.is_some())
    }

    /// The workloads that have pods on the node but no day of history.
    pub(super) fn workloads_without_history(&self) -> impl Iterator<Item = &Workload> {
        self.workloads
            .iter()
            .filter(|(_, contribution)| contribution.added_at.is_none())
            .map(|(workload, _)| workload)
    }

    /// Makes this the sum of the pods in `counts`, over the week up to `end`.
    pub(super) fn update(
        &mut self,
        history: &History,
        resource: Resource,
        end: HistorySlot,
        counts: &PodCounts,
    ) {
        let advance = self.advance(history, resource, end, counts);
        if advance == Advance::NeedsRebuild {
            *self = Self::empty(end);
        }
        let mut has_changed = advance != Advance::Unchanged;

        // A workload that had no day of history may have one by now. Forgetting it has it looked up
        // again below.
        let recheck_is_due = end.since(self.rechecked_at) >= RECHECK_INTERVAL;
        if recheck_is_due || (has_changed && !self.includes_any()) {
            self.workloads
                .retain(|_, contribution| contribution.added_at.is_some());
        }
        has_changed |= self.add_new_workloads(history, resource, counts);

        if recheck_is_due {
            self.rechecked_at = end;
        }
        if self.includes_any() {
            self.history_has_a_day = true;
        } else if recheck_is_due {
            self.history_has_a_day = history.has_a_day(resource, end);
        }

        if has_changed {
            self.peaks = daily_peaks(&self.week);
        }
    }

    fn empty(end: HistorySlot) -> Self {
        Self {
            week: vec![0.0; SLOTS_PER_WEEK],
            end,
            built_at: end,
            rechecked_at: HistorySlot(end.0 - RECHECK_INTERVAL),
            ..Self::default()
        }
    }

    fn includes_any(&self) -> bool {
        self.workloads
            .values()
            .any(|contribution| contribution.added_at.is_some())
    }

    /// Moves the week on to `end`. A workload is taken out if its number of pods has changed, or if
    /// it lacks a sample in a new slot; [`Self::add_new_workloads`] then adds it afresh.
    fn advance(
        &mut self,
        history: &History,
        resource: Resource,
        end: HistorySlot,
        counts: &PodCounts,
    ) -> Advance {
        let new_slots = end.since(self.end);
        let is_within_reach = (0..=MAX_ADVANCE).contains(&new_slots);
        let is_fresh = end.since(self.built_at) < REBUILD_INTERVAL;
        if self.week.is_empty() || !is_within_reach || !is_fresh {
            return Advance::NeedsRebuild;
        }

        let mut appended = vec![0.0; new_slots as usize];
        let mut leaving = Vec::new();
        for (workload, contribution) in &self.workloads {
            if counts.get(workload) != Some(&contribution.pods) {
                leaving.push((workload.clone(), *contribution));
            } else if contribution.added_at.is_some() {
                match samples_between(history, workload, resource, self.end, end) {
                    Some(samples) => add_scaled(&mut appended, &samples, contribution.pods as f64),
                    None => leaving.push((workload.clone(), *contribution)),
                }
            }
        }

        let mut has_changed = new_slots > 0;
        for (workload, contribution) in leaving {
            self.workloads.remove(&workload);
            let Some(added_at) = contribution.added_at else {
                continue;
            };
            let Some(week) = self.week_as_added(history, &workload, resource, added_at) else {
                return Advance::NeedsRebuild;
            };
            add_scaled(&mut self.week, &week, -(contribution.pods as f64));
            has_changed = true;
        }

        self.week.drain(..appended.len());
        self.week.append(&mut appended);
        self.end = end;

        if has_changed {
            Advance::Changed
        } else {
            Advance::Unchanged
        }
    }

    /// Reconstructs what one pod of a workload contributes to the sum: its week as it was added,
    /// moved on by the samples since. Returns `None` if the history no longer has those.
    fn week_as_added(
        &self,
        history: &History,
        workload: &Workload,
        resource: Resource,
        added_at: HistorySlot,
    ) -> Option<Vec<f64>> {
        let original = history.week(workload, resource, added_at)?;
        let since = samples_between(history, workload, resource, added_at, self.end)?;
        let still_in_week = original.get(since.len()..)?;
        Some([still_in_week, &since].concat())
    }

    /// Adds each workload in `counts` that is not known yet. Returns whether the sum has changed.
    fn add_new_workloads(
        &mut self,
        history: &History,
        resource: Resource,
        counts: &PodCounts,
    ) -> bool {
        // Every known workload is in `counts`, so equal lengths mean that none is new.
        if self.workloads.len() >= counts.len() {
            return false;
        }

        let mut has_changed = false;
        for (&workload, &pods) in counts {
            if self.workloads.contains_key(workload) {
                continue;
            }

            let mut added_at = None;
            if let Some(week) = history.week(workload, resource, self.end) {
                add_scaled(&mut self.week, &week, pods as f64);
                added_at = Some(self.end);
                has_changed = true;
            }
            self.workloads
                .insert(workload.clone(), Contribution { pods, added_at });
        }
        has_changed
    }
}

/// Returns the workload's samples after `from`, up to and including `to`, if it has them all.
fn samples_between(
    history: &History,
    workload: &Workload,
    resource: Resource,
    from: HistorySlot,
    to: HistorySlot,
) -> Option<Vec<f64>> {
    let series = history.series(workload)?;
    (from.0 + 1..=to.0)
        .map(|slot| series.at(resource, HistorySlot(slot)))
        .collect()
}

fn add_scaled(totals: &mut [f64], samples: &[f64], factor: f64) {
    for (total, sample) in totals.iter_mut().zip(samples) {
        *total += sample * factor;
    }
}

fn daily_peaks(week: &[f64]) -> DailyPeaks {
    let mut peaks = DailyPeaks::default();
    for day in week.chunks(SLOTS_PER_DAY) {
        let mut peak = 0.0;
        for &used in day {
            if used > peak {
                peak = used;
            }
        }
        peaks.add_day(peak);
    }
    peaks
}
