//! `cargo xtask demo`: shows the real agent throttling best-effort work as online load moves.
//!
//! The demo needs no cluster. It runs two pods in scratch cgroups: an online (latency-sensitive)
//! service whose load follows a script, and best-effort hogs that would use every core.

mod meter;
mod scenario;
mod view;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Load, Qos, RunningLoad, Tree, machine_cores, require_root, wait_until};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::meter::{Meter, Sample};
use self::scenario::{INITIAL_ONLINE_LOAD, ONLINE_REQUEST, POLICY};
use self::view::Sensor;
use crate::cargo::cargo;
use crate::run::Run;

const FIRST_QUOTA_TIMEOUT: Duration = Duration::from_secs(10);

/// Builds the agent, runs the demo, and leaves nothing behind.
pub fn run() -> Result<()> {
    require_root()?;
    cargo(&["build"]).run()?;

    // From here on a signal only sets a flag, so that the cgroups still get removed.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }

    let cores = machine_cores()?;
    let capacity = cores as f64;
    let tree = Tree::create("demo")?;

    let request_millis = (capacity * ONLINE_REQUEST * 1000.0) as u64;
    let online_pod = tree.add_pod_requesting(Qos::Burstable, request_millis)?;
    let mut online = online_pod.spawn(Load::cores(capacity * INITIAL_ONLINE_LOAD))?;
    let best_effort_pod = tree.add_pod(Qos::BestEffort)?;
    let _hogs = best_effort_pod.spawn(Load::Spin { threads: cores })?;
    let mut agent = Agent::start(&tree, POLICY, &[])?;

    let samples = play_scenario(&tree, &agent, &mut online, capacity, &interrupted)
        .with_context(|| format!("the demo failed; the agent's log:\n{}", agent.log()))?;
    clean_up(&mut agent, tree)?;

    print_line(&view::summary(&samples, capacity))?;
    print_line("The agent lifted its quota on leaving, and the demo's cgroups are gone.")
}

/// Moves the online load as the scenario says, and prints one sample a second.
///
/// `capacity` is the machine's size in cores.
fn play_scenario(
    tree: &Tree,
    agent: &Agent,
    online: &mut RunningLoad,
    capacity: f64,
    interrupted: &AtomicBool,
) -> Result<Vec<Sample>> {
    let is_interrupted = || interrupted.load(Ordering::Relaxed);
    wait_until("the agent's first quota", FIRST_QUOTA_TIMEOUT, || {
        Ok(is_interrupted() || tree.quota()?.is_some())
    })?;

    let sensor = if agent.uses_ebpf()? {
        Sensor::Ebpf
    } else {
        Sensor::CgroupFiles
    };
    print_line(&view::heading(tree.cpu_dir(), capacity, sensor))?;

    let mut samples = Vec::new();
    let mut meter = Meter::start(tree)?;
    let start = Instant::now();

    for (second, online_load) in (1..).zip(scenario::online_load_by_second()) {
        if is_interrupted() {
            break;
        }

        online.set_cores(capacity * online_load)?;
        thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));

        let sample = meter.sample(agent)?;
        print_line(&view::row(second, &sample, capacity))?;
        samples.push(sample);
    }
    Ok(samples)
}

/// Stops the agent and removes the cgroups, and checks that neither left anything behind.
fn clean_up(agent: &mut Agent, tree: Tree) -> Result<()> {
    agent.stop_cleanly()?;
    ensure!(
        tree.quota()?.is_none(),
        "the agent left its quota behind; its log:\n{}",
        agent.log()
    );

    let dir = tree.cpu_dir().to_owned();
    drop(tree);
    ensure!(
        !dir.exists(),
        "{} is left behind: remove it with rmdir",
        dir.display()
    );
    Ok(())
}

/// Prints a line. Unlike `println!`, this turns a closed pipe into an ordinary error.
fn print_line(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}
