//! Tests of a leaking pod on a node whose memory is amplified, with Plimsoll and without.
//!
//! A large, steady pod, the *bystander*, leaves little memory free. The leaker must be evicted
//! before the kernel OOM-kills anything, and the bystander must stay.

use std::env;

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload, is_long_run};
use serde_json::json;
use xtask::lab::NODE;

use crate::{MIB, apply_memory_rules, has_eviction_event, hog_pod, holding_pod, pods_anon_mib};

/// The variable that says how often each case runs. The default is once, or 5 times in a long run.
const RUNS_VARIABLE: &str = "PLIMSOLL_TEST_RUNS";

/// The variable that names the guards to run. The default is Plimsoll, or all in a long run.
const GUARDS_VARIABLE: &str = "PLIMSOLL_TEST_GUARDS";

const LEAK_RATES_MIB_PER_SECOND: [u32; 2] = [20, 40];

/// The memory that the bystander leaves free in a comparison of guards, roughly.
const HEADROOM_MIB: u64 = 500;

/// The leaker passes its request and the bystander stays under its own, so that kubelet and the
/// kernel choose the right pod too.
const LEAKER_REQUEST_MIB: u64 = 256;

/// Kubelet's hard eviction threshold, which it takes off the allocatable memory.
const KUBELET_THRESHOLD_MIB: u64 = 100;

/// What protects the node from a leak. Nothing is asserted of the guards other than Plimsoll, which
/// are there only for comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    /// Both of Plimsoll's memory rules.
    Plimsoll,
    /// The watermark rule with its 5 s poll, without the fast path.
    PollingAlone,
    /// Neither rule, which leaves kubelet's own eviction.
    KubeletAlone,
}

impl Guard {
    const ALL: [Self; 3] = [Self::Plimsoll, Self::PollingAlone, Self::KubeletAlone];

    fn is_selected(self) -> bool {
        match env::var(GUARDS_VARIABLE) {
            Ok(names) => names.contains(&format!("{self:?}")),
            Err(_) => self == Self::Plimsoll || is_long_run(),
        }
    }

    fn apply_policy(self, cluster: &Cluster) -> Result<()> {
        cluster.apply_eviction_policy(&json!({
            "memoryPressureEvictionConfig": {
                "enableNumaLevelEviction": self != Self::KubeletAlone,
                "enableSystemLevelEviction": self == Self::Plimsoll,
            },
            "cpuSystemPressureEvictionConfig": null,
        }))
    }
}

/// The harm that one or more leaks have done.
#[derive(Debug, Default)]
struct Damage {
    oom_kills: u64,
    bystanders_lost: u64,
}

impl Damage {
    fn is_none(&self) -> bool {
        self.oom_kills == 0 && self.bystanders_lost == 0
    }
}

fn run_count() -> Result<usize> {
    match env::var(RUNS_VARIABLE) {
        Ok(runs) => Ok(runs.parse()?),
        Err(_) if is_long_run() => Ok(5),
        Err(_) => Ok(1),
    }
}

/// Makes `pod` evictable, gives it a memory request, and binds it to the node. It bypasses the
/// scheduler because the node may still have a taint from the run before.
fn bind_to_node(pod: Workload, request_mib: u64) -> Workload {
    pod.evictable()
        .request("memory", &format!("{request_mib}Mi"))
        .with("spec nodeName", NODE)
        .with("spec restartPolicy", "Never")
}

fn real_allocatable_mib(cluster: &Cluster) -> Result<u64> {
    Ok(cluster.node()?.real.allocatable.memory.0 / MIB)
}

/// Doubles the node's memory, and waits until the Node shows that and kubelet's reservation.
fn double_memory(cluster: &Cluster, reserved_mib: u64) -> Result<()> {
    cluster.amplify(json!({"resourceOvercommitRatio": {"memory": 2}}))?;

    cluster.until_node("amplified memory", |node| {
        let real_allocatable = node.real.allocatable.memory.0;
        let withheld_mib = (node.real.capacity.memory.0 - real_allocatable) / MIB;

        withheld_mib == reserved_mib + KUBELET_THRESHOLD_MIB
            && node.status.allocatable.memory.0 == 2 * real_allocatable
            && node.taints.is_empty()
    })
}

/// A steady pod that requests the whole real allocatable, so that the leaker fits only the
/// amplified node. It is evictable too, and holds more than the leaker ever will.
struct Bystander<'a> {
    cluster: &'a Cluster,
    held_mib: u64,
}

impl<'a> Bystander<'a> {
    /// Starts a bystander that is so large that about `headroom_mib` stay free.
    fn start(cluster: &'a Cluster, reserved_mib: u64, headroom_mib: u64) -> Result<Self> {
        // Without a reservation, the system's own memory comes out of the allocatable.
        let system_mib = if reserved_mib == 0 { 400 } else { 100 };
        let held_mib = real_allocatable_mib(cluster)? - headroom_mib - system_mib;

        let bystander = Self { cluster, held_mib };
        bystander.start_pod()?;
        Ok(bystander)
    }

    fn start_pod(&self) -> Result<()> {
        let cluster = self.cluster;
        let request_mib = real_allocatable_mib(cluster)?;
        let pod = holding_pod(cluster, "bystander", self.held_mib)?;

        cluster.start(&[bind_to_node(pod, request_mib)])?;
        cluster.until("the bystander's memory", || {
            Ok(pods_anon_mib(cluster)? >= self.held_mib)
        })
    }

