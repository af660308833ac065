//! The `plimsoll assess` command, which estimates how many nodes each pool needs when overcommitted.
//!
//! This module reads the usage history from a trace file or from a cluster, and prints the result.
//! The estimate itself is made by [`plimsoll_offline::assess`].

mod live;
mod progress;
mod prometheus;
mod text;

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::Resettable;
use jiff::Timestamp;
use plimsoll_core::model::{Autoscaler, Bytes, Resources, Survive};
use plimsoll_offline::{
    assess::{Assessor, NodePrices, PoolHistory, SmtYield, example, page},
    plan::{DEFAULT_MAX_PODS, catalog},
    replay::{UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{Document, Overlay, PolicySettings, files};

use self::{live::LiveOptions, progress::Progress};
use crate::{input, output::Output};

const WORKLOAD_LIMIT: WorkloadLimit = WorkloadLimit {
    max: 1_000_000,
    advice: "assess one pool at a time",
};
/// A node's memory below this size was written without its unit.
const MIN_NODE_MEMORY: Bytes = Bytes(1 << 20);
const MAX_RISK_PERCENT: f64 = 5.0;
/// Below this yield, the model of SMT would divide by nearly nothing.
const MIN_SMT_YIELD: f32 = 1.05;
/// The flags that mean something only with a real cluster.
const CLUSTER_FLAGS: [&str; 7] = [
    "url",
    "matchers",
    "headers_file",
    "pools",
    "pool_label",
    "days",
    "static_cpu_manager",
];

#[derive(clap::Args)]
#[command(mut_arg("url", rename_prometheus_flag))]
#[command(mut_arg("matchers", allow_without_url))]
#[command(mut_arg("headers_file", allow_without_url))]
#[expect(
    clippy::duplicated_attributes,
    reason = "each `mut_arg` changes another flag"
)]
pub(crate) struct AssessOptions {
    /// Assess a built-in, made-up cluster
    #[arg(long, conflicts_with_all = CLUSTER_FLAGS, conflicts_with_all = ["trace", "catalog"])]
    example: bool,
    /// A trace as for `replay`, in place of a cluster
    #[arg(long, value_name = "FILE", requires = "node", conflicts_with_all = CLUSTER_FLAGS)]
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
    /// The loss for which each pool keeps a reserve: auto, none, node or zone
    #[arg(long, value_name = "LOSS", default_value = "auto", value_parser = parse_survive)]
    survive: Survive,
    /// The work of two busy vCPUs against that of one; 2 is whole cores [default: 1.25 on x86 nodes]
    #[arg(long, value_name = "FACTOR", value_parser = parse_smt_yield)]
    smt_yield: Option<SmtYield>,
    /// What scales the pools [default: what the cluster shows]
    #[arg(long, value_enum)]
    autoscaler: Option<AutoscalerChoice>,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum AutoscalerChoice {
    None,
    Karpenter,
    ClusterAutoscaler,
}

impl AutoscalerChoice {
    fn autoscaler(self) -> Option<Autoscaler> {
        match self {
            Self::None => None,
            Self::Karpenter => Some(Autoscaler::Karpenter),
            Self::ClusterAutoscaler => Some(Autoscaler::ClusterAutoscaler),
        }
    }
}

/// Everything that an assessment starts from, other than the user's price list.
#[derive(Default)]
struct AssessInput {
    /// Where the history came from, in a sentence.
    source: String,
    pools: Vec<PoolHistory>,
    /// Warnings that concern the whole cluster and no single pool.
    warnings: Vec<String>,
    /// Karpenter's NodeOverlays, which adjust the prices of instance types.
    overlays: Vec<Document>,
}

/// Gives the agent's `--prometheus-url` flag the name and the help that suit this command.
fn rename_prometheus_flag(flag: clap::Arg) -> clap::Arg {
    flag.long("prometheus")
        .alias("prometheus-url")
        .help("A Prometheus with cAdvisor's metrics [default: one found in the cluster]")
}

/// Lets a flag apply to a Prometheus that is found, and not named.
fn allow_without_url(flag: clap::Arg) -> clap::Arg {
    flag.requires(Resettable::Reset)
}

fn parse_survive(text: &str) -> Result<Survive> {
    serde_json::from_value(text.into())
        .ok()
        .context("write auto, none, node or zone")
}

fn parse_smt_yield(text: &str) -> Result<SmtYield> {
    let whole_cores = SmtYield::WHOLE_CORES.0;
    match text.parse() {
        Ok(factor) if (MIN_SMT_YIELD..=whole_cores).contains(&factor) => Ok(SmtYield(factor)),
        _ => bail!("write a number from {MIN_SMT_YIELD} to {whole_cores}"),
    }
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
    check_output_files(&options)?;
    let progress = Progress::new();

    // The small files are read first, so that a mistake in one shows before the slow history.
    let catalog = match &options.catalog {
        Some(path) => Some(catalog::read(DataFile::open(path)?)?),
        None => None,
    };
    let file_documents = files::read(&options.files)?;
    input::valid_overlays(&Overlay::among(&file_documents))?;

    let mut input = read_history(&options, &progress).await?;
    input.overlays.extend(file_documents);
    let mut prices = catalog.map(|catalog| NodePrices {
        catalog,
        overlays: Overlay::among(&input.overlays),
    });
    if options.example {
        prices = Some(example::prices()?);
    }

    for pool in &mut input.pools {
        if let Some(choice) = options.autoscaler {
            pool.set_autoscaler(choice.autoscaler());
        }
        // A trace has no Node whose label could name the instance type.
        if let (Some(_), Some(prices)) = (&options.trace, &prices) {
            prices.assign_instance_type(pool);
        }
    }

    let assessor = Assessor {
        settings: &options.settings,
        risk: options.risk / 100.0,
        survive: options.survive,
        smt_yield: options.smt_yield,
        prices: prices.as_ref(),
        progress: &|pool, done| progress.show(&format!("Assessing the pool {pool}"), done),
    };
    let assessment = assessor.assess(input.pools, input.source, input.warnings)?;
    drop(progress);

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

/// Refuses to write over an input, or both outputs into one file.
fn check_output_files(options: &AssessOptions) -> Result<()> {
    // A file that does not exist yet has no canonical path.
    let identify = |path: &PathBuf| {
        fs::canonicalize(path)
            .or_else(|_| path::absolute(path))
            .ok()
    };

    let inputs = options
        .trace
        .iter()
        .chain(&options.catalog)
        .chain(&options.files);
    let mut taken: Vec<_> = inputs.filter_map(identify).collect();
    for (flag, path) in [("--policies", &options.policies), ("--html", &options.html)] {
        let Some(file) = path.as_ref().and_then(identify) else {
            continue;
        };
        ensure!(
            !taken.contains(&file) || file.starts_with("/dev"),
            "{flag}: {} is also given for another flag, and would be overwritten; name another file",
            file.display()
        );
        taken.push(file);
    }
    Ok(())
}

/// Reads the usage history from the example, from the trace or from the cluster.
async fn read_history(options: &AssessOptions, progress: &Progress) -> Result<AssessInput> {
    if options.example {
        return Ok(AssessInput {
            source: "This cluster is made up, with its history and its prices.".into(),
            pools: example::pools(Timestamp::now())?,
            ..AssessInput::default()
        });
    }
    let (Some(path), Some(node_size)) = (&options.trace, options.node) else {
        return live::read(&options.live, progress).await;
    };

    let file = DataFile::open_with_progress(path, |done| progress.show("Reading the trace", done))?;
    let trace = UsageTrace::read(file, WORKLOAD_LIMIT)?;
    Ok(AssessInput {
        source: format!("The history is from {}.", path.display()),
        pools: vec![PoolHistory::from_trace(trace, node_size, options.max_pods)],
        ..AssessInput::default()
    })
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
