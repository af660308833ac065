//! Tests of load balancing: the busy taint, the pods that an overloaded node offers to move, and
//! the controller's choice among them. CPU amounts are in millicores.

use std::time::Duration;

use super::world::{World, enforced, pod, resources};
use crate::{
    decide::{NoMove, NodeLoad, NodeLoads, Rebalancer, Usage},
    model::{Moment, MoveRequest, PerResource, Pod, PodUid, Qos, Share, Taint, Workload, names},
    policy::{Balance, NodePolicy, Source, Watermarks},
};

/// The one pod of a Deployment of the same name. The watermark rule allows its eviction.
fn replica(name: &str) -> Pod {
    let workload = Workload {
        namespace: "team".into(),
        kind: "Deployment".into(),
        name: name.into(),
    };
    Pod {
        workload,
        volcano_best_effort: true,
        ..pod(name, resources(1000, 1))
    }
}

fn critical_replica() -> Pod {
    Pod {
        critical: true,
        ..replica("critical")
    }
}

/// A node with this CPU use. It is busy above 7 cores, and moves pods after two minutes of that.
fn balanced_node(cpu_use: u64) -> World {
    // The watermarks are never reached. Their rule only says which pods may be evicted.
    let unreachable = PerResource::from_fn(|_| Share(9.0));
    let watermarks = Watermarks {
        high: unreachable,
        low: unreachable,
    };
    let balance = Balance {
        threshold: PerResource {
            cpu: Share(0.7),
            memory: Share(0.85),
        },
        rebalance_after: Some(Duration::from_mins(2)),
    };

    let mut world = World::new(NodePolicy {
        watermarks: enforced(watermarks),
        balance: enforced(balance),
        ..NodePolicy::default()
    });
    world.set_use(resources(cpu_use, 1));
    world
}

fn reported_load(world: &World) -> &NodeLoad {
    world.reviewer.balancer.load.as_ref().unwrap()
}

fn offered_pods(world: &World) -> Vec<&str> {
    let movable = &reported_load(world).movable;
    movable.iter().map(|pod| pod.name.as_str()).collect()
}

/// Annotates the Node as the controller does to ask for a move.
fn request_move(world: &mut World, pod_name: &str) {
    let uid = PodUid(pod_name.into());
    let request = MoveRequest::new(uid, world.snapshot.wall, "there is room".into());

    let annotations = &mut world.snapshot.node.annotations;
    annotations.insert(names::MOVE.into(), serde_json::to_string(&request).unwrap());
}

#[test]
fn a_node_is_busy_from_above_its_threshold_until_it_is_cool_and_a_blip_changes_nothing() {
    let mut world = balanced_node(5000);

    for (cpu_use, cycles, is_busy) in [
        (5000, 5, false),
        (10_000, 3, false),
        (6900, 60, false),
        (7200, 60, true),
        (6400, 90, true),
        (6000, 60, false),
    ] {
        world.set_use(resources(cpu_use, 1));
        world.run(cycles);
        assert_eq!(world.has(Taint::Busy), is_busy, "at {cpu_use}m");
    }

    assert_eq!(world.writes, 2);
    let message = &world.events[0].message;
    assert!(message.contains("cpu 70% (threshold 70%)"), "{message}");
}

#[test]
fn the_busy_taint_outlasts_a_restart_and_a_gap_in_readings_but_not_a_pause_or_its_policy() {
    fn pause(world: &mut World) {
        let annotations = &mut world.snapshot.node.annotations;
        annotations.insert(names::PAUSED.into(), "true".into());
    }
    fn delete_policy(world: &mut World) {
        world.policy.balance = None;
    }
    fn only_observe(world: &mut World) {
        world.policy.balance.as_mut().unwrap().observe = true;
    }

    for end_balancing in [pause, delete_policy, only_observe] {
        let mut world = balanced_node(6500);
        world.snapshot.node.taints.insert(Taint::Busy);
        world.run(3);

        world.snapshot.usage = Usage::default();
        world.run(30);
        assert_eq!(world.writes, 0);
        assert!(world.reviewer.balancer.load.is_none());

        end_balancing(&mut world);
        world.run(1);
        assert!(!world.has(Taint::Busy));
    }
}

#[test]
fn an_overloaded_node_offers_in_time_only_pods_that_may_go_and_will_be_replaced() {
    let mut world = balanced_node(9000);
    world.snapshot.static_cpu_manager = true;
    let pods = [
        replica("free"),
        Pod {
            volcano_best_effort: false,
            ..replica("out of scope")
        },
        critical_replica(),
        Pod {
            workload: Workload {
                kind: "Job".into(),
                ..Workload::default()
            },
            ..replica("job")
        },
        Pod {
            wants_whole_cores: true,
            qos: Qos::Guaranteed,
            ..replica("exclusive")
        },
        Pod {
            started: Some(world.snapshot.wall + Duration::from_mins(1)),
            ..replica("young")
        },
    ];
    for pod in pods {
        world.add(pod, resources(1500, 0));
    }

    world.run(24);
    assert!(!reported_load(&world).move_is_due);
    assert!(world.reviewer.balancer.moves.needs_pod_memory());

    world.run(1);
    assert_eq!(offered_pods(&world), ["free"]);

    world.policy.watermarks.as_mut().unwrap().observe = true;
    world.run(1);
    assert!(reported_load(&world).move_is_due);
    assert!(offered_pods(&world).is_empty());

    // The use has fallen, although its average is still above the threshold.
    world.set_use(resources(6000, 1));
    world.run(1);
    assert!(reported_load(&world).above_seconds > 120);
    assert!(!reported_load(&world).move_is_due);
}

