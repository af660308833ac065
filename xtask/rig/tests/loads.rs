//! Tests of the rig itself against a real kernel. The `kernel` suite runs them.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Load, Qos, Traffic, Tree, monotonic_now, wait_until};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Enough CPU time to show that a load is really running.
const MIN_CPU_TIME: Duration = Duration::from_millis(100);

#[test]
#[ignore = "needs root"]
fn every_load_is_charged_to_its_pod_and_ends_with_the_tree() -> Result<()> {
    let tree = Tree::create("rig")?;

    for (qos, load) in [
        (Qos::BestEffort, Load::Spin { threads: 1 }),
        (Qos::Burstable, Load::Switch { per_second: None }),
        (Qos::Guaranteed, Load::Spawn),
        (Qos::Burstable, Load::MemoryBandwidth),
        (Qos::Guaranteed, Load::cores(0.5)),
    ] {
        let pod = tree.add_pod(qos)?;
        let _running = pod.spawn(load)?;

        wait_until("CPU use", TIMEOUT, || Ok(pod.cpu_time()? > MIN_CPU_TIME))?;
        tree.remove_pod(pod)?;

        assert!(tree.cpu_time(qos)? > MIN_CPU_TIME);
    }

    // This load's handle outlives the tree.
    let last_pod = tree.add_pod(Qos::BestEffort)?;
    let last_load = last_pod.spawn(Load::Spin { threads: 1 })?;
    let tree_dir = tree.cpu_dir().to_owned();

    drop(tree);

    assert!(!tree_dir.exists());
    assert!(!std::fs::exists(format!("/proc/{}", last_load.pid()))?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_duty_load_reports_when_its_core_count_changed() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let mut duty = pod.spawn(Load::cores(0.0))?;

    let before = monotonic_now();
    let changed_at = duty.set_cores(1.0)?;
    let after = monotonic_now();

    assert!((before..after).contains(&changed_at));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_switch_load_keeps_its_pace() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    let start = monotonic_now();

    // A round trip is two switches, so 300 of them take about 300 ms.
    let mut paced = pod.spawn(Load::Switch {
        per_second: Some(2000),
    })?;
    wait_until("round trips", TIMEOUT, || Ok(paced.completed()? > 300))?;

    let elapsed = monotonic_now() - start;
    assert!(
        elapsed > Duration::from_millis(250),
        "the pace was not kept"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_online_load_reports_its_latency() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::Burstable)?;
    // At 0.4 ms a request, 0.4 cores serve about 500 requests in this time.
    let traffic = Traffic::steady(2, 0.4, Duration::from_millis(500));

    let latency = pod.spawn(Load::Online(traffic))?.wait_for_latency()?;

    assert!((400..600).contains(&latency.count), "{latency:?}");
    assert!(latency.p50_micros > 100.0, "{latency:?}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn settings_read_back() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::BestEffort)?;

    for (quota_millis, idle) in [(Some(1500), true), (None, false)] {
        tree.set_quota(quota_millis)?;
        pod.set_limit(quota_millis)?;
        tree.set_idle(idle)?;

        assert_eq!(tree.quota()?, quota_millis);
        assert_eq!(pod.quota()?, quota_millis);
        assert_eq!(tree.is_idle()?, idle);
    }
    Ok(())
}
