//! Steering, a hot node's offer, and the choice among offers.

use super::*;
use crate::{
    model::{MoveRequest, Qos, Share, Workload, names},
    policy::{Balance, Watermarks},
};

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

/// Its line is at 7 cores, and it moves pods after two minutes.
fn world(millis: u64) -> World {
    let never = PerResource::from_fn(|_| Share(9.0));
    let watermarks = enforced(Watermarks {
        high: never,
        low: never,
    });
    let mut world = World::new(NodePolicy {
        watermarks,
        ..NodePolicy::default()
    });
    let line = PerResource {
        cpu: Share(0.7),
        memory: Share(0.85),
    };
    world.policy.balance = enforced(Balance {
        threshold: line,
        rebalance_after: Some(Duration::from_mins(2)),
    });
    world.set_use(resources(millis, 1));
    world
}

fn heat(world: &World) -> NodeLoad {
    world.reviewer.balancer.load.clone().unwrap()
}

fn offered(world: &World) -> Vec<String> {
    heat(world)
        .movable
        .into_iter()
        .map(|each| each.name)
        .collect()
}

fn request(world: &mut World, name: &str) {
    let request = MoveRequest::new(
        PodUid(name.into()),
        world.snapshot.wall,
        "there is room".into(),
    );
    world
        .snapshot
        .node
        .annotations
        .insert(names::MOVE.into(), serde_json::to_string(&request).unwrap());
}

#[test]
fn a_node_is_busy_from_above_its_line_until_it_is_cool_and_a_blip_changes_nothing() {
    let mut world = world(5000);
    for (millis, cycles, busy) in [
        (5000, 5, false),
        (10_000, 3, false),
        (6900, 60, false),
        (7200, 60, true),
        (6400, 90, true),
        (6000, 60, false),
    ] {
        world.set_use(resources(millis, 1));
        world.run(cycles);
        assert_eq!(world.has(Taint::Busy), busy, "at {millis}m");
    }
    assert_eq!(world.writes, 2);
    assert!(
        world.events[0].message.contains("cpu 70% (line 70%)"),
        "{:?}",
        world.events
    );
}

#[test]
fn the_taint_outlasts_a_restart_and_a_gap_but_not_a_pause_or_its_policy() {
    let ends: [fn(&mut World); 3] = [
        |it| {
            drop(
                it.snapshot
                    .node
                    .annotations
                    .insert(names::PAUSED.into(), "true".into()),
            )
        },
        |it| it.policy.balance = None,
        |it| it.policy.balance.as_mut().unwrap().observe = true,
    ];
    for end in ends {
        let mut world = world(6500);
        world.snapshot.node.taints.insert(Taint::Busy);
        world.run(3);
        world.snapshot.usage = Usage::default();
        world.run(30);
        assert!(world.writes == 0 && world.reviewer.balancer.load.is_none());
        end(&mut world);
        world.run(1);
        assert!(!world.has(Taint::Busy));
    }
}

