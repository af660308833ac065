//! A usage trace in the shape that `plimsoll-sim fleet` reads. Nothing else may use this module.

use anyhow::Result;
use plimsoll_core::model::Resources;

pub use super::sample::UsageSample as Sample;
use super::{
    timeline::PodTimeline,
    trace::{UsageTrace, WorkloadLimit},
};
use crate::text::Input;

/// A [`UsageTrace`] whose workloads are pairs of a name and a [`Track`].
pub struct Trace {
    pub workloads: Vec<(String, Track)>,
    pub steps: usize,
}

/// A [`PodTimeline`] whose requests are pairs of a step and the requests from then on.
pub struct Track {
    timeline: PodTimeline,
    pub requests: Vec<(usize, Resources)>,
}

impl Trace {
    pub fn read(file: Input, limit: (usize, &'static str), progress: impl Fn(u64)) -> Result<Self> {
        let (max, advice) = limit;
        let trace = UsageTrace::read(file, WorkloadLimit { max, advice }, progress)?;

        let mut workloads = Vec::new();
        for workload in trace.workloads {
            let changes = workload.timeline.request_changes.iter();
            let requests = changes.map(|change| (change.step, change.requests));
            let track = Track {
                requests: requests.collect(),
                timeline: workload.timeline,
            };
            workloads.push((workload.name, track));
        }

        Ok(Self {
            workloads,
            steps: trace.steps,
        })
    }
}

impl Track {
    pub fn at(&self, step: usize) -> Option<Sample> {
        self.timeline.at(step)
    }
}
