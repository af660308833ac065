//! The `plimsoll assess` command, which estimates how many nodes each pool needs when overcommitted.
//!
//! This module reads the usage history from a trace file or from a cluster, and prints the result.
//! The estimate itself is made by [`plimsoll_offline::assess`].

mod live;
mod progress;
mod text;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use plimsoll_core::{
    model::{Bytes, Resources},
    text::pluralize,
};
use plimsoll_offline::{
    assess::{Assessor, NodePrices, PoolHistory, page},
    plan::{DEFAULT_MAX_PODS, catalog},
    replay::{UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{Overlay, PolicySettings, files};

use self::{
    live::{AssessInput, LiveOptions},
    progress::ProgressLog,
};
use crate::{input, output::Output};

const WORKLOAD_LIMIT: WorkloadLimit = WorkloadLimit {
    max: 100_000,
    advice: "assess one pool at a time",
};
/// A node's memory below this size was written without its unit.
const MIN_NODE_MEMORY: Bytes = Bytes(1 << 20);
const MAX_RISK_PERCENT: f64 = 5.0;

#[derive(clap::Args)]
#[command(mut_arg("url", rename_prometheus_flag))]
pub(crate) struct AssessOptions {
    /// A trace as for `replay`, in place of a cluster
    #[arg(long, value_name = "FILE", requires = "node", conflicts_with_all = ["url", "pools", "pool_label", "days", "static_cpu_manager"])]
    trace: Option<PathBuf>,
    /// The allocatable of one node for the trace
    #[arg(long, value_name = "cpu=Q,memory=Q", value_parser = parse_node_size, requires = "trace")]
    node: Option<Resources>,
    /// The pod limit of that node
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_PODS, requires = "trace", value_parser = clap::value_parser!(u64).range(1..))]
    max_pods: u64,
    /// The share of node-time that may be overloaded, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = 0.1, value_parser = parse_risk_percent)]
    risk: f64,
    /// A price list as for `plan types`, for the cost a month
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// NodeOverlays that change those prices, besides the cluster's own
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE",
        requires = "catalog"
    )]
    files: Vec<PathBuf>,
    /// Also write the recommended policies to this file, in observe mode
    #[arg(long, value_name = "FILE")]
    policies: Option<PathBuf>,
    /// Also write a report of one page to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    live: LiveOptions,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: PolicySettings,
}

/// Gives the agent's `--prometheus-url` flag the name and the help that suit this command.
fn rename_prometheus_flag(flag: clap::Arg) -> clap::Arg {
    flag.long("prometheus")
        .alias("prometheus-url")
        .help("A Prometheus with cAdvisor's metrics [default: the metrics API's present use]")
}

fn parse_node_size(text: &str) -> Result<Resources> {
    let amounts = input::amounts(text)?;
    match (amounts.online_cpu, amounts.online_memory) {
        (Some(cpu), Some(memory)) if cpu.0 > 0 && memory >= MIN_NODE_MEMORY => {
            Ok(Resources { cpu, memory })
        }
        _ => bail!("give both, with the memory's unit, like cpu=16,memory=64Gi"),
    }
}

fn parse_risk_percent(text: &str) -> Result<f64> {
    match text.trim_end_matches('%').parse() {
        Ok(percent) if (0.0..=MAX_RISK_PERCENT).contains(&percent) => Ok(percent),
        _ => bail!("write a number from 0 to {MAX_RISK_PERCENT}"),
    }
}

pub(crate) async fn run(options: AssessOptions) -> Result<()> {
    let progress = ProgressLog::new();

    // The small files are read first, so that a mistake in one shows before the slow history.
    let catalog = match &options.catalog {
        Some(path) => Some(catalog::read(DataFile::open(path)?)?),
        None => None,
    };
    let file_documents = files::read(&options.files)?;
    input::valid_overlays(&Overlay::among(&file_documents))?;

    let AssessInput {
        mut pools,
        warnings,
        mut overlays,
    } = read_history(&options, &progress).await?;

    overlays.extend(file_documents);
    let prices = catalog.map(|catalog| NodePrices {
        catalog,
        overlays: Overlay::among(&overlays),
    });

    // A trace has no Node whose label could name the instance type.
    if options.trace.is_some()
        && let Some(prices) = &prices
    {
        for pool in &mut pools {
            prices.assign_instance_type(pool);
        }
    }

    let report_trial = |pool: &str, nodes| {
        progress.report(|| format!("pool {pool}: trying {}", pluralize(nodes, "node")));
    };
    let assessor = Assessor {
        settings: &options.settings,
        risk: options.risk / 100.0,
        prices: prices.as_ref(),
        progress: &report_trial,
    };
    let assessment = assessor.assess(&pools, warnings)?;

    let lines = text::report_lines(&assessment, options.policies.as_deref());
    options.output.print(&assessment, &lines)?;

    if let Some(path) = &options.policies {
        write_file(path, &assessment.policies)?;
    }
    if let Some(path) = &options.html {
        write_file(path, &page::draw(&assessment)?)?;
    }
    Ok(())
}

/// Reads the usage history from the trace if one is given, and otherwise from the cluster.
async fn read_history(options: &AssessOptions, progress: &ProgressLog) -> Result<AssessInput> {
    let (Some(path), Some(node_size)) = (&options.trace, options.node) else {
        return live::read(&options.live, progress).await;
    };

    let report_rows = |rows| progress.report(|| format!("read {rows} rows"));
    let trace = UsageTrace::read(DataFile::open(path)?, WORKLOAD_LIMIT, report_rows)?;
    Ok(AssessInput {
        pools: vec![PoolHistory::from_trace(trace, node_size, options.max_pods)],
        warnings: Vec::new(),
        overlays: Vec::new(),
    })
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
