//! The usage history from which a node's peak is predicted.
//!
//! For each workload it holds what one pod used in each five-minute slot of the last week. The agent
//! stores it as `history.json`.

mod series;
mod slot;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) use self::series::PartialHistory;
pub use self::{
    series::Series,
    slot::{HistorySlot, SLOTS_PER_DAY, SLOTS_PER_WEEK},
};
use crate::model::{Resource, Workload};

/// The most workloads whose history a node keeps.
pub const MAX_WORKLOADS: usize = 512;

/// The usage history of each workload.
///
/// It is stored as a list of pairs, since a workload cannot be the key of a JSON object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<(Workload, Series)>")]
pub struct History(BTreeMap<Workload, Series>);

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn series(&self, workload: &Workload) -> Option<&Series> {
        self.0.get(workload)
    }

    /// Returns the workload's series, which is added if it is new. In a full history it takes the
    /// place of the workload that has been away longest.
    pub fn series_mut(&mut self, workload: &Workload) -> &mut Series {
        if self.0.len() >= MAX_WORKLOADS && !self.0.contains_key(workload) {
            self.remove_least_recent();
        }
        self.0.entry(workload.clone()).or_default()
    }

    fn remove_least_recent(&mut self) {
        let least_recent = self
            .0
            .iter()
            .min_by_key(|(_, series)| (series.latest_day(), series.day_count()))
            .map(|(workload, _)| workload.clone());

        if let Some(workload) = least_recent {
            self.0.remove(&workload);
        }
    }

    /// What one pod of the workload used in a slot, in millicores or bytes.
    pub fn at(&self, workload: &Workload, resource: Resource, slot: HistorySlot) -> Option<f64> {
        self.series(workload)?.at(resource, slot)
    }

    /// Whether any workload has a day of history in the week up to `end`.
    pub fn has_a_day(&self, resource: Resource, end: HistorySlot) -> bool {
        self.0
            .iter()
            .any(|(workload, series)| series.has_a_day(workload, resource, end))
    }

    /// Returns the workload's use in each slot of the week up to `end`, with its gaps filled, or
    /// `None` if it has no day of history.
    pub fn week(
        &self,
        workload: &Workload,
        resource: Resource,
        end: HistorySlot,
    ) -> Option<Vec<f64>> {
        self.series(workload)?.week(workload, resource, end)
    }
}

impl From<Vec<(Workload, Series)>> for History {
    fn from(workloads: Vec<(Workload, Series)>) -> Self {
        Self(workloads.into_iter().take(MAX_WORKLOADS).collect())
    }
}

impl From<History> for Vec<(Workload, Series)> {
    fn from(history: History) -> Self {
        history.0.into_iter().collect()
    }
}

impl Serialize for History {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.0)
    }
}