    fn is_running(&self) -> Result<bool> {
        self.cluster.is_running("bystander")
    }

    fn restart_if_lost(&self) -> Result<()> {
        if self.is_running()? {
            return Ok(());
        }

        self.cluster
            .run("delete pod bystander -n default --ignore-not-found")?;
        self.start_pod()
    }
}

/// Runs `leaker` until either it or the bystander has gone.
fn leak_once(cluster: &Cluster, leaker: &Workload, bystander: &Bystander) -> Result<Damage> {
    bystander.restart_if_lost()?;
    let kills_before = cluster.oom_kills(NODE)?;

    cluster.create(leaker)?;
    cluster.until("a pod to go", || {
        let phase = cluster.pod("leaker")?["status"]["phase"].take();
        let leaker_is_gone = phase.is_null() || phase == "Failed";
        Ok(leaker_is_gone || !bystander.is_running()?)
    })?;
    cluster.run("delete pod leaker -n default --ignore-not-found")?;

    Ok(Damage {
        oom_kills: cluster.oom_kills(NODE)? - kills_before,
        bystanders_lost: u64::from(!bystander.is_running()?),
    })
}

/// Leaks at each rate under each selected guard, and prints a table's row for each case.
fn compare_guards(cluster: &Cluster, reserved_mib: u64) -> Result<()> {
    let runs = run_count()?;
    double_memory(cluster, reserved_mib)?;
    let bystander = Bystander::start(cluster, reserved_mib, HEADROOM_MIB)?;

    for guard in Guard::ALL.into_iter().filter(|guard| guard.is_selected()) {
        guard.apply_policy(cluster)?;

        for rate in LEAK_RATES_MIB_PER_SECOND {
            let leaker = hog_pod(cluster, "leaker", &format!("leak {rate}"))?;
            let leaker = bind_to_node(leaker, LEAKER_REQUEST_MIB);

            let mut total = Damage::default();
            for _ in 0..runs {
                let damage = leak_once(cluster, &leaker, &bystander)?;
                total.oom_kills += damage.oom_kills;
                total.bystanders_lost += damage.bystanders_lost;
            }

            println!(
                "| {reserved_mib} MiB reserved | {rate} MiB/s | {guard:?} | {runs} runs \
                 | {} OOM kills | {} bystanders lost |",
                total.oom_kills, total.bystanders_lost
            );
            if guard == Guard::Plimsoll {
                ensure!(total.is_none(), "{}", cluster.agent_log());
            }
        }
    }
    Ok(())
}

fn compare_guards_with_reservation(reserved_mib: u64) -> Result<()> {
    let cluster = Cluster::clean()?;

    // By default, kubelet would refuse pods for 5 minutes after each of its evictions.
    let settings = format!(
        "systemReserved: {{memory: {reserved_mib}Mi}}\nevictionPressureTransitionPeriod: 1s"
    );
    cluster.with_kubelet(&settings, || compare_guards(&cluster, reserved_mib))
}

#[test]
#[ignore = "needs the lab"]
fn a_pod_that_fills_its_request_stays_and_a_leak_at_the_same_speed_goes() -> Result<()> {
    const RESERVED_MIB: u64 = 0;
    const LARGE_HEADROOM_MIB: u64 = 1150;
    const REQUEST_MIB: u64 = 700;

    let cluster = Cluster::clean()?;
    double_memory(&cluster, RESERVED_MIB)?;
    let bystander = Bystander::start(&cluster, RESERVED_MIB, LARGE_HEADROOM_MIB)?;
    apply_memory_rules(&cluster)?;
    let runs = run_count()?;

    // A pod that grows fast, but only up to its request, causes no eviction and no taint.
    for _ in 0..runs {
        let warming = hog_pod(&cluster, "warming", &format!("leak 70 {REQUEST_MIB}"))?;
        cluster.start(&[bind_to_node(warming, REQUEST_MIB)])?;

        let log = || cluster.run("logs warming -n default");
        cluster.until("a full request", || {
            Ok(has_eviction_event(&cluster)? || log()?.contains("full"))
        })?;
        cluster.throughout(5, "no eviction", || Ok(!has_eviction_event(&cluster)?))?;

        println!("it stays: {}", log()?.trim());
        cluster.run("delete pod warming -n default")?;
    }
    ensure!(!cluster.has_event("Taint", "MemoryPressure")?);

    // A pod that goes on growing at that rate is evicted in time.
    for _ in 0..runs {
        let leaker = bind_to_node(hog_pod(&cluster, "leaker", "leak 70")?, REQUEST_MIB);
        let damage = leak_once(&cluster, &leaker, &bystander)?;
        ensure!(damage.is_none(), "{damage:?}\n{}", cluster.agent_log());
    }

    // Each eviction has an Event on the pod and one on the Node.
    let events = cluster.events("Evict")?;
    println!("{events:#?}");
    ensure!(events.len() == 2 * runs);
    ensure!(events.iter().all(|event| event.contains("default/leaker")));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_leaker_goes_first_with_no_reservation() -> Result<()> {
    compare_guards_with_reservation(0)
}

#[test]
#[ignore = "needs the lab"]
fn the_leaker_goes_first_with_a_quarter_reserved() -> Result<()> {
    compare_guards_with_reservation(750)
}
