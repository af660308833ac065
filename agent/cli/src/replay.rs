//! `plimsoll replay`

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use tracing::warn;

use super::{input, output::Output};
use plimsoll_core::{
    decide::{MAX_WORKLOADS, Usage},
    model::{PerResource, Share},
    policy::Amplification,
};
use plimsoll_offline::{
    replay::{self, ReplayStep, ReplaySummary, UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{PolicySettings, files};

const TARGETS: PerResource<Option<Share>> = PerResource {
    cpu: Some(Share(0.8)),
    memory: Some(Share(0.9)),
};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// A summary
    #[default]
    Text,
    /// The summary and every step
    Json,
    /// Every step
    Csv,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// CSV, plain or gzip, with the columns workload, step (300 s each) or time, cpu_request_m, cpu_usage_m,
    /// mem_request_mib and mem_usage_mib
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
    /// A NodeOvercommitConfig [default: the caps as ratios, and targets of 80 and 90]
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
    output: Format,
    #[command(flatten)]
    settings: PolicySettings,
}

#[derive(Serialize)]
struct Replayed<'a> {
    steps: &'a [ReplayStep],
    summary: ReplaySummary,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let rule = if options.files.is_empty() {
        Amplification {
            static_ratio: options.settings.caps(),
            target_load: TARGETS,
        }
    } else {
        let set = input::valid_policies(&files::read(&options.files)?, &options.settings)?;
        let missing = "the files hold no NodeOvercommitConfig; add one, or leave out -f";
        input::amplification(&set).context(missing)?.rule
    };
    let limit = WorkloadLimit {
        max: MAX_WORKLOADS,
        advice: "replay one node's pods, or use `plimsoll assess`",
    };
    let trace = UsageTrace::read(DataFile::open(&options.trace)?, limit, drop)?;
    trace
        .warnings()
        .iter()
        .for_each(|warning| warn!("{warning}"));
    let steps = replay::run(
        &trace,
        &rule,
        options.allocatable.unwrap_or_default().online(),
    );
    if let Some(path) = &options.svg {
        fs::write(path, replay::chart::draw(&steps)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let summary = || ReplaySummary::of(trace.workloads.len(), &steps);
    match options.output {
        Format::Text => Output::print_lines(&summary().lines()),
        Format::Json => Output::print_json(&Replayed {
            steps: &steps,
            summary: summary(),
        }),
        Format::Csv => {
            let mut lines = vec!["step,cpu_peak_m,mem_peak_mib,cpu_ratio,memory_ratio".into()];
            lines.extend(steps.iter().map(row));
            Output::print_lines(&lines)
        }
    }
}

fn row(
    ReplayStep {
        step,
        figures: PerResource { cpu, memory },
    }: &ReplayStep,
) -> String {
    // Rounded up, since a peak is a bound.
    let peak = |peak: Option<f64>, unit: f64| {
        peak.map(|peak| (peak / unit - 1e-6).ceil().abs().to_string())
            .unwrap_or_default()
    };
    let (millis, mib) = (
        peak(cpu.predicted_peak, 1.0),
        peak(memory.predicted_peak, f64::from(1 << 20)),
    );
    format!(
        "{step},{millis},{mib},{:.3},{:.3}",
        cpu.ratio.0, memory.ratio.0
    )
}
