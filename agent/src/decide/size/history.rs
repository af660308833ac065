//! What one pod of each workload has used, in slots of five minutes over the last week.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{PerResource, Resource, Workload};

/// In slots.
pub const DAY: usize = 288;
pub const WEEK: usize = 7 * DAY;
pub const MAX_WORKLOADS: usize = 512;
/// A week touches this many calendar days.
const KEPT_DAYS: usize = 8;
/// Millicores and MiB.
const UNIT: PerResource<f64> = PerResource { cpu: 1.0, memory: (1 << 20) as f64 };

/// Five minutes, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub i64);

impl Slot {
    pub const SECONDS: i64 = 300;

    pub fn of(time: Timestamp) -> Self {
        Self(time.as_second().div_euclid(Self::SECONDS))
    }

    fn day_and_index(self) -> (i64, usize) {
        (self.0.div_euclid(DAY as i64), self.0.rem_euclid(DAY as i64) as usize)
    }
}

/// One resource's use, by day. Each value is one more than the use in its unit, and 0 is no reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Days(BTreeMap<i64, Vec<u32>>);

/// One workload's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series(PerResource<Days>);

impl Series {
    /// `used` is in millicores or bytes.
    pub fn record(&mut self, resource: Resource, slot: Slot, used: f64) {
        let ((day, index), days) = (slot.day_and_index(), &mut self.0[resource].0);
        let values = days.entry(day).or_default();
        values.resize(DAY, 0);
        values[index] = ((used / UNIT[resource]).round() as u32).saturating_add(1);
        // By distance and not by age, so that a clock that jumps and comes back costs one day.
        while days.len() > KEPT_DAYS
            && let Some(&farthest) = days.keys().max_by_key(|kept| kept.abs_diff(day))
        {
            days.remove(&farthest);
        }
    }

    pub fn at(&self, resource: Resource, slot: Slot) -> Option<f64> {
        let (day, index) = slot.day_and_index();
        decode(resource, *self.0[resource].0.get(&day)?.get(index)?)
    }

    /// The week up to and including `end`, oldest first.
    fn readings(&self, resource: Resource, end: Slot) -> Vec<Option<f64>> {
        let (mut week, start) = (vec![None; WEEK], end.0 + 1 - WEEK as i64);
        for (day, values) in &self.0[resource].0 {
            let offset = day.saturating_mul(DAY as i64).saturating_sub(start);
            let skipped = usize::try_from(offset.saturating_neg()).unwrap_or(0);
            let places = week.iter_mut().skip(usize::try_from(offset).unwrap_or(0));
            for (place, value) in places.zip(values.iter().take(DAY).skip(skipped)) {
                *place = decode(resource, *value);
            }
        }
        week
    }

    /// Takes from `other` the slots that this one lacks.
    pub fn fill_from(&mut self, other: &Self, end: Slot) {
        for resource in Resource::ALL {
            for slot in (0..WEEK as i64).map(|back| Slot(end.0 - back)) {
                if let (None, Some(used)) = (self.at(resource, slot), other.at(resource, slot)) {
                    self.record(resource, slot, used);
                }
            }
        }
    }

    /// The latest day, and how many there are.
    fn worth(&self) -> (Option<i64>, usize) {
        let days = &self.0.cpu.0;
        (days.keys().next_back().copied(), days.len())
    }
}

fn decode(resource: Resource, value: u32) -> Option<f64> {
    Some(f64::from(value.checked_sub(1)?) * UNIT[resource])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(Workload, Series)>", into = "Vec<(Workload, Series)>")]
pub struct History(BTreeMap<Workload, Series>);

impl History {
    /// A new workload takes the place of the one that has been away longest.
    pub fn series_mut(&mut self, workload: &Workload) -> &mut Series {
        if self.0.len() >= MAX_WORKLOADS && !self.0.contains_key(workload) {
            let least = self.0.iter().min_by_key(|each| each.1.worth()).map(|each| each.0.clone());
            self.0.retain(|kept, _| Some(kept) != least.as_ref());
        }
        self.0.entry(workload.clone()).or_default()
    }

    pub fn at(&self, workload: &Workload, resource: Resource, slot: Slot) -> Option<f64> {
        self.0.get(workload)?.at(resource, slot)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any workload has a day of history.
    pub fn is_mature(&self, resource: Resource, end: Slot) -> bool {
        self.0.keys().any(|workload| self.week(workload, resource, end).is_some())
    }

    /// The week up to `end`, with no gaps. Absent without a day of history.
    pub fn week(&self, workload: &Workload, resource: Resource, end: Slot) -> Option<Vec<f64>> {
        let series = self.0.get(workload).filter(|series| series.0[resource].0.len() > 1)?;
        let mut week = series.readings(resource, end);
        let first = week.iter().position(Option::is_some)?;
        let needed = if workload.is_batch() { 1 } else { DAY * 3 / 4 };
        if first + DAY >= WEEK || week.iter().flatten().count() < needed {
            return None;
        }
        // A gap takes the same time of a later day, else of an earlier one, else the week's peak.
        for index in (0..WEEK - DAY).rev() {
            week[index] = week[index].or(week[index + DAY]);
        }
        for index in DAY..WEEK {
            week[index] = week[index].or(week[index - DAY]);
        }
        let peak = week.iter().flatten().copied().fold(0.0, f64::max);
        Some(week.into_iter().map(|used| used.unwrap_or(peak)).collect())
    }
}

impl From<Vec<(Workload, Series)>> for History {
    fn from(all: Vec<(Workload, Series)>) -> Self {
        Self(all.into_iter().take(MAX_WORKLOADS).collect())
    }
}

impl From<History> for Vec<(Workload, Series)> {
    fn from(history: History) -> Self {
        history.0.into_iter().collect()
    }
}
