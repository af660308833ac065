//! Finds the nodes of a fixed pool that can be drained now.
//!
//! A node can go if the scheduler has a place for each of its pods, and the remaining nodes stay
//! within the policy's target at their predicted peak. The advice goes to someone who will act on it,
//! so whatever cannot be checked keeps a node.

#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use plimsoll_cluster as cluster;
use plimsoll_core::{
    decide::{
        WARM_UP,
        pool::{ReserveShare, reserve_for},
    },
    model::{DoNotEvict, Pod, Ratio, Resource, Resources, Share, Taint, names},
    policy::Amplification,
    text::pluralize,
};
use plimsoll_policy::DEFAULT_TARGET;
use plimsoll_scheduler::{self as scheduler, NodeInfo, PodInfo, UnsupportedConstraint};
use serde::Serialize;

use super::row::NodeRow;

/// The most nodes whose pods are read. The emptiest are both the best to drain and the best targets.
pub(super) const MAX_EXAMINED_NODES: usize = 100;

/// The taint that Kubernetes gives a cordoned node.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The nodes that can go, in the order in which to drain them.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RemovalAdvice {
    pub(super) nodes: Vec<String>,
    /// Why the emptiest of the other nodes has to stay.
    why_no_more: Option<String>,
    /// Some node has under a day of history, so its peak is assumed from its requests.
    lacks_history: bool,
    /// The first of the nodes needs no drain any more.
    #[serde(skip)]
    first_is_drained: bool,
}

impl RemovalAdvice {
    /// The advice for a pool that could not be examined.
    pub(super) fn unknown(why: String) -> Self {
        Self {
            why_no_more: Some(why),
            ..Self::default()
        }
    }

    /// `worth` words what the nodes cost.
    pub(super) fn sentences(&self, worth: &str) -> Vec<String> {
        let Some(first) = self.nodes.first() else {
            let why = self.why_no_more.as_deref().unwrap_or_default();
            return vec![format!("No node can go yet: {why}.")];
        };

        let count = pluralize(self.nodes.len(), "node");
        let next_step = if self.first_is_drained {
            format!(
                "{first} is drained, so run `kubectl delete node {first}`, remove its machine, and \
                 check here again before the next."
            )
        } else {
            format!(
                "Run `kubectl drain {first} --ignore-daemonsets`, and check here again before you \
                 delete the node."
            )
        };

        let mut sentences = vec![
            format!("{count} can go now{worth}: {}.", self.nodes.join(", ")),
            next_step,
        ];
        if self.lacks_history {
            let warning = "With under a day of history the pods' peak is only assumed, so wait a \
                           day if you can.";
            sentences.push(warning.into());
        }
        sentences
    }
}

/// Why a node has to stay.
#[derive(Clone, Debug)]
enum Obstacle {
    LastNode,
    LastInZone,
    PeakOverTarget {
        resource: Resource,
        peak: Share,
        target: Share,
    },
    Pod {
        name: String,
        why: PodObstacle,
    },
    /// The scheduler has no place for this pod, and the cordoned node would take it.
    PendingPod(String),
}

#[derive(Clone, Copy, Debug)]
enum PodObstacle {
    DoNotEvict(DoNotEvict),
    Reserved,
    LocalData,
    Volume,
    Unsupported(UnsupportedConstraint),
    NoPlace,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LastNode => f.write_str("it is the pool's last node"),
            Self::LastInZone => f.write_str("it is the last node in its zone"),
            Self::PeakOverTarget {
                resource,
                peak,
                target,
            } => write!(
                f,
                "the other nodes would peak at {peak} of their {resource}, over the target of {target}"
            ),
            Self::Pod { name, why } => write!(f, "its pod {name} {why}"),
            Self::PendingPod(name) => write!(
                f,
                "the pod {name} is pending and would fit there; uncordon the node, or see \
                 `kubectl describe pod` for what else the pod waits for"
            ),
        }
    }
}

impl fmt::Display for PodObstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DoNotEvict(why) => write!(f, "must not be evicted, as {why}"),
            Self::Reserved => f.write_str("is reserved"),
            Self::LocalData => f.write_str("would lose the data in its emptyDir"),
            Self::Volume => f.write_str("has a volume that may not follow it"),
            Self::Unsupported(constraint) => write!(f, "has {constraint}, which is not checked"),
            Self::NoPlace => f.write_str("fits on no other node"),
        }
    }
}

/// A node whose pods have been read.
#[derive(Clone)]
pub(super) struct ExaminedNode<'a> {
    row: &'a NodeRow,
    info: NodeInfo,
    /// The pods that a drain would evict, the largest first.
    pods: Vec<DrainedPod>,
}

#[derive(Clone)]
struct DrainedPod {
    name: String,
    info: PodInfo,
    obstacle: Option<PodObstacle>,
}

