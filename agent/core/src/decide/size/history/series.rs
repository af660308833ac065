//! One workload's usage history, in the compact form in which it is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK};
use crate::model::{PerResource, Resource, Workload};

/// A week touches this many calendar days.
const KEPT_DAYS: usize = 8;
/// The samples that a day of history needs, which is 18 hours' worth.
const MIN_SAMPLES: usize = SLOTS_PER_DAY * 3 / 4;
/// Samples are stored in millicores and MiB.
const STORED_UNIT: PerResource<f64> = PerResource {
    cpu: 1.0,
    memory: (1 << 20) as f64,
};

/// The use in one slot, in four bytes: one more than the use in [`STORED_UNIT`], or 0 for a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct StoredUse(u32);

impl StoredUse {
    const GAP: Self = Self(0);

    fn encode(resource: Resource, used: f64) -> Self {
        let units = (used / STORED_UNIT[resource]).round() as u32;
        Self(units.saturating_add(1))
    }

    fn decode(self, resource: Resource) -> Option<f64> {
        let units = self.0.checked_sub(1)?;
        Some(f64::from(units) * STORED_UNIT[resource])
    }

    fn is_gap(self) -> bool {
        self == Self::GAP
    }
}

/// One resource's samples, by the day's number since the Unix epoch.
type Days = BTreeMap<i64, Box<[StoredUse]>>;

/// The part of a week that falls on one calendar day.
struct DayOfWeek<'a> {
    /// The index in the week of the first sample.
    offset: usize,
    samples: &'a [StoredUse],
}

/// A summary of a history that is too short to be added up slot by slot.
pub(crate) struct PartialHistory {
    /// The time that has samples, in days.
    pub(crate) days: f64,
    pub(crate) mean: f64,
    pub(crate) peak: f64,
}

/// What one pod of a workload used in each slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series(PerResource<Days>);

impl Series {
    /// Makes a series of any length, from slot 0 on. `used` gives the use in each slot.
    pub fn from_fn(slot_count: usize, used: impl Fn(Resource, usize) -> Option<f64>) -> Self {
        Self(PerResource::from_fn(|resource| {
            let sample = |slot| match used(resource, slot) {
                Some(amount) => StoredUse::encode(resource, amount),
                None => StoredUse::GAP,
            };

            let mut days = Days::new();
            for day in 0..slot_count.div_ceil(SLOTS_PER_DAY) {
                let start = day * SLOTS_PER_DAY;
                let end = slot_count.min(start + SLOTS_PER_DAY);
                let samples: Box<[_]> = (start..end).map(sample).collect();
                if has_sample(&samples) {
                    days.insert(day as i64, samples);
                }
            }
            days
        }))
    }

    /// Sets the use in one slot, in millicores or bytes.
    pub fn record(&mut self, resource: Resource, slot: HistorySlot, used: f64) {
        let days = &mut self.0[resource];

        // A new day is empty, and one that was read from a file may have any length.
        let samples = days.entry(slot.day()).or_default();
        if samples.len() != SLOTS_PER_DAY {
            let mut whole_day = samples.to_vec();
            whole_day.resize(SLOTS_PER_DAY, StoredUse::GAP);
            *samples = whole_day.into();
        }
        samples[slot.index_in_day()] = StoredUse::encode(resource, used);

        // Days go by their distance from today and not by their age, so that a clock that jumps and
        // comes back costs only one day.
        while days.len() > KEPT_DAYS
            && let Some(&farthest) = days.keys().max_by_key(|day| day.abs_diff(slot.day()))
        {
            days.remove(&farthest);
        }
    }

    /// The use in one slot, in millicores or bytes.
    pub fn at(&self, resource: Resource, slot: HistorySlot) -> Option<f64> {
        let samples = self.0[resource].get(&slot.day())?;
        samples.get(slot.index_in_day())?.decode(resource)
    }

    /// Takes from `other` the slots that this series lacks in the week up to `end`.
    pub fn fill_from(&mut self, other: &Self, end: HistorySlot) {
        for resource in Resource::ALL {
            for age in 0..SLOTS_PER_WEEK as i64 {
                let slot = HistorySlot(end.0 - age);
                if self.at(resource, slot).is_none()
                    && let Some(used) = other.at(resource, slot)
                {
                    self.record(resource, slot, used);
                }
            }
        }
    }

    /// The latest day with a sample of CPU.
    pub(super) fn latest_day(&self) -> Option<i64> {
        self.0.cpu.keys().next_back().copied()
    }

    /// How many days have a sample of CPU.
    pub(super) fn day_count(&self) -> usize {
        self.0.cpu.len()
    }

