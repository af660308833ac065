//! The highest and lowest of recent amounts of CPU and memory.

use std::{collections::VecDeque, time::Duration};

use crate::model::{Moment, Resources};

/// The amounts that were seen within a span of time.
#[derive(Default)]
pub(super) struct SlidingWindow {
    samples: VecDeque<(Moment, Resources)>,
}

impl SlidingWindow {
    /// Drops the samples that are `span` old or older, and then adds `amount`.
    pub(super) fn push(&mut self, now: Moment, amount: Resources, span: Duration) {
        self.samples.retain(|(at, _)| now.since(*at) < span);
        self.samples.push_back((now, amount));
    }

    /// The highest amount of each resource, or zero before the first sample.
    pub(super) fn max(&self) -> Resources {
        self.amounts().reduce(Resources::max).unwrap_or_default()
    }

    /// The lowest amount of each resource, or zero before the first sample.
    pub(super) fn min(&self) -> Resources {
        self.amounts().reduce(Resources::min).unwrap_or_default()
    }

    fn amounts(&self) -> impl Iterator<Item = Resources> {
        self.samples.iter().map(|(_, amount)| *amount)
    }
}