impl<'a> ExaminedNode<'a> {
    pub(super) fn new(row: &'a NodeRow, node: &api::Node, api_pods: &[api::Pod]) -> Self {
        let mut info = NodeInfo::from_api(node);
        let mut pods = Vec::new();

        for api_pod in api_pods {
            let (Some(pod), Some(pod_info)) = (Pod::from_api(api_pod), PodInfo::from_api(api_pod))
            else {
                continue;
            };
            info.add_pod(&pod_info);

            if !pod.is_per_node() && pod.termination_deadline.is_none() {
                pods.push(DrainedPod {
                    name: pod.full_name(),
                    obstacle: pod_obstacle(row, &pod, api_pod, &pod_info),
                    info: pod_info,
                });
            }
        }

        pods.sort_by_key(|pod| Reverse(pod.info.requests.clone()));
        Self { row, info, pods }
    }

    /// Whether the node is cordoned, and has no pod left that a drain would evict.
    fn is_drained(&self) -> bool {
        self.row.unschedulable && self.pods.is_empty()
    }

    /// Checks that a cordoned node is not needed for a pod that the scheduler cannot place.
    fn check_pending(&self, pending: &[PendingPod]) -> Result<(), Obstacle> {
        if !self.row.unschedulable {
            return Ok(());
        }

        // Plimsoll's own taints pass, so they do not make the node useless to a pod.
        let is_temporary = |key: &str| key == CORDON_TAINT || Taint::from_key(key).is_some();
        let mut uncordoned = self.info.clone();
        uncordoned.unschedulable = false;
        uncordoned.taints.retain(|taint| !is_temporary(&taint.key));

        let fits = |pod: &&PendingPod| scheduler::filter(&pod.info, &uncordoned).is_ok();
        match pending.iter().find(fits) {
            Some(pod) => Err(Obstacle::PendingPod(pod.name.clone())),
            None => Ok(()),
        }
    }
}

/// A pod for which the scheduler has found no node.
pub(super) struct PendingPod {
    name: String,
    info: PodInfo,
}

impl PendingPod {
    /// Returns `None` for a pod that the scheduler has not refused, and for one that a node has
    /// only because it exists.
    pub(super) fn from_api(api_pod: &api::Pod) -> Option<Self> {
        let pod = Pod::from_api(api_pod)?;
        if pod.is_per_node() || !cluster::is_unschedulable(api_pod) {
            return None;
        }

        Some(Self {
            name: pod.full_name(),
            info: PodInfo::from_api(api_pod)?,
        })
    }
}

fn pod_obstacle(
    row: &NodeRow,
    pod: &Pod,
    api_pod: &api::Pod,
    info: &PodInfo,
) -> Option<PodObstacle> {
    let mut volumes = api_pod.spec.as_ref()?.volumes.iter().flatten();
    let is_reserved = row
        .reserved
        .as_ref()
        .is_some_and(|selection| selection.selects(&pod.namespace, &pod.labels));

    if let Some(why) = pod
        .do_not_evict
        .filter(|why| why.applies_at(Timestamp::now()))
    {
        Some(PodObstacle::DoNotEvict(why))
    } else if is_reserved {
        Some(PodObstacle::Reserved)
    } else if pod.has_local_data {
        Some(PodObstacle::LocalData)
    } else if volumes.any(|volume| volume.persistent_volume_claim.is_some()) {
        Some(PodObstacle::Volume)
    } else {
        let unsupported = info.constraints.unsupported.first();
        unsupported.copied().map(PodObstacle::Unsupported)
    }
}

/// Orders a pool's nodes from the best to drain to the worst: the unused, and then the emptiest.
pub(super) fn by_ease_of_removal<'a>(pool: &[&'a NodeRow]) -> Vec<&'a NodeRow> {
    let mut nodes = pool.to_vec();
    nodes.sort_by_key(|node| {
        let requests = node.requests.unwrap_or_default().workloads;
        (
            !node.is_unused(),
            scheduler::allocated_percent(requests, node.real),
        )
    });
    nodes
}

