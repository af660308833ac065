//! Tests of what the enforcer writes to a best-effort pod's cgroups while kubelet and the container
//! runtime are still creating them. The tests play both of those.
//!
//! A batch pod is best-effort to kubelet, and has its limits in `kubernetes.io/batch-cpu`. Kubelet
//! ignores those, so the enforcer applies them.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::Quota,
    model::{Millicores, Pod},
};
use plimsoll_node::{
    cgroup::{self, Cgroup, CgroupDriver, CgroupSetting, Shares},
    enforce::{Enforcer, IdleLevel},
};
use plimsoll_rig::Tree;
use serde_json::{Value, json};

use crate::cgroups::{BATCH, IDLE_BATCH, NOW, open_as_kubepods};

const MAIN_LIMIT: Millicores = Millicores(500);
const PROXY_LIMIT: Millicores = Millicores(200);

/// Returns a batch pod with the containers `main` and `proxy`. Kubelet has so far reported the ids
/// of those in `reported`, and each one's id is its name.
fn batch_pod(reported: &[&str]) -> Result<Pod> {
    let container = |name: &str, limit: Millicores| {
        let limits = json!({"kubernetes.io/batch-cpu": limit.0.to_string()});
        json!({"name": name, "resources": {"limits": limits}})
    };
    let statuses: Vec<Value> = reported
        .iter()
        .map(|name| json!({"name": name, "containerID": format!("containerd://{name}")}))
        .collect();

    let pod = json!({
        "spec": {"containers": [container("main", MAIN_LIMIT), container("proxy", PROXY_LIMIT)]},
        "status": {"containerStatuses": statuses},
    });
    Ok(Pod::from_api(&serde_json::from_value(pod)?).unwrap_or_default())
}

/// Creates a cgroup with the CPU controller and no settings.
fn create_cgroup(tree: &cgroup::KubepodsTree, parent: &Cgroup, name: &str) -> Result<Cgroup> {
    let hierarchy = &tree.mounts.cpu;
    if hierarchy.v2 {
        fs::write(hierarchy.dir(parent).join("cgroup.subtree_control"), "+cpu")?;
    }

    let child = parent.child(name);
    fs::create_dir(hierarchy.dir(&child))?;
    Ok(child)
}

#[test]
#[ignore = "needs root"]
fn a_pod_has_kubelets_weight_whatever_an_earlier_release_wrote() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = open_as_kubepods(&scratch)?;
    let pod = create_cgroup(&tree, &tree.best_effort, "pod1")?;
    let main = create_cgroup(&tree, &pod, "main")?;
    // An earlier release weighted the pod by the sum of its containers.
    let earlier_weight = CgroupSetting::Weight(Shares::for_request(Millicores(700)));
    tree.mounts.write(&pod, earlier_weight)?;

    let mut enforcer = Enforcer::new(tree.clone(), None)?;
    enforcer.reconcile_pod(&pod, &batch_pod(&["main"])?, BATCH, NOW);

    let kubelets_weight = CgroupSetting::Weight(Shares::LEAST);
    ensure!(
        tree.mounts.holds(&pod, kubelets_weight)?,
        "the pod's weight is raised"
    );
    let container_weight = CgroupSetting::Weight(Shares::for_request(MAIN_LIMIT));
    ensure!(tree.mounts.holds(&main, container_weight)?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn the_idle_class_waits_until_kubelet_has_finished_with_the_pod() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = open_as_kubepods(&scratch)?;
    let mut enforcer = Enforcer::new(tree.clone(), Some(IdleLevel::Pod))?;

    // Kubelet writes a new pod's weight, which the kernel would refuse on an idle cgroup.
    let pod = create_cgroup(&tree, &tree.best_effort, "pod1")?;
    enforcer.reconcile_pod(&pod, &Pod::default(), IDLE_BATCH, NOW);
    tree.mounts
        .write(&pod, CgroupSetting::Weight(Shares::LEAST))?;

    // The sandbox's cgroup shows that kubelet has finished.
    create_cgroup(&tree, &pod, "sandbox")?;
    enforcer.reconcile_pod(&pod, &Pod::default(), IDLE_BATCH, NOW);
    ensure!(tree.mounts.holds(&pod, CgroupSetting::Idle(true))?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_container_has_a_limit_before_kubelet_reports_it() -> Result<()> {
    let scratch = Tree::create("batch")?;
    let tree = open_as_kubepods(&scratch)?;
    let mounts = &tree.mounts;
    let mut enforcer = Enforcer::new(tree.clone(), None)?;
    let pod = create_cgroup(&tree, &tree.best_effort, "pod1")?;
    enforcer.reconcile_pod(&pod, &batch_pod(&[])?, BATCH, NOW);

    // A new container is limited as soon as its cgroup appears. The sandbox is not.
    let sandbox = create_cgroup(&tree, &pod, "sandbox")?;
    let main = create_cgroup(&tree, &pod, "main")?;
    enforcer.handle_changes(NOW);
    ensure!(
        mounts.quota(&main)? == Some(MAIN_LIMIT),
        "the new container has no limit"
    );
    ensure!(mounts.quota(&sandbox)?.is_none());

    // The runtime writes its own settings after it has created the cgroup.
    mounts.write(&main, CgroupSetting::Quota(None))?;
    enforcer.handle_changes(NOW);
    ensure!(
        mounts.quota(&main)? == Some(MAIN_LIMIT),
        "the runtime's write was not undone"
    );

    // Until kubelet reports which container a cgroup is, it gets the highest of the limits.
    let proxy = create_cgroup(&tree, &pod, "proxy")?;
    enforcer.handle_changes(NOW);
    ensure!(mounts.quota(&proxy)? == Some(MAIN_LIMIT));

    enforcer.reconcile_pod(&pod, &batch_pod(&["main", "proxy"])?, BATCH, NOW);
    ensure!(mounts.quota(&proxy)? == Some(PROXY_LIMIT));
    ensure!(enforcer.write_failures() == 0);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_root_that_systemd_does_not_make_idle_is_given_up_until_it_is() -> Result<()> {
    // On cgroup v1 the enforcer makes no call to systemd for the idle class. So a tree that claims
    // the systemd driver behaves as under a systemd that ignores the request.
    let scratch = Tree::create("batch")?;
    let mut tree = open_as_kubepods(&scratch)?;
    tree.driver = CgroupDriver::Systemd;
    if tree.mounts.cpu.v2 {
        eprintln!("skipped: on cgroup v2 the host's own systemd would be asked");
        return Ok(());
    }
    let mut enforcer = Enforcer::new(tree, Some(IdleLevel::Root))?;
    let idle = Some(true);

    // At first, systemd may just be slow.
    enforcer.reconcile_best_effort_root(Quota::Unknown, idle, NOW);
    ensure!(enforcer.can_idle_root());

    let later = NOW + Duration::from_secs(20);
    enforcer.reconcile_best_effort_root(Quota::Unknown, idle, later);
    ensure!(!enforcer.can_idle_root());

    // The root turns idle after all.
    scratch.set_idle(true)?;
    enforcer.reconcile_best_effort_root(Quota::Unknown, idle, later);
    ensure!(enforcer.can_idle_root());
    Ok(())
}
