use rand::prelude::*;

use super::*;
use plimsoll_core::model::Millicores;

const SETUP: Setup = Setup {
    nodes: 10,
    cores: 8,
    ratio: 2.0,
    life: Duration::from_hours(4),
    seed: 0,
};

/// The time above the line, and the moves.
fn run(demands: &[Demand], balance: Option<Balance>) -> (f64, usize) {
    let mut cluster = Cluster::new(SETUP, demands, balance).unwrap();
    cluster.run(Duration::from_hours(3)).unwrap();
    (cluster.share_above_the_line(), cluster.moves.len())
}

/// Pods that each use a steady amount in this range.
fn steady(millis: std::ops::Range<u64>) -> Vec<Demand> {
    let mut random = SmallRng::seed_from_u64(1);
    let demand = |_| Demand {
        request: Millicores(2000),
        used: vec![Millicores(random.random_range(millis.clone()))],
    };
    (0..36).map(demand).collect()
}

#[test]
fn steering_moves_nothing_and_rebalancing_cools_an_uneven_fleet() {
    let demands = steady(0..1300);
    let [none, steered, rebalanced] =
        [None, Some(balance(None)), Some(balance(Some(2)))].map(|it| run(&demands, it));
    assert!(
        none.0 > 0.02 && (none.1, steered.1) == (0, 0),
        "{none:?} {steered:?}"
    );
    assert!(
        rebalanced.0 < none.0 / 2.0 && rebalanced.1 > 0,
        "{none:?} {rebalanced:?}"
    );
}

#[test]
fn when_every_node_is_hot_nothing_moves_and_nothing_is_pending() {
    let (above, moves) = run(&steady(1500..1501), Some(balance(Some(2))));
    assert!(above > 0.9 && moves == 0, "{above} {moves}");
}
