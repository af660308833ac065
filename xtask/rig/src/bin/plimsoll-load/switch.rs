//! A pipe ping-pong: the most scheduler events for the least work.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::background;

/// One to the other thread, and one back.
const SWITCHES_PER_TRIP: f64 = 2.0;
/// Pacing sleeps are switches too, so trips go in batches at least this far apart.
const BATCH: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Trips(AtomicU64);

impl Trips {
    pub(crate) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub(crate) fn start(per_second: Option<u32>) -> Result<Arc<Trips>> {
    ensure!(
        per_second != Some(0),
        "a paced switch load needs a rate above 0"
    );
    let (mut ping_in, mut ping_out) = io::pipe()?;
    let (mut pong_in, mut pong_out) = io::pipe()?;
    background(move || {
        loop {
            ping_in.read_exact(&mut [0])?;
            pong_out.write_all(&[0])?;
        }
    });
    let trips = Arc::new(Trips::default());
    let counter = Arc::clone(&trips);
    background(move || {
        let start = Instant::now();
        loop {
            ping_out.write_all(&[0])?;
            pong_in.read_exact(&mut [0])?;
            let done = counter.0.fetch_add(1, Ordering::Relaxed) + 1;
            if let Some(rate) = per_second {
                let due =
                    Duration::from_secs_f64(done as f64 * SWITCHES_PER_TRIP / f64::from(rate));
                if let Some(ahead) = due.checked_sub(start.elapsed()) {
                    thread::sleep(ahead.max(BATCH));
                }
            }
        }
    });
    Ok(trips)
}
