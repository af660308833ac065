//! The controller's side of rebalancing: it picks the pod that should leave an overloaded node, by
//! where that pod's measured use would fit.
//!
//! Only load is considered here. The controller then asks the scheduler model whether the pod could
//! run on one of the targets at all.

use std::{cmp::Ordering, collections::BTreeMap, fmt, time::Duration};

use super::load::{MovablePod, NodeLoad};
use crate::model::{Moment, Resource, Resources, Workload};

/// How long a moved pod takes to start, and to show in its new node's load.
const ARRIVAL_TIME: Duration = Duration::from_secs(180);
/// A pod with less than this share of the load that must go is not worth its disruption.
const MIN_SHARE_OF_EXCESS: f64 = 0.25;

/// Each node's report, by the node's name.
pub type NodeLoads = BTreeMap<String, NodeLoad>;

/// A pod that could move, and the nodes that would stay cool with it, the coolest first.
pub struct MoveOption<'a> {
    pub pod: &'a MovablePod,
    pub targets: Vec<&'a String>,
}

/// Why no pod should leave a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoMove {
    NotDue,
    NoCoolNode,
    NoMovablePod,
    WouldNotHelp,
}

impl fmt::Display for NoMove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotDue => "it is not due",
            Self::NoCoolNode => "no node under this policy has headroom",
            Self::NoMovablePod => "the node has no replicated pod that is eligible for eviction",
            Self::WouldNotHelp => {
                "moving the pods that fit elsewhere, and have not moved recently, would not bring \
                 the node below the threshold"
            }
        })
    }
}

/// A pod that has been asked to move, and does not show in its target's load yet.
struct PendingMove {
    requested_at: Moment,
    pod: MovablePod,
    target: String,
}

/// A node that could take a pod.
struct Target<'a> {
    name: &'a String,
    load: &'a NodeLoad,
    /// The use of the pods that are on their way to it.
    incoming: Resources,
}

/// Chooses moves, and remembers those that are under way.
#[derive(Default)]
pub struct Rebalancer {
    pending: Vec<PendingMove>,
}

impl Rebalancer {
    /// Returns the moves that would relieve the node `overloaded`, the best first.
    ///
    /// `has_moved` says whether a workload has had a pod moved in the last hour.
    pub fn options<'a>(
        &mut self,
        now: Moment,
        overloaded: &'a NodeLoad,
        nodes: &'a NodeLoads,
        has_moved: impl Fn(&Workload) -> bool,
    ) -> Result<Vec<MoveOption<'a>>, NoMove> {
        self.pending
            .retain(|pending| now.since(pending.requested_at) < ARRIVAL_TIME);

        let resource = match overloaded.overloaded_resource() {
            Some(resource) if overloaded.move_is_due => resource,
            Some(_) | None => return Err(NoMove::NotDue),
        };
        let targets = self.targets(overloaded, nodes, resource);
        if targets.is_empty() {
            return Err(NoMove::NoCoolNode);
        }
        if overloaded.movable.is_empty() {
            return Err(NoMove::NoMovablePod);
        }

        let load = overloaded.load.get(resource);
        let above_threshold = load - overloaded.threshold_amount(resource);
        let above_cool = load - overloaded.cool_amount(resource);

        let mut options = Vec::new();
        for pod in &overloaded.movable {
            let is_too_small = pod.used.get(resource) < MIN_SHARE_OF_EXCESS * above_cool;
            if is_too_small || has_moved(&pod.workload) || self.is_moving(&pod.workload) {
                continue;
            }

            let targets: Vec<_> = targets
                .iter()
                .filter(|target| target.load.is_cool_with(target.incoming + pod.used))
                .map(|target| target.name)
                .collect();
            if !targets.is_empty() {
                options.push(MoveOption { pod, targets });
            }
        }

        let movable_load = options.iter().map(|option| option.pod.used.get(resource));
        if movable_load.sum::<f64>() < above_threshold {
            return Err(NoMove::WouldNotHelp);
        }

        options.sort_by(|a, b| compare_pods(a.pod, b.pod, resource, above_cool));
        Ok(options)
    }

    /// Counts `pod` toward the load of the node `target` from now on, and returns the words for the
    /// request's annotation.
    pub fn record_move(
        &mut self,
        now: Moment,
        pod: &MovablePod,
        target: &str,
        target_load: &NodeLoad,
    ) -> String {
        self.pending.push(PendingMove {
            requested_at: now,
            pod: pod.clone(),
            target: target.into(),
        });

        let expected = target_load.summary(self.incoming(target));
        format!("{target} would be at {expected} with it")
    }

    /// The nodes under the same policy that are not busy, those with the least `resource` load first.
    fn targets<'a>(
        &self,
        overloaded: &NodeLoad,
        nodes: &'a NodeLoads,
        resource: Resource,
    ) -> Vec<Target<'a>> {
        let mut targets: Vec<_> = nodes
            .iter()
            .filter(|(_, load)| load.policy == overloaded.policy && !load.busy)
            .map(|(name, load)| Target {
                name,
                load,
                incoming: self.incoming(name),
            })
            .collect();

        let share = |target: &Target| target.load.share(resource, target.incoming);
        targets.sort_by(|a, b| share(a).total_cmp(&share(b)));
        targets
    }

    fn is_moving(&self, workload: &Workload) -> bool {
        let mut pending = self.pending.iter();
        pending.any(|pending| pending.pod.workload == *workload)
    }

    fn incoming(&self, node: &str) -> Resources {
        self.pending
            .iter()
            .filter(|pending| pending.target == node)
            .map(|pending| pending.pod.used)
            .sum()
    }
}

/// Orders two pods for a node that must shed the amount `excess` to be cool.
///
/// A pod that cools the node alone comes first, then the lower priority, and then the use that is
/// nearest to the excess. That is the smallest pod that cools the node, or else the largest.
fn compare_pods(a: &MovablePod, b: &MovablePod, resource: Resource, excess: f64) -> Ordering {
    let falls_short = |pod: &MovablePod| pod.used.get(resource) < excess;
    let distance = |pod: &MovablePod| (pod.used.get(resource) - excess).abs();

    falls_short(a)
        .cmp(&falls_short(b))
        .then(a.priority.cmp(&b.priority))
        .then(distance(a).total_cmp(&distance(b)))
}
