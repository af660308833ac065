//! The policies that the simulated operator means to have, called the *plan*.
//!
//! The agent is given the plan as real policy objects (see `manifests`). The checks read the plan
//! itself, so they do not depend on the code that resolves policies.

mod manifests;

use std::collections::BTreeSet;

use plimsoll_core::model::PerResource;

pub(crate) use self::manifests::NODE_LABELS;
use crate::timeline::Timeline;

/// Volcano's eviction watermarks, as shares of the allocatable.
pub(crate) const HIGH_WATERMARK: f64 = 0.8;
pub(crate) const LOW_WATERMARK: f64 = 0.5;
/// The fastest that the policy lets page cache be reclaimed.
pub(crate) const RECLAIM_MIB_PER_SECOND: f64 = 256.0;
/// A batch pod starves if it gets less than this share of its CPU request, for this long.
pub(crate) const STARVATION_SHARE: f64 = 0.5;
pub(crate) const STARVATION_SECONDS: f64 = 120.0;

/// One of the four policies in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PlannedPolicy {
    Amplification,
    StopLine,
    Colocation,
    Eviction,
}

impl PlannedPolicy {
    pub(crate) const ALL: [Self; 4] = [
        Self::Amplification,
        Self::StopLine,
        Self::Colocation,
        Self::Eviction,
    ];
}

/// The policies whose objects have had an invalid edit since their last good version.
pub(crate) type BrokenPolicies = BTreeSet<PlannedPolicy>;

/// A policy that amplifies the node's allocatable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AmplificationPlan {
    pub ratio: PerResource<f64>,
    pub dynamic: bool,
}

/// A policy that throttles best-effort pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ColocationPlan {
    /// The CPU budget of all pods, in percent of the allocatable. `None` means no fixed budget.
    pub threshold_percent: Option<u32>,
    pub offers_batch: bool,
    /// The policy is written in Volcano's ConfigMap, with its watermarks and CPU burst.
    pub is_volcano: bool,
    /// The policy turns on CPU burst, the reclaim of page cache, and the eviction of starving pods.
    pub has_pod_features: bool,
}

/// A policy that evicts pods under CPU or memory pressure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EvictionPlan {
    /// The CPU load above which pods are evicted, as a share of the node.
    pub cpu_threshold: f64,
    pub cooldown_seconds: f64,
    /// Any pod may be evicted, and not only those that are declared evictable.
    pub covers_any_pod: bool,
}

/// What the operator has asked of the node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PolicyPlan {
    pub amplification: Option<AmplificationPlan>,
    /// The load at which the node takes no more pods, in percent.
    pub stop_line: Option<u32>,
    pub colocation: Option<ColocationPlan>,
    pub eviction: Option<EvictionPlan>,
    /// Whether each policy only observes, indexed by [`PlannedPolicy`].
    observe_only: [bool; 4],
    pub paused: bool,
    pub released: bool,
    /// Another project's agent runs on the node.
    pub has_other_agent: bool,
}

impl PolicyPlan {
    pub(crate) fn random(time: &mut Timeline) -> Self {
        let mut plan = Self::default();
        for policy in PlannedPolicy::ALL {
            plan.edit_randomly(policy, time);
        }
        plan
    }

    /// Writes one policy anew, or deletes it.
    pub(crate) fn edit_randomly(&mut self, policy: PlannedPolicy, time: &mut Timeline) {
        let existence_chance = if policy == PlannedPolicy::StopLine {
            0.4
        } else {
            0.8
        };
        let exists = time.chance(existence_chance);
        self.observe_only[policy as usize] = time.chance(0.1);

        match policy {
            PlannedPolicy::Amplification => {
                self.amplification = Some(AmplificationPlan::random(time));
            }
            PlannedPolicy::StopLine => self.stop_line = Some(time.one_of([60, 75, 90])),
            PlannedPolicy::Colocation => self.colocation = Some(ColocationPlan::random(time)),
            PlannedPolicy::Eviction => self.eviction = Some(EvictionPlan::random(time)),
        }
        if !exists {
            self.remove(policy);
        }
    }

    fn remove(&mut self, policy: PlannedPolicy) {
        match policy {
            PlannedPolicy::Amplification => self.amplification = None,
            PlannedPolicy::StopLine => self.stop_line = None,
            PlannedPolicy::Colocation => self.colocation = None,
            PlannedPolicy::Eviction => self.eviction = None,
        }
    }

    fn only_observes(self, policy: PlannedPolicy) -> bool {
        self.observe_only[policy as usize]
    }

    /// The plan without the policies that may not act.
    pub(crate) fn enforced(mut self) -> Self {
        for policy in PlannedPolicy::ALL {
            if self.only_observes(policy) || self.released || self.has_other_agent {
                self.remove(policy);
            }
        }
        if self.released {
            self.paused = false;
        }
        self
    }

    /// The plan with none of its four policies.
    pub(crate) fn without_policies(mut self) -> Self {
        for policy in PlannedPolicy::ALL {
            self.remove(policy);
        }
        self
    }

    pub(crate) fn amplifies(self) -> bool {
        self.amplification
            .is_some_and(|policy| policy.ratio.cpu > 1.0 || policy.ratio.memory > 1.0)
    }

    pub(crate) fn has_watermarks(self) -> bool {
        self.colocation.is_some_and(|policy| policy.is_volcano)
    }

    pub(crate) fn has_pod_features(self) -> bool {
        self.colocation
            .is_some_and(|policy| policy.has_pod_features)
    }
}

impl AmplificationPlan {
    fn random(time: &mut Timeline) -> Self {
        let ratio = PerResource {
            cpu: time.one_of([1.0, 1.5, 2.0, 3.0]),
            memory: time.one_of([1.0, 1.25, 2.0]),
        };
        Self {
            ratio,
            dynamic: time.chance(0.6),
        }
    }
}

impl ColocationPlan {
    fn random(time: &mut Timeline) -> Self {
        let offers_batch = time.chance(0.5);
        let is_volcano = time.chance(0.3);
        let percent = time.one_of([50, 70, 80, 95]);
        let has_fixed_budget = is_volcano || time.chance(0.85);

        Self {
            threshold_percent: has_fixed_budget.then_some(percent),
            offers_batch,
            is_volcano,
            has_pod_features: offers_batch && !is_volcano,
        }
    }
}

impl EvictionPlan {
    fn random(time: &mut Timeline) -> Self {
        Self {
            cpu_threshold: time.one_of([0.7, 0.8, 0.9]),
            cooldown_seconds: time.one_of([60.0, 300.0]),
            covers_any_pod: time.chance(0.5),
        }
    }
}
