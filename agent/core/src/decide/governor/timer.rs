//! The schedule of the Governor's turns.

use std::time::Duration;

use crate::model::Moment;

/// The time between ticks, which is how often a quiet node is read.
const TICK_INTERVAL: Duration = Duration::from_secs(1);

/// Knows when the next tick is due, and whether the quota needs a turn before that.
#[derive(Default)]
pub(super) struct TurnTimer {
    turn_began_at: Moment,
    next_tick: Moment,
    extra_turn: Option<Moment>,
}

impl TurnTimer {
    /// Starts a turn, and returns whether it is a tick.
    pub(super) fn begin_turn(&mut self, now: Moment) -> bool {
        self.turn_began_at = now;
        self.extra_turn = None;

        let is_tick = now >= self.next_tick;
        if is_tick {
            self.next_tick = now + TICK_INTERVAL;
        }
        is_tick
    }

    /// Asks for a turn ahead of the next tick. The request lasts until the next turn begins.
    pub(super) fn set_extra_turn(&mut self, at: Option<Moment>) {
        self.extra_turn = at;
    }

    pub(super) fn turn_began_at(&self) -> Moment {
        self.turn_began_at
    }

    pub(super) fn next_turn_at(&self) -> Moment {
        match self.extra_turn {
            Some(extra_turn) => extra_turn.min(self.next_tick),
            None => self.next_tick,
        }
    }
}
