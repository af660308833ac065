//! Tests of the enforcer's writes to real cgroups, in the cases that trip up other agents.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    decide::Quota,
    model::{self, BatchPod, BatchSpec, CpuBandwidth, Millicores},
};
use plimsoll_node::{
    cgroup::{Cgroup, CgroupSetting, Shares},
    enforce::{Enforcer, IdleLevel},
};
use plimsoll_rig::{Pod, Qos, Tree};

use crate::cgroups::{BATCH, IDLE_BATCH, NOW, burst_file_name, open_as_kubepods};

/// Gives the best-effort root this quota, and no idle class.
fn set_root_quota(enforcer: &mut Enforcer, millicores: u64) {
    let idle = Some(false);
    let bandwidth = CpuBandwidth::with_default_period(Millicores(millicores));
    enforcer.reconcile_best_effort_root(Quota::Limited(bandwidth), idle, NOW);
}

/// Returns a scratch pod's cgroup as the agent names it: by its path under the mount.
fn cgroup_of(tree: &Tree, pod: &Pod) -> Result<Cgroup> {
    let mount = tree.cpu_dir().parent().context("no mount")?;
    Ok(Cgroup(pod.cpu_dir().strip_prefix(mount)?.into()))
}

/// Returns a pod whose batch CPU limit is this many millicores.
fn batch_pod(cpu_limit: u64) -> model::Pod {
    let limits = BatchSpec {
        cpu_limit: Some(Millicores(cpu_limit)),
        ..BatchSpec::default()
    };
    let batch = BatchPod {
        whole: limits,
        ..BatchPod::default()
    };
    model::Pod {
        batch: Some(batch),
        ..model::Pod::default()
    }
}

/// Cgroup v1 refuses any write that would leave a child's quota above its parent's.
#[test]
#[ignore = "needs root"]
fn a_limit_above_the_quota_blocks_nothing_and_holds_once_the_quota_allows() -> Result<()> {
    let scratch = Tree::create("enforcer")?;
    let tree = open_as_kubepods(&scratch)?;
    let mut enforcer = Enforcer::new(tree.clone(), None)?;
    let early_pod = cgroup_of(&scratch, &scratch.add_pod(Qos::BestEffort)?)?;
    let late_pod = cgroup_of(&scratch, &scratch.add_pod(Qos::BestEffort)?)?;

    // One pod gets its higher limit before the root's quota is set, and the other after.
    enforcer.reconcile_pod(&early_pod, &batch_pod(900), BATCH, NOW);
    set_root_quota(&mut enforcer, 300);
    enforcer.reconcile_pod(&late_pod, &batch_pod(700), BATCH, NOW);
    ensure!(scratch.quota()? == Some(300));

    set_root_quota(&mut enforcer, 1000);
    ensure!(tree.mounts.quota(&early_pod)? == Some(Millicores(900)));
    ensure!(tree.mounts.quota(&late_pod)? == Some(Millicores(700)));
    ensure!(enforcer.write_failures() == 0);
    Ok(())
}

/// The kernel refuses a quota under the cgroup's burst, and one under 1 ms a period, which is 10m.
#[test]
#[ignore = "needs root"]
fn a_burst_above_the_quota_and_a_tiny_quota_are_no_errors() -> Result<()> {
    let scratch = Tree::create("enforcer")?;
    let mut enforcer = Enforcer::new(open_as_kubepods(&scratch)?, None)?;
    set_root_quota(&mut enforcer, 1000);
    let burst_file = scratch
        .cpu_dir()
        .join("besteffort")
        .join(burst_file_name(&scratch));
    fs::write(burst_file, "90000")?;

    for (requested, expected) in [(500, 500), (9, 10), (1, 10)] {
        set_root_quota(&mut enforcer, requested);

        ensure!(scratch.quota()? == Some(expected));
        ensure!(enforcer.write_failures() == 0);
    }
    Ok(())
}

/// The kernel refuses a weight on an idle cgroup, and with the cgroupfs driver kubelet writes the
/// root's weight itself. So the idle class must go on the pods.
#[test]
#[ignore = "needs root"]
fn without_systemd_kubelet_can_always_write_the_roots_weight() -> Result<()> {
    let scratch = Tree::create("enforcer")?;
    let tree = open_as_kubepods(&scratch)?;
    let pod = cgroup_of(&scratch, &scratch.add_pod(Qos::BestEffort)?)?;
    let mut enforcer = Enforcer::new(tree.clone(), None)?;
    let kubelets_weight = CgroupSetting::Weight(Shares::LEAST);

    let idle = Some(true);
    enforcer.reconcile_best_effort_root(Quota::Unlimited, idle, NOW);
    enforcer.reconcile_pod(&pod, &model::Pod::default(), IDLE_BATCH, NOW);
    ensure!(tree.mounts.holds(&pod, CgroupSetting::Idle(true))?);
    tree.mounts.write(&tree.best_effort, kubelets_weight)?;

    // A cgroup that leaves the idle class gets the kernel's default weight, so the enforcer must
    // put kubelet's back.
    enforcer.lift();
    ensure!(
        tree.mounts.holds(&pod, kubelets_weight)?,
        "the weight is not kubelet's"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_online_pod_is_never_written_whatever_it_asks_for() -> Result<()> {
    let scratch = Tree::create("enforcer")?;
    let online_pod = cgroup_of(&scratch, &scratch.add_pod(Qos::Burstable)?)?;
    let tree = open_as_kubepods(&scratch)?;
    let mut enforcer = Enforcer::new(tree.clone(), Some(IdleLevel::Pod))?;

    enforcer.reconcile_pod(&online_pod, &batch_pod(500), IDLE_BATCH, NOW);

    ensure!(tree.mounts.quota(&online_pod)?.is_none());
    ensure!(tree.mounts.holds(&online_pod, CgroupSetting::Idle(false))?);
    ensure!(enforcer.write_failures() > 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_roots_period_changes_under_a_pods_limit_and_goes_back_on_a_lift() -> Result<()> {
    let scratch = Tree::create("enforcer")?;
    let tree = open_as_kubepods(&scratch)?;
    let mut enforcer = Enforcer::new(tree.clone(), None)?;

    // Cgroup v1 refuses any write that takes the root under this limit, however briefly.
    let pod = scratch.add_pod(Qos::BestEffort)?;
    pod.set_limit(Some(500))?;
    let pod = cgroup_of(&scratch, &pod)?;

    for period_millis in [600, 200, 1000] {
        let bandwidth = CpuBandwidth {
            limit: Millicores(600),
            period: Duration::from_millis(period_millis),
        };

        enforcer.reconcile_best_effort_root(Quota::Limited(bandwidth), Some(false), NOW);

        ensure!(scratch.quota()? == Some(600));
        ensure!(tree.mounts.period(&tree.best_effort)? == bandwidth.period);
        ensure!(tree.mounts.quota(&pod)? == Some(Millicores(500)));
    }

    enforcer.lift();
    ensure!(scratch.quota()?.is_none());
    ensure!(tree.mounts.period(&tree.best_effort)? == CpuBandwidth::DEFAULT_PERIOD);
    ensure!(enforcer.write_failures() == 0);
    Ok(())
}
