//! Tests of the pods that no rule may evict, all the way from the API object to the eviction order.

use serde_json::{Value, json};

use super::{
    pressure::{candidate_names, with_cpu_rule},
    world::{World, resources},
};
use crate::{
    decide::drain,
    model::{Pod, Taint},
    policy::EvictionScope,
};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const KARPENTER_DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const KATALYST_EVICTABLE: &str = "katalyst.kubewharf.io/evictable";

/// A StatefulSet's pod that requests all of the node's CPU.
fn replica(name: &str) -> Value {
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": "db",
        "uid": "u",
        "controller": true,
    });
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "10"}}});

    json!({
        "metadata": {"name": name, "annotations": {}, "ownerReferences": [owner]},
        "spec": {"containers": [container], "volumes": []},
    })
}

fn annotated(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][key] = json!(value);
    pod
}

fn with_local_data(mut pod: Value) -> Value {
    pod["spec"]["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
    pod
}

fn without_owner(mut pod: Value) -> Value {
    pod["metadata"]["ownerReferences"] = Value::Null;
    pod
}

/// A node whose pods are each named for whether they may be evicted.
fn node_with_protected_pods() -> World {
    let with_scratch_data = with_local_data(replica("goes: scratch"));
    let objects = [
        without_owner(replica("stays: bare")),
        annotated(
            replica("stays: karpenter"),
            KARPENTER_DO_NOT_DISRUPT,
            "true",
        ),
        annotated(replica("stays: autoscaler"), SAFE_TO_EVICT, "false"),
        annotated(replica("stays: katalyst"), KATALYST_EVICTABLE, "false"),
        with_local_data(replica("stays: data")),
        replica("goes: plain"),
        annotated(with_scratch_data, SAFE_TO_EVICT, "true"),
    ];

    let mut world = with_cpu_rule(EvictionScope::All);
    for object in objects {
        let api_pod = serde_json::from_value(object).unwrap();
        world.add(Pod::from_api(&api_pod).unwrap(), resources(1000, 1));
    }
    world
}

#[test]
fn cpu_pressure_spares_annotated_pods_bare_pods_and_local_data() {
    let mut world = node_with_protected_pods();
    world.evicts = false;
    world.set_use(resources(9000, 0));

    world.run(8);
    let order = world.cycle().eviction.unwrap();

    let candidates = candidate_names(&order.candidates);
    assert_eq!(candidates, ["goes: plain", "goes: scratch"]);
}

#[test]
fn a_drain_spares_the_same_pods_and_gives_its_own_reason() {
    let mut world = node_with_protected_pods();
    world.snapshot.node.taints.insert(Taint::Load);

    let order = drain::order(&world.snapshot).unwrap();

    let candidates = candidate_names(&order.candidates);
    assert_eq!(candidates, ["goes: plain", "goes: scratch"]);
    assert_eq!(order.cause.name(), "release");
}
