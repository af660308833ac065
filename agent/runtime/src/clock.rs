//! The monotonic clock. The decision logic reads no clock, so its callers get the time from here.

use std::time::Duration;

use plimsoll_core::{decide::Clock, model::Moment};
use rustix::time::{ClockId, clock_gettime};

/// Reads `CLOCK_MONOTONIC`, which is also the clock of the eBPF programs.
pub fn now() -> Moment {
    let timespec = clock_gettime(ClockId::Monotonic);
    Moment(Duration::try_from(timespec).unwrap_or_default())
}

/// Reads both the monotonic clock and the wall clock, as the Governor takes them.
pub fn read() -> Clock {
    Clock {
        now: now(),
        wall: jiff::Timestamp::now(),
    }
}
