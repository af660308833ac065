//! The workloads of a public trace, with their use clipped to their requests.
//!
//! Time is counted in *steps* of five minutes, and a trace has a row for each workload and step.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::sections::public_trace::{Row, read_workloads};

pub(super) const STEPS_PER_DAY: usize = 288;
pub(super) const STEPS_PER_WEEK: usize = 7 * STEPS_PER_DAY;

/// The fewest workloads in a trace. Each half of them must be able to fill a node.
const MIN_WORKLOADS: usize = 40;
/// The request of every workload in Google's trace, which gives use only as a percentage of it.
const GOOGLE_REQUEST: f64 = 1000.0;

/// A resource whose peak is predicted.
#[derive(Clone, Copy)]
pub(super) enum Resource {
    Cpu,
    Memory,
}

/// The request and the use of one resource, in millicores or MiB.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub request: f64,
    /// The use, clipped to the request and rounded.
    pub used: f64,
}

impl Usage {
    fn new(request: f64, used: f64) -> Self {
        Self {
            request,
            used: used.min(request).round(),
        }
    }

    fn from_percent(used_percent: f64) -> Self {
        Self::new(GOOGLE_REQUEST, GOOGLE_REQUEST / 100.0 * used_percent)
    }
}

/// A workload's usage during one step.
#[derive(Clone, Copy)]
struct Sample {
    cpu: Usage,
    memory: Usage,
}

impl Sample {
    fn from_row(row: Row) -> Self {
        match row {
            Row::Bitbrains {
                cpu_request,
                cpu_used,
                memory_request,
                memory_used,
            } => Self {
                cpu: Usage::new(cpu_request, cpu_used),
                memory: Usage::new(memory_request, memory_used),
            },
            Row::Google {
                cpu_percent,
                memory_percent,
            } => Self {
                cpu: Usage::from_percent(cpu_percent),
                memory: Usage::from_percent(memory_percent),
            },
        }
    }
}

/// A workload's usage in every step of a trace.
pub(super) struct Workload {
    samples: Vec<Sample>,
}

impl Workload {
    pub(super) fn step_count(&self) -> usize {
        self.samples.len()
    }

    pub(super) fn usage(&self, resource: Resource, step: usize) -> Usage {
        let sample = &self.samples[step];
        match resource {
            Resource::Cpu => sample.cpu,
            Resource::Memory => sample.memory,
        }
    }
}

/// Returns a trace's workloads in the order of their names, all cut to the length of the shortest.
pub(super) fn read_trace(path: &Path) -> Result<Vec<Workload>> {
    let mut workloads: Vec<Workload> = read_workloads(path, Sample::from_row)?
        .into_iter()
        .map(|samples| Workload { samples })
        .collect();

    // A prediction needs a week of history before it, and a day after it to be checked against.
    let step_count = workloads
        .iter()
        .map(Workload::step_count)
        .min()
        .unwrap_or(0);
    ensure!(
        workloads.len() >= MIN_WORKLOADS && step_count > STEPS_PER_WEEK + STEPS_PER_DAY,
        "{} needs 40 workloads of over 8 days",
        path.display()
    );

    for workload in &mut workloads {
        workload.samples.truncate(step_count);
    }
    Ok(workloads)
}
