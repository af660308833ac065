//! The demo's script: the policy that the agent gets, and how the online load moves.
//!
//! Loads are shares of the whole machine, from 0 to 1.

use std::iter;

pub(super) const POLICY: &str = include_str!("policy.yaml");
/// The CPU threshold in [`POLICY`].
pub(super) const THRESHOLD: f64 = 0.8;
/// The online pod's CPU request. The peak load uses all of it, which takes the amplification
/// ratio down to 1.
pub(super) const ONLINE_REQUEST: f64 = 0.6;
pub(super) const INITIAL_ONLINE_LOAD: f64 = PHASES[0].online_load;

/// A stretch of time in which the online load is constant.
struct Phase {
    seconds: usize,
    online_load: f64,
}

/// The online load rises and falls. The last phase is long, because the quota and the ratio rise
/// more slowly than they fall.
const PHASES: [Phase; 5] = [
    Phase {
        seconds: 5,
        online_load: 0.1,
    },
    Phase {
        seconds: 5,
        online_load: 0.35,
    },
    Phase {
        seconds: 6,
        online_load: 0.6,
    },
    Phase {
        seconds: 5,
        online_load: 0.35,
    },
    Phase {
        seconds: 13,
        online_load: 0.1,
    },
];

/// Returns the online load in each second of the demo.
pub(super) fn online_load_by_second() -> impl Iterator<Item = f64> {
    PHASES
        .into_iter()
        .flat_map(|phase| iter::repeat_n(phase.online_load, phase.seconds))
}
