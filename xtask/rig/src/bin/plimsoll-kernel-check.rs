//! `plimsoll-kernel-check`: tries the real agent on the kernel that this program runs on.
//!
//! `cargo xtask kernels` runs it in guests. It prints its findings, and fails if the agent does not
//! load its kernel programs and govern a real load.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use plimsoll_rig::{Agent, Load, Qos, Tree, colocation_policy, machine_cores, wait_until};
use serde_json::{Value, json};

/// The timeout of each step, which is long enough for an emulated guest.
const TIMEOUT: Duration = Duration::from_secs(120);

const WAKE_UPS: u32 = 1000;
/// The CPU requests of the online pod, whose weight decides whether it preempts.
const REQUEST_MILLIS: [u64; 2] = [1000, 100];
/// On two CPUs, this leaves the best-effort thread less than it wants.
const BINDING_THRESHOLD_PERCENT: u64 = 25;
/// The agent gives a new thread its slice within this time.
const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Parser)]
struct Options {
    /// Also count the online wake-ups that do not preempt best-effort work.
    #[arg(long)]
    wake_ups: bool,
}

/// A way to make online threads preempt best-effort ones.
struct Lever {
    name: &'static str,
    long_slice: bool,
    idle_root: bool,
}

const LEVERS: [Lever; 4] = [
    Lever {
        name: "a quota alone",
        long_slice: false,
        idle_root: false,
    },
    Lever {
        name: "the long slice",
        long_slice: true,
        idle_root: false,
    },
    Lever {
        name: "an idle root",
        long_slice: false,
        idle_root: true,
    },
    Lever {
        name: "both",
        long_slice: true,
        idle_root: true,
    },
];

fn main() -> Result<()> {
    let options = Options::parse();

    let has_long_slice = check_governs_real_load()?;
    if !options.wake_ups {
        return Ok(());
    }

    report_wake_ups(None)?;
    for lever in &LEVERS {
        if has_long_slice || !lever.long_slice {
            report_wake_ups(Some(lever))?;
        }
    }
    Ok(())
}

/// Checks that the quota falls under online load and recovers. Returns whether the kernel has the
/// long slice.
fn check_governs_real_load() -> Result<bool> {
    let tree = Tree::create_high_priority("kernel")?;
    let online_pod = tree.add_pod(Qos::Burstable)?;
    let best_effort_pod = tree.add_pod(Qos::BestEffort)?;

    let cpu = json!({"thresholdPercent": 80, "latencyGuard": {"enabled": false}});
    let policy = colocation_policy(&json!({"cpu": cpu}));
    let mut agent = Agent::start(&tree, &policy, &["--sensor", "ebpf"])?;
    let _spinner = best_effort_pod.spawn(Load::Spin { threads: 1 })?;

    let cpus = machine_cores()?;
    let wait_for_quota = |what: &str, is_right: fn(u64) -> bool| {
        let has_right_quota = || {
            let percent = tree.quota()?.map(|millis| millis / 10 / cpus as u64);
            Ok(percent.is_some_and(is_right))
        };
        wait_until(what, TIMEOUT, has_right_quota).with_context(|| agent.log())
    };
    wait_for_quota("the whole budget", |percent| percent > 75)?;

    let online_load = online_pod.spawn(Load::Spin {
        threads: cpus.div_ceil(3),
    })?;
    wait_for_quota("the quota's cut", |percent| percent < 55)?;
    drop(online_load);
    wait_for_quota("the quota's recovery", |percent| percent > 75)?;

    let status: Value = serde_json::from_str(&agent.get("/status")?.body)?;
    let long_slice = &status["longSliceSupport"];
    agent.stop_cleanly()?;
    ensure!(tree.quota()?.is_none(), "the quota outlasts the agent");

    println!("{cpus} CPUs: the programs load, and the quota follows a real load");
    println!("long slice: {}", long_slice.as_str().unwrap_or_default());
    Ok(long_slice == "supported")
}

/// Counts the missed preemptions with one lever, or with no agent.
fn report_wake_ups(lever: Option<&Lever>) -> Result<()> {
    let tree = Tree::create_with_v2_weights("kernel")?;
    let best_effort_pod = tree.add_pod(Qos::BestEffort)?;

    let mut _agent = None;
    if let Some(lever) = lever {
        let cpu = json!({
            "thresholdPercent": BINDING_THRESHOLD_PERCENT,
            "longSlice": lever.long_slice,
            "idleClass": lever.idle_root,
            "latencyGuard": {"enabled": false},
        });
        let policy = colocation_policy(&json!({"cpu": cpu}));
        _agent = Some(Agent::start(&tree, &policy, &[])?);
        wait_until("the agent's settings", TIMEOUT, || {
            Ok(tree.quota()?.is_some() && tree.is_idle()? == lever.idle_root)
        })?;
    }

    let name = lever.map_or("no agent", |lever| lever.name);
    for request_millis in REQUEST_MILLIS {
        let online_pod = tree.add_pod_requesting(Qos::Guaranteed, request_millis)?;
        let load = Load::WakeUps {
            waker_cgroups: best_effort_pod.container_dirs(),
            warm_up: WARM_UP,
            count: WAKE_UPS,
        };
        let missed = online_pod
            .spawn_pinned(0, load)?
            .wait_for_missed_preemptions()?;
        println!("{name}, {request_millis}m: {missed} of {WAKE_UPS} wake-ups do not preempt");
    }
    ensure!(
        lever.is_none() || !tree.throttled_time()?.is_zero(),
        "the quota did not bind"
    );
    Ok(())
}
