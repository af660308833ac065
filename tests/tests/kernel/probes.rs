//! Tests of the eBPF programs, whose counts are compared with the kernel's own accounting.
//!
//! The tests load the programs through the agent's [`Sensor`], with no agent running.

use std::{fs, path::Path, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_common::{Band, CpuRecord, Direction};
use plimsoll_core::model::PodUid;
use plimsoll_node::sense::{Sensor, SensorSource};
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Tree, machine_cores, wait_for, wait_until};

use crate::cgroups::open_as_kubepods;

const TIMEOUT: Duration = Duration::from_secs(60);

fn open_sensor(tree: &Tree) -> Result<Sensor> {
    Sensor::open(open_as_kubepods(tree)?, SensorSource::Ebpf)
}

/// Returns what the programs had counted for the pod at the sensor's last refresh.
fn cpu_totals(sensor: &Sensor, pod: &Pod) -> Result<CpuRecord> {
    let totals = sensor
        .pod(&PodUid(pod.uid().into()))
        .context("the pod is unknown")?;
    totals.cpu.context("no record")
}

fn counted_runtime(sensor: &Sensor, pod: &Pod) -> Result<Duration> {
    Ok(Duration::from_nanos(cpu_totals(sensor, pod)?.runtime_ns))
}

/// Keeps refreshing the sensor until the pod has used this much CPU time since its start.
fn refresh_until_used(sensor: &mut Sensor, pod: &Pod, cpu_time: Duration) -> Result<()> {
    wait_until("the load to use its CPU time", TIMEOUT, || {
        sensor.refresh();
        Ok(pod.cpu_time()? >= cpu_time)
    })
}

