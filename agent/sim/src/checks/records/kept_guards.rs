//! The guards that a node may keep after their policies have ended.
//!
//! A *guard* is a rule that taints or evicts. A node is *overfull* while its pods request more than
//! its real size, and it may keep its guards until it no longer is.

use plimsoll_core::model::Moment;

use crate::{plan::PolicyPlan, timeline::Timeline};

/// The agent learns of a change a little late, and reviews the node every 5 s.
const LAG_SECONDS: f64 = 20.0;

/// The checks' own account of which ended policies may still act.
#[derive(Default)]
pub(crate) struct KeptGuards {
    /// The policies that were enforced while the node was overcommitted.
    kept: PolicyPlan,
    /// When the node last had a reason to keep them.
    last_needed_at: Moment,
    /// When the node was last overfull, for all that the agent knew, if that was lately.
    overfull_at: Option<Moment>,
}

impl KeptGuards {
    /// Takes the `enforced` policies as the agent knows them, and how long it has been able to
    /// know.
    pub(crate) fn observe(
        &mut self,
        time: &Timeline,
        is_overfull: bool,
        enforced: PolicyPlan,
        seconds_connected: f64,
    ) {
        let agent_may_lag = seconds_connected < LAG_SECONDS;
        if is_overfull || (self.overfull_at.is_some() && agent_may_lag) {
            self.overfull_at = Some(time.now);
        }
        self.overfull_at
            .take_if(|at| time.seconds_since(*at) > LAG_SECONDS);

        let is_draining = !enforced.amplifies() && self.overfull_at.is_some();
        if is_draining || agent_may_lag {
            self.kept = self.added_to(enforced);
            self.last_needed_at = time.now;
        } else if time.seconds_since(self.last_needed_at) > LAG_SECONDS {
            self.kept = enforced;
        }
    }

    /// Fills the gaps in a plan with the policies by which the node may still be guarded.
    pub(crate) fn added_to(&self, mut plan: PolicyPlan) -> PolicyPlan {
        plan.stop_line = plan.stop_line.or(self.kept.stop_line);
        plan.eviction = plan.eviction.or(self.kept.eviction);
        if self.kept.has_watermarks() && !plan.has_watermarks() {
            plan.colocation = self.kept.colocation;
        }
        plan
    }

    /// Whether the node is overcommitted, and so may have the default guards.
    pub(crate) fn is_overcommitted(&self, enforced: PolicyPlan) -> bool {
        enforced.amplifies() || self.overfull_at.is_some()
    }
}
