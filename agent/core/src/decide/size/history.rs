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
const UNIT: PerResource<f64> = PerResource {
    cpu: 1.0,
    memory: (1 << 20) as f64,
};

/// Five minutes, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub i64);

impl Slot {
    pub const SECONDS: i64 = 300;

    pub fn of(time: Timestamp) -> Self {
        Self(time.as_second().div_euclid(Self::SECONDS))
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_second(self.0.saturating_mul(Self::SECONDS)).unwrap_or_default()
    }

    fn day_and_index(self) -> (i64, usize) {
        (
            self.0.div_euclid(DAY as i64),
            self.0.rem_euclid(DAY as i64) as usize,
        )
    }
}

/// One resource's use, by day. Each value is one more than the use in its unit, and 0 is no reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Days(BTreeMap<i64, Box<[u32]>>);

/// What a history that is too short to add up says all the same.
pub(super) struct Glimpse {
    /// How much time has readings.
    pub days: f64,
    pub mean: f64,
    pub peak: f64,
}

/// One workload's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series(PerResource<Days>);

impl Series {
    /// `used` is in millicores or bytes.
    pub fn record(&mut self, resource: Resource, slot: Slot, used: f64) {
        let ((day, index), days) = (slot.day_and_index(), &mut self.0[resource].0);
        let values = days.entry(day).or_default();
        if values.len() != DAY {
            *values = values
                .iter()
                .copied()
                .chain(std::iter::repeat(0))
                .take(DAY)
                .collect();
        }
        values[index] = encode(resource, used);
        // By distance and not by age, so that a clock that jumps and comes back costs one day.
        while days.len() > KEPT_DAYS
            && let Some(&farthest) = days.keys().max_by_key(|kept| kept.abs_diff(day))
        {
            days.remove(&farthest);
        }
    }

    /// A history of any length, from slot 0 on.
    pub fn whole(slots: usize, used: impl Fn(Resource, usize) -> Option<f64>) -> Self {
        Self(PerResource::from_fn(|each| {
            let day = |day: usize| {
                let values = (day * DAY..slots.min((day + 1) * DAY))
                    .map(|slot| used(each, slot).map_or(0, |it| encode(each, it)));
                Some((day as i64, Box::<[u32]>::from_iter(values)))
                    .filter(|it| it.1.iter().any(|value| *value > 0))
            };
            Days((0..slots.div_ceil(DAY)).filter_map(day).collect())
        }))
    }

    pub fn at(&self, resource: Resource, slot: Slot) -> Option<f64> {
        let (day, index) = slot.day_and_index();
        decode(resource, *self.0[resource].0.get(&day)?.get(index)?)
    }

    /// The week up to and including `end` in pieces, each with its place in it.
    fn pieces(&self, resource: Resource, end: Slot) -> impl Iterator<Item = (usize, &[u32])> {
        let start = Slot(end.0 + 1 - WEEK as i64);
        let days = self.0[resource]
            .0
            .range(start.day_and_index().0..=end.day_and_index().0);
        days.map(move |(day, values)| {
            let offset = day * DAY as i64 - start.0;
            let (place, skipped) = (offset.max(0) as usize, (-offset).max(0) as usize);
            let values = values
                .get(skipped..values.len().min(DAY))
                .unwrap_or_default();
            (place, &values[..values.len().min(WEEK - place)])
        })
    }

    /// Of the week up to `end`. Absent without a reading.
    pub(super) fn glimpse(&self, resource: Resource, end: Slot) -> Option<Glimpse> {
        let values = self.pieces(resource, end).flat_map(|piece| piece.1);
        let (slots, sum, peak) = values
            .filter_map(|value| decode(resource, *value))
            .fold((0.0, 0.0, 0.0), |(slots, sum, peak), it| {
                (slots + 1.0, sum + it, it.max(peak))
            });
        (slots > 0.0).then(|| Glimpse {
            days: slots / DAY as f64,
            mean: sum / slots,
            peak,
        })
    }