/// Runs `load` in a pod of this class. The programs must count its CPU time to within 1%, for the
/// pod and for its class, and charge none of it to another pod or to the other class.
fn check_runtime_matches_the_kernel(qos: Qos, load: &Load) -> Result<()> {
    let tree = Tree::create_high_priority("accuracy")?;
    let mut sensor = open_sensor(&tree)?;
    let pod = tree.add_pod(qos)?;
    let bystander = tree.add_pod(qos)?;

    let running = pod.spawn(load.clone())?;
    refresh_until_used(&mut sensor, &pod, Duration::from_secs(4))?;
    drop(running);
    sleep(Duration::from_millis(200));

    sensor.refresh();
    let runtimes = sensor.kernel_events().runtimes.context("no reading")?;
    let (own_class, other_class) = match qos {
        Qos::BestEffort => (runtimes.best_effort, runtimes.online),
        Qos::Guaranteed | Qos::Burstable => (runtimes.online, runtimes.best_effort),
    };
    let own_pod = counted_runtime(&sensor, &pod)?;
    let actual = pod.cpu_time()?;

    for (what, counted) in [("pod", own_pod), ("class", own_class)] {
        let error_percent = 100.0 * (counted.div_duration_f64(actual) - 1.0);
        println!("{load:?}: {what} {counted:?} against {actual:?}: {error_percent:+.3}%");
        ensure!(
            error_percent.abs() <= 1.0,
            "the {what}'s runtime is off by {error_percent:.2}%"
        );
    }
    ensure!(other_class.is_zero());
    ensure!(counted_runtime(&sensor, &bystander)?.is_zero());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn counts_a_spinner_that_never_sleeps() -> Result<()> {
    check_runtime_matches_the_kernel(Qos::Guaranteed, &Load::Spin { threads: 1 })
}

#[test]
#[ignore = "needs root"]
fn counts_a_switch_heavy_load() -> Result<()> {
    check_runtime_matches_the_kernel(Qos::Burstable, &Load::Switch { per_second: None })
}

#[test]
#[ignore = "needs root"]
fn counts_short_lived_processes() -> Result<()> {
    check_runtime_matches_the_kernel(Qos::BestEffort, &Load::Spawn)
}

/// Returns how many cgroups have an entry in the programs' map of CPU totals.
fn cpu_map_entries(sensor: &Sensor) -> usize {
    let Some(probes) = sensor.probes() else {
        return 0;
    };
    probes.map_keys().cpu.len()
}

#[test]
#[ignore = "needs root"]
fn cgroups_that_come_and_go_leave_no_entries() -> Result<()> {
    const ROUNDS: usize = 10;
    const PODS: usize = 10;
    let tree = Tree::create_high_priority("churn")?;
    let mut sensor = open_sensor(&tree)?;

    for _ in 0..ROUNDS {
        let pods = (0..PODS)
            .map(|_| tree.add_pod(Qos::Burstable))
            .collect::<Result<Vec<_>>>()?;
        let loads = pods
            .iter()
            .map(|pod| pod.spawn(Load::cores(0.01)))
            .collect::<Result<Vec<_>>>()?;
        wait_until("an entry for each pod", TIMEOUT, || {
            Ok(cpu_map_entries(&sensor) == PODS)
        })?;

        drop(loads);
        for pod in pods {
            tree.remove_pod(pod)?;
        }

        // The sensor has not been refreshed, so the programs must remove the entries themselves.
        let entries = cpu_map_entries(&sensor);
        ensure!(entries == 0, "{entries} entries are left");
    }

    sensor.refresh();
    ensure!(sensor.pods().count() == 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_full_ring_is_counted_and_costs_only_freshness() -> Result<()> {
    let tree = Tree::create_high_priority("overflow")?;
    let mut sensor = open_sensor(&tree)?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let running = pod.spawn(Load::Spin {
        threads: machine_cores()?,
    })?;

    // Without a refresh, nothing drains the pods' records from the ring buffer, so it overflows.
    wait_until("dropped records", 2 * TIMEOUT, || {
        sensor.kernel_events();
        Ok(sensor
            .node_totals()
            .is_some_and(|totals| totals.dropped_records > 100))
    })?;

    // Each record holds running totals, so a later one makes up for all that were dropped.
    let a_little_more = pod.cpu_time()? + Duration::from_millis(500);
    refresh_until_used(&mut sensor, &pod, a_little_more)?;
    drop(running);
    sensor.refresh();

    let counted = counted_runtime(&sensor, &pod)?;
    ensure!(
        counted.div_duration_f64(pod.cpu_time()?) > 0.99,
        "{counted:?} is too little"
    );
    Ok(())
}

/// Returns a range of online CPU use. The programs raise an alert when the use leaves it.
fn band(low_millicores: u64, high_millicores: u64) -> Band {
    const SLACK_NS: u64 = 50_000_000;
    Band {
        low_millicores,
        high_millicores,
        low_slack_ns: SLACK_NS,
        high_slack_ns: SLACK_NS,
    }
}

#[test]
#[ignore = "needs root"]
fn only_online_demand_past_the_band_and_new_best_effort_cgroups_raise_alerts() -> Result<()> {
    let tree = Tree::create_high_priority("alerts")?;
    let mut sensor = open_sensor(&tree)?;

    let online = tree.add_pod(Qos::Burstable)?;
    ensure!(!sensor.kernel_events().new_best_effort_cgroup);
    let best_effort = tree.add_pod(Qos::BestEffort)?;
    ensure!(sensor.kernel_events().new_best_effort_cgroup);

    // Best-effort load is not compared with the band.
    sensor.set_band(band(0, 100));
    let _best_effort_load = best_effort.spawn(Load::Spin { threads: 1 })?;
    refresh_until_used(&mut sensor, &best_effort, Duration::from_millis(500))?;
    ensure!(sensor.kernel_events().crossing.is_none());

    // Online load rises above it.
    let online_load = online.spawn(Load::Spin { threads: 1 })?;
    let crossing = wait_for("a rise", TIMEOUT, || Ok(sensor.kernel_events().crossing))?;
    ensure!(crossing.direction == Direction::Rose);

    // When that load ends, the use falls under a band that was moved up to hold it.
    sensor.set_band(band(100, 100_000));
    drop(online_load);
    wait_until("a fall", TIMEOUT, || {
        let crossing = sensor.kernel_events().crossing;
        Ok(crossing.is_some_and(|crossing| crossing.direction == Direction::Fell))
    })
}

/// The online pods' delay makes the latency guard cap best-effort pods. That would not help a pod
/// that waits for its own CPU limit, so such a pod must be left out.
#[test]
#[ignore = "needs root"]
fn delay_is_seen_unless_a_pod_waits_for_its_own_limit() -> Result<()> {
    const TARGET: Duration = Duration::from_millis(2);
    let tree = Tree::create_high_priority("delay")?;
    let mut sensor = open_sensor(&tree)?;
    let too_many_threads = Load::Spin {
        threads: 6 * machine_cores()?,
    };

    for limit in [None, Some(200)] {
        let pod = tree.add_pod(Qos::Burstable)?;
        pod.set_limit(limit)?;
        let running = pod.spawn(too_many_threads.clone())?;
        refresh_until_used(&mut sensor, &pod, Duration::from_millis(800))?;

        // The pod's own mean wait is long either way.
        let totals = cpu_totals(&sensor, &pod)?;
        ensure!(totals.waits > 0, "{totals:?}");
        let mean_wait = Duration::from_nanos(totals.delay_ns / totals.waits);
        ensure!(mean_wait > TARGET, "{totals:?}");

        let waits = sensor.online_waits(TARGET).context("no waits")?;
        let is_counted = limit.is_none();
        ensure!(
            (waits.mean > TARGET) == is_counted,
            "{waits:?} with {limit:?}"
        );
        ensure!(
            waits.often_long.len() == usize::from(is_counted),
            "{waits:?}"
        );

        drop(running);
        tree.remove_pod(pod)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_wait_counts_as_long_only_above_the_target() -> Result<()> {
    let tree = Tree::create_high_priority("waits")?;
    let mut sensor = open_sensor(&tree)?;

    // Eight threads on one CPU each wait for seven turns of the others, a few milliseconds each.
    for (target_millis, are_long) in [(2, true), (2000, false)] {
        sensor.online_waits(Duration::from_millis(target_millis));
        let pod = tree.add_pod(Qos::Burstable)?;
        let _running = pod.spawn_pinned(0, Load::Spin { threads: 8 })?;
        refresh_until_used(&mut sensor, &pod, Duration::from_millis(800))?;

        let totals = cpu_totals(&sensor, &pod)?;
        let expected = if are_long {
            totals.waits / 2..=totals.waits
        } else {
            0..=0
        };
        ensure!(
            totals.waits > 20 && expected.contains(&totals.long_waits),
            "{totals:?}"
        );
        tree.remove_pod(pod)?;
    }
    Ok(())
}

/// The time that a load has spent waiting for a CPU, by the two accounts.
struct DelaySample {
    by_programs: Duration,
    by_kernel: Duration,
}

/// Two such threads would collide in a table that is indexed by the low bits of the thread id.
#[test]
#[ignore = "needs root"]
fn threads_whose_ids_share_their_low_bits_keep_their_waits() -> Result<()> {
    let tree = Tree::create_high_priority("waits")?;
    let mut sensor = open_sensor(&tree)?;
    let pod = tree.add_pod(Qos::Burstable)?;
    // On one CPU, the two threads wait for each other.
    let running = pod.spawn_pinned(0, Load::SpinWithCongruentIds { stride: 16_384 })?;
    wait_until("both threads to spin", TIMEOUT, || {
        Ok(count_threads_that_have_run(&running, Duration::from_millis(100))? >= 2)
    })?;

    let mut run_and_sample = || -> Result<DelaySample> {
        refresh_until_used(&mut sensor, &pod, pod.cpu_time()? + Duration::from_secs(2))?;
        Ok(DelaySample {
            by_programs: Duration::from_nanos(cpu_totals(&sensor, &pod)?.delay_ns),
            by_kernel: running.run_queue_delay()?,
        })
    };
    let first = run_and_sample()?;
    let second = run_and_sample()?;

    let counted = second.by_programs - first.by_programs;
    let actual = second.by_kernel - first.by_kernel;
    let ratio = counted.div_duration_f64(actual);
    ensure!(
        (0.85..=1.15).contains(&ratio),
        "the delay is {ratio} of the kernel's"
    );
    Ok(())
}

fn count_threads_that_have_run(load: &RunningLoad, at_least: Duration) -> Result<usize> {
    let threads = fs::read_dir(format!("/proc/{}/task", load.pid()))?;
    let runtimes = threads
        .flatten()
        .filter_map(|thread| thread_runtime(&thread.path()));
    Ok(runtimes.filter(|runtime| *runtime >= at_least).count())
}

/// Reads a thread's CPU time from its folder in `/proc`. Returns `None` if the thread has exited.
fn thread_runtime(thread_dir: &Path) -> Option<Duration> {
    let schedstat = fs::read_to_string(thread_dir.join("schedstat")).ok()?;
    let nanos = schedstat.split(' ').next()?.parse().ok()?;
    Some(Duration::from_nanos(nanos))
}

/// The node's total must not lag behind when many pods each use very little.
#[test]
#[ignore = "needs root"]
fn quiet_pods_are_counted_from_their_first_millisecond() -> Result<()> {
    const PODS: u32 = 30;
    let tree = Tree::create_high_priority("quiet")?;
    // The loads start before the sensor, so that the cost of starting them is not counted.
    let mut loads = Vec::new();
    for _ in 0..PODS {
        let pod = tree.add_pod(Qos::Burstable)?;
        loads.push(pod.spawn(Load::cores(0.0))?);
    }
    let mut sensor = open_sensor(&tree)?;
    let used_before = tree.cpu_time(Qos::Burstable)?;

    for load in &mut loads {
        load.set_cores(0.0001)?;
    }
    let mut actual = Duration::ZERO;
    wait_until("a millisecond of each pod", TIMEOUT, || {
        actual = tree.cpu_time(Qos::Burstable)? - used_before;
        Ok(actual >= PODS * Duration::from_millis(1))
    })?;

    let counted = sensor
        .kernel_events()
        .runtimes
        .context("no reading")?
        .online;
    ensure!(
        counted >= actual.mul_f64(0.7),
        "{counted:?} of {actual:?} is counted"
    );
    Ok(())
}
