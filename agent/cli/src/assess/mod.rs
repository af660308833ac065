//! `plimsoll assess`

mod live;

use std::{
    cell::Cell,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tracing::info;

use super::{
    input,
    output::{Output, table, wrapped},
};
use plimsoll_core::{model::Resources, text::pluralize};
use plimsoll_offline::{
    assess::{
        Assessment, Assessor, IdleWorkload, NodePrices, PoolAssessment, PoolHistory, SummaryItem,
        page,
    },
    plan::{DEFAULT_MAX_PODS, catalog},
    replay::{UsageTrace, WorkloadLimit},
    text::DataFile,
};
use plimsoll_policy::{Overlay, PolicySettings, files};

const WORKLOAD_LIMIT: WorkloadLimit = WorkloadLimit {
    max: 100_000,
    advice: "assess one pool at a time",
};
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const IDLEST_SHOWN: usize = 3;
const TITLE_WIDTH: usize = 16;

#[derive(clap::Args)]
#[command(mut_arg("url", |it| it.long("prometheus").alias("prometheus-url").help("A Prometheus with cAdvisor's metrics [default: the metrics API's present use]")))]
pub(crate) struct Options {
    /// A trace as for `replay`, in place of a cluster
    #[arg(long, value_name = "FILE", requires = "node", conflicts_with_all = ["url", "pools", "pool_label", "days", "static_cpu_manager"])]
    trace: Option<PathBuf>,
    /// The allocatable of one node for the trace
    #[arg(long, value_name = "cpu=Q,memory=Q", value_parser = node, requires = "trace")]
    node: Option<Resources>,
    /// The pod limit of that node
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_PODS, requires = "trace", value_parser = clap::value_parser!(u64).range(1..))]
    max_pods: u64,
    /// The share of node-time that may be overloaded, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = 0.1, value_parser = risk)]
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
    live: live::Options,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: PolicySettings,
}

fn node(text: &str) -> Result<Resources> {
    match input::amounts(text).map(|it| it.online_cpu.zip(it.online_memory))? {
        Some((cpu, memory)) if cpu.0 > 0 && memory.0 >= 1 << 20 => Ok(Resources { cpu, memory }),
        _ => bail!("give both, with the memory's unit, like cpu=16,memory=64Gi"),
    }
}

fn risk(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|it| (0.0..=5.0).contains(it))
        .ok_or("write a number from 0 to 5")
}

/// Says what is going on, once the work has taken a while.
struct Progress(Cell<Instant>);

impl Progress {
    fn say(&self, what: impl Fn() -> String) {
        if self.0.get().elapsed() >= PROGRESS_EVERY {
            self.0.set(Instant::now());
            info!("{}", what());
        }
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let progress = Progress(Instant::now().into());
    let catalog = options
        .catalog
        .as_ref()
        .map(|path| catalog::read(DataFile::open(path)?))
        .transpose()?;
    let given = files::read(&options.files)?;
    input::valid_overlays(&Overlay::among(&given))?;
    let (mut pools, warnings, overlays) = match options.trace.as_ref().zip(options.node) {
        Some((path, node)) => {
            let read = |rows| progress.say(|| format!("read {rows} rows"));
            let trace = UsageTrace::read(DataFile::open(path)?, WORKLOAD_LIMIT, read)?;
            (
                vec![PoolHistory::from_trace(trace, node, options.max_pods)],
                Vec::new(),
                Vec::new(),
            )
        }
        None => live::read(&options.live, &progress).await?,
    };
    let prices = catalog.map(|catalog| NodePrices {
        catalog,
        overlays: Overlay::among(&[overlays, given].concat()),
    });
    prices
        .iter()
        .filter(|_| options.trace.is_some())
        .for_each(|prices| prices.assign_instance_type(&mut pools[0]));

    let trying = |pool: &str, nodes| {
        progress.say(|| format!("pool {pool}: trying {}", pluralize(nodes, "node")))
    };
    let assessor = Assessor {
        settings: &options.settings,
        risk: options.risk / 100.0,
        prices: prices.as_ref(),
        progress: &trying,
    };
    let assessment = assessor.assess(&pools, warnings)?;
    options
        .output
        .print(&assessment, &lines(&assessment, &options))?;
    for (path, text) in [
        (&options.policies, &assessment.policies),
        (&options.html, &page::draw(&assessment)?),
    ] {
        path.iter().try_for_each(|path| {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        })?;
    }
    Ok(())
}

fn lines(assessment: &Assessment, options: &Options) -> Vec<String> {
    let warnings = |all: &[String]| {
        Vec::from_iter(
            all.iter()
                .flat_map(|it| wrapped(&format!("warning: {it}"), 2)),
        )
    };
    let pool = |it: &PoolAssessment| {
        let mut lines = vec![it.headline()];
        for SummaryItem { title, text } in it.summary() {
            lines.extend(wrapped(
                &format!("{:TITLE_WIDTH$}{text}", format!("  {title}")),
                TITLE_WIDTH,
            ));
        }
        let idlest = table(
            IdleWorkload::HEADER,
            it.idlest.iter().take(IDLEST_SHOWN).map(IdleWorkload::cells),
        );
        for (index, line) in idlest.iter().enumerate().filter(|_| !it.idlest.is_empty()) {
            lines.push(format!(
                "{:TITLE_WIDTH$}{line}",
                if index == 0 { "  Most idle" } else { "" }
            ));
        }
        [lines, warnings(&it.warnings), vec![String::new()]].concat()
    };
    let next = match &options.policies {
        Some(path) => format!(
            "Once Plimsoll is installed, `kubectl apply -f {}` tries this in observe mode.",
            path.display()
        ),
        None => {
            "--policies FILE writes the policies, in observe mode, and --html FILE a report.".into()
        }
    };
    assessment
        .pools
        .iter()
        .flat_map(pool)
        .chain(warnings(&assessment.warnings))
        .chain([next])
        .collect()
}
