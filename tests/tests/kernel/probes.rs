//! The kernel programs, against the kernel's own accounting.

use std::{fs, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_common::{Band, Direction};
use plimsoll_core::model::PodUid;
use plimsoll_node::sense::{Sensor, Source};
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Tree, wait_for};

const TIMEOUT: Duration = Duration::from_secs(60);

fn sensor(tree: &Tree) -> Result<Sensor> {
    Sensor::open(crate::found(tree)?, Source::Ebpf)
}

fn totals<'a>(sensor: &'a Sensor, pod: &Pod) -> Result<&'a plimsoll_node::sense::PodTotals> {
    sensor
        .pod(&PodUid(pod.uid().into()))
        .context("the pod is unknown")
}

fn run_for(sensor: &mut Sensor, pod: &Pod, cpu_time: Duration) -> Result<()> {
    wait_for("the load to use its CPU time", TIMEOUT, || {
        sensor.refresh();
        Ok((pod.cpu_time()? >= cpu_time).then_some(()))
    })
}

fn matches_the_kernel(qos: Qos, load: Load) -> Result<()> {
    let tree = Tree::create_high_priority("accuracy")?;
    let mut sensor = sensor(&tree)?;
    let (pod, bystander) = (tree.add_pod(qos)?, tree.add_pod(qos)?);
    let running = pod.spawn(load.clone())?;
    run_for(&mut sensor, &pod, Duration::from_secs(4))?;
    drop(running);
    sleep(Duration::from_millis(200));

    sensor.refresh();
    let runtimes = sensor.news().runtimes.context("no reading")?;
    let (class, other) = match qos {
        Qos::BestEffort => (runtimes.best_effort, runtimes.online),
        _ => (runtimes.online, runtimes.best_effort),
    };
    let own = Duration::from_nanos(totals(&sensor, &pod)?.cpu.context("no record")?.runtime_ns);
    let truth = pod.cpu_time()?;
    for (what, counted) in [("pod", own), ("class", class)] {
        let error = 100.0 * (counted.div_duration_f64(truth) - 1.0);
        println!("{load:?}: {what} {counted:?} against {truth:?}: {error:+.3}%");
        ensure!(
            error.abs() <= 1.0,
            "the {what}'s runtime is off by {error:.2}%"
        );
    }
    ensure!(
        other.is_zero()
            && totals(&sensor, &bystander)?
                .cpu
                .is_some_and(|cpu| cpu.runtime_ns == 0)
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn counts_a_spinner_that_never_sleeps() -> Result<()> {
    matches_the_kernel(Qos::Guaranteed, Load::Spin { threads: 1 })
}

#[test]
#[ignore = "needs root"]
fn counts_a_switch_heavy_load() -> Result<()> {
    matches_the_kernel(Qos::Burstable, Load::Switch { per_second: None })
}

#[test]
#[ignore = "needs root"]
fn counts_short_lived_processes() -> Result<()> {
    matches_the_kernel(Qos::BestEffort, Load::Spawn)
}

#[test]
#[ignore = "needs root"]
fn cgroups_that_come_and_go_leave_no_entries() -> Result<()> {
    let tree = Tree::create_high_priority("churn")?;
    let mut sensor = sensor(&tree)?;
    let entries = |sensor: &Sensor| {
        sensor
            .probes()
            .map_or(0, |probes| probes.tracked()[0].len())
    };
    for _ in 0..10 {
        let pods: Vec<_> = (0..10)
            .map(|_| tree.add_pod(Qos::Burstable))
            .collect::<Result<_>>()?;
        let loads: Vec<_> = pods
            .iter()
            .map(|pod| pod.spawn(Load::cores(0.01)))
            .collect::<Result<_>>()?;
        wait_for("ten entries", TIMEOUT, || {
            Ok((entries(&sensor) == 10).then_some(()))
        })?;
        drop(loads);
        pods.into_iter().try_for_each(|pod| tree.remove_pod(pod))?;
        ensure!(
            entries(&sensor) == 0,
            "{} entries are left",
            entries(&sensor)
        );
    }
    sensor.refresh();
    ensure!(sensor.pods().count() == 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_full_ring_is_counted_and_costs_only_freshness() -> Result<()> {
    let tree = Tree::create_high_priority("overflow")?;
    let mut sensor = sensor(&tree)?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let running = pod.spawn(Load::Spin {
        threads: plimsoll_rig::machine_cores()?,
    })?;
    wait_for("dropped records", 2 * TIMEOUT, || {
        sensor.news();
        Ok(sensor
            .node_totals()
            .filter(|totals| totals.dropped_records > 100))
    })?;
    run_for(
        &mut sensor,
        &pod,
        pod.cpu_time()? + Duration::from_millis(500),
    )?;
    drop(running);
    sensor.refresh();
    let counted = Duration::from_nanos(totals(&sensor, &pod)?.cpu.context("no record")?.runtime_ns);
    ensure!(
        counted.div_duration_f64(pod.cpu_time()?) > 0.99,
        "{counted:?} is too little"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn only_online_demand_past_the_band_and_new_best_effort_cgroups_raise_alerts() -> Result<()> {
    let tree = Tree::create_high_priority("alerts")?;
    let mut sensor = sensor(&tree)?;
    let online = tree.add_pod(Qos::Burstable)?;
    ensure!(!sensor.news().new_best_effort_cgroup);
    let best_effort = tree.add_pod(Qos::BestEffort)?;
    ensure!(sensor.news().new_best_effort_cgroup);

    let slack = 50_000_000;
    let band = |low, high| Band {
        low_millicores: low,
        high_millicores: high,
        low_slack_ns: slack,
        high_slack_ns: slack,
    };
    sensor.set_band(band(0, 100));
    let _hog = best_effort.spawn(Load::Spin { threads: 1 })?;
    run_for(&mut sensor, &best_effort, Duration::from_millis(500))?;
    ensure!(sensor.news().crossing.is_none());

    let load = online.spawn(Load::Spin { threads: 1 })?;
    let rise = wait_for("a rise", TIMEOUT, || Ok(sensor.news().crossing))?;
    ensure!(rise.direction == Direction::Rose);
    sensor.set_band(band(100, 100_000));
    drop(load);
    let fell = |crossing: &plimsoll_common::Crossing| crossing.direction == Direction::Fell;
    wait_for("a fall", TIMEOUT, || {
        Ok(sensor.news().crossing.filter(fell))
    })
    .map(drop)
}

#[test]
#[ignore = "needs root"]
fn delay_is_seen_unless_a_pod_waits_for_its_own_limit() -> Result<()> {
    const TARGET: Duration = Duration::from_millis(2);
    let tree = Tree::create_high_priority("delay")?;
    let mut sensor = sensor(&tree)?;
    let crowd = Load::Spin {
        threads: 6 * plimsoll_rig::machine_cores()?,
    };
    for limit in [None, Some(200)] {
        let pod = tree.add_pod(Qos::Burstable)?;
        pod.set_limit(limit)?;
        let running = pod.spawn(crowd.clone())?;
        run_for(&mut sensor, &pod, Duration::from_millis(800))?;
        let cpu = totals(&sensor, &pod)?.cpu.context("no record")?;
        ensure!(
            cpu.waits > 0 && Duration::from_nanos(cpu.delay_ns / cpu.waits) > TARGET,
            "{cpu:?}"
        );
        let delay = sensor.online_delay(Some(TARGET)).context("no delay")?;
        ensure!(
            (delay > TARGET) == limit.is_none(),
            "{delay:?} with a limit of {limit:?}"
        );
        drop(running);
        tree.remove_pod(pod)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn threads_whose_ids_share_their_low_bits_keep_their_waits() -> Result<()> {
    let tree = Tree::create_high_priority("waits")?;
    let mut sensor = sensor(&tree)?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let running = pod.spawn_pinned(0, Load::SpinWithCongruentIds { stride: 16_384 })?;
    wait_for("both threads to spin", TIMEOUT, || {
        Ok((threads_that_have_run(&running, Duration::from_millis(100))? >= 2).then_some(()))
    })?;

    let mut delays = || {
        run_for(&mut sensor, &pod, pod.cpu_time()? + Duration::from_secs(2))?;
        let counted = totals(&sensor, &pod)?.cpu.context("no record")?.delay_ns;
        anyhow::Ok((Duration::from_nanos(counted), running.run_queue_delay()?))
    };
    let (counted_before, waited_before) = delays()?;
    let (counted, waited) = delays()?;
    let ratio = (counted - counted_before).div_duration_f64(waited - waited_before);
    ensure!(
        (0.85..=1.15).contains(&ratio),
        "the delay is {ratio} of the kernel's"
    );
    Ok(())
}

fn threads_that_have_run(load: &RunningLoad, least: Duration) -> Result<usize> {
    let runtime = |thread: fs::DirEntry| {
        let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        schedstat
            .split(' ')
            .next()?
            .parse()
            .ok()
            .map(Duration::from_nanos)
    };
    let threads = fs::read_dir(format!("/proc/{}/task", load.pid()))?;
    Ok(threads
        .flatten()
        .filter_map(runtime)
        .filter(|runtime| *runtime >= least)
        .count())
}

#[test]
#[ignore = "needs root"]
fn quiet_pods_are_counted_from_their_first_millisecond() -> Result<()> {
    const PODS: u32 = 30;
    let tree = Tree::create_high_priority("quiet")?;
    let mut loads = Vec::new();
    for _ in 0..PODS {
        loads.push(tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.0))?);
    }
    let mut sensor = sensor(&tree)?;
    let before = tree.cpu_time(Qos::Burstable)?;

    for load in &mut loads {
        load.set_cores(0.0001)?;
    }
    let truth = wait_for("a millisecond of each pod", TIMEOUT, || {
        let used = tree.cpu_time(Qos::Burstable)? - before;
        Ok((used >= PODS * Duration::from_millis(1)).then_some(used))
    })?;
    let counted = sensor.news().runtimes.context("no reading")?.online;
    ensure!(
        counted >= truth.mul_f64(0.7),
        "{counted:?} of {truth:?} is counted"
    );
    Ok(())
}
