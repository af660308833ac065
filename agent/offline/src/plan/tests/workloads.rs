//! Tests of how many nodes the workloads need.

use serde_json::{Value, json};

use super::{CATALOG, m5_devices, nodes_needed, on_demand, plan_input, plan_with, spot};
use crate::plan::Plan;
use plimsoll_core::{
    model::{PerResource, Ratio},
    policy::Amplification,
};

fn deployment(name: &str, replicas: u64, requests: Value) -> Value {
    let pod_spec = json!({"containers": [{"name": "c", "resources": {"requests": requests}}]});
    json!({
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "template": {"spec": pod_spec}},
    })
}

/// Plans the workload beside a DaemonSet of 420m, with CPU amplified to twice its size.
fn amplified_plan(workload: Value) -> Plan {
    let mut daemon_set = deployment("logs", 9, json!({"cpu": "420m"}));
    daemon_set["kind"] = "DaemonSet".into();

    let mut input = plan_input(CATALOG, &[daemon_set, workload]);
    input.amplification = Some(Amplification {
        static_ratio: PerResource {
            cpu: Ratio(2.0),
            memory: Ratio(1.0),
        },
        target_load: PerResource::default(),
        ..Amplification::default()
    });
    input.plan().unwrap()
}

#[test]
fn only_the_types_that_an_overlay_gives_a_resource_can_host_its_pods() {
    let requests = json!({"smarter-devices/fuse": 1, "hugepages-2Mi": "50Mi"});

    let plan = plan_with(&[m5_devices(), deployment("fuse", 3, requests)]);

    assert_eq!(nodes_needed(&plan, "m5.xlarge"), Ok([3, 3]));
    assert_eq!(
        nodes_needed(&plan, "m6i.xlarge"),
        Err("too little hugepages-2Mi for default/fuse")
    );

    // The huge pages come out of the 6903 MiB that the type has otherwise.
    let overlaid = spot(&plan, "m5.large");
    assert_eq!(overlaid.capacity["smarter-devices/fuse"], "1");
    assert_eq!(overlaid.allocatable.memory.0 >> 20, 6803);
}

#[test]
fn amplification_saves_nodes_beside_daemon_sets() {
    let plan = amplified_plan(deployment("web", 28, json!({"cpu": 0.5})));

    assert_eq!(nodes_needed(&plan, "m5.large"), Ok([10, 5]));
    assert_eq!(nodes_needed(&plan, "m5.xlarge"), Ok([4, 2]));

    let hosting = json!(on_demand(&plan, "m5.xlarge").hosting);
    assert_eq!(hosting["amplified"]["monthlyCost"], 2.0 * 0.192 * 730.0);
    assert!(plan.warnings[0].contains("not amplified by default"));
}

#[test]
fn amplification_does_not_raise_the_pod_limit() {
    let plan = amplified_plan(deployment("tiny", 4_000_000_000, json!({})));

    // Each node takes 28 pods beside the DaemonSet's.
    assert_eq!(nodes_needed(&plan, "m5.large"), Ok([142_857_143; 2]));
}

#[test]
fn a_pod_must_fit_the_real_node_even_with_amplification() {
    let plan = amplified_plan(deployment("huge", 1, json!({"cpu": 2})));

    assert!(nodes_needed(&plan, "m5.large").is_err());
}

#[test]
fn small_pods_fill_the_gaps_and_owned_pods_count_once() {
    let small = deployment("small", 6, json!({"cpu": "350m"}));
    let mut big = deployment("big", 3, json!({"cpu": "1200m"}));
    big["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/arch": "amd64", "team": "a"});
    let pod_of_big = json!({
        "kind": "Pod",
        "metadata": {"name": "p", "ownerReferences": [{"kind": "Deployment", "name": "big"}]},
        "spec": big["spec"]["template"]["spec"],
    });

    let plan = plan_with(&[small, big, pod_of_big]);

    assert_eq!(nodes_needed(&plan, "m5.large"), Ok([3, 3]));
    assert_eq!(
        nodes_needed(&plan, "m6g.large"),
        Err("default/big selects other nodes")
    );
}
