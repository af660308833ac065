//! The rate of *late runtime*: the CPU time of online (Guaranteed and Burstable) pods that the
//! agent learns of long after it was used.
//!
//! A `nohz_full` CPU reports its runtime only once a second, and what the eBPF programs miss is
//! read from cgroup files. Such runtime comes in lumps, so it is kept out of the estimate of
//! demand, and added to that as a steady rate.

use std::{collections::VecDeque, time::Duration};

use crate::model::{Millicores, Moment};

/// The rate is the median of this many seconds. Now and then a second has no report from a CPU, or
/// has two, and the median leaves that out.
const MEDIAN_SAMPLES: usize = 3;

/// Turns the cumulative late runtime into a rate.
#[derive(Default)]
pub(crate) struct LateRuntime {
    /// The last total, and when it was read.
    last_reading: Option<(Moment, Duration)>,
    /// The rate in each of the last seconds, oldest first.
    rates: VecDeque<Millicores>,
}

impl LateRuntime {
    /// Takes the cumulative late runtime, once a second.
    pub(crate) fn observe(&mut self, now: Moment, total: Duration) {
        let Some((read_at, previous_total)) = self.last_reading.replace((now, total)) else {
            return;
        };

        let runtime = total.saturating_sub(previous_total);
        if let Some(rate) = Millicores::from_runtime(runtime, now.since(read_at)) {
            self.rates.push_back(rate);
        }
        if self.rates.len() > MEDIAN_SAMPLES {
            self.rates.pop_front();
        }
    }

    /// Returns the median of the last rates, or zero if there are none yet.
    pub(crate) fn rate(&self) -> Millicores {
        let mut rates = Vec::from(self.rates.clone());
        rates.sort();
        rates.get(rates.len() / 2).copied().unwrap_or_default()
    }
}
