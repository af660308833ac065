//! Keeps a node guarded for as long as its pods request more than it really has.
//!
//! Ending amplification does not end the overcommit: the pods stay until they leave by themselves.

use std::time::Duration;

use crate::{
    decide::input::{PodList, View},
    model::{Moment, PerResource, Resources},
    policy::{
        CpuPressure, MemoryPressure, NodePolicy, NumaPressure, Sourced, StopLine, Watermarks,
    },
};

/// A rule that ends this shortly before amplification does counts as ending with it, as when one
/// command deletes both objects.
const SAME_CHANGE: Duration = Duration::from_secs(10);

/// How far a node is overcommitted by Plimsoll.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Overcommit {
    None,
    /// A policy amplifies the node, so what the operator says of its guards applies at once.
    Amplified,
    /// No policy amplifies the node any more, and its pods do not fit its real size yet.
    Draining,
}

impl Overcommit {
    pub(crate) fn of(view: &View, policy: &NodePolicy) -> Self {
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

/// The resources of which a node that Plimsoll has amplified holds more requests than it has.
pub(super) fn overfull(view: &View) -> PerResource<bool> {
    let is_ours = view.node.computed_for.is_some();
    let requests: Resources = view.pods.watched().iter().map(|pod| pod.requests).sum();
    let real = view.node.real.allocatable;
    PerResource::from_fn(|resource| is_ours && requests.get(resource) > real.get(resource))
}

/// The rules that guarded the node while it was amplified.
#[derive(Default)]
pub(super) struct KeptGuards {
    stop_line: Kept<StopLine>,
    watermarks: Kept<Watermarks>,
    cpu_pressure: Kept<CpuPressure>,
    numa_pressure: Kept<NumaPressure>,
    memory_pressure: Kept<MemoryPressure>,
}

impl KeptGuards {
    /// Starts from the policy that was in force before a restart.
    pub(crate) fn resuming(policy: &NodePolicy) -> Self {
        let mut guards = Self::default();
        guards.apply(
            &mut policy.clone(),
            Overcommit::Amplified,
            Moment::default(),
        );
        guards
    }

    /// Remembers the policy's guards, and puts back those that a draining node has lost.
    pub(crate) fn apply(&mut self, policy: &mut NodePolicy, overcommit: Overcommit, now: Moment) {
        self.stop_line.apply(&mut policy.stop_line, overcommit, now);
        self.watermarks
            .apply(&mut policy.watermarks, overcommit, now);
        self.cpu_pressure
            .apply(&mut policy.cpu_pressure, overcommit, now);
        self.numa_pressure
            .apply(&mut policy.numa_pressure, overcommit, now);
        self.memory_pressure
            .apply(&mut policy.memory_pressure, overcommit, now);
    }
}

struct Kept<R> {
    rule: Option<Sourced<R>>,
    /// When the rule ended on a node that stayed amplified.
    ended_at: Option<Moment>,
}

impl<R> Default for Kept<R> {
    fn default() -> Self {
        Self {
            rule: None,
            ended_at: None,
        }
    }
}

impl<R: Clone> Kept<R> {
    fn apply(&mut self, current: &mut Option<Sourced<R>>, overcommit: Overcommit, now: Moment) {
        if self.ended_at.is_some_and(|at| now.since(at) > SAME_CHANGE) {
            *self = Self::default();
        }

        let is_live = current.as_ref().is_some_and(|rule| !rule.observe);
        match overcommit {
            Overcommit::None => *self = Self::default(),
            _ if is_live => {
                *self = Self {
                    rule: current.clone(),
                    ended_at: None,
                }
            }
            Overcommit::Amplified => self.ended_at = self.ended_at.or(Some(now)),
            Overcommit::Draining => {
                self.ended_at = None;
                if self.rule.is_some() {
                    current.clone_from(&self.rule);
                }
            }
        }
    }
}
