//! Monotonic time as a plain value, which callers pass in, since this crate reads no clock.

use std::{ops::Add, time::Duration};

use serde::{Deserialize, Serialize};

/// A moment on the kernel's monotonic clock, which the eBPF programs share and nobody can set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub Duration);

impl Moment {
    pub fn from_nanos(nanos: u64) -> Self {
        Self(Duration::from_nanos(nanos))
    }

    pub fn as_nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }

    /// Returns the time that has passed since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}