#[test]
fn only_a_fresh_request_for_an_offered_pod_moves_it_and_the_node_then_waits() {
    let mut world = balanced_node(9000);
    for pod in [replica("a"), replica("b"), critical_replica()] {
        world.add(pod, resources(1500, 0));
    }

    // The first request comes before a move is due, and the second is for a pod that must stay.
    request_move(&mut world, "a");
    world.run(23);
    request_move(&mut world, "critical");
    world.run(20);
    assert!(world.evicted.is_empty());

    request_move(&mut world, "a");
    world.run(1);
    request_move(&mut world, "b");
    world.run(40);
    assert_eq!(world.evicted, ["a"]);
    assert_eq!(offered_pods(&world), ["b"]);

    world.policy.balance.as_mut().unwrap().observe = true;
    request_move(&mut world, "b");
    world.run(5);
    assert_eq!(world.evicted, ["a"]);
}

/// Returns the report of a node that has had this CPU use for over two minutes. Each of its pods is
/// named for what it uses.
fn load_report(cpu_use: u64, pod_uses: &[u64]) -> NodeLoad {
    let mut world = balanced_node(cpu_use);
    for &pod_use in pod_uses {
        world.add(replica(&pod_use.to_string()), resources(pod_use, 0));
    }

    world.run(25);
    reported_load(&world).clone()
}

/// Returns the possible moves off `overloaded`, each as "POD to NODE NODE". Each other node is
/// named for its CPU use. The workload `recently_moved` has had a pod moved in the last hour.
fn move_options(
    rebalancer: &mut Rebalancer,
    overloaded: &NodeLoad,
    other_node_uses: &[u64],
    recently_moved: Option<&str>,
) -> Result<Vec<String>, NoMove> {
    let nodes: NodeLoads = other_node_uses
        .iter()
        .map(|&cpu_use| (cpu_use.to_string(), load_report(cpu_use, &[])))
        .collect();
    let has_moved = |workload: &Workload| Some(workload.name.as_str()) == recently_moved;

    let mut descriptions = Vec::new();
    for option in rebalancer.options(Moment::default(), overloaded, &nodes, has_moved)? {
        let targets: Vec<_> = option.targets.into_iter().cloned().collect();
        descriptions.push(format!("{} to {}", option.pod.name, targets.join(" ")));
    }
    Ok(descriptions)
}

#[test]
fn the_smallest_pod_that_cools_a_node_goes_first_and_only_where_it_fits() {
    let mut rebalancer = Rebalancer::default();
    let overloaded = load_report(8000, &[100, 1000, 1800, 2500, 5500]);

    let options = move_options(&mut rebalancer, &overloaded, &[4000, 1000, 7500], None);
    assert_eq!(
        options.unwrap(),
        ["1800 to 1000 4000", "2500 to 1000", "1000 to 1000 4000"]
    );

    let options = move_options(&mut rebalancer, &overloaded, &[1000], Some("1800"));
    assert_eq!(options.unwrap()[0], "2500 to 1000");

    // A pod that is on its way counts on the node where it is expected.
    let target = load_report(3000, &[]);
    rebalancer.record_move(Moment::default(), &overloaded.movable[1], "3000", &target);
    let options = move_options(&mut rebalancer, &overloaded, &[3000], None);
    assert_eq!(options, Err(NoMove::WouldNotHelp));
}

#[test]
fn nothing_moves_to_a_busy_node_or_another_pool_or_in_vain() {
    let why_not = |overloaded: &NodeLoad, other_node_uses: &[u64]| {
        let options = move_options(
            &mut Rebalancer::default(),
            overloaded,
            other_node_uses,
            None,
        );
        options.unwrap_err().to_string()
    };
    let overloaded = load_report(9000, &[1000, 800, 7000]);
    let not_yet_due = NodeLoad {
        move_is_due: false,
        ..overloaded.clone()
    };
    let in_another_pool = NodeLoad {
        policy: Source::Flag("other".into()),
        ..overloaded.clone()
    };

    assert_eq!(
        why_not(&overloaded, &[7100, 9000]),
        "no node under this policy has headroom"
    );
    assert!(why_not(&overloaded, &[0]).contains("below the threshold"));
    assert_eq!(why_not(&not_yet_due, &[0]), "it is not due");
    assert!(why_not(&in_another_pool, &[0]).contains("no node"));
}
