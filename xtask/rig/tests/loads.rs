//! The rig against a real kernel.

use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{Load, Online, Qos, Tree, monotonic, wait_for};

const TIMEOUT: Duration = Duration::from_secs(30);
const SOME_WORK: Duration = Duration::from_millis(100);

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
        wait_for("CPU use", TIMEOUT, || {
            Ok((pod.cpu_time()? > SOME_WORK).then_some(()))
        })?;
        tree.remove_pod(pod)?;
        assert!(tree.cpu_time(qos)? > SOME_WORK);
    }
    let survivor = tree
        .add_pod(Qos::BestEffort)?
        .spawn(Load::Spin { threads: 1 })?;
    let dir = tree.cpu_dir().to_owned();
    drop(tree);
    assert!(!dir.exists());
    assert!(!std::fs::exists(format!("/proc/{}", survivor.pid()))?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn loads_answer_their_owner() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::Burstable)?;

    let before = monotonic();
    let switched = pod.spawn(Load::cores(0.0))?.set_cores(1.0)?;
    assert!((before..monotonic()).contains(&switched));

    let mut paced = pod.spawn(Load::Switch {
        per_second: Some(2000),
    })?;
    wait_for("round trips", TIMEOUT, || {
        Ok((paced.round_trips()? > 300).then_some(()))
    })?;
    assert!(
        monotonic() - switched > Duration::from_millis(250),
        "the pace was not kept"
    );

    let traffic = Online::steady(2, 0.4, Duration::from_millis(500));
    let latency = pod.spawn(Load::Online(traffic))?.latency()?;
    assert!((400..600).contains(&latency.count), "{latency:?}");
    assert!(latency.p50_micros > 100.0, "{latency:?}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn settings_read_back() -> Result<()> {
    let tree = Tree::create("rig")?;
    let pod = tree.add_pod(Qos::BestEffort)?;
    for (millis, idle) in [(Some(1500), true), (None, false)] {
        tree.set_quota(millis)?;
        pod.set_limit(millis)?;
        tree.set_idle(idle)?;
        assert_eq!(
            (tree.quota()?, pod.quota()?, tree.is_idle()?),
            (millis, millis, idle)
        );
    }
    Ok(())
}
