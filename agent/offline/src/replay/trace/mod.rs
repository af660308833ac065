//! Reads a usage trace: a CSV file with one row for each workload and point in time.
//!
//! A trace is the input of `plimsoll replay` and `plimsoll assess --trace`. Each of its workloads
//! is one pod. `columns` parses a row, `readings` collects the rows by workload, and `grid` puts
//! them on steps of five minutes.

mod columns;
mod doubts;
mod grid;
mod readings;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::timeline::PodTimeline;
use crate::text::{CsvFile, DataFile};
use columns::TraceColumns;
use grid::StepGrid;
use readings::TraceReadings;
pub use readings::{MAX_SAMPLES, WorkloadLimit};

/// The advice for a user who gave another kind of file.
const EXPECTED_FORMAT: &str = "give a CSV with the columns workload, step or time, cpu_request_m, \
    cpu_usage_m, mem_request_mib and mem_usage_mib, or query Prometheus directly with \
    `plimsoll assess --prometheus URL`";

/// The requests and use of some workloads, in steps of five minutes that count from 0.
#[derive(Default)]
pub struct UsageTrace {
    /// The workloads, in the order of their first rows.
    pub workloads: Vec<TracedWorkload>,
    /// The number that the file gives to step 0. It is 0 if the file has times.
    pub(crate) first_step: u64,
    /// The number of steps from the earliest row to the latest.
    pub steps: usize,
    /// The time of step 0, if the file has clock times.
    pub(crate) start: Option<Timestamp>,
    /// The reasons to distrust results from this trace.
    pub warnings: Vec<String>,
}

/// A workload of a trace, which stands for one pod.
pub struct TracedWorkload {
    pub(crate) name: String,
    pub timeline: PodTimeline,
}

impl UsageTrace {
    /// Reads a trace.
    pub fn read(file: DataFile, limit: WorkloadLimit) -> Result<Self> {
        let origin = file.origin.clone();
        let mut csv = open_csv(file)?;
        let columns = TraceColumns::find(&csv)?;

        let mut readings = TraceReadings::new(limit);
        csv.each_row(|row| readings.add(row, &columns))?;
        readings
            .finish(&columns)
            .map_err(|problem| anyhow!("{origin}: {problem}"))?;

        let grid = StepGrid::covering(&readings);
        let mut warnings = Vec::from_iter(doubts::about_shared_names(&readings));
        if let Some(seconds) = grid.coarse_interval() {
            warnings.push(format!(
                "the rows are {seconds} s apart, which hides peaks; export one for every 300 s"
            ));
        }

        let mut workloads = Vec::new();
        let mut samples = 0;
        for workload in readings.workloads {
            let timeline = grid.resample(&workload);
            samples += timeline.sample_count();
            ensure!(
                samples <= MAX_SAMPLES,
                "{origin}: its rows fill more than the limit of {MAX_SAMPLES} steps; split it"
            );
            let name = workload.name;
            workloads.push(TracedWorkload { name, timeline });
        }
        warnings.extend(doubts::about_units(&workloads));

        Ok(Self {
            workloads,
            first_step: grid.first_step_number(),
            steps: grid.steps(),
            start: grid.start(),
            warnings,
        })
    }
}

/// Opens `file` as CSV. Monitoring exports that are easily mistaken for a trace are refused by
/// name.
fn open_csv(file: DataFile<'_>) -> Result<CsvFile<'_>> {
    let origin = file.origin.clone();

    if file.is_json() {
        let kind = if file.head.contains("\"resultType\"") {
            "a reply of Prometheus, which holds one metric and no requests"
        } else {
            "JSON"
        };
        bail!("{origin}: is {kind}; {EXPECTED_FORMAT}");
    }

    let csv = CsvFile::new(file, &columns::known_names())?;
    if columns::is_grafana_panel(csv.header()) {
        bail!(
            "{origin}: is the export of one Grafana panel, with a column for each series and no \
             requests; {EXPECTED_FORMAT}"
        );
    }
    Ok(csv)
}
