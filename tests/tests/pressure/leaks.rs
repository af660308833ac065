//! A leaking pod on a node whose memory is amplified, with Plimsoll and without.

use std::env;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;
use xtask::lab::NODE;

use crate::{govern, hog, holding, pods_hold};

/// How often each case runs. The default is once, and 5 times in a long run.
const RUNS: &str = "PLIMSOLL_TEST_RUNS";
/// Runs only the guards whose names it contains. The default is Plimsoll, and all in a long run.
const GUARDS: &str = "PLIMSOLL_TEST_GUARDS";
const RATES_MIB: [u32; 2] = [20, 40];
/// About what the bystander leaves free.
const ROOM_MIB: u64 = 500;
/// The leaker passes its request and the bystander stays under its own, so that kubelet and the
/// kernel choose the right pod too.
const LEAKER_REQUEST_MIB: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    Plimsoll,
    KubeletAlone,
    /// The watermark rule with its 5 s poll, without the fast path.
    PollingAlone,
}

/// Placed by name, since the node may still have a taint from the run before.
fn placed(pod: Workload, request_mib: u64) -> Workload {
    pod.request("memory", &format!("{request_mib}Mi"))
        .with("spec nodeName", NODE)
        .with("spec restartPolicy", "Never")
}

/// It requests the whole real allocatable, so the leaker fits only the amplified one. It may be
/// evicted too, and holds more than the leaker ever will.
fn start_bystander(cluster: &Cluster, held_mib: u64) -> Result<()> {
    let request = cluster.node()?.real.allocatable.memory.0 >> 20;
    cluster.start(&[placed(
        holding(cluster, "bystander", held_mib)?.evictable(),
        request,
    )])?;
    cluster.until("the bystander's memory", || {
        Ok(pods_hold(cluster)? >= held_mib)
    })
}

/// The OOM kills, and whether the bystander was lost.
fn leak_once(cluster: &Cluster, leaker: &Workload, held_mib: u64) -> Result<(u64, bool)> {
    if !cluster.is_running("bystander")? {
        cluster.run("delete pod bystander -n default --ignore-not-found")?;
        start_bystander(cluster, held_mib)?;
    }
    let kills = cluster.oom_kills(NODE)?;
    cluster.create(leaker)?;
    cluster.until("a pod to go", || {
        let phase = cluster.pod("leaker")?["status"]["phase"].take();
        Ok(phase.is_null() || phase == "Failed" || !cluster.is_running("bystander")?)
    })?;
    cluster.run("delete pod leaker -n default --ignore-not-found")?;
    Ok((
        cluster.oom_kills(NODE)? - kills,
        !cluster.is_running("bystander")?,
    ))
}

/// Doubles the memory, and returns the MiB that a bystander must hold to leave `room_mib`.
fn pack(cluster: &Cluster, reserved_mib: u64, room_mib: u64) -> Result<u64> {
    cluster.amplify(json!({"resourceOvercommitRatio": {"memory": 2}}))?;
    cluster.until_node("amplified memory", |node| {
        let real = node.real;
        (real.capacity.memory.0 - real.allocatable.memory.0) >> 20 == reserved_mib + 100
            && node.status.allocatable.memory.0 == 2 * real.allocatable.memory.0
            && node.taints.is_empty()
    })?;
    // Without a reservation, the system's own memory comes out of allocatable.
    let system = if reserved_mib == 0 { 400 } else { 100 };
    Ok((cluster.node()?.real.allocatable.memory.0 >> 20) - room_mib - system)
}

fn runs() -> Result<usize> {
    match env::var(RUNS) {
        Ok(runs) => Ok(runs.parse()?),
        Err(_) => Ok(if is_long_run() { 5 } else { 1 }),
    }
}

/// Nothing is asserted of the other guards, which are there only to be compared with.
fn is_chosen(guard: &Guard) -> bool {
    match env::var(GUARDS) {
        Ok(names) => names.contains(&format!("{guard:?}")),
        Err(_) => *guard == Guard::Plimsoll || is_long_run(),
    }
}

