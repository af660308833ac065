//! The pods that no rule may evict, from the API object to the order.

use serde_json::{Value, json};

use super::{pressure::pressured, *};
use crate::policy::EvictionScope;

/// A replica that requests all of the node's CPU.
fn replica(name: &str, annotations: Value, volumes: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": true});
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "10"}}});
    json!({
        "metadata": {"name": name, "annotations": annotations, "ownerReferences": [owner]},
        "spec": {"containers": [container], "volumes": volumes},
    })
}

/// Each pod is named for whether it may go.
fn node_with_protected_pods() -> World {
    let scratch = json!([{"name": "data", "emptyDir": {}}]);
    let mut bare = replica("stays: bare", json!({}), json!([]));
    bare["metadata"]["ownerReferences"] = Value::Null;
    let safe_to_evict = "cluster-autoscaler.kubernetes.io/safe-to-evict";

    let mut world = pressured(EvictionScope::All);
    for object in [
        bare,
        replica(
            "stays: karpenter",
            json!({"karpenter.sh/do-not-disrupt": "true"}),
            json!([]),
        ),
        replica(
            "stays: autoscaler",
            json!({safe_to_evict: "false"}),
            json!([]),
        ),
        replica(
            "stays: katalyst",
            json!({"katalyst.kubewharf.io/evictable": "false"}),
            json!([]),
        ),
        replica("stays: data", json!({}), scratch.clone()),
        replica("goes: plain", json!({}), json!([])),
        replica("goes: scratch", json!({safe_to_evict: "true"}), scratch),
    ] {
        let pod = Pod::from_api(&serde_json::from_value(object).unwrap()).unwrap();
        world.add(pod, resources(1000, 1));
    }
    world
}

fn names(candidates: &[Candidate]) -> Vec<&str> {
    candidates
        .iter()
        .map(|candidate| candidate.pod.name.as_str())
        .collect()
}

#[test]
fn cpu_pressure_spares_marked_pods_bare_pods_and_local_data() {
    let mut world = node_with_protected_pods();
    world.evicts = false;
    world.set_use(resources(9000, 0));
    world.run(8);
    let order = world.cycle().eviction.unwrap();
    assert_eq!(names(&order.candidates), ["goes: plain", "goes: scratch"]);
}

#[test]
fn a_drain_spares_them_too_and_gives_its_own_reason() {
    let mut world = node_with_protected_pods();
    world.snapshot.node.taints.insert(Taint::Load);
    let order = drain::order(&world.snapshot).unwrap();
    assert_eq!(names(&order.candidates), ["goes: plain", "goes: scratch"]);
    assert_eq!(order.cause.name(), "release");
}
