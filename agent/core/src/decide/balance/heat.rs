//! What a node says of its load.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    decide::input::Load,
    model::{PerResource, PodUid, Resource, Resources, Share, Workload},
    policy::Source,
};

/// A node is cool under this share of its line.
pub(super) const COOL: f64 = 0.9;
const SMOOTHING: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heat {
    pub policy: Source,
    pub observe: bool,
    pub line: PerResource<Share>,
    pub real: Resources,
    /// Smoothed over about a minute.
    pub load: Resources,
    pub busy: bool,
    /// How long it has been above the line without a break.
    pub above_seconds: u64,
    /// It is time to move a pod.
    pub due: bool,
    /// Empty unless it is due.
    pub movable: Vec<Movable>,
}

/// A pod that policy lets go, and that its owner will replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Movable {
    pub uid: PodUid,
    pub name: String,
    pub workload: Workload,
    pub priority: i32,
    /// Smoothed as the load is.
    pub used: Resources,
}

impl Heat {
    /// How far `load` is above `part` of the line; negative if it is under.
    pub(super) fn excess(&self, resource: Resource, load: f64, part: f64) -> f64 {
        load - part * self.line[resource].0 * self.real.get(resource)
    }

    /// What is above the line. Memory comes first, since it cannot be throttled.
    pub(super) fn short(&self) -> Option<Resource> {
        Resource::ALL
            .into_iter()
            .rfind(|each| self.excess(*each, self.load.get(*each), 1.0) > 0.0)
    }

    /// Whether it would be cool with this much more.
    pub(super) fn is_cool_with(&self, more: Resources) -> bool {
        let load = self.load + more;
        Resource::ALL
            .into_iter()
            .all(|each| self.excess(each, load.get(each), COOL) < 0.0)
    }

    /// The load with this much more, as a share of the real allocatable.
    pub fn share(&self, resource: Resource, more: Resources) -> f64 {
        (self.load + more).get(resource) / self.real.get(resource).max(1.0)
    }

    /// As in "cpu 81% (line 70%), memory 40% (line 85%)".
    pub fn describe(&self, more: Resources) -> String {
        let part = |each| {
            format!(
                "{each} {:.0}% (line {})",
                100.0 * self.share(each, more),
                self.line[each]
            )
        };
        Resource::ALL.map(part).join(", ")
    }
}

/// A moving average. A missing reading leaves it as it was.
pub(super) fn smooth(average: Load, reading: Load, elapsed: Duration) -> Load {
    let weight = 1.0 - (-elapsed.div_duration_f64(SMOOTHING)).exp();
    Load::from_fn(|each| match (average[each], reading[each]) {
        (Some(average), Some(reading)) => Some(average + weight * (reading - average)),
        (average, reading) => reading.or(average),
    })
}

/// Absent unless both resources are known.
pub(super) fn whole(load: Load) -> Option<Resources> {
    let (cpu, memory) = load.cpu.zip(load.memory)?;
    Some(Resources::from_fn(|each| PerResource { cpu, memory }[each]))
}
