//! The schedule by which the nodes of an autoscaled pool take turns to change their size.
//!
//! A resize taints its node for a few seconds. If every node did so at once, pods would be left
//! Pending, and the autoscaler would add nodes for them. Each node works out its turn from the
//! clock and its UID, so the schedule holds while the controller is down.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The most turns in a round, which makes a turn a tenth of the pool.
const MAX_TURNS: usize = 10;
/// A turn is long enough for a cut, which taints the node for 20 s.
const TURN_SECONDS: i64 = 30;
/// A resize may begin only this early in its turn, so that it ends within it.
const START_SECONDS: i64 = 10;
/// A UID is random, so its first characters are enough to tell nodes apart.
const UID_PREFIX_CHARS: usize = 8;

/// A division of a pool's nodes into turns of equal size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResizeTurns(
    /// The start of the lowest UID in each turn but the first, in ascending order.
    Vec<String>,
);

impl ResizeTurns {
    /// Divides the nodes that have these UIDs.
    pub fn among(mut uids: Vec<&str>) -> Self {
        uids.sort_unstable();
        let turns = uids.len().min(MAX_TURNS);

        let first_uid_of = |turn: usize| uids[turn * uids.len() / turns];
        let prefixes = (1..turns).map(|turn| first_uid_of(turn).chars().take(UID_PREFIX_CHARS));
        Self(prefixes.map(String::from_iter).collect())
    }

    /// Whether so many nodes have come or gone that one turn has clearly more than its share. Some
    /// excess is allowed, since every new division goes to every agent.
    pub fn is_uneven_for(&self, uids: &[&str]) -> bool {
        let mut sizes = vec![0; self.0.len() + 1];
        for uid in uids {
            sizes[self.turn_of(uid)] += 1;
        }

        let share = uids.len().div_ceil(MAX_TURNS);
        let allowed = share + 1 + share / 5;
        sizes.into_iter().any(|size| size > allowed)
    }

    fn turn_of(&self, uid: &str) -> usize {
        self.0.partition_point(|first| first.as_str() <= uid)
    }

    /// Whether the node with this UID may begin a resize now.
    pub fn is_turn_of(&self, uid: &str, now: Timestamp) -> bool {
        let turn = self.turn_of(uid) as i64;
        let round_seconds = (self.0.len() as i64 + 1) * TURN_SECONDS;

        let seconds_into_turn = now.as_second().rem_euclid(round_seconds) - turn * TURN_SECONDS;
        (0..START_SECONDS).contains(&seconds_into_turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_has_a_turn_in_five_minutes_and_shares_it_with_a_tenth_of_the_pool() {
        let mut rng = fastrand::Rng::with_seed(1);

        for count in [1_usize, 2, 9, 30, 5000] {
            let uids: Vec<_> = (0..count)
                .map(|_| format!("{:032x}", rng.u128(..)))
                .collect();
            let turns = ResizeTurns::among(uids.iter().map(String::as_str).collect());

            let mut waiting: Vec<_> = uids.iter().collect();
            for second in (0..300).step_by(5) {
                let now = Timestamp::from_second(1_000_003 + second).unwrap();
                let resizing = uids.iter().filter(|uid| turns.is_turn_of(uid, now));

                assert!(resizing.count() <= count.div_ceil(10), "{count} nodes");
                waiting.retain(|uid| !turns.is_turn_of(uid, now));
            }
            assert!(waiting.is_empty(), "{count} nodes");
        }
    }
}
