//! Reads the workloads of a public trace: Bitbrains' or Google's, as gzip CSV.
//!
//! Time is counted in *steps* of five minutes, and a trace has a row for each workload and step.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use crate::files;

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
    /// Reads the columns that follow the workload's name. Their number tells the traces apart.
    fn from_columns(columns: &[f64]) -> Option<Self> {
        match *columns {
            // Bitbrains' trace has absolute amounts.
            [_step, cpu_request, cpu_used, memory_request, memory_used] => Some(Self {
                cpu: Usage::new(cpu_request, cpu_used),
                memory: Usage::new(memory_request, memory_used),
            }),
            // Google's trace has percentages of the request.
            [_step, cpu_percent, memory_percent] => Some(Self {
                cpu: Usage::from_percent(cpu_percent),
                memory: Usage::from_percent(memory_percent),
            }),
            _ => None,
        }
    }
}

/// A workload's usage in every step of a trace.
#[derive(Default)]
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
    let compressed = files::read(path)?;
    let mut reader = csv::Reader::from_reader(GzDecoder::new(compressed.as_slice()));

    let mut by_name: BTreeMap<String, Workload> = BTreeMap::new();
    for row in reader.deserialize::<(String, Vec<f64>)>() {
        let (name, columns) = row.with_context(|| format!("{} is no gzip CSV", path.display()))?;
        let sample = Sample::from_columns(&columns).with_context(|| {
            format!(
                "{} has neither Bitbrains' nor Google's columns",
                path.display()
            )
        })?;
        by_name.entry(name).or_default().samples.push(sample);
    }
    let mut workloads: Vec<Workload> = by_name.into_values().collect();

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
