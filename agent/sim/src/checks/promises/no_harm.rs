//! Promise 1: the agent never harms the node.

use anyhow::{Result, ensure};
use plimsoll_core::decide::Bursts;

use crate::checks::{Checks, WorldView};

/// How long the agent may take to lift the idle class when a best-effort system pod arrives.
const IDLE_CLASS_GRACE_SECONDS: f64 = 5.0;

/// The Node's allocatable is never below what its pods request.
pub(crate) fn check_requests_fit(world: WorldView) -> Result<()> {
    let requests = world.kernel.totals.requests;
    let allocatable = world.cluster.node.status.allocatable;
    ensure!(
        requests.fits_within(allocatable),
        "promise 1: pods request {requests}, of {allocatable}"
    );

    let batch_requests = world.kernel.totals.batch_requests;
    let batch_allocatable = world.cluster.batch_allocatable();
    ensure!(
        batch_requests.fits_within(batch_allocatable),
        "promise 1: pods hold batch {batch_requests}, of {batch_allocatable}"
    );
    Ok(())
}

impl Checks {
    pub(crate) fn check_system_pods_are_not_idle(&mut self, world: WorldView) -> Result<()> {
        let WorldView { time, kernel, .. } = world;
        let mut pods = kernel.pods.iter();
        let idles_system_pod =
            kernel.idle && pods.any(|running| running.is_best_effort() && running.pod.critical);
        if !idles_system_pod || self.seconds_connected(time) < 1.0 {
            self.last.no_idle_system_pod = time.now;
        }

        ensure!(
            time.seconds_since(self.last.no_idle_system_pod) < IDLE_CLASS_GRACE_SECONDS,
            "promise 1: a system pod is in the idle class"
        );
        Ok(())
    }

    /// A pod gets CPU burst only if it asks for that, and a policy allows it.
    pub(crate) fn check_bursts_are_wanted(&self, world: WorldView, bursts: &Bursts) -> Result<()> {
        let plan = self.known_plan.enforced();
        let policy_allows = plan.has_pod_features() || plan.has_watermarks();

        for running in &world.kernel.pods {
            if bursts.contains_key(&running.pod.uid) {
                ensure!(
                    policy_allows && running.asks_for_burst(),
                    "promise 1: {} gets a burst that it and a policy have not both asked for",
                    running.pod.name
                );
            }
        }
        Ok(())
    }
}
