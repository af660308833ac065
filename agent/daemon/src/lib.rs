//! The node agent as a running process: its threads, its tasks and its HTTP pages.
//!
//! The *control thread* runs the Governor, which makes every decision. That thread reads the kernel
//! and writes cgroups, and waits for nothing but the kernel. The main thread runs async tasks,
//! which talk to the API server and serve HTTP. The channels between the two are in `links`.

mod backfill;
mod burst_guard;
mod control;
mod daemon_sets;
mod driver;
mod evictions;
mod host;
mod in_cluster;
mod links;
mod metrics;
mod options;
mod pages;
mod report;
mod resident;
mod size_guard;
mod standalone;
mod trace;

use std::{pin::Pin, sync::Arc, thread};

use anyhow::{Context, Result};
use plimsoll_core::decide::Governor;
use plimsoll_node::state::{Recorder, StateFolder};
use plimsoll_runtime::clock;
use plimsoll_runtime::serve::{self, http};
use tokio::sync::{Mutex, oneshot};
use tracing::info;

pub use self::{
    burst_guard::guard_bursts, host::HostPaths, metrics::Metrics, options::AgentOptions,
};
use self::{
    control::ControlLoop,
    driver::CgroupOptions,
    links::ControlHandle,
    pages::AgentPages,
    trace::{TraceAccess, TraceManager},
};

/// Runs the agent until SIGTERM or SIGINT.
///
/// The code of an `async fn` is compiled into the crate that awaits it, and the agent does not lock
/// the command line's crate in memory. Boxing the future keeps its code in this crate.
#[inline(never)]
pub fn agent(options: AgentOptions) -> Pin<Box<dyn Future<Output = Result<()>>>> {
    Box::pin(run(options))
}

async fn run(options: AgentOptions) -> Result<()> {
    let shutdown = serve::shutdown()?;

    let state_folder = StateFolder::new(options.host.state_dir.clone());
    let _in_use = state_folder.mark_in_use();
    let saved_state = state_folder.load_state();
    let mut recorder = Recorder::start(state_folder.clone())?;
    let metrics = Metrics::new()?;

    let (async_ends, control_ends) = links::new()?;
    let reports = async_ends.reports.clone();
    let control_handle = async_ends.control.clone();

    if let Some(node_name) = options.cluster_node_name() {
        in_cluster::start(
            node_name,
            &options,
            &saved_state,
            &mut recorder,
            &metrics,
            async_ends,
        )
        .await?;
    } else {
        standalone::start(&options, async_ends)?;
    }

    let listener = http::listen(options.listen).await?;
    let trace_access = TraceAccess::new(&options).await?;

    let was_in_force = saved_state.in_force;
    let history = state_folder.load_history();
    let governor = Governor::new(options.mode(), clock::read(), saved_state, history);
    let cgroups = CgroupOptions {
        host: options.host.clone(),
        source: options.sensor,
        idle_level: options.standalone_idle_level(),
    };
    let control = ControlLoop::new(governor, cgroups, was_in_force, recorder, control_ends)?;

    let pages = AgentPages {
        host: Arc::new(Mutex::new(options.host.clone())),
        traces: TraceManager::new(options.host, reports.clone()),
        trace_access,
        reports,
        metrics,
        state_folder: Arc::new(Mutex::new(state_folder)),
    };
    info!("listening on {}", listener.local_addr()?);
    tokio::spawn(http::serve_pages(listener, pages.into_router()));

    run_control_thread(control, control_handle, shutdown).await
}

/// Runs the control loop on a thread of its own, until it fails or has stopped after `shutdown`.
async fn run_control_thread(
    control: ControlLoop,
    handle: ControlHandle,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (result_sender, mut result_receiver) = oneshot::channel();
    thread::Builder::new()
        .name("control".into())
        .spawn(move || result_sender.send(control.run()))?;

    let received = tokio::select! {
        received = &mut result_receiver => received,
        () = shutdown => {
            handle.stop();
            result_receiver.await
        }
    };

    // The channel closes without a result only if the thread has panicked.
    received.context("the control loop died")?
}
