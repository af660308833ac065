//! A fixed amount of real CPU work. Unlike spinning on a clock, it takes longer when disturbed.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// What one online request costs on an undisturbed CPU.
pub const REQUEST: Duration = Duration::from_micros(400);

/// Runs a chain of dependent steps that the compiler cannot shorten.
#[inline(never)]
pub fn run(rounds: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..rounds {
        state = (state ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    black_box(state);
}

/// The rounds that take [`REQUEST`]. Measured once a process, so that its runs are comparable.
pub fn request_rounds() -> u64 {
    const TRIAL: u64 = 100_000;
    static ROUNDS: OnceLock<u64> = OnceLock::new();
    *ROUNDS.get_or_init(|| {
        let trials = (0..100).map(|_| {
            let start = Instant::now();
            run(TRIAL);
            start.elapsed()
        });
        let undisturbed = trials.min().unwrap_or(REQUEST);
        (TRIAL as f64 * REQUEST.div_duration_f64(undisturbed)) as u64
    })
}
