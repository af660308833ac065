//! Writes the traces that the assess section runs on, from a public one.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;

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
        let compressed = files::read(path)?;
        let mut reader = csv::Reader::from_reader(GzDecoder::new(compressed.as_slice()));

        let mut by_name = BTreeMap::<String, Vec<String>>::new();
        for row in reader.deserialize::<(String, usize, Vec<f64>)>() {
            let (name, _step, columns) =
                row.with_context(|| format!("{} is no gzip CSV", path.display()))?;
            let cells = match columns[..] {
                [cpu_request, cpu, memory_request, memory] => {
                    format!("{cpu_request},{cpu},{memory_request},{memory}")
                }
                [cpu_percent, memory_percent] => format!(
                    "{GOOGLE_MILLICORES},{:.0},{GOOGLE_MIB},{:.0}",
                    GOOGLE_MILLICORES * cpu_percent / 100.0,
                    GOOGLE_MIB * memory_percent / 100.0
                ),
                _ => bail!(
                    "{} has neither Bitbrains' nor Google's columns",
                    path.display()
                ),
            };
            by_name.entry(name).or_default().push(cells);
        }
        Ok(Self(by_name.into_values().collect()))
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
