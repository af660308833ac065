//! What a best-effort pod's cgroups get while kubelet and the runtime are still making them.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{Quota, messages::PodClass},
    model::{Millicores, Moment, Pod},
};
use plimsoll_node::{
    cgroup::{self, Cgroup, Driver, Knob, Shares},
    enforce::{Enforcer, IdleLevel},
};
use plimsoll_rig::Tree;
use serde_json::json;

use crate::found;

const NOW: Moment = Moment(Duration::from_secs(100));
const BATCH: PodClass = PodClass {
    idle: false,
    root_allowed: true,
    batch: true,
};

/// A pod whose containers are limited to 500m and 200m. Kubelet has reported these ids.
fn batch_pod(reported: &[&str]) -> Result<Pod> {
    let container = |name, limit| json!({"name": name, "resources": {"limits": {"kubernetes.io/batch-cpu": limit}}});
    let status = |name| json!({"name": name, "containerID": format!("containerd://{name}")});
    let pod = json!({
        "spec": {"containers": [container("main", "500"), container("proxy", "200")]},
        "status": {"containerStatuses": reported.iter().map(status).collect::<Vec<_>>()},
    });
    Ok(Pod::from_api(&serde_json::from_value(pod)?).unwrap_or_default())
}

fn make(tree: &cgroup::Tree, parent: &Cgroup, name: &str) -> Result<Cgroup> {
    let child = parent.child(name);
    if tree.mounts.cpu.v2 {
        fs::write(
            tree.mounts.cpu.dir(parent).join("cgroup.subtree_control"),
            "+cpu",
        )?;
    }
    fs::create_dir(tree.mounts.cpu.dir(&child))?;
    Ok(child)
}

#[test]
#[ignore = "needs root"]
fn a_pod_has_kubelets_weight_whatever_an_earlier_release_wrote() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = found(&scratch)?;
    let pod = make(&tree, &tree.best_effort, "pod1")?;
    let main = make(&tree, &pod, "main")?;
    tree.mounts
        .write(&pod, Knob::Weight(Shares::for_request(Millicores(700))))?;

    Enforcer::new(tree.clone(), None)?.reconcile_pod(&pod, &batch_pod(&["main"])?, BATCH, NOW);
    ensure!(
        tree.mounts.holds(&pod, Knob::Weight(Shares::LEAST))?,
        "the pod's weight is raised"
    );
    ensure!(
        tree.mounts
            .holds(&main, Knob::Weight(Shares::for_request(Millicores(500))))?
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_idle_class_waits_until_kubelet_has_finished_with_the_pod() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = found(&scratch)?;
    let mut enforcer = Enforcer::new(tree.clone(), Some(IdleLevel::Pod))?;
    let idle = PodClass {
        idle: true,
        ..BATCH
    };

    let pod = make(&tree, &tree.best_effort, "pod1")?;
    enforcer.reconcile_pod(&pod, &Pod::default(), idle, NOW);
    // This is kubelet's write, which the kernel refuses on an idle cgroup.
    tree.mounts.write(&pod, Knob::Weight(Shares::LEAST))?;

    make(&tree, &pod, "sandbox")?;
    enforcer.reconcile_pod(&pod, &Pod::default(), idle, NOW);
    ensure!(tree.mounts.holds(&pod, Knob::Idle(true))?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_container_has_a_limit_before_kubelet_reports_it() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = found(&scratch)?;
    let quota = |cgroup| {
        tree.mounts
            .quota(cgroup)
            .map(|quota| quota.map(|millis| millis.0))
    };
    let mut enforcer = Enforcer::new(tree.clone(), None)?;
    let pod = make(&tree, &tree.best_effort, "pod1")?;
    enforcer.reconcile_pod(&pod, &batch_pod(&[])?, BATCH, NOW);

    let sandbox = make(&tree, &pod, "sandbox")?;
    let main = make(&tree, &pod, "main")?;
    enforcer.handle_changes(NOW);
    ensure!(quota(&main)? == Some(500), "the new container has no limit");
    ensure!(quota(&sandbox)?.is_none());

    // The runtime writes its own settings after it has made the cgroup.
    tree.mounts.write(&main, Knob::Quota(None))?;
    enforcer.handle_changes(NOW);
    ensure!(
        quota(&main)? == Some(500),
        "the runtime's write was not undone"
    );

    let proxy = make(&tree, &pod, "proxy")?;
    enforcer.handle_changes(NOW);
    ensure!(quota(&proxy)? == Some(500));
    enforcer.reconcile_pod(&pod, &batch_pod(&["main", "proxy"])?, BATCH, NOW);
    ensure!(quota(&proxy)? == Some(200) && enforcer.write_failures() == 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_root_that_systemd_does_not_make_idle_is_given_up_until_it_is() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let mut tree = found(&scratch)?;
    // On v1 no call to systemd is made for the idle class, so this is one that ignores the request.
    tree.driver = Driver::Systemd;
    if tree.mounts.cpu.v2 {
        eprintln!("skipped: on cgroup v2 the host's own systemd would be asked");
        return Ok(());
    }
    let mut enforcer = Enforcer::new(tree, Some(IdleLevel::Root))?;
    let later = NOW + Duration::from_secs(20);

    enforcer.reconcile_root(Quota::Unknown, Some(true), NOW);
    ensure!(enforcer.can_idle_root());
    enforcer.reconcile_root(Quota::Unknown, Some(true), later);
    ensure!(!enforcer.can_idle_root());

    scratch.set_idle(true)?;
    enforcer.reconcile_root(Quota::Unknown, Some(true), later);
    ensure!(enforcer.can_idle_root());
    Ok(())
}
