//! The rate of online runtime that is learnt of late.
//!
//! A `nohz_full` CPU reports once a second, and what the kernel programs miss is read from files.
//! Such runtime comes in lumps, so it is kept from the estimate of demand, and added as a rate.

use std::{collections::VecDeque, time::Duration};

use crate::model::{Millicores, Moment};

/// Now and then a tick sees no report of a CPU, or two. The median of this many leaves that out.
const TICKS: usize = 3;

#[derive(Default)]
pub(crate) struct LateRuntime {
    last: Option<(Moment, Duration)>,
    rates: VecDeque<Millicores>,
}

impl LateRuntime {
    /// Takes the cumulative late runtime at a tick.
    pub(crate) fn observe(&mut self, now: Moment, total: Duration) {
        let Some((at, before)) = self.last.replace((now, total)) else {
            return;
        };
        self.rates.extend(Millicores::from_runtime(
            total.saturating_sub(before),
            now.since(at),
        ));
        if self.rates.len() > TICKS {
            self.rates.pop_front();
        }
    }

    pub(crate) fn rate(&self) -> Millicores {
        let mut rates = Vec::from(self.rates.clone());
        rates.sort();
        rates.get(rates.len() / 2).copied().unwrap_or_default()
    }
}
