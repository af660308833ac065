//! The reasons for an eviction, and for the choice of its victim.

use std::{fmt, time::Duration};

use super::{LoadSummary, PressureReason};
use crate::model::{Millicores, NumaId, Resource, Resources, Share};

/// Why some pod has to leave the node.
#[derive(Clone, Debug, PartialEq)]
pub enum EvictionReason {
    Pressure(PressureReason),
    /// The controller has asked for a pod to move to a node with less load.
    Rebalance {
        seconds_above_threshold: u64,
        load: LoadSummary,
        /// Where the pod would fit, in the controller's words.
        destination: String,
    },
    /// A batch pod gets less than this share of the CPU that it requests.
    Starvation {
        below: Share,
    },
    /// `plimsoll release --drain` empties this node down to its real size.
    Drain {
        node: String,
    },
}

impl fmt::Display for EvictionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pressure(reason) => reason.fmt(f),
            Self::Rebalance {
                seconds_above_threshold: seconds,
                load,
                destination,
            } => write!(
                f,
                "to rebalance, after {seconds} s above the threshold, at {load}; {destination}"
            ),
            Self::Starvation { below } => write!(
                f,
                "it gets less than {below} of its batch CPU request, and may get more elsewhere"
            ),
            Self::Drain { node } => write!(f, "{node} goes back to its real size"),
        }
    }
}

/// What makes a pod a candidate. `Display` completes the sentence "evicted a/b, which ...".
#[derive(Clone, Debug, PartialEq)]
pub enum VictimUsage {
    /// The pod's use of what the node is short of, in millicores or bytes.
    Ranked {
        resource: Resource,
        numa_node: Option<NumaId>,
        amount: f64,
        ranking: Ranking,
    },
    /// The pod's recent mean use, for a move.
    Mean(Resources),
    /// The pod's requests, for a drain.
    Requests(Resources),
    /// The little CPU that a starving batch pod gets.
    Starving {
        used: Millicores,
        request: Millicores,
        waited: Duration,
    },
}

impl fmt::Display for VictimUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ranked {
                resource,
                numa_node,
                amount,
                ranking,
            } => {
                write!(f, "used {resource} {}", resource.format_amount(*amount))?;
                if let Some(NumaId(id)) = numa_node {
                    write!(f, " on NUMA node {id}")?;
                }
                write!(f, " ({ranking})")
            }
            Self::Mean(used) => write!(f, "used {used}"),
            Self::Requests(requests) => write!(f, "requested {requests}"),
            Self::Starving {
                used,
                request,
                waited,
            } => write!(
                f,
                "used cpu {used} of a batch request of {request}, after {} s of waiting",
                waited.as_secs()
            ),
        }
    }
}

/// A pod's place among those that a rule may evict.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    /// The first place is 1.
    pub place: usize,
    pub eligible_pods: usize,
    pub runner_up: Option<RunnerUp>,
}

/// The pod in the next place, and what put it behind.
#[derive(Clone, Debug, PartialEq)]
pub struct RunnerUp {
    /// The pod, as `namespace/name`.
    pub pod: String,
    pub ranked_by: RankedBy,
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ranked {} of {} that may go",
            self.place, self.eligible_pods
        )?;
        if let Some(RunnerUp { pod, ranked_by }) = &self.runner_up {
            write!(f, ", ahead of {pod} {ranked_by}")?;
        }
        Ok(())
    }
}

/// The criterion that puts one pod ahead of another for eviction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankedBy {
    Leak,
    BatchPod,
    UseAboveRequest,
    NoLocalData,
    ReclaimedCores,
    QosClass,
    Priority,
    Growth,
    Use,
    Label,
    /// No criterion tells the two apart.
    Tie,
}

impl fmt::Display for RankedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leak => "by its growth past its request",
            Self::BatchPod => "as a batch pod",
            Self::UseAboveRequest => "by its use above its request",
            Self::NoLocalData => "by having no local data",
            Self::ReclaimedCores => "as a reclaimed_cores pod",
            Self::QosClass => "by its lower QoS class",
            Self::Priority => "by its lower priority",
            Self::Growth => "by its growth",
            Self::Use => "by its greater use",
            Self::Label => "by its label",
            Self::Tie => "by chance",
        })
    }
}
