//! Writes to real cgroups, in the cases that trip other agents.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    decide::{Quota, messages::PodClass},
    model::{self, BatchPod, BatchSpec, Millicores, Moment},
};
use plimsoll_node::{
    cgroup::{Cgroup, Knob, Shares},
    enforce::{Enforcer, IdleLevel},
};
use plimsoll_rig::{Pod, Qos, Tree};

use crate::found;

const LATER: Moment = Moment(Duration::from_secs(100));
const BATCH: PodClass = PodClass {
    idle: false,
    root_allowed: true,
    batch: true,
};

fn limit(enforcer: &mut Enforcer, millis: u64) {
    enforcer.reconcile_root(Quota::Limited(Millicores(millis)), Some(false), LATER);
}

fn cgroup_of(tree: &Tree, pod: &Pod) -> Result<Cgroup> {
    Ok(Cgroup(
        pod.cpu_dir()
            .strip_prefix(tree.cpu_dir().parent().context("no mount")?)?
            .into(),
    ))
}

fn batch_pod(cpu_limit: u64) -> model::Pod {
    let whole = BatchSpec {
        cpu_limit: Some(Millicores(cpu_limit)),
        ..BatchSpec::default()
    };
    model::Pod {
        batch: Some(BatchPod {
            whole,
            ..BatchPod::default()
        }),
        ..model::Pod::default()
    }
}

#[test]
#[ignore = "needs root"]
fn a_limit_above_the_quota_blocks_nothing_and_holds_once_the_quota_allows() -> Result<()> {
    let tree = Tree::create("enforcer")?;
    let mut enforcer = Enforcer::new(found(&tree)?, None)?;
    let (earlier, later) = (
        tree.add_pod(Qos::BestEffort)?,
        tree.add_pod(Qos::BestEffort)?,
    );
    enforcer.reconcile_pod(&cgroup_of(&tree, &earlier)?, &batch_pod(900), BATCH, LATER);
    limit(&mut enforcer, 300);
    enforcer.reconcile_pod(&cgroup_of(&tree, &later)?, &batch_pod(700), BATCH, LATER);
    ensure!(tree.quota()? == Some(300));

    limit(&mut enforcer, 1000);
    let quota = |pod| Ok::<_, anyhow::Error>(found(&tree)?.mounts.quota(&cgroup_of(&tree, pod)?)?);
    ensure!((quota(&earlier)?, quota(&later)?) == (Some(Millicores(900)), Some(Millicores(700))));
    ensure!(enforcer.write_failures() == 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_burst_above_the_quota_and_a_tiny_quota_are_no_errors() -> Result<()> {
    let tree = Tree::create("enforcer")?;
    let mut enforcer = Enforcer::new(found(&tree)?, None)?;
    limit(&mut enforcer, 1000);
    let burst = if tree.is_v2() {
        "cpu.max.burst"
    } else {
        "cpu.cfs_burst_us"
    };
    fs::write(tree.cpu_dir().join("besteffort").join(burst), "90000")?;
    for (asked, held) in [(500, 500), (9, 10), (1, 10)] {
        limit(&mut enforcer, asked);
        ensure!(tree.quota()? == Some(held) && enforcer.write_failures() == 0);
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn without_systemd_kubelet_can_always_write_the_roots_weight() -> Result<()> {
    let tree = Tree::create("enforcer")?;
    let (seen, pod) = (found(&tree)?, tree.add_pod(Qos::BestEffort)?);
    let cgroup = cgroup_of(&tree, &pod)?;
    let mut enforcer = Enforcer::new(seen.clone(), None)?;
    enforcer.reconcile_root(Quota::Unlimited, Some(true), LATER);
    enforcer.reconcile_pod(
        &cgroup,
        &model::Pod::default(),
        PodClass {
            idle: true,
            ..BATCH
        },
        LATER,
    );
    ensure!(seen.mounts.holds(&cgroup, Knob::Idle(true))?);
    seen.mounts
        .write(&seen.best_effort, Knob::Weight(Shares::LEAST))?;

    enforcer.lift();
    ensure!(
        seen.mounts.holds(&cgroup, Knob::Weight(Shares::LEAST))?,
        "the weight is not kubelet's"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_online_pod_is_never_written_whatever_it_asks_for() -> Result<()> {
    let tree = Tree::create("enforcer")?;
    let cgroup = cgroup_of(&tree, &tree.add_pod(Qos::Burstable)?)?;
    let mut enforcer = Enforcer::new(found(&tree)?, Some(IdleLevel::Pod))?;
    enforcer.reconcile_pod(
        &cgroup,
        &batch_pod(500),
        PodClass {
            idle: true,
            ..BATCH
        },
        LATER,
    );
    let mounts = found(&tree)?.mounts;
    ensure!(mounts.quota(&cgroup)?.is_none() && mounts.holds(&cgroup, Knob::Idle(false))?);
    ensure!(enforcer.write_failures() > 0);
    Ok(())
}
