//! The fleet on small, steady loads.

use std::ops::Range;

use plimsoll_core::model::Millicores;
use rand::prelude::*;

use super::*;

const SETUP: FleetSetup = FleetSetup {
    nodes: 10,
    cores: 8,
    ratio: 2.0,
    pod_lifetime: Duration::from_hours(4),
    seed: 0,
};

#[derive(Debug)]
struct RunResult {
    share_above_threshold: f64,
    moves: usize,
}

fn run(setup: FleetSetup, demands: &[WorkloadDemand], balance: Option<&Balance>) -> RunResult {
    let mut fleet = Fleet::new(setup, demands, balance).unwrap();
    fleet.run(Duration::from_hours(3)).unwrap();
    RunResult {
        share_above_threshold: fleet.share_above_threshold(),
        moves: fleet.move_count(),
    }
}

/// Workloads that request two cores, and each use a steady amount in this range.
fn steady(millicores: Range<u64>) -> Vec<WorkloadDemand> {
    let mut random = SmallRng::seed_from_u64(1);
    let demand = |_| WorkloadDemand {
        request: Millicores(2000),
        used: vec![Millicores(random.random_range(millicores.clone()))],
    };
    (0..36).map(demand).collect()
}

#[test]
fn steering_cools_an_uneven_fleet_as_pods_are_replaced_and_moves_none() {
    let demands = steady(0..1300);
    // Steering acts only on new pods, so it needs frequent roll-outs to show.
    let setup = FleetSetup {
        pod_lifetime: Duration::from_mins(30),
        ..SETUP
    };

    let unbalanced = run(setup, &demands, None);
    let steered = run(setup, &demands, Some(&steering()));

    let limit = 0.8 * unbalanced.share_above_threshold;
    assert!(
        steered.share_above_threshold < limit,
        "{unbalanced:?} {steered:?}"
    );
    assert_eq!(steered.moves, 0);
}

#[test]
fn rebalancing_cools_an_uneven_fleet() {
    let demands = steady(0..1300);

    let unbalanced = run(SETUP, &demands, None);
    let rebalanced = run(SETUP, &demands, Some(&rebalancing_after(2)));

    assert!(unbalanced.share_above_threshold > 0.02, "{unbalanced:?}");
    assert_eq!(unbalanced.moves, 0);

    let limit = unbalanced.share_above_threshold / 2.0;
    assert!(rebalanced.share_above_threshold < limit, "{rebalanced:?}");
    assert!(rebalanced.moves > 0);
}

#[test]
fn when_every_node_is_busy_nothing_moves_and_nothing_is_pending() {
    let result = run(SETUP, &steady(1500..1501), Some(&rebalancing_after(2)));

    assert!(result.share_above_threshold > 0.9, "{result:?}");
    assert_eq!(result.moves, 0);
}
