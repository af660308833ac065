//! Tests in which the models of Karpenter and Cluster Autoscaler scale a pool of made-up Nodes.
//!
//! The API server, the scheduler, Plimsoll's controller and an agent for each Node are real. Run the
//! tests in a lab with `--nodes 0`. The nodes take turns to resize, so each test takes a quarter of an
//! hour.

mod mirror;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use plimsoll_core::model::{Millicores, names};
use plimsoll_sim::autoscalers::{
    AutoscalerModel, ClusterAutoscaler, ClusterAutoscalerSettings, Karpenter, KarpenterSettings,
};
use plimsoll_tests::{ApiLab, Workload};
use serde_json::json;

use crate::mirror::{MACHINE, Mirror, ZONE};

const NODES: usize = 30;
/// Three pods fit a real node, and seven fit one that is amplified twofold.
const POD_CPU: &str = "2";
const PODS: usize = 3 * NODES;
/// The best packing has 13 nodes. This is 10% and one node more.
const MAX_FINAL_NODES: usize = 15;

/// Thirty agents would each run their kernel programs on every scheduler event of the host.
const WITHOUT_EBPF: &str = "agent.sensor=files";

/// The pool must be still for longer than one round of turns.
const STILL_TIME: Duration = Duration::from_mins(6);
const TIMEOUT: Duration = Duration::from_mins(40);
const STEP: Duration = Duration::from_secs(2);

/// Lets the model act until `is_done` holds, given the time since the pool last changed.
fn run_until(mirror: &mut Mirror, is_done: impl Fn(&Mirror, Duration) -> bool) -> Result<()> {
    let started = Instant::now();
    let mut sizes = mirror.allocatable_by_node();
    let mut changed_at = started;

    while !is_done(mirror, changed_at.elapsed()) {
        ensure!(started.elapsed() < TIMEOUT, "the pool stays at {sizes:?}");
        sleep(STEP);
        mirror.step()?;

        if mirror.allocatable_by_node() != sizes || mirror.has_pending_pods() {
            sizes = mirror.allocatable_by_node();
            changed_at = Instant::now();
        }
    }

    let seconds = started.elapsed().as_secs();
    eprintln!("{} nodes after {seconds} s", sizes.len());
    Ok(())
}

fn check_pool_shrinks_and_stays_still(
    lab: &ApiLab,
    model: AutoscalerModel,
    pool_label: &'static str,
) -> Result<()> {
    let mut mirror = Mirror::new(lab, model, pool_label);
    mirror.add_nodes(NODES)?;

    let pod = Workload::idle("web").request("cpu", POD_CPU);
    let pod = pod.with("spec terminationGracePeriodSeconds", 0);
    lab.create(&pod.owned_by("Deployment").with("spec replicas", PODS))?;
    lab.until("the pods to be placed", || {
        let pods = lab.run("get pods -n default --field-selector=spec.nodeName!= -o name")?;
        Ok(pods.lines().count() == PODS)
    })?;

    // At its real size the pool needs every node.
    run_until(&mut mirror, |_, still| still >= Duration::from_secs(90))?;
    ensure!(mirror.allocatable_by_node().len() == NODES);

    lab.overcommit(&json!({"nodeSelector": {"matchLabels": {pool_label: "general"}}}))?;
    lab.store_pool_history()?;
    let _controller = lab.start_controller()?;

    let amplified = Millicores(2 * MACHINE.real.allocatable.cpu.0);
    run_until(&mut mirror, |mirror, still| {
        let sizes = mirror.allocatable_by_node();
        let is_amplified = sizes.values().all(|size| *size == amplified);
        is_amplified && sizes.len() <= MAX_FINAL_NODES && still >= STILL_TIME
    })?;

    eprintln!("{} pods moved", mirror.moved_pods);
    ensure!(mirror.ordered_nodes == NODES, "a node was added on the way");
    ensure!(2 * mirror.moved_pods <= 3 * PODS);
    Ok(())
}

#[test]
#[ignore = "needs a lab with no guest"]
fn karpenter_shrinks_an_amplified_pool_which_then_stays_still() -> Result<()> {
    let lab = ApiLab::installed(&[WITHOUT_EBPF])?;

    let model = Karpenter::new(KarpenterSettings {
        machine_types: vec![MACHINE],
        cpu_limit: Millicores(u64::MAX),
        consolidate_after: Duration::from_mins(5),
    });
    check_pool_shrinks_and_stays_still(&lab, AutoscalerModel::Karpenter(model), names::NODE_POOL)
}

#[test]
#[ignore = "needs a lab with no guest"]
fn cluster_autoscaler_shrinks_an_amplified_pool_which_then_stays_still() -> Result<()> {
    let lab = ApiLab::installed(&[WITHOUT_EBPF])?;
    lab.run("create configmap cluster-autoscaler-status -n kube-system")?;

    let settings = ClusterAutoscalerSettings {
        utilization_threshold: 0.85,
        ..ClusterAutoscalerSettings::new(MACHINE, vec![ZONE])
    };
    let model = AutoscalerModel::ClusterAutoscaler(ClusterAutoscaler::new(settings, 0));
    check_pool_shrinks_and_stays_still(&lab, model, "eks.amazonaws.com/nodegroup")
}
