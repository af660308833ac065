//! The fault that takes the eBPF programs past their limits: a full map and a full ring buffer.
//!
//! This needs native speed, so it runs a separate agent on the host, over a cgroup tree of its own.

use std::{process::Command, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Load, Qos, Tree, machine_cores, wait_for, wait_until};

/// The number of pods, which is more than a map holds.
const POD_COUNT: usize = 4300;

const TIME_IN_EACH_POD: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(60);

const POLICY: &str = "{apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy, \
                      metadata: {name: test}, spec: {cpu: {latencyGuard: {enabled: false}}}}";

/// What the eBPF programs had to drop, by the agent's metrics.
struct Dropped {
    ring_buffer_records: f64,
    map_updates: f64,
}

/// Moves a spinning task through pod after pod while the agent is frozen and reads no record. Then
/// checks that the losses are counted, and that the quota still follows the load.
pub(crate) fn overflow_ebpf() -> Result<String> {
    let tree = Tree::create("overflow")?;
    let agent = Agent::start(&tree, POLICY, &[])?;
    let pods = (0..POD_COUNT)
        .map(|_| tree.add_pod(Qos::Burstable))
        .collect::<Result<Vec<_>>>()?;
    let spinner = pods[0].spawn(Load::Spin { threads: 1 })?;

    let visit_every_pod = || -> Result<()> {
        for pod in &pods {
            pod.adopt(spinner.pid())?;
            sleep(TIME_IN_EACH_POD);
        }
        Ok(())
    };
    send_signal(&agent, "STOP")?;
    let outcome = visit_every_pod();
    send_signal(&agent, "CONT")?;
    outcome?;

    // The spinner is now in a pod that has no entry in the map, and must still count as online
    // load. The budget is 80% of the machine, and the spinner must take over 400m off that.
    let threshold_millicores = 800 * machine_cores()? as u64 - 400;
    wait_until("a cut", TIMEOUT, || {
        Ok(tree
            .quota()?
            .is_some_and(|quota| quota < threshold_millicores))
    })?;
    let dropped =
        wait_for("the counters", TIMEOUT, || read_dropped(&agent)).context("nothing overflowed")?;

    drop(spinner);
    wait_until("a raise", TIMEOUT, || {
        Ok(tree
            .quota()?
            .is_some_and(|quota| quota > threshold_millicores))
    })?;
    ensure!(agent.get("/healthz")?.status == 200);

    Ok(format!(
        "{} records and {} updates were dropped and counted; the quota followed the load",
        dropped.ring_buffer_records, dropped.map_updates
    ))
}

fn send_signal(agent: &Agent, signal: &str) -> Result<()> {
    let kill = format!("kill -{signal} {}", agent.pid());
    Command::new("sh").args(["-c", &kill]).status()?;
    Ok(())
}

/// Returns the counts of what was dropped, or `None` unless both are above zero.
fn read_dropped(agent: &Agent) -> Result<Option<Dropped>> {
    let metrics = agent.metrics()?;
    let count = |name| metrics.get(name, &[]).unwrap_or_default();
    let dropped = Dropped {
        ring_buffer_records: count("plimsoll_ebpf_dropped_records_total"),
        map_updates: count("plimsoll_ebpf_dropped_updates_total"),
    };

    if dropped.ring_buffer_records > 0.0 && dropped.map_updates > 0.0 {
        Ok(Some(dropped))
    } else {
        Ok(None)
    }
}
