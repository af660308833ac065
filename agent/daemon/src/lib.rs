//! The running agent.
//!
//! One thread runs the Governor, reads the kernel and writes cgroups, and waits for nothing but the
//! kernel. The main thread talks to the API server and serves HTTP.

mod backfill;
mod burst_guard;
mod cluster;
mod control;
mod daemon_sets;
mod evictions;
mod host;
mod links;
mod metrics;
mod pages;
mod report;
mod resident;
mod size_guard;
mod standalone;
mod trace;
mod trace_access;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, thread};

use anyhow::{Context, Result};
pub use burst_guard::guard_bursts;
pub use host::Host;
pub use metrics::Metrics;
use tokio::sync::{Mutex, oneshot};
pub use trace::{LONGEST_TRACE, Progress, Trace};
use tracing::info;

use self::{
    control::{Cgroups, Control},
    pages::AgentPages,
    trace::Traces,
    trace_access::TraceAccess,
};
use plimsoll_cluster::{AGENT_PORT, write::budget::BudgetOptions};
use plimsoll_core::decide::{Governor, Mode};
use plimsoll_node::{
    enforce::IdleLevel,
    sense,
    state::{Recorder, StateFolder},
};
use plimsoll_policy::{InstallOptions, Settings};
use plimsoll_runtime::serve::{self, http};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The node that this agent runs on
    #[arg(long, env = "NODE_NAME", required_unless_present = "standalone")]
    node_name: Option<String>,
    /// Decide and report, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Taint under pressure, but only report whom it would evict
    #[arg(long)]
    no_evictions: bool,
    /// Run without a cluster, by policy from files
    #[arg(long, requires_all = ["files", "kubepods"])]
    standalone: bool,
    /// A policy file or folder, reloaded on change
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE",
        requires = "standalone"
    )]
    files: Vec<PathBuf>,
    #[command(flatten)]
    host: Host,
    /// The address of /metrics, /healthz, /readyz, /status, /journal and /why
    #[arg(long, value_name = "ADDR", default_value_t = SocketAddr::from(([127, 0, 0, 1], AGENT_PORT)))]
    listen: SocketAddr,
    /// Where readings come from
    #[arg(long, value_enum, default_value_t)]
    sensor: sense::Source,
    /// Ask the controller in this namespace for the history of workloads that the node has not seen
    #[arg(long, value_name = "NAMESPACE", conflicts_with = "standalone")]
    history_from: Option<String>,
    /// Plimsoll's own namespace; with it the agent keeps to the eviction budget and a cluster's pause
    #[arg(long, conflicts_with = "standalone")]
    namespace: Option<String>,
    #[command(flatten)]
    budget: BudgetOptions,
    /// Where a standalone agent puts the idle class [default: root]
    #[arg(long, value_enum, requires = "standalone")]
    idle_level: Option<IdleLevel>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    install_options: InstallOptions,
}

/// Runs until SIGTERM or SIGINT.
pub async fn agent(options: Options) -> Result<()> {
    let stop = serve::shutdown()?;
    let store = StateFolder::new(options.host.state_dir.clone());
    let (_in_use, state) = (store.mark_in_use(), store.load_state());
    let mut recorder = Recorder::start(store.clone())?;
    let metrics = Metrics::new()?;
    let (outer, inner) = links::new()?;
    let (reports, control_handle) = (outer.reports.clone(), outer.control.clone());

    match options.node_name.clone().filter(|_| !options.standalone) {
        Some(node) => {
            cluster::start(node, &options, &state, &mut recorder, &metrics, outer).await?
        }
        None => standalone::start(&options, outer)?,
    }
    let listener = http::listen(options.listen).await?;
    let trace_access = TraceAccess::new(options.standalone, options.namespace.as_deref()).await?;
    let mode = match (options.dry_run, options.standalone || options.no_evictions) {
        (true, _) => Mode::DryRun,
        (_, true) => Mode::NoEvictions,
        _ => Mode::Live,
    };
    let traces = Traces::new(options.host.clone(), reports.clone());
    let idle_level = options
        .standalone
        .then(|| options.idle_level.unwrap_or(IdleLevel::Root));
    let (cgroups, in_force) = (
        Cgroups {
            host: options.host,
            source: options.sensor,
            idle_level,
        },
        state.in_force,
    );
    let governor = Governor::new(mode, sense::clock(), state, store.load_history());
    let control = Control::new(governor, cgroups, in_force, recorder, inner)?;
    info!("listening on {}", listener.local_addr()?);

    let pages = AgentPages {
        reports,
        metrics,
        state_folder: Arc::new(Mutex::new(store)),
        traces,
        trace_access,
    };
    tokio::spawn(http::serve_pages(listener, pages.into_router()));

    let (finished, mut outcome) = oneshot::channel();
    thread::Builder::new()
        .name("control".into())
        .spawn(move || finished.send(control.run()))?;
    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = stop => {
            control_handle.stop();
            outcome.await
        }
    };
    outcome.context("the control loop died")?
}
