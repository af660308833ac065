//! `cargo xtask demo`: the real agent holds a machine to its line while online load moves.

mod sample;
mod view;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Load, Qos, RunningLoad, Tree, machine_cores, require_root, wait_for};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::sample::{Meter, Sample};
use crate::cargo::cargo;
use crate::run::Run;

const POLICY: &str = include_str!("policy.yaml");
/// The threshold in that policy.
const LINE: f64 = 0.8;
/// Seconds, and the online load in them as a share of the machine. The last step is long,
/// because quota and ratio rise more slowly than they fall.
const TIDE: [(usize, f64); 5] = [(5, 0.1), (5, 0.35), (6, 0.6), (5, 0.35), (13, 0.1)];
/// The online pod's request. It is used in full at the peak, which takes the ratio down to 1.
const REQUEST: f64 = 0.6;

/// Builds the agent, runs the demo, and leaves nothing behind.
pub fn run() -> Result<()> {
    require_root()?;
    cargo(&["build"]).run()?;

    // From here on a signal only asks for the end, so that the cgroups get removed.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }

    let cores = machine_cores()?;
    let machine = cores as f64;
    let tree = Tree::create("demo")?;
    let service = tree.add_pod_requesting(Qos::Burstable, (machine * REQUEST * 1000.0) as u64)?;
    let mut online = service.spawn(Load::cores(machine * TIDE[0].1))?;
    let _hogs = tree
        .add_pod(Qos::BestEffort)?
        .spawn(Load::Spin { threads: cores })?;
    let mut agent = Agent::start(&tree, POLICY, &[])?;

    let samples = watch(&tree, &agent, &mut online, machine, &interrupted)
        .with_context(|| format!("the demo failed; the agent's log:\n{}", agent.log()))?;

    let status = agent.stop()?;
    ensure!(
        status.success(),
        "the agent ended with {status}; its log:\n{}",
        agent.log()
    );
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

    say(&view::summary(&samples, machine))?;
    say("The agent lifted its quota on leaving, and the demo's cgroups are gone.")
}

/// Moves the online load through the tide, printing a line a second.
fn watch(
    tree: &Tree,
    agent: &Agent,
    online: &mut RunningLoad,
    machine: f64,
    interrupted: &AtomicBool,
) -> Result<Vec<Sample>> {
    let stopping = || interrupted.load(Ordering::Relaxed);
    wait_for("the agent's first quota", Duration::from_secs(10), || {
        Ok((stopping() || tree.quota()?.is_some()).then_some(()))
    })?;
    let ebpf = agent.metrics()?.get("plimsoll_sensor_ebpf", &[]) == Some(1.0);
    say(&view::heading(tree.cpu_dir(), machine, ebpf))?;

    let mut samples = Vec::new();
    let mut meter = Meter::start(tree)?;
    let start = Instant::now();
    let shares = TIDE
        .into_iter()
        .flat_map(|(seconds, share)| iter::repeat_n(share, seconds));
    for (second, share) in (1..).zip(shares).take_while(|_| !stopping()) {
        online.set_cores(machine * share)?;
        thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
        let sample = meter.sample(tree, agent)?;
        say(&view::row(second, &sample, machine))?;
        samples.push(sample);
    }
    Ok(samples)
}

/// Unlike `println!`, this turns a closed pipe into an ordinary error.
fn say(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}
