//! The unit of time in which usage history is kept.

use jiff::Timestamp;

pub const SLOTS_PER_DAY: usize = 288;
pub const SLOTS_PER_WEEK: usize = 7 * SLOTS_PER_DAY;

/// A period of five minutes, numbered from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistorySlot(pub i64);

impl HistorySlot {
    /// The length of a slot.
    pub const SECONDS: i64 = 300;

    /// The slot that contains `time`.
    pub fn of(time: Timestamp) -> Self {
        Self(time.as_second().div_euclid(Self::SECONDS))
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_second(self.0.saturating_mul(Self::SECONDS)).unwrap_or_default()
    }

    /// The number of slots from `earlier` to this one. It is negative if the clock has gone back.
    pub fn since(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }

    /// The UTC day of this slot, numbered from the Unix epoch.
    pub fn day(self) -> i64 {
        self.0.div_euclid(SLOTS_PER_DAY as i64)
    }

    pub fn index_in_day(self) -> usize {
        self.0.rem_euclid(SLOTS_PER_DAY as i64) as usize
    }
}
