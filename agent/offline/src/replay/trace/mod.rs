//! Reads a usage trace: a CSV file with one row for each workload and point in time.
//!
//! A trace is the input of `plimsoll replay` and `plimsoll assess --trace`. Each of its workloads
//! is one pod. `columns` parses a row, `readings` collects the rows by workload, and `grid` puts
//! them on steps of five minutes.

mod columns;
mod grid;
mod readings;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow, bail};

use super::timeline::PodTimeline;
use crate::text::{CsvFile, DataFile};
use columns::TraceColumns;
use grid::StepGrid;
use readings::TraceReadings;
pub use readings::{MAX_SAMPLES, WorkloadLimit};

const ROWS_PER_PROGRESS_REPORT: u64 = 1 << 16;

/// The advice for a user who gave another kind of file.
const EXPECTED_FORMAT: &str = "give a CSV with the columns workload, step or time, cpu_request_m, \
    cpu_usage_m, mem_request_mib and mem_usage_mib, or have `plimsoll assess --prometheus URL` ask \
    for itself";

/// The requests and use of some workloads, in steps of five minutes that count from 0.
#[derive(Default)]
pub struct UsageTrace {
    /// The workloads, in the order of their first rows.
    pub workloads: Vec<TracedWorkload>,
    /// The number that the file gives to step 0. It is 0 if the file has times.
    pub(crate) first_step: u64,
    /// The number of steps from the earliest row to the latest.
    pub steps: usize,
    /// The seconds between two rows of a workload, if that is more than one step.
    pub(crate) coarse_interval: Option<u64>,
}

/// A workload of a trace, which stands for one pod.
pub struct TracedWorkload {
    pub(crate) name: String,
    pub timeline: PodTimeline,
}

impl UsageTrace {
    /// Reads a trace. Now and then it calls `progress` with the number of rows so far.
    pub fn read(file: DataFile, limit: WorkloadLimit, progress: impl Fn(u64)) -> Result<Self> {
        let origin = file.origin.clone();
        let mut csv = open_csv(file)?;
        let columns = TraceColumns::find(&csv)?;

        let mut readings = TraceReadings::new(limit);
        let mut rows: u64 = 0;
        csv.each_row(|row| {
            readings.add(row, &columns)?;
            rows += 1;
            if rows.is_multiple_of(ROWS_PER_PROGRESS_REPORT) {
                progress(rows);
            }
            Ok(())
        })?;
        readings
            .sort()
            .map_err(|problem| anyhow!("{origin}: {problem}"))?;

        let grid = StepGrid::covering(&readings);
        let workloads = readings
            .workloads
            .into_iter()
            .map(|workload| TracedWorkload {
                timeline: grid.resample(&workload),
                name: workload.name,
            })
            .collect();

        Ok(Self {
            workloads,
            first_step: grid.first_step_number(),
            steps: grid.steps(),
            coarse_interval: grid.coarse_interval(),
        })
    }

    /// Returns the reasons to distrust results from this trace.
    pub fn warnings(&self) -> Vec<String> {
        let Some(seconds) = self.coarse_interval else {
            return Vec::new();
        };
        vec![format!(
            "the rows are {seconds} s apart, which hides peaks; export one for every 300 s"
        )]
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
