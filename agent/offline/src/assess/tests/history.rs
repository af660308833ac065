//! Tests of how a cluster's past pods and nodes become a pool's history.

use std::collections::BTreeMap;

use plimsoll_core::{decide::HistorySlot, model::Workload};
use serde_json::json;

use super::{
    assert_warns, assess, assess_pool,
    test_cluster::{NAMESPACE, TestCluster, request},
    used,
};
use crate::{assess::PoolAssessment, replay::UsageSample};

const STEPS: usize = 100;
/// What the 24 pods of the idle cluster request and use.
const IDLE_REQUESTS: u64 = 24_000;
const IDLE_USE: u64 = 1200;

fn peak_requests(result: &PoolAssessment) -> u64 {
    let totals = result.timeline.totals.iter().flatten();
    totals.map(|total| total.requests.cpu.0).max().unwrap()
}

#[test]
fn a_pod_and_its_successor_are_one_replica_and_a_like_name_is_another_workload() {
    let mut cluster = TestCluster::empty(STEPS);
    cluster.add_node("n0");
    let running = cluster.add_pod("ReplicaSet", "web-5d9c7b", "n0");
    running["metadata"]["name"] = "web-5d9c7b-x2k4q".into();
    running["status"]["startTime"] = json!(HistorySlot(50).start());
    cluster.usage.pods.clear();

    let idle = used(50, 100);
    cluster.record("web-5d9c7b-x2k4q", "n0", 50..100, idle);
    cluster.record("web-7f6d8c-q7w8z", "n0", 0..51, idle);
    cluster.record("web-7f6d8c-b2c4d", "n0", 10..30, idle);
    cluster.record("web-migrate-x2k4q", "n0", 60..70, idle);

    let pool = cluster.into_pool();

    let replicas = pool.replicas.iter();
    let found: Vec<_> = replicas
        .map(|replica| (replica.display_name(), replica.timeline.steps()))
        .collect();
    let expected = [
        ("a/Deployment/web", 0..100),
        ("a/Deployment/web", 10..30),
        ("a/Pod/web-migrate-x2k4q", 60..70),
    ];
    assert_eq!(
        found,
        expected.map(|(name, steps)| (name.to_owned(), steps))
    );
}

#[test]
fn pods_that_are_gone_count_with_their_use_and_much_of_that_is_a_doubt() {
    for (usage, nodes) in [(used(3000, 100), 4), (used(10, 14_000), 4)] {
        let mut cluster = TestCluster::idle(STEPS);
        for index in 0..8 {
            cluster.record(
                &format!("runner-{index}"),
                &format!("n{}", index % 6),
                10..20,
                usage,
            );
        }

        let result = assess_pool(cluster.into_pool());

        assert!(result.nodes_needed >= nodes, "{}", result.nodes_needed);
        assert!(result.headline().contains("whose requests are a guess"));
    }
}

#[test]
fn kube_state_metrics_give_a_past_pod_its_workload_and_requests() {
    let mut cluster = TestCluster::idle(STEPS);
    // By its name alone, this would be a pod of the StatefulSet `s0`, with one core.
    let pod = cluster.record("s0-77", "n0", 10..20, used(3000, 100));
    pod.workload = Workload::of_owner(NAMESPACE, "Workflow", "etl");
    pod.requests = Some(BTreeMap::from([("cpu".into(), 6.0)]));

    let result = assess_pool(cluster.into_pool());

    assert_eq!(peak_requests(&result), IDLE_REQUESTS + 6000);
    assert!(
        result
            .idlest
            .iter()
            .any(|idle| idle.workload == "a/Workflow/etl")
    );
    assert!(!result.warnings.concat().contains("guess"));
}

#[test]
fn short_pods_that_ran_in_turn_count_as_one() {
    let mut cluster = TestCluster::idle(STEPS);
    for minute in 0..5 * STEPS {
        // Each uses 2 cores for 40 s, which is 267m over the step.
        let step = minute / 5;
        let pod = cluster.record(
            &format!("tick-{minute}"),
            "n0",
            step..step + 1,
            used(267, 100),
        );
        pod.workload =
            Workload::of_owner(NAMESPACE, "Job", &format!("tick-{}", 29_970_720 + minute));
        pod.requests = Some(BTreeMap::from([("cpu".into(), 2.0)]));
        pod.partial_steps.insert(step, 40);
    }

    let result = assess_pool(cluster.into_pool());

    assert_eq!(peak_requests(&result), IDLE_REQUESTS + 2000);
    assert_eq!(result.usage.cpu.0, IDLE_USE + 5 * 267);
}