#[test]
fn a_hot_node_offers_in_time_only_pods_that_may_go_and_will_be_replaced() {
    let mut world = world(9000);
    let job = Workload {
        kind: "Job".into(),
        ..Workload::default()
    };
    world.snapshot.static_cpu_manager = true;
    for pod in [
        replica("free"),
        Pod {
            volcano_best_effort: false,
            ..replica("out of scope")
        },
        Pod {
            critical: true,
            ..replica("critical")
        },
        Pod {
            workload: job,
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
    ] {
        world.add(pod, resources(1500, 0));
    }
    world.run(24);
    assert!(!heat(&world).move_is_due && world.reviewer.balancer.moves.needs_pod_memory());
    world.run(1);
    assert_eq!(offered(&world), ["free"]);

    world.policy.watermarks.as_mut().unwrap().observe = true;
    world.run(1);
    assert!(heat(&world).move_is_due && offered(&world).is_empty());
    // The average is still above the line.
    world.set_use(resources(6000, 1));
    world.run(1);
    assert!(heat(&world).above_seconds > 120 && !heat(&world).move_is_due);
}

#[test]
fn only_a_fresh_request_for_an_offered_pod_moves_it_and_the_node_then_settles() {
    let mut world = world(9000);
    ["a", "b"]
        .into_iter()
        .for_each(|name| world.add(replica(name), resources(1500, 0)));
    world.add(
        Pod {
            critical: true,
            ..replica("critical")
        },
        resources(1500, 0),
    );
    request(&mut world, "a");
    world.run(23);
    request(&mut world, "critical");
    world.run(20);
    assert!(world.evicted.is_empty());

    request(&mut world, "a");
    world.run(1);
    request(&mut world, "b");
    world.run(40);
    assert_eq!(
        (world.evicted.clone(), offered(&world)),
        (vec!["a".into()], vec!["b".into()])
    );
    world.policy.balance.as_mut().unwrap().observe = true;
    request(&mut world, "b");
    world.run(5);
    assert_eq!(world.evicted.len(), 1);
}

/// A node at this load, whose pods use this much each and are named by that.
fn node(millis: u64, pods: &[u64]) -> NodeLoad {
    let mut world = world(millis);
    pods.iter()
        .for_each(|used| world.add(replica(&used.to_string()), resources(*used, 0)));
    world.run(25);
    heat(&world)
}

fn choices(
    rebalancer: &mut Rebalancer,
    hot: &NodeLoad,
    others: &[u64],
    moved: &str,
) -> Result<Vec<String>, String> {
    let all: NodeLoads = others
        .iter()
        .map(|millis| (millis.to_string(), node(*millis, &[])))
        .collect();
    let choices = rebalancer
        .options(Moment::default(), hot, &all, |it| it.name == moved)
        .map_err(|why| why.to_string())?;
    let show = |it: &MoveOption| {
        format!(
            "{} to {}",
            it.pod.name,
            it.targets
                .iter()
                .fold(String::new(), |all, it| all + it + " ")
        )
    };
    Ok(choices.iter().map(|it| show(it).trim().into()).collect())
}

#[test]
fn the_smallest_pod_that_cools_a_node_goes_first_and_only_where_it_fits() {
    let (mut rebalancer, hot) = (
        Rebalancer::default(),
        node(8000, &[100, 1000, 1800, 2500, 5500]),
    );
    let found = choices(&mut rebalancer, &hot, &[4000, 1000, 7500], "");
    assert_eq!(
        found.unwrap(),
        ["1800 to 1000 4000", "2500 to 1000", "1000 to 1000 4000"]
    );
    assert_eq!(
        choices(&mut rebalancer, &hot, &[1000], "1800").unwrap()[0],
        "2500 to 1000"
    );

    // A pod that is on its way counts where it is expected.
    rebalancer.record_move(Moment::default(), &hot.movable[1], "3000", &node(3000, &[]));
    assert!(
        choices(&mut rebalancer, &hot, &[3000], "")
            .unwrap_err()
            .contains("would not cool it")
    );
}

#[test]
fn nothing_moves_to_a_hot_node_or_another_pool_or_in_vain() {
    let why = |hot: &NodeLoad, others: &[u64]| {
        choices(&mut Rebalancer::default(), hot, others, "").unwrap_err()
    };
    let hot = node(9000, &[1000, 800, 7000]);
    assert_eq!(why(&hot, &[7100, 9000]), "no node of its policy is cool");
    assert!(why(&hot, &[0]).contains("would not cool it"));
    assert_eq!(
        why(
            &NodeLoad {
                move_is_due: false,
                ..hot.clone()
            },
            &[0]
        ),
        "it is not due"
    );
    assert!(
        why(
            &NodeLoad {
                policy: Source::Flag("other".into()),
                ..hot
            },
            &[0]
        )
        .contains("no node")
    );
}
