//! The simulated scheduler and kubelet, which each go by a revision of the Node that may be stale.
//!
//! A bind takes time to land. If the Node shrinks meanwhile, kubelet may fail the pod. That is the
//! race which the agent's writes must never lose.

use std::sync::Arc;

use anyhow::{Result, ensure};
use plimsoll_core::model::{Moment, Resource, Resources, names};
use plimsoll_scheduler::{NodeResources, ResourceList};

use super::SimCluster;
use crate::{
    hardware::random_cpu_reservation,
    kernel::{RunningPod, SimKernel},
    timeline::Timeline,
};

const MAX_NODE_REVISIONS: usize = 16;
/// The most by which each watcher of the Node is behind.
const SCHEDULER_LAG_SECONDS: f64 = 1.0;
const KUBELET_LAG_SECONDS: f64 = 1.5;

/// What the scheduler and kubelet read from one revision of the Node.
#[derive(Clone, Copy, Default)]
pub(super) struct NodeRevision {
    written_at: Moment,
    allocatable: Resources,
    batch_allocatable: Resources,
    is_tainted: bool,
}

/// Lists resources for the scheduler, to which batch resources are extended ones. No pod limit is
/// modelled.
fn resource_list(cpu_and_memory: Resources, batch: Resources) -> ResourceList {
    let extended = [
        (names::BATCH[Resource::Cpu].into(), batch.cpu.0),
        (names::BATCH[Resource::Memory].into(), batch.memory.0),
    ];
    ResourceList::new(cpu_and_memory, 0).with_extended(extended.into())
}

/// A pod that the scheduler has assigned to the node, and that kubelet has not yet seen.
pub(super) struct PendingBind {
    lands_at: Moment,
    running: RunningPod,
}

impl SimCluster {
    pub(super) fn record_node_revision(&mut self, now: Moment) {
        if self.node_revisions.len() == MAX_NODE_REVISIONS {
            self.node_revisions.pop_front();
        }
        self.node_revisions.push_back(NodeRevision {
            written_at: now,
            allocatable: self.node.status.allocatable,
            batch_allocatable: self.batch_allocatable(),
            is_tainted: !self.node.taints.is_empty(),
        });
    }

    /// Draws the revision that a watcher sees which is behind by up to `max_lag_seconds`.
    fn watched_revision(&self, time: &mut Timeline, max_lag_seconds: f64) -> NodeRevision {
        let lag = time.random_in(0.0..=max_lag_seconds);
        let mut newest_first = self.node_revisions.iter().rev();
        let seen = newest_first.find(|revision| time.seconds_since(revision.written_at) >= lag);

        let oldest = self.node_revisions.front();
        seen.or(oldest).copied().unwrap_or_default()
    }

    /// Draws the revision that kubelet sees. A watch never goes back to an older one.
    fn kubelet_revision(&mut self, time: &mut Timeline) -> NodeRevision {
        let drawn = self.watched_revision(time, KUBELET_LAG_SECONDS);
        if drawn.written_at >= self.kubelet_view.written_at {
            self.kubelet_view = drawn;
        }
        self.kubelet_view
    }

    /// Whether further requests fit beside the running pods and the pending binds.
    fn fits(
        &self,
        node: NodeRevision,
        kernel: &SimKernel,
        more_requests: Resources,
        more_batch: Resources,
    ) -> bool {
        let mut requests = kernel.totals.requests;
        let mut batch_requests = kernel.totals.batch_requests;
        for bind in &self.pending_binds {
            requests = requests + bind.running.pod.requests;
            batch_requests = batch_requests + bind.running.batch_requests();
        }

        let resources = NodeResources {
            allocatable: resource_list(node.allocatable, node.batch_allocatable),
            requested: resource_list(requests, batch_requests),
        };
        resources
            .filter(&resource_list(more_requests, more_batch))
            .is_ok()
    }

    /// Binds the pod to the node if the scheduler finds that it fits, and otherwise drops it.
    pub(crate) fn schedule(
        &mut self,
        time: &mut Timeline,
        kernel: &SimKernel,
        running: RunningPod,
    ) {
        let node = self.watched_revision(time, SCHEDULER_LAG_SECONDS);
        let fits = self.fits(node, kernel, running.pod.requests, running.batch_requests());

        if fits && !node.is_tainted {
            let lands_at = time.random_moment_in(0.05..=2.0);
            self.pending_binds.push(PendingBind { lands_at, running });
        }
    }

    /// Whether a pod's requests may rise by `increase`. Kubelet defers a resize that does not fit.
    pub(crate) fn allows_resize(
        &mut self,
        time: &mut Timeline,
        kernel: &SimKernel,
        increase: Resources,
    ) -> bool {
        let stored = self.watched_revision(time, 0.0);
        if !self.fits(stored, kernel, increase, Resources::default()) {
            return false;
        }

        let seen = self.kubelet_revision(time);
        self.fits(seen, kernel, increase, Resources::default())
    }

    pub(crate) fn next_bind_at(&self) -> Option<Moment> {
        self.pending_binds.iter().map(|bind| bind.lands_at).min()
    }

    /// Starts the pods whose binds have landed. Fails if kubelet would reject one.
    pub(crate) fn land_binds(&mut self, time: &mut Timeline, kernel: &mut SimKernel) -> Result<()> {
        let landed: Vec<_> = self
            .pending_binds
            .extract_if(.., |bind| bind.lands_at <= time.now)
            .collect();

        for PendingBind { mut running, .. } in landed {
            let name = &running.pod.name;
            let requests = running.pod.requests;
            time.log(format!("{name} is bound, with {requests}"));

            let node = self.kubelet_revision(time);
            let all_requests = kernel.totals.requests + requests;
            let all_batch_requests = kernel.totals.batch_requests + running.batch_requests();
            ensure!(
                all_requests.fits_within(node.allocatable)
                    && all_batch_requests.fits_within(node.batch_allocatable),
                "promise 1: kubelet fails {name}, for which it sees no room"
            );

            Arc::make_mut(&mut running.pod).started = Some(time.clock().wall);
            kernel.pods.push(running);
            kernel.update_totals();
            self.watch_version += 1;
        }
        Ok(())
    }

    /// Restarts kubelet. It comes back with another CPU reservation, if the pods fit what is left.
    pub(crate) fn restart_kubelet(&mut self, time: &mut Timeline, kernel: &mut SimKernel) {
        let mut hardware = kernel.hardware;
        hardware.reserved_cpu = random_cpu_reservation(hardware.cpus, time);

        let resized = NodeRevision {
            allocatable: hardware.size().allocatable,
            batch_allocatable: self.batch_allocatable(),
            ..NodeRevision::default()
        };
        let stays_amplified = self.pending_binds.is_empty() && self.node.amplified.is_some();
        let nothing_more = Resources::default();
        if stays_amplified || self.fits(resized, kernel, nothing_more, nothing_more) {
            kernel.hardware = hardware;
            kernel.update_totals();
            self.node.real = hardware.size();
            self.node.status = self.node.amplified.unwrap_or(self.node.real);

            // Kubelet lists the Node afresh.
            self.node_revisions.clear();
            self.publish_node(time.now);
        }

        let allocatable = kernel.hardware.allocatable(Resource::Cpu);
        time.log(format!("kubelet restarts, with {allocatable}m allocatable"));
    }
}