#[test]
fn a_first_step_with_no_cpu_rate_takes_the_next_ones() {
    let mut cluster = TestCluster::idle(STEPS);
    let memory_alone = UsageSample {
        mib: 100.0,
        ..UsageSample::MISSING
    };
    cluster.record("s0-77", "n0", 10..11, memory_alone);
    cluster.record("s0-77", "n0", 11..20, used(50, 100));

    let result = assess_pool(cluster.into_pool());

    assert_eq!(result.peak_usage.cpu.0, IDLE_USE + 50);
    assert_eq!(result.missing_share, 0.0);
}

#[test]
fn pods_with_no_requests_count_in_full_unless_they_are_batch_pods() {
    let nodes_needed = |annotations| {
        let mut cluster = TestCluster::idle(STEPS);
        for index in 0..12 {
            let pod = cluster.add_pod("StatefulSet", "store", "n0");
            request(pod, "cpu", "0");
            pod["metadata"]["annotations"] = json!(annotations);
            cluster.record(
                &format!("store-{}", 24 + index),
                "n0",
                0..STEPS,
                used(2000, 100),
            );
        }
        assess_pool(cluster.into_pool()).nodes_needed
    };

    assert!(nodes_needed(BTreeMap::new()) >= 4);
    assert_eq!(
        nodes_needed(BTreeMap::from([("volcano.sh/qos-level", "BE")])),
        2
    );
}

#[test]
fn what_the_nodes_used_beyond_their_pods_counts() {
    let peak_and_nodes = |nodes_include_system| {
        let mut cluster = TestCluster::idle(STEPS);
        cluster.usage.nodes_include_system = nodes_include_system;
        for (index, node) in cluster.nodes.iter_mut().enumerate() {
            node["status"]["capacity"]["cpu"] = "9".into();
            node["status"]["addresses"] =
                json!([{"type": "InternalIP", "address": format!("10.0.0.{index}")}]);

            let timeline = cluster
                .usage
                .nodes
                .entry(format!("10.0.0.{index}:9100"))
                .or_default();
            timeline.fill_absences(20..30, used(4000, 400));
        }

        let result = assess_pool(cluster.into_pool());
        assert_warns(&result, "by no pod that has series");
        (result.peak_usage.cpu.0, result.nodes_needed)
    };

    assert_eq!(peak_and_nodes(false), (24_000, 4));
    // Each machine keeps a core for its system, which goes with the machine.
    assert_eq!(peak_and_nodes(true), (18_000, 3));
}

#[test]
fn a_past_pod_counts_in_the_pool_of_its_node_even_if_that_is_gone() {
    let mut cluster = TestCluster::idle(STEPS);
    cluster.add_node("ci-0")["metadata"]["labels"]["eks.amazonaws.com/nodegroup"] = "ci".into();
    cluster.add_pod("StatefulSet", "cache", "ci-0");
    cluster.record("runner", "ci-0", 10..20, used(2000, 100));
    cluster.record("cache-99", "ci-gone", 40..50, used(50, 100));
    cluster.record("builder", "ci-gone", 40..50, used(3000, 100));

    let assessment = assess(cluster.into_pools());

    let peaks: Vec<_> = assessment
        .pools
        .iter()
        .map(|pool| (pool.name.as_str(), pool.peak_usage.cpu.0))
        .collect();
    assert_eq!(peaks, [("ci", 3100), ("default", IDLE_USE)]);
}

#[test]
fn pods_that_run_now_on_nodes_of_another_cluster_are_a_doubt() {
    let mut cluster = TestCluster::idle(STEPS);
    for index in 100..110 {
        cluster.record(&format!("s0-{index}"), "elsewhere", 0..STEPS, used(50, 100));
    }

    let result = assess_pool(cluster.into_pool());

    assert!(result.headline().contains("may hold several clusters"));
}
