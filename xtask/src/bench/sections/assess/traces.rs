//! Writes the traces that the assess section runs on, from a public one.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use crate::bench::sections::public_trace::{Row, read_workloads};
use crate::files;

const HEADER: &str = "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib";
const STEPS_PER_HOUR: usize = 12;
/// Each copy of a workload is shifted by this many more steps. It is a prime, so no two line up.
const SHIFT_PER_COPY: usize = 53;
/// Google's trace gives use only as a percentage, so each of its jobs is given these requests.
const GOOGLE_MILLICORES: f64 = 4000.0;
const GOOGLE_MIB: f64 = 8192.0;

/// A public trace: for each workload and step, the cells of a row that follow the step.
pub(super) struct PublicTrace(Vec<Vec<String>>);

impl PublicTrace {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Ok(Self(read_workloads(path, format_cells)?))
    }

    pub(super) fn workload_count(&self) -> usize {
        self.0.len()
    }

    /// Writes so many workloads that run throughout. The first are the trace's own.
    pub(super) fn write_copies(&self, path: &Path, workloads: usize) -> Result<()> {
        self.write(path, workloads, |workload, _step| workload.to_string())
    }

    /// Writes about so many pods, each of which lives for an hour and is then replaced.
    pub(super) fn write_hourly_pods(&self, path: &Path, pods: usize) -> Result<()> {
        let hours = self.0.first().map_or(0, Vec::len) / STEPS_PER_HOUR;
        let name = |workload, step| format!("{workload}-{}", (step + workload) / STEPS_PER_HOUR);
        self.write(path, pods.div_ceil(hours.max(1)), name)
    }

    fn write(
        &self,
        path: &Path,
        workloads: usize,
        name: impl Fn(usize, usize) -> String,
    ) -> Result<()> {
        let mut file = BufWriter::new(files::create(path)?);
        writeln!(file, "{HEADER}")?;

        // A few workloads are spread over the trace's, so that they have the same mix as many.
        let stride = (self.0.len() / workloads).max(1);
        let sources = self.0.iter().step_by(stride).cycle().take(workloads);
        for (workload, rows) in sources.enumerate() {
            let shift = workload / self.0.len() * SHIFT_PER_COPY;
            for step in 0..rows.len() {
                let cells = &rows[(step + shift) % rows.len()];
                writeln!(file, "w{},{step},{cells}", name(workload, step))?;
            }
        }
        Ok(file.flush()?)
    }
}

/// Returns the cells of `HEADER` that follow the step.
fn format_cells(row: Row) -> String {
    match row {
        Row::Bitbrains {
            cpu_request,
            cpu_used,
            memory_request,
            memory_used,
        } => format!("{cpu_request},{cpu_used},{memory_request},{memory_used}"),
        Row::Google {
            cpu_percent,
            memory_percent,
        } => format!(
            "{GOOGLE_MILLICORES},{:.0},{GOOGLE_MIB},{:.0}",
            GOOGLE_MILLICORES * cpu_percent / 100.0,
            GOOGLE_MIB * memory_percent / 100.0
        ),
    }
}
