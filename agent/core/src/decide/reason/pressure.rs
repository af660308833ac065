//! The reasons for which a node counts as under pressure, with the readings that show it.

use std::fmt;

use crate::{
    decide::input::{NumaNode, Snapshot},
    model::{Bytes, PerResource, Resource, Share},
};

/// Why a rule taints a node, and perhaps evicts from it.
#[derive(Clone, Debug, PartialEq)]
pub enum PressureReason {
    /// A restarted agent found the taint on the Node, and keeps it until readings say otherwise.
    TaintedBeforeStart,
    StopLine {
        usage: NodeUse,
        threshold: Share,
    },
    Watermark {
        usage: NodeUse,
        high: Share,
    },
    Cpu {
        /// How many samples of the window reached a bound.
        high_samples: usize,
        window: usize,
        usage_bound: Share,
        /// The bound on the load average, for each CPU.
        load_bound: Option<Share>,
        latest: Option<CpuLoad>,
    },
    Memory {
        shortage: MemoryShortage,
        leak: Option<Leak>,
    },
    /// The load has passed a `BalancePolicy`'s threshold.
    Busy(LoadSummary),
    /// The use of an autoscaled node has reached its policy's target.
    AtTarget {
        usage: NodeUse,
        target: Share,
    },
    /// The predicted peak of an autoscaled node has done so.
    PeakAtTarget {
        peak: NodeUse,
        target: Share,
    },
    RecentLoad,
    RecentEviction,
}

impl fmt::Display for PressureReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TaintedBeforeStart => f.write_str("it was there before the agent started"),
            Self::StopLine { usage, threshold } => {
                write!(f, "{usage}, past the scheduling threshold of {threshold}")
            }
            Self::Watermark { usage, high } => {
                write!(f, "{usage}, at or above the high watermark of {high}")
            }
            Self::Cpu {
                high_samples,
                window,
                usage_bound,
                load_bound,
                latest,
            } => {
                write!(
                    f,
                    "{high_samples} of the last {window} samples reached {usage_bound}"
                )?;
                if let Some(Share(bound)) = load_bound {
                    write!(f, " or a load of {bound} a CPU")?;
                }
                match latest {
                    Some(load) => write!(f, "; {load}"),
                    None => f.write_str("; there is no reading"),
                }
            }
            Self::Memory { shortage, leak } => match leak {
                Some(leak) => write!(f, "{shortage}; {leak}"),
                None => shortage.fmt(f),
            },
            Self::Busy(load) => write!(f, "its load is {load}"),
            Self::AtTarget { usage, target } => {
                write!(f, "{usage}, which has reached the target of {target}")
            }
            Self::PeakAtTarget { peak, target } => {
                write!(
                    f,
                    "at the predicted peak {peak}, which reaches the target of {target}"
                )
            }
            Self::RecentLoad => f.write_str("its load was high within the last 10 minutes"),
            Self::RecentEviction => {
                f.write_str("it has evicted a pod, which the autoscaler must not move back")
            }
        }
    }
}

/// The pods' use of one resource, against kubelet's own allocatable. Both are millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeUse {
    pub resource: Resource,
    pub used: f64,
    pub allocatable: f64,
}

impl NodeUse {
    /// The use that counts against the node, or `None` if there is no reading.
    pub(crate) fn of(snapshot: &Snapshot, resource: Resource) -> Option<Self> {
        Some(Self {
            resource,
            used: snapshot.load()[resource]?,
            allocatable: snapshot.node.real.allocatable.get(resource),
        })
    }

    pub(crate) fn share(self) -> f64 {
        self.used / self.allocatable.max(1.0)
    }
}

/// Prints as "cpu use is 1700m, 85% of 2000m".
impl fmt::Display for NodeUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resource = self.resource;
        let used = resource.format_amount(self.used);
        let percent = 100.0 * self.share();
        let allocatable = resource.format_amount(self.allocatable);
        write!(
            f,
            "{resource} use is {used}, {percent:.0}% of {allocatable}"
        )
    }
}

/// The latest reading of a node's CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuLoad {
    pub pods: NodeUse,
    /// The busy share of all CPUs, the system's daemons included.
    pub whole_node: Option<f64>,
    pub load_average_per_cpu: Option<f64>,
}

impl fmt::Display for CpuLoad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pods.fmt(f)?;
        if let Some(share) = self.whole_node {
            write!(f, ", the whole node is {:.0}% busy", 100.0 * share)?;
        }
        if let Some(load) = self.load_average_per_cpu {
            write!(f, ", the load is {load:.2} a CPU")?;
        }
        Ok(())
    }
}

/// The sign by which a node is seen to run out of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryShortage {
    /// Use grows toward a limit.
    Growth {
        limit: MemoryLimit,
        headroom: Bytes,
        per_second: Bytes,
    },
    /// Tasks wait in the kernel's reclaim, with little left to reclaim.
    Stall {
        /// The seconds that all tasks together spend in reclaim in one second.
        stalled_share: f64,
        depletion: Depletion,
    },
    /// A NUMA node is under its low watermark.
    Numa(NumaNode),
}

impl fmt::Display for MemoryShortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Growth {
                limit,
                headroom: Bytes(0),
                ..
            } => write!(f, "no memory is left {limit}"),
            Self::Growth {
                limit,
                headroom,
                per_second,
            } => write!(
                f,
                "{headroom} is left {limit}, and use grows by {per_second} a second"
            ),
            Self::Stall {
                stalled_share,
                depletion,
            } => write!(
                f,
                "tasks spend {stalled_share:.1} s a second in reclaim, and {depletion}"
            ),
            Self::Numa(node) => f.write_str(&node.describe()),
        }
    }
}

/// A limit that memory use can run into. `Display` completes the sentence "100Mi is left ...".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    /// The allocatable, where kubelet enforces it on the kubepods cgroup.
    PodsAllocatable,
    KubeletThreshold,
    PolicyThreshold,
    OomKill,
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PodsAllocatable => "for pods",
            Self::KubeletThreshold => "on the node above kubelet's threshold",
            Self::PolicyThreshold => "on the node above the policy's threshold",
            Self::OomKill => "before the kernel kills",
        })
    }
}

/// Where memory is nearly used up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Depletion {
    Kubepods { headroom: Bytes },
    Node { available: Bytes },
    Numa(NumaNode),
}

impl fmt::Display for Depletion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubepods { headroom } => write!(f, "{headroom} is left under the kubepods limit"),
            Self::Node { available } => write!(f, "{available} is available"),
            Self::Numa(node) => f.write_str(&node.describe()),
        }
    }
}

/// A pod whose memory is growing past its request.
#[derive(Clone, Debug, PartialEq)]
pub struct Leak {
    /// The pod, as `namespace/name`.
    pub pod: String,
    pub held: Bytes,
    pub request: Bytes,
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, held, request } = self;
        write!(
            f,
            "{pod} has grown to {held}, past its request of {request}"
        )
    }
}

/// A node's load beside a `BalancePolicy`'s thresholds, both as shares of the real allocatable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadSummary {
    pub load: PerResource<f64>,
    pub threshold: PerResource<Share>,
}

/// Prints as "cpu 81% (threshold 70%), memory 40% (threshold 85%)".
impl fmt::Display for LoadSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = Resource::ALL.map(|resource| {
            let percent = 100.0 * self.load[resource];
            let threshold = self.threshold[resource];
            format!("{resource} {percent:.0}% (threshold {threshold})")
        });
        f.write_str(&parts.join(", "))
    }
}
