//! Keeps a node guarded for as long as its pods request more than it really has.
//!
//! A *guard* is a rule that taints an overloaded node or evicts from it. Ending amplification does
//! not end the overcommit, since the pods stay until they leave by themselves. So the guards that
//! an amplified node had outlast their policy until the pods fit.

use std::time::Duration;

use crate::{
    decide::input::{ClusterView, PodList},
    model::{Moment, PerResource, Resources},
    policy::{
        CpuPressure, MemoryPressure, NodePolicy, NumaPressure, Sourced, StopLine, Watermarks,
        enforced_rule, protection::PodSelection,
    },
};

/// A rule that ends this shortly before amplification does counts as ending with it, as when one
/// command deletes both objects.
const SAME_CHANGE_WINDOW: Duration = Duration::from_secs(10);

/// How far Plimsoll has overcommitted a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Overcommit {
    None,
    /// A policy amplifies the node, so what the operator says of its guards applies at once.
    Amplified,
    /// No policy amplifies the node any more, and its pods do not fit its real size yet.
    Draining,
}

impl Overcommit {
    pub(super) fn of(view: &ClusterView, policy: &NodePolicy) -> Self {
        if policy.amplified_resources().any() {
            Self::Amplified
        } else if view.pods == PodList::Unknown || overfull(view).any() {
            // Until the pods are known, nothing shows that they fit.
            Self::Draining
        } else {
            Self::None
        }
    }
}

/// Says for each resource whether the pods request more than the real allocatable. Only a node that
/// Plimsoll has amplified counts.
pub(super) fn overfull(view: &ClusterView) -> PerResource<bool> {
    let amplified_by_plimsoll = view.node.computed_for.is_some();
    let requests: Resources = view.pods.watched().iter().map(|pod| pod.requests).sum();
    let real = view.node.real.allocatable;

    PerResource::from_fn(|resource| {
        amplified_by_plimsoll && requests.get(resource) > real.get(resource)
    })
}

/// The rules that guarded the node while it was amplified.
#[derive(Default)]
pub(super) struct KeptGuards {
    stop_line: KeptRule<StopLine>,
    watermarks: KeptRule<Watermarks>,
    cpu_pressure: KeptRule<CpuPressure>,
    numa_pressure: KeptRule<NumaPressure>,
    memory_pressure: KeptRule<MemoryPressure>,
    /// The rules that are kept must go on sparing the reserved pods.
    reserved: KeptRule<PodSelection>,
}

impl KeptGuards {
    /// Starts from the policy that was in force before a restart.
    pub(super) fn resuming(policy: &NodePolicy) -> Self {
        let mut guards = Self::default();
        guards.apply(
            &mut policy.clone(),
            Overcommit::Amplified,
            Moment::default(),
        );
        guards
    }

    /// Remembers the policy's guards, and puts back those that a draining node has lost.
    pub(super) fn apply(&mut self, policy: &mut NodePolicy, overcommit: Overcommit, now: Moment) {
        self.stop_line.apply(&mut policy.stop_line, overcommit, now);
        self.watermarks
            .apply(&mut policy.watermarks, overcommit, now);
        self.cpu_pressure
            .apply(&mut policy.cpu_pressure, overcommit, now);
        self.numa_pressure
            .apply(&mut policy.numa_pressure, overcommit, now);
        self.memory_pressure
            .apply(&mut policy.memory_pressure, overcommit, now);
        self.reserved.apply(&mut policy.reserved, overcommit, now);
    }
}

/// The last enforced version of one guard.
struct KeptRule<R> {
    rule: Option<Sourced<R>>,
    /// When the rule ended on a node that stayed amplified.
    ended_at: Option<Moment>,
}

// The derived version would require `R: Default`.
impl<R> Default for KeptRule<R> {
    fn default() -> Self {
        Self {
            rule: None,
            ended_at: None,
        }
    }
}

impl<R: Clone> KeptRule<R> {
    fn apply(&mut self, current: &mut Option<Sourced<R>>, overcommit: Overcommit, now: Moment) {
        // The operator meant to end a rule that has been gone for a while on an amplified node.
        let ended_on_its_own = self
            .ended_at
            .is_some_and(|ended_at| now.since(ended_at) > SAME_CHANGE_WINDOW);
        if ended_on_its_own {
            *self = Self::default();
        }

        let is_enforced = enforced_rule(current).is_some();
        match overcommit {
            Overcommit::None => *self = Self::default(),
            Overcommit::Amplified | Overcommit::Draining if is_enforced => {
                self.rule.clone_from(current);
                self.ended_at = None;
            }
            Overcommit::Amplified => {
                self.ended_at.get_or_insert(now);
            }
            Overcommit::Draining => {
                self.ended_at = None;
                if self.rule.is_some() {
                    current.clone_from(&self.rule);
                }
            }
        }
    }
}
