//! Averages a node's load for the history of its pool.
//!
//! The controller asks for it once in five minutes, so a single cycle's reading would be mostly noise.

use std::time::Duration;

use super::{breakdown::SizeBreakdown, shared_load::SharedLoad, smoothing::exponential_approach};
use crate::{
    decide::input::Snapshot,
    model::{Moment, NodeSample, PerResource, Resource, Resources},
};

/// The time constant that makes a moving average about as smooth as a mean over five minutes.
const TIME_CONSTANT: Duration = Duration::from_secs(150);
/// A node's prediction stands in for the pool's history once this share of its pods has a day's.
const MIN_SHARE_OF_KNOWN_PODS: f64 = 0.8;

/// The requests and the use of the pods that are overcommitted, in one cycle.
#[derive(Clone, Copy)]
struct Reading {
    at: Moment,
    requests: Resources,
    usage: Resources,
}

/// Keeps the moving averages of a [`NodeSample`].
#[derive(Default)]
pub(super) struct PoolSampler {
    /// The last cycle's reading, or `None` if the averages have to start afresh.
    last: Option<Reading>,
    sample: NodeSample,
}

impl PoolSampler {
    /// Returns `None` while the node's use is unknown.
    pub(super) fn sample(&self) -> Option<NodeSample> {
        self.last.map(|_| self.sample)
    }

    /// The use that has lasted for some minutes and still does. The average alone would go on
    /// counting pods that have left.
    pub(super) fn sustained_usage(&self, snapshot: &Snapshot) -> Option<Resources> {
        Some(self.sample()?.usage.min(read(snapshot)?.usage))
    }

    pub(super) fn observe(&mut self, snapshot: &Snapshot, breakdown: &SizeBreakdown) {
        let previous = self.last.take();
        let Some(reading) = read(snapshot) else {
            return;
        };
        self.last = Some(reading);

        // Each reading counts for the time until the next.
        let mut shared_requests = reading.requests;
        let mut usage = reading.usage;
        if let Some(previous) = previous {
            let elapsed = reading.at.since(previous.at);
            shared_requests = average(self.sample.shared_requests, previous.requests, elapsed);
            usage = average(self.sample.usage, previous.usage, elapsed);
        }

        self.sample = NodeSample {
            requests: snapshot.requests(),
            shared_requests,
            usage,
            predicted_peak: peak_from_history(snapshot, breakdown),
            largest_pod: largest_pod(snapshot),
            memory_is_protected: snapshot.memory_is_protected,
        };
    }
}

fn read(snapshot: &Snapshot) -> Option<Reading> {
    let load = snapshot.load();
    let shared = PerResource {
        cpu: SharedLoad::new(snapshot, Resource::Cpu, load.cpu?, snapshot.swapped),
        memory: SharedLoad::new(snapshot, Resource::Memory, load.memory?, snapshot.swapped),
    };

    Some(Reading {
        at: snapshot.now,
        requests: Resources::from_fn(|resource| shared[resource].requests),
        usage: Resources::from_fn(|resource| shared[resource].usage()),
    })
}

fn average(average: Resources, reading: Resources, elapsed: Duration) -> Resources {
    Resources::from_fn(|resource| {
        let goal = reading.get(resource);
        exponential_approach(average.get(resource), goal, elapsed, TIME_CONSTANT).round()
    })
}

fn peak_from_history(snapshot: &Snapshot, breakdown: &SizeBreakdown) -> Option<Resources> {
    let with_requests = snapshot
        .pods
        .iter()
        .filter(|usage| usage.pod.requests != Resources::default() && !usage.pod.reserved);
    let needed = MIN_SHARE_OF_KNOWN_PODS * with_requests.count() as f64;

    let predictions = breakdown.predicted;
    let mut dynamic = [predictions.cpu, predictions.memory].into_iter().flatten();
    if dynamic.any(|prediction| (prediction.known_pods as f64) < needed.max(1.0)) {
        return None;
    }

    // A resource with a static ratio has no prediction, and needs none.
    Some(Resources::from_fn(|resource| {
        predictions[resource].map_or(0.0, |prediction| prediction.formula.usage)
    }))
}

/// A pod that is larger than its own machine is left out. Otherwise one tenant's mistake would end
/// the amplification of the whole pool.
fn largest_pod(snapshot: &Snapshot) -> Resources {
    let real = snapshot.node.real.allocatable;
    snapshot
        .pods
        .iter()
        .map(|usage| usage.pod.requests)
        .filter(|requests| requests.fits_within(real))
        .fold(Resources::default(), Resources::max)
}
