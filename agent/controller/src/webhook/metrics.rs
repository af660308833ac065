//! The counters of the webhook's requests for Nodes. Requests for pods are not counted.

use std::time::Duration;

use prometheus::{IntCounter, Opts, Registry, Result};

/// The webhook's counters. Clones share their values.
#[derive(Clone)]
pub(crate) struct WebhookMetrics {
    requests: IntCounter,
    failures: IntCounter,
    microseconds: IntCounter,
}

impl WebhookMetrics {
    pub(crate) fn register(registry: &Registry) -> Result<Self> {
        let register = |name: &str, help: &str| -> Result<IntCounter> {
            let options = Opts::new(name, help).const_label("type", "nodeAllocatableMutator");
            let counter = IntCounter::with_opts(options)?;
            registry.register(Box::new(counter.clone()))?;
            Ok(counter)
        };

        Ok(Self {
            requests: register("node_mutator_request_total", "Requests to the webhook.")?,
            failures: register(
                "node_mutator_request_fail",
                "Requests that it could not mutate.",
            )?,
            microseconds: register("node_mutator_latency", "Microseconds spent on requests.")?,
        })
    }

    /// Counts a request, whether or not it failed.
    pub(super) fn count_request(&self, duration: Duration) {
        self.requests.inc();
        self.microseconds.inc_by(duration.as_micros() as u64);
    }

    pub(super) fn count_failure(&self) {
        self.failures.inc();
    }
}
