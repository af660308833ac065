//! The monotonic clock.

use plimsoll_core::model::Moment;
use rustix::time::{ClockId, clock_gettime};

/// The clock that the kernel programs use too.
pub fn now() -> Moment {
    Moment(
        clock_gettime(ClockId::Monotonic)
            .try_into()
            .unwrap_or_default(),
    )
}
