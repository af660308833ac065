//! Everything in a simulated world but the agent.

use plimsoll_core::{
    decide::{History, SavedState},
    model::Moment,
};

use super::{
    checks::{Checks, Scene},
    cluster::Cluster,
    kernel::Kernel,
    plan::Plan,
    protection::Pods,
    timeline::Timeline,
};

/// The state folder, which is all that a crash leaves.
#[derive(Default)]
pub(crate) struct Disk {
    /// With the plan that it was saved under.
    pub state: Option<(SavedState, Plan)>,
    pub history: History,
    pub frozen: bool,
}

/// Until when each thing is wrong on the node.
#[derive(Default)]
pub(crate) struct Faults {
    pub blind: Moment,
    /// The pods' own records are lost.
    pub stale: Moment,
    pub cgroups_gone: Moment,
    /// The agent may die at any step.
    pub crashing: Moment,
}

/// All but the agent.
pub(crate) struct Surroundings {
    pub time: Timeline,
    pub kernel: Kernel,
    pub pods: Pods,
    pub cluster: Cluster,
    pub disk: Disk,
    pub faults: Faults,
    pub checks: Checks,
}

impl Surroundings {
    pub(crate) fn check<T>(&mut self, check: impl FnOnce(&mut Checks, Scene) -> T) -> T {
        let Self {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = self;
        check(
            checks,
            Scene {
                time,
                kernel,
                cluster,
            },
        )
    }
}