    fn has_a_day(&self, workload: &Workload, resource: Resource, end: Slot) -> bool {
        let needed = if workload.is_batch() { 1 } else { DAY * 3 / 4 };
        let mut early = self
            .pieces(resource, end)
            .take_while(|(place, _)| place + DAY < WEEK);
        let mut readings = self
            .pieces(resource, end)
            .flat_map(|piece| piece.1)
            .filter(|value| **value > 0);
        early.any(|(place, values)| {
            values
                .iter()
                .take(WEEK - DAY - place)
                .any(|value| *value > 0)
        }) && readings.nth(needed - 1).is_some()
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

/// A gap takes the same time of a later day, else of an earlier one, else the week's peak.
fn fill_gaps(week: &mut [u32]) {
    let or = |value: u32, other| if value > 0 { value } else { other };
    for index in (0..WEEK - DAY).rev() {
        week[index] = or(week[index], week[index + DAY]);
    }
    let peak = week.iter().copied().max().unwrap_or(0);
    for index in 0..WEEK {
        week[index] = or(
            week[index],
            index.checked_sub(DAY).map_or(peak, |earlier| week[earlier]),
        );
    }
}

fn encode(resource: Resource, used: f64) -> u32 {
    ((used / UNIT[resource]).round() as u32).saturating_add(1)
}

fn decode(resource: Resource, value: u32) -> Option<f64> {
    Some(f64::from(value.checked_sub(1)?) * UNIT[resource])
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<(Workload, Series)>")]
pub struct History(BTreeMap<Workload, Series>);

impl History {
    /// A new workload takes the place of the one that has been away longest.
    pub fn series_mut(&mut self, workload: &Workload) -> &mut Series {
        if self.0.len() >= MAX_WORKLOADS && !self.0.contains_key(workload) {
            let least = self
                .0
                .iter()
                .min_by_key(|each| each.1.worth())
                .map(|each| each.0.clone());
            self.0.retain(|kept, _| Some(kept) != least.as_ref());
        }
        self.0.entry(workload.clone()).or_default()
    }

    pub fn at(&self, workload: &Workload, resource: Resource, slot: Slot) -> Option<f64> {
        self.0.get(workload)?.at(resource, slot)
    }

    pub(super) fn series(&self, workload: &Workload) -> Option<&Series> {
        self.0.get(workload)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For more workloads than a node keeps.
    pub fn of_all(all: BTreeMap<Workload, Series>) -> Self {
        Self(all)
    }

    /// Whether any workload has a day of history.
    pub fn is_mature(&self, resource: Resource, end: Slot) -> bool {
        self.0
            .iter()
            .any(|(workload, series)| series.has_a_day(workload, resource, end))
    }

    /// The week up to `end`, with no gaps. Absent without a day of history.
    pub fn week(&self, workload: &Workload, resource: Resource, end: Slot) -> Option<Vec<f64>> {
        let series = self
            .0
            .get(workload)
            .filter(|it| it.has_a_day(workload, resource, end))?;
        let mut week = vec![0; WEEK];
        for (place, values) in series.pieces(resource, end) {
            week[place..place + values.len()].copy_from_slice(values);
        }
        if week.contains(&0) {
            fill_gaps(&mut week);
        }
        let (mut used, unit) = (vec![0.0; WEEK], UNIT[resource]);
        for (used, value) in used.iter_mut().zip(&week) {
            *used = f64::from(value.saturating_sub(1)) * unit;
        }
        Some(used)
    }
}

impl From<Vec<(Workload, Series)>> for History {
    fn from(all: Vec<(Workload, Series)>) -> Self {
        Self(all.into_iter().take(MAX_WORKLOADS).collect())
    }
}

impl Serialize for History {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(&self.0)
    }
}

impl From<History> for Vec<(Workload, Series)> {
    fn from(history: History) -> Self {
        history.0.into_iter().collect()
    }
}
