//! The switch load: two threads that pass a byte back and forth through a pair of pipes.
//!
//! This ping-pong causes the most scheduler events for the least work.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::worker;

/// A round trip switches to the other thread, and back.
const SWITCHES_PER_TRIP: f64 = 2.0;
/// The shortest sleep of a paced load. A sleep is a context switch too, so trips go in batches.
const MIN_PAUSE: Duration = Duration::from_millis(10);

/// Starts both threads, and returns the count of their round trips.
pub(crate) fn start(switches_per_second: Option<u32>) -> Result<Arc<AtomicU64>> {
    ensure!(
        switches_per_second != Some(0),
        "a paced switch load needs a rate above 0"
    );
    let (mut ping_reader, mut ping_writer) = io::pipe()?;
    let (mut pong_reader, mut pong_writer) = io::pipe()?;

    // The first thread only echoes.
    worker::spawn(move || {
        loop {
            ping_reader.read_exact(&mut [0])?;
            pong_writer.write_all(&[0])?;
        }
    });

    // The second thread starts each trip, counts it, and keeps the pace.
    let round_trips = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&round_trips);
    worker::spawn(move || {
        let start = Instant::now();
        loop {
            ping_writer.write_all(&[0])?;
            pong_reader.read_exact(&mut [0])?;

            let trips_done = counter.fetch_add(1, Ordering::Relaxed) + 1;
            if let Some(rate) = switches_per_second {
                pause_if_ahead(start, trips_done, rate);
            }
        }
    });

    Ok(round_trips)
}

/// Sleeps if the trips since `start` have been faster than the rate allows.
fn pause_if_ahead(start: Instant, trips_done: u64, switches_per_second: u32) {
    let switches = trips_done as f64 * SWITCHES_PER_TRIP;
    let expected_time = Duration::from_secs_f64(switches / f64::from(switches_per_second));

    if let Some(ahead) = expected_time.checked_sub(start.elapsed()) {
        thread::sleep(ahead.max(MIN_PAUSE));
    }
}
