//! Gets Plimsoll's predictions for a node, by running `plimsoll replay` on its pods' usage.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::node::Pod;
use super::workload::Resource;
use crate::files;
use crate::run::Run;

const TRACE_HEADER: &str =
    "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib\n";

/// The result of one replay.
pub(super) struct Replay {
    /// The peak that was predicted at each step, if any was.
    pub peaks: Vec<Option<f64>>,
    /// The time that the command took.
    pub elapsed: Duration,
}

pub(super) fn run(plimsoll: &Path, pods: &[Pod], resource: Resource) -> Result<Replay> {
    let trace = NamedTempFile::new()?;
    files::write(trace.path(), trace_csv(pods)?)?;

    let start = Instant::now();
    let output = Command::new(plimsoll)
        .args(["replay", "-o", "csv", "--trace"])
        .arg(trace.path())
        .read()?;
    let elapsed = start.elapsed();

    // The output has a header, and then a row for each step.
    let rows = output.lines().skip(1);
    let peaks = rows.map(|row| predicted_peak(row, resource)).collect();
    Ok(Replay { peaks, elapsed })
}

fn trace_csv(pods: &[Pod]) -> Result<String> {
    let mut csv = TRACE_HEADER.to_owned();

    for (index, pod) in pods.iter().enumerate() {
        for step in pod.lifetime.clone() {
            let cpu = pod.workload.usage(Resource::Cpu, step);
            let memory = pod.workload.usage(Resource::Memory, step);
            writeln!(
                csv,
                "w{index},{step},{},{},{},{}",
                cpu.request, cpu.used, memory.request, memory.used
            )?;
        }
    }
    Ok(csv)
}

fn predicted_peak(row: &str, resource: Resource) -> Option<f64> {
    let column = match resource {
        Resource::Cpu => 1,
        Resource::Memory => 2,
    };
    row.split(',').nth(column)?.parse().ok()
}
