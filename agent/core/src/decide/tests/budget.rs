//! The rules of the budget's slots.

use rand::prelude::*;

use super::{slots::Slot, *};
use crate::{
    decide::slots::{Claim, MARGIN, Pool},
    model::{Share, Workload},
};

const WINDOW: Duration = Duration::from_mins(5);

fn claim(node: &str, second: u64) -> Claim<'_> {
    Claim {
        node,
        now: Timestamp::UNIX_EPOCH + Duration::from_secs(second),
        window: WINDOW,
    }
}

#[test]
fn a_share_is_rounded_down_but_never_to_nothing() {
    let counts = [
        (0.1, 3),
        (0.1, 19),
        (0.1, 20),
        (0.1, 5000),
        (0.29, 100),
        (0.25, 0),
    ];
    assert_eq!(
        counts.map(|(share, of)| slots::count(Share(share), of)),
        [1, 1, 2, 500, 29, 1]
    );
    assert_eq!([1, 2, 5].map(slots::open_to_moves), [1, 1, 3]);
}

#[test]
fn a_workloads_slot_serves_once_and_a_move_holds_for_an_hour() {
    for (pool, free_at) in [
        (Pool::Pods(Workload::default()), 350),
        (Pool::Moves(Workload::default()), 3650),
    ] {
        let held = claim("a", 0).take(&pool, None);
        let is_free = |second| claim("a", second).take(&pool, held.as_ref()).is_some();
        assert_eq!([1, free_at - 1, free_at].map(is_free), [false, false, true]);
    }
}

#[test]
fn a_holder_goes_on_until_another_is_next_who_then_has_the_first_right() {
    let take = |node, second, slot: &Slot| claim(node, second).take(&Pool::Nodes, Some(slot));
    let held = claim("a", 0).take(&Pool::Nodes, None).unwrap();
    assert!(
        take("a", 340, &held).is_some_and(|it| it.since == held.since && it.until > held.until)
    );
    let queued = claim("b", 10).queue(&held).unwrap();
    assert_eq!(claim("c", 11).queue(&queued), None);
    let may = [
        ("a", 299),
        ("a", 300),
        ("b", 349),
        ("b", 350),
        ("a", 439),
        ("c", 440),
    ];
    assert_eq!(
        may.map(|(node, at)| take(node, at, &queued).is_some()),
        [true, false, false, true, false, true]
    );
}

#[test]
fn no_window_sees_two_nodes_use_one_slot_and_every_node_gets_a_turn() {
    for seed in 0..20 {
        let (mut random, mut slot, mut uses) =
            (SmallRng::seed_from_u64(seed), None::<Slot>, Vec::new());
        for second in (0..20_000).step_by(10) {
            let node = *["a", "b", "c"].choose(&mut random).unwrap();
            let (claim, found) = (claim(node, second), slot.as_ref());
            let taken = claim.take(&Pool::Nodes, found);
            let delay = MARGIN.mul_f64(random.random());
            uses.extend(taken.is_some().then_some((claim.now + delay, node)));
            slot = match random.random_bool(0.01) {
                true => taken.or(found.map(|it| claim.prolong(&Pool::Nodes, it))),
                false => taken.or(found.and_then(|it| claim.queue(it))),
            }
            .or(slot);
        }
        uses.sort();
        assert!(
            uses.windows(2)
                .all(|it| it[0].1 == it[1].1 || it[1].0 >= it[0].0 + WINDOW),
            "seed {seed}"
        );
        assert!(
            ["a", "b", "c"]
                .iter()
                .all(|node| uses.iter().any(|it| it.1 == *node)),
            "seed {seed}"
        );
    }
}
