//! Everything in a simulated world but the agent, which is all that outlasts the agent's crash.

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{History, SavedState},
    model::{Moment, SharedTaints},
};

use crate::{
    budget::SimBudget,
    checks::{Checks, WorldView},
    cluster::SimCluster,
    kernel::SimKernel,
    plan::PolicyPlan,
    pod_cgroups::PodCgroups,
    timeline::Timeline,
};

/// The agent's state folder.
#[derive(Default)]
pub(crate) struct Disk {
    pub checkpoint: Option<Checkpoint>,
    pub history: History,
    /// The agent has emptied the folder, and writes nothing more to it.
    pub is_wiped: bool,
}

/// The Governor's saved state, with the plan under which it was saved.
#[derive(Clone, Default)]
pub(crate) struct Checkpoint {
    pub state: SavedState,
    pub plan: PolicyPlan,
}

/// The moment until which each fault on the node lasts.
#[derive(Default)]
pub(crate) struct NodeFaults {
    /// Nothing can be read.
    pub unreadable_until: Moment,
    /// The pods' own CPU records are lost.
    pub records_lost_until: Moment,
    pub cgroups_gone_until: Moment,
    /// The agent may crash at any step.
    pub crash_prone_until: Moment,
}

/// The node, the cluster and the clock around an agent, and the checks that watch them.
pub(crate) struct Environment {
    pub time: Timeline,
    pub kernel: SimKernel,
    pub pod_cgroups: PodCgroups,
    pub cluster: SimCluster,
    /// The cluster's eviction budget, if it has one.
    pub budget: Option<SimBudget>,
    pub disk: Disk,
    pub faults: NodeFaults,
    pub checks: Checks,
}

impl Environment {
    pub(crate) fn new(
        time: Timeline,
        kernel: SimKernel,
        plan: PolicyPlan,
        budget: Option<SimBudget>,
    ) -> Self {
        Self {
            cluster: SimCluster::new(&kernel, plan, time.now),
            time,
            kernel,
            pod_cgroups: PodCgroups::default(),
            budget,
            disk: Disk::default(),
            faults: NodeFaults::default(),
            checks: Checks::default(),
        }
    }

    /// Runs a check on the world as it is now.
    pub(crate) fn check(
        &mut self,
        check: impl FnOnce(&mut Checks, WorldView) -> Result<()>,
    ) -> Result<()> {
        let world = WorldView {
            time: &self.time,
            kernel: &self.kernel,
            pod_cgroups: &self.pod_cgroups,
            cluster: &self.cluster,
        };
        check(&mut self.checks, world)
    }

    /// Whether the cgroups hold no quota, no idle class and no burst.
    pub(crate) fn cgroups_are_clean(&self) -> bool {
        !self.kernel.is_throttling() && self.pod_cgroups.bursts.is_empty()
    }

    /// Checks that no trace of Plimsoll is left on the Node, in the cgroups or on the disk.
    pub(crate) fn check_release_left_nothing(&self) -> Result<()> {
        let node = &self.cluster.node;
        let node_is_clean = !node.is_managed(SharedTaints::Counted)
            && node.status == node.real
            && !node.has_static_cpu_manager();
        let disk_is_clean = self.disk.checkpoint.is_none() && self.disk.history.is_empty();

        ensure!(node_is_clean, "promise 7: the release leaves {node:?}");
        ensure!(
            self.cgroups_are_clean(),
            "promise 7: the release leaves the cgroups set"
        );
        ensure!(disk_is_clean, "promise 7: the release leaves files");
        Ok(())
    }
}