fn compare(cluster: &Cluster, reserved_mib: u64) -> Result<()> {
    let (runs, held) = (runs()?, pack(cluster, reserved_mib, ROOM_MIB)?);
    start_bystander(cluster, held)?;

    for guard in [Guard::Plimsoll, Guard::PollingAlone, Guard::KubeletAlone]
        .into_iter()
        .filter(is_chosen)
    {
        let (numa, system) = (guard != Guard::KubeletAlone, guard == Guard::Plimsoll);
        let memory = json!({"enableNumaLevelEviction": numa, "enableSystemLevelEviction": system});
        govern(
            cluster,
            &json!({"memoryPressureEvictionConfig": memory, "cpuSystemPressureEvictionConfig": null}),
        )?;
        for rate in RATES_MIB {
            let leaker = placed(
                hog(cluster, "leaker", &format!("leak {rate}"))?.evictable(),
                LEAKER_REQUEST_MIB,
            );
            let outcomes: Vec<_> = (0..runs)
                .map(|_| leak_once(cluster, &leaker, held))
                .collect::<Result<_>>()?;
            let kills: u64 = outcomes.iter().map(|outcome| outcome.0).sum();
            let lost = outcomes.iter().filter(|outcome| outcome.1).count();
            println!(
                "| {reserved_mib} MiB reserved | {rate} MiB/s | {guard:?} | {runs} runs | {kills} OOM kills | {lost} bystanders lost |"
            );
            ensure!(
                guard != Guard::Plimsoll || (kills, lost) == (0, 0),
                "{}",
                cluster.agent_log()
            );
        }
    }
    Ok(())
}

fn with_reservation(mib: u64) -> Result<()> {
    let cluster = Cluster::clean()?;
    // Kubelet would otherwise refuse pods for 5 minutes after each of its evictions.
    let settings =
        format!("systemReserved: {{memory: {mib}Mi}}\nevictionPressureTransitionPeriod: 1s");
    cluster.with_kubelet(&settings, || compare(&cluster, mib))
}

#[test]
#[ignore = "needs the lab"]
fn a_pod_that_fills_its_request_stays_and_a_leak_at_the_same_speed_goes() -> Result<()> {
    let cluster = Cluster::clean()?;
    let held = pack(&cluster, 0, 1150)?;
    start_bystander(&cluster, held)?;
    govern(&cluster, &json!({"cpuSystemPressureEvictionConfig": null}))?;
    let pod =
        |name, arguments| anyhow::Ok(placed(hog(&cluster, name, arguments)?.evictable(), 700));
    for _ in 0..runs()? {
        cluster.start(&[pod("warming", "leak 70 700")?])?;
        let log = || cluster.run("logs warming -n default");
        cluster.until("a full request", || {
            Ok(!cluster.events("Evict")?.is_empty() || log()?.contains("full"))
        })?;
        cluster.throughout(5, "no eviction", || Ok(cluster.events("Evict")?.is_empty()))?;
        println!("it stays: {}", log()?.trim());
        cluster.run("delete pod warming -n default")?;
    }
    ensure!(
        cluster
            .events("Taint")?
            .iter()
            .all(|event| !event.contains("MemoryPressure"))
    );
    for _ in 0..runs()? {
        let outcome = leak_once(&cluster, &pod("leaker", "leak 70")?, held)?;
        ensure!(
            outcome == (0, false),
            "{outcome:?}\n{}",
            cluster.agent_log()
        );
    }
    let events = cluster.events("Evict")?;
    println!("{events:#?}");
    ensure!(events.len() == 2 * runs()? && events.iter().all(|it| it.contains("default/leaker")));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_leaker_goes_first_with_no_reservation() -> Result<()> {
    with_reservation(0)
}

#[test]
#[ignore = "needs the lab"]
fn the_leaker_goes_first_with_a_quarter_reserved() -> Result<()> {
    with_reservation(750)
}
