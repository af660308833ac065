//! A fixed amount of real CPU work, for the loads to do.
//!
//! Unlike spinning until a clock reaches some time, fixed work takes longer when it is disturbed.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The time that one request of an online load takes on an undisturbed CPU.
pub(crate) const REQUEST_COST: Duration = Duration::from_micros(400);

const CALIBRATION_TRIALS: usize = 100;
const ROUNDS_PER_TRIAL: u64 = 100_000;

/// Runs a chain of dependent steps that the compiler cannot shorten.
#[inline(never)]
pub fn run(rounds: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..rounds {
        state = (state ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    black_box(state);
}

/// Returns the number of rounds that take 0.4 ms on this machine.
///
/// The first call measures it. Later calls reuse it, so that a process's runs are comparable.
pub fn rounds_per_request() -> u64 {
    static ROUNDS: OnceLock<u64> = OnceLock::new();
    *ROUNDS.get_or_init(calibrate)
}

fn calibrate() -> u64 {
    // The fastest trial is the one that was least disturbed.
    let trials = (0..CALIBRATION_TRIALS).map(|_| time_trial());
    let fastest = trials.min().unwrap_or(REQUEST_COST);

    (ROUNDS_PER_TRIAL as f64 * REQUEST_COST.div_duration_f64(fastest)) as u64
}

fn time_trial() -> Duration {
    let start = Instant::now();
    run(ROUNDS_PER_TRIAL);
    start.elapsed()
}
