//! The `plimsoll replay` command, which shows the ratios that one node would get over a usage trace.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use plimsoll_core::{
    decide::{MAX_WORKLOADS, Usage},
    model::{BYTES_PER_MIB, PerResource, Share},
    policy::Amplification,
};
use plimsoll_offline::{
    replay::{self, ReplayStep, ReplaySummary, UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{PolicySettings, files};
use serde::Serialize;
use tracing::warn;

use crate::{input, output::Output};

/// The target load when the user gives no policy.
const DEFAULT_TARGET_LOAD: PerResource<Option<Share>> = PerResource {
    cpu: Some(Share(0.8)),
    memory: Some(Share(0.9)),
};
const WORKLOAD_LIMIT: WorkloadLimit = WorkloadLimit {
    max: MAX_WORKLOADS,
    advice: "replay one node's pods, or use `plimsoll assess`",
};
const CSV_HEADER: &str = "step,cpu_peak_m,mem_peak_mib,cpu_ratio,memory_ratio";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ReplayFormat {
    /// A summary
    #[default]
    Text,
    /// The summary and every step
    Json,
    /// Every step
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct ReplayOptions {
    /// CSV, plain or gzip, with the columns workload, step (300 s each) or time, cpu_request_m, cpu_usage_m,
    /// mem_request_mib and mem_usage_mib
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// An OvercommitPolicy or a NodeOvercommitConfig [default: the caps as ratios, and targets of 80 and 90]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The node's real allocatable [default: what the pods fill at the static ratio]
    #[arg(long, value_name = "cpu=Q,memory=Q", value_parser = input::amounts)]
    allocatable: Option<Usage>,
    /// Also draw use, prediction and ratio in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: ReplayFormat,
    #[command(flatten)]
    settings: PolicySettings,
}

/// The result as `--output json` prints it.
#[derive(Serialize)]
struct ReplayReport<'a> {
    steps: &'a [ReplayStep],
    summary: ReplaySummary,
}

pub(crate) fn run(options: ReplayOptions) -> Result<()> {
    let rule = amplification_rule(&options)?;

    let trace = UsageTrace::read(DataFile::open(&options.trace)?, WORKLOAD_LIMIT)?;
    for warning in &trace.warnings {
        warn!("{warning}");
    }

    let allocatable = options.allocatable.unwrap_or_default().online();
    let steps = replay::run(&trace, &rule, allocatable);

    if let Some(path) = &options.svg {
        let chart = replay::chart::draw(&steps)?;
        fs::write(path, chart).with_context(|| format!("cannot write {}", path.display()))?;
    }

    let summary = ReplaySummary::of(trace.workloads.len(), &steps);
    match options.output {
        ReplayFormat::Text => Output::print_lines(&summary.lines()),
        ReplayFormat::Json => Output::print_json(&ReplayReport {
            steps: &steps,
            summary,
        }),
        ReplayFormat::Csv => {
            let mut lines = vec![CSV_HEADER.to_owned()];
            lines.extend(steps.iter().map(csv_row));
            Output::print_lines(&lines)
        }
    }
}

/// Returns the rule from the user's policy files, or the default rule if there are none.
fn amplification_rule(options: &ReplayOptions) -> Result<Amplification> {
    if options.files.is_empty() {
        return Ok(Amplification {
            static_ratio: options.settings.caps(),
            target_load: DEFAULT_TARGET_LOAD,
            ..Amplification::default()
        });
    }

    let documents = files::read(&options.files)?;
    let policies = input::valid_policies(&documents, &options.settings)?;
    let amplification = input::amplification(&policies).context(
        "the files hold no OvercommitPolicy or NodeOvercommitConfig; add one, or leave out -f",
    )?;
    Ok(amplification.rule)
}

fn csv_row(step: &ReplayStep) -> String {
    let PerResource { cpu, memory } = &step.figures;
    let cpu_peak_millis = peak_cell(cpu.predicted_peak);
    let memory_peak_mib = peak_cell(
        memory
            .predicted_peak
            .map(|bytes| bytes / BYTES_PER_MIB as f64),
    );
    format!(
        "{},{cpu_peak_millis},{memory_peak_mib},{:.3},{:.3}",
        step.step, cpu.ratio.0, memory.ratio.0
    )
}

/// Formats a predicted peak as a whole number, or as an empty cell where there is no prediction.
fn peak_cell(peak: Option<f64>) -> String {
    /// Keeps a floating-point error from rounding a whole number up to the next.
    const TOLERANCE: f64 = 1e-6;

    let Some(peak) = peak else {
        return String::new();
    };

    // A peak is an upper bound, so it is rounded up. `abs` keeps zero from printing as "-0".
    (peak - TOLERANCE).ceil().abs().to_string()
}
