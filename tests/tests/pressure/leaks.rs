//! A leaking pod on a node whose memory is amplified, with Plimsoll and without.

use std::env;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::lab::{KUBELET_CONFIG, NODE};

use crate::{govern, hog, oom_kills, pods_hold};

/// How often each case runs. The default is 5.
const RUNS: &str = "PLIMSOLL_TEST_RUNS";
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

/// It requests the whole real allocatable, so the leaker fits only the amplified one.
fn start_bystander(cluster: &Cluster, held_mib: u64) -> Result<()> {
    let request = cluster.node()?.real.allocatable.memory.0 >> 20;
    cluster.start(&[placed(Workload::holding("bystander", held_mib), request)])?;
    cluster.until("the bystander's memory", || Ok(pods_hold(cluster)? >= held_mib))
}

/// The OOM kills, and whether the bystander was lost.
fn leak_once(cluster: &Cluster, leaker: &Workload, held_mib: u64) -> Result<(u64, bool)> {
    if !cluster.is_running("bystander")? {
        cluster.run("delete pod bystander -n default --ignore-not-found")?;
        start_bystander(cluster, held_mib)?;
    }
    let kills = oom_kills(cluster)?;
    cluster.create(leaker)?;
    cluster.until("a pod to go", || {
        let phase = cluster.pod("leaker")?["status"]["phase"].take();
        Ok(phase.is_null() || phase == "Failed" || !cluster.is_running("bystander")?)
    })?;
    cluster.run("delete pod leaker -n default --ignore-not-found")?;
    Ok((oom_kills(cluster)? - kills, !cluster.is_running("bystander")?))
}

fn compare(cluster: &Cluster, reserved_mib: u64) -> Result<()> {
    let runs = env::var(RUNS).map_or(Ok(5), |runs| runs.parse())?;
    let spec =
        json!({"nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"memory": 2}});
    cluster.apply_policy(
        "overcommit.katalyst.kubewharf.io/v1alpha1",
        "NodeOvercommitConfig",
        &spec,
    )?;
    cluster.until_node("amplified memory", |node| {
        let real = node.real;
        (real.capacity.memory.0 - real.allocatable.memory.0) >> 20 == reserved_mib + 100
            && node.status.allocatable.memory.0 == 2 * real.allocatable.memory.0
    })?;
    // Without a reservation, the system's own memory comes out of allocatable.
    let held = (cluster.node()?.real.allocatable.memory.0 >> 20)
        - ROOM_MIB
        - if reserved_mib == 0 { 400 } else { 100 };
    start_bystander(cluster, held)?;

    for guard in [Guard::Plimsoll, Guard::PollingAlone, Guard::KubeletAlone] {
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
            let outcomes: Vec<_> =
                (0..runs).map(|_| leak_once(cluster, &leaker, held)).collect::<Result<_>>()?;
            let kills: u64 = outcomes.iter().map(|outcome| outcome.0).sum();
            let lost = outcomes.iter().filter(|outcome| outcome.1).count();
            println!(
                "| {reserved_mib} MiB reserved | {rate} MiB/s | {guard:?} | {runs} runs | {kills} OOM kills | {lost} bystanders lost |"
            );
            ensure!(guard != Guard::Plimsoll || (kills, lost) == (0, 0), "{}", cluster.agent_log());
        }
    }
    Ok(())
}

fn with_reservation(mib: u64) -> Result<()> {
    let cluster = Cluster::clean()?;
    // Kubelet would otherwise refuse pods for 5 minutes after each of its evictions.
    let settings =
        format!(r"systemReserved: {{memory: {mib}Mi}}\nevictionPressureTransitionPeriod: 1s\n");
    cluster.exec(&format!("cp {KUBELET_CONFIG} /tmp/kubelet.yaml; printf '{settings}' >> {KUBELET_CONFIG}; systemctl restart kubelet"))?;
    let outcome = compare(&cluster, mib);
    cluster.run("delete pods --all -n default")?;
    cluster.exec(&format!("cp /tmp/kubelet.yaml {KUBELET_CONFIG}; systemctl restart kubelet"))?;
    outcome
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
