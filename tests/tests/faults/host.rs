//! The kernel programs past their limits. This needs native speed, so it runs on the host.

use std::{process::Command, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Load, Qos, Tree, machine_cores, wait_for};

/// More than a map holds.
const PODS: usize = 4300;
const POLICY: &str = "{apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy, metadata: {name: test}, spec: {cpu: {latencyGuard: {enabled: false}}}}";

/// A frozen agent reads no record, while a task visits pod after pod.
pub(crate) fn overflow() -> Result<String> {
    let tree = Tree::create("overflow")?;
    let agent = Agent::start(&tree, POLICY, &[])?;
    let signal = |name: &str| {
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", agent.pid())])
            .status()
    };
    let pods = (0..PODS)
        .map(|_| tree.add_pod(Qos::Burstable))
        .collect::<Result<Vec<_>>>()?;
    let spinner = pods[0].spawn(Load::Spin { threads: 1 })?;
    signal("STOP")?;
    let visited = pods.iter().try_for_each(|pod| {
        pod.adopt(spinner.pid())
            .map(|()| sleep(Duration::from_millis(20)))
    });
    signal("CONT")?;
    visited?;

    // The spinner is now in a pod that has no entry, and must still count as online load.
    let cut = 800 * machine_cores()? as u64 - 400;
    let timeout = Duration::from_secs(60);
    wait_for("a cut", timeout, || {
        Ok(tree.quota()?.filter(|quota| *quota < cut))
    })?;
    let lost = wait_for("the counters", timeout, || {
        let metrics = agent.metrics()?;
        let [records, updates] = ["records", "updates"]
            .map(|what| metrics.get(&format!("plimsoll_ebpf_dropped_{what}_total"), &[]));
        Ok(records
            .zip(updates)
            .filter(|lost| lost.0 > 0.0 && lost.1 > 0.0))
    })
    .context("nothing overflowed")?;
    drop(spinner);
    wait_for("a raise", timeout, || {
        Ok(tree.quota()?.filter(|quota| *quota > cut))
    })?;
    ensure!(agent.get("/healthz")?.status == 200);
    Ok(format!(
        "{} records and {} updates were dropped and counted; the quota followed the load",
        lost.0, lost.1
    ))
}