/// Tries to drain each of the `examined` nodes in turn. `pool` has all of the pool's nodes.
pub(super) fn advise(
    rule: &Amplification,
    pool: &[&NodeRow],
    mut examined: Vec<ExaminedNode>,
    pending: &[PendingPod],
) -> RemovalAdvice {
    // A paused node evicts nothing, so it must not be given the pods of another.
    if let Some(node) = pool.iter().find(|node| node.paused) {
        return RemovalAdvice::unknown(format!("{} is paused", node.name));
    }

    let mut advice = RemovalAdvice {
        lacks_history: pool.iter().any(|node| !node.has_history),
        ..RemovalAdvice::default()
    };
    let mut remaining = pool.to_vec();
    let peak = pool_peak(pool, &examined);
    let candidates = examined.clone();

    for candidate in &candidates {
        let name = &candidate.row.name;
        let mut others = remaining.clone();
        others.retain(|node| node.name != *name);

        let result = candidate
            .check_pending(pending)
            .and_then(|()| check_remaining(rule, peak, &others, candidate.row))
            .and_then(|()| drain(&examined, name));
        match result {
            Ok(after_drain) => {
                examined = after_drain;
                remaining = others;
                if advice.nodes.is_empty() {
                    advice.first_is_drained = candidate.is_drained();
                }
                advice.nodes.push(name.clone());
            }
            Err(obstacle) => {
                let why = why_it_stays(candidate, &obstacle);
                advice.why_no_more.get_or_insert(why);
            }
        }
    }
    advice
}

/// Sums the nodes' peaks, without those of drained nodes: their pods count where they are now.
fn pool_peak(pool: &[&NodeRow], examined: &[ExaminedNode]) -> Resources {
    let drained_nodes = examined.iter().filter(|node| node.is_drained());
    let drained: BTreeSet<_> = drained_nodes.map(|node| &node.row.name).collect();

    let in_use = pool.iter().filter(|node| !drained.contains(&node.name));
    in_use.filter_map(|node| node.peak).sum()
}

fn why_it_stays(node: &ExaminedNode, obstacle: &Obstacle) -> String {
    let name = &node.row.name;

    // An agent takes a new pod to use as much of its request as the node's older pods do of theirs.
    // Just after a drain, that can be far more than the pods used before it.
    if node.is_drained() && matches!(obstacle, Obstacle::PeakOverTarget { .. }) {
        let minutes = WARM_UP.as_secs() / 60;
        return format!(
            "{name} is drained, but {obstacle}. That is a cautious estimate while the moved pods \
             are under {minutes} minutes old, so check again then. If it still holds, run \
             `kubectl uncordon {name}`"
        );
    }
    format!("{name} stays, since {obstacle}")
}

/// Checks that the `others` can carry the whole pool's `peak` once `candidate` has gone too.
fn check_remaining(
    rule: &Amplification,
    peak: Resources,
    others: &[&NodeRow],
    candidate: &NodeRow,
) -> Result<(), Obstacle> {
    // A node that is cordoned is about to go, and carries nothing.
    let others: Vec<_> = others.iter().filter(|node| !node.unschedulable).collect();
    if others.is_empty() {
        return Err(Obstacle::LastNode);
    }

    let zone_of = |node: &NodeRow| node.labels.get(names::ZONE).cloned();
    let zones: BTreeSet<_> = others.iter().map(|node| zone_of(node)).collect();
    if !candidate.unschedulable && !zones.contains(&zone_of(candidate)) {
        return Err(Obstacle::LastInZone);
    }

    let shares: Vec<_> = others
        .iter()
        .map(|node| ReserveShare {
            zone: node.labels.get(names::ZONE).map(String::as_str),
            weight: node.real.get(Resource::Cpu),
        })
        .collect();
    let reserve = reserve_for(rule.survive, &shares);
    let real: Resources = others.iter().map(|node| node.real).sum();

    for resource in Resource::ALL {
        // Pods are sure of their requests in a resource that is not amplified.
        if rule.static_ratio[resource] == Ratio::ONE {
            continue;
        }

        let target = rule.target_with(reserve, resource);
        let target = target.unwrap_or(DEFAULT_TARGET[resource]);
        let peak = Share(peak.get(resource) / real.get(resource).max(1.0));
        if peak > target {
            return Err(Obstacle::PeakOverTarget {
                resource,
                peak,
                target,
            });
        }
    }
    Ok(())
}

/// Returns the other nodes as they would be after the scheduler has placed one node's pods.
fn drain<'a>(nodes: &[ExaminedNode<'a>], name: &str) -> Result<Vec<ExaminedNode<'a>>, Obstacle> {
    let (drained, mut others): (Vec<_>, Vec<_>) = nodes
        .iter()
        .cloned()
        .partition(|node| node.row.name == name);

    for pod in drained.into_iter().flat_map(|node| node.pods) {
        let obstacle = |why| Obstacle::Pod {
            name: pod.name.clone(),
            why,
        };
        if let Some(why) = pod.obstacle {
            return Err(obstacle(why));
        }

        let requests = pod.info.requests.cpu_and_memory();
        let target = others
            .iter_mut()
            .filter(|node| requests.fits_within(node.row.real))
            .filter(|node| scheduler::filter(&pod.info, &node.info).is_ok())
            .max_by_key(|node| scheduler::score(&pod.info, &node.info))
            .ok_or_else(|| obstacle(PodObstacle::NoPlace))?;

        target.info.add_pod(&pod.info);
        target.pods.push(pod);
    }
    Ok(others)
}