    /// Summarizes the week up to `end`, or returns `None` if it has no sample.
    pub(crate) fn summarize(&self, resource: Resource, end: HistorySlot) -> Option<PartialHistory> {
        let mut count = 0.0;
        let mut sum = 0.0;
        let mut peak = 0.0;
        for sample in self.samples_of_week(resource, end) {
            if let Some(used) = sample.decode(resource) {
                count += 1.0;
                sum += used;
                peak = used.max(peak);
            }
        }

        if count == 0.0 {
            return None;
        }
        Some(PartialHistory {
            days: count / SLOTS_PER_DAY as f64,
            mean: sum / count,
            peak,
        })
    }

    /// Whether the week up to `end` has a sample from a day ago or more, and enough samples in all.
    /// A Job or CronJob does not run all day, so one sample is enough for it.
    pub(super) fn has_a_day(
        &self,
        workload: &Workload,
        resource: Resource,
        end: HistorySlot,
    ) -> bool {
        let last_day_offset = SLOTS_PER_WEEK - SLOTS_PER_DAY;
        let began_a_day_ago = self.days_of_week(resource, end).any(|day| {
            let before_last_day = last_day_offset.saturating_sub(day.offset);
            has_sample(&day.samples[..day.samples.len().min(before_last_day)])
        });
        if !began_a_day_ago {
            return false;
        }

        let needed = if workload.is_batch() { 1 } else { MIN_SAMPLES };
        let samples = self.samples_of_week(resource, end);
        let readings = samples.filter(|sample| !sample.is_gap()).take(needed);
        readings.count() == needed
    }

    /// Returns the use in each slot of the week up to `end`, with its gaps filled, or `None` if the
    /// workload has no day of history.
    pub fn week(
        &self,
        workload: &Workload,
        resource: Resource,
        end: HistorySlot,
    ) -> Option<Vec<f64>> {
        let has_a_day = self.has_a_day(workload, resource, end);
        has_a_day.then(|| self.week_without_gaps(resource, end))
    }

    fn week_without_gaps(&self, resource: Resource, end: HistorySlot) -> Vec<f64> {
        let mut week = vec![StoredUse::GAP; SLOTS_PER_WEEK];
        for day in self.days_of_week(resource, end) {
            week[day.offset..][..day.samples.len()].copy_from_slice(day.samples);
        }

        if week.contains(&StoredUse::GAP) {
            fill_gaps(&mut week);
        }

        week.iter()
            .map(|sample| sample.decode(resource).unwrap_or(0.0))
            .collect()
    }

    fn samples_of_week(
        &self,
        resource: Resource,
        end: HistorySlot,
    ) -> impl Iterator<Item = &StoredUse> {
        self.days_of_week(resource, end).flat_map(|day| day.samples)
    }

    /// The stored days that overlap the week up to and including `end`, each cut to that week.
    fn days_of_week(
        &self,
        resource: Resource,
        end: HistorySlot,
    ) -> impl Iterator<Item = DayOfWeek<'_>> {
        let start = HistorySlot(end.0 + 1 - SLOTS_PER_WEEK as i64);
        let overlapping = self.0[resource].range(start.day()..=end.day());

        overlapping.map(move |(day, samples)| {
            // The first day may begin before the week does, and the last may end after it.
            let midnight = HistorySlot(day * SLOTS_PER_DAY as i64);
            let offset = midnight.since(start).max(0) as usize;
            let before_week = start.since(midnight).max(0) as usize;

            let day_length = samples.len().min(SLOTS_PER_DAY);
            let samples = samples.get(before_week..day_length).unwrap_or_default();
            let samples = &samples[..samples.len().min(SLOTS_PER_WEEK - offset)];
            DayOfWeek { offset, samples }
        })
    }
}

fn has_sample(samples: &[StoredUse]) -> bool {
    samples.iter().any(|sample| !sample.is_gap())
}

/// Fills each gap from the same time of a later day, else of an earlier day, else with the peak.
fn fill_gaps(week: &mut [StoredUse]) {
    for index in (0..SLOTS_PER_WEEK - SLOTS_PER_DAY).rev() {
        if week[index].is_gap() {
            week[index] = week[index + SLOTS_PER_DAY];
        }
    }

    let peak = week.iter().copied().max().unwrap_or(StoredUse::GAP);
    for index in 0..SLOTS_PER_WEEK {
        if week[index].is_gap() {
            week[index] = match index.checked_sub(SLOTS_PER_DAY) {
                Some(day_before) => week[day_before],
                None => peak,
            };
        }
    }
}
