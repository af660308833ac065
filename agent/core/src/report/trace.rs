//! The JSON that an agent's `/why` page returns, and that `plimsoll why` reads.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{decide::CpuLimit, model::Qos};

/// The longest trace that a caller may ask for.
pub const MAX_TRACE_DURATION: Duration = Duration::from_secs(60);

/// The state of one requested trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TraceProgress {
    Tracing,
    Done(Box<WaitTrace>),
    /// The trace was refused or cut short, for the reason in the message.
    Failed(String),
}

/// How long one pod waited during a trace, and for what.
///
/// Each share is a fraction of the pod's whole wait, which is `wait_seconds + reclaim_seconds`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WaitTrace {
    /// The traced pod, as `namespace/name`.
    pub pod: String,
    /// How long the trace lasted.
    pub seconds: f64,
    /// The CPU time that the pod used, if its cgroup could be read.
    pub cpu_seconds: Option<f64>,
    /// The time spent waiting for a CPU, added up over the pod's threads.
    pub wait_seconds: f64,
    /// The time spent in direct memory reclaim.
    pub reclaim_seconds: f64,
    /// The part of `reclaim_seconds` that was due to the node's shortage, and not to a memory
    /// limit.
    pub node_reclaim_seconds: f64,
    pub cpu_limit: Option<CpuLimit>,
    /// The other pods that had the CPU while this one waited, largest share first.
    pub behind: Vec<PodShare>,
    /// The processes outside all pods that had the CPU, largest share first.
    pub host: Vec<ProcessShare>,
    /// The share in which the pod's own threads had the CPU.
    pub own_threads_share: f64,
    /// The share in which the pod was throttled by its own CPU limit, or by a container's.
    pub own_limit_share: f64,
    /// The share in which it was throttled by a cgroup above it, as by the best-effort quota.
    pub best_effort_quota_share: f64,
    /// The share in which an idle CPU had to wake up.
    pub idle_share: f64,
    pub reclaim_share: f64,
}

/// The share of a traced pod's wait that another pod caused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodShare {
    pub pod: String,
    /// The class is `None` for a pod whose cgroup was not found.
    pub qos: Option<Qos>,
    /// The pod is a DaemonSet's or is static.
    #[serde(default)]
    pub per_node: bool,
    pub share: f64,
}

/// The share of a traced pod's wait that the host's processes of one name caused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessShare {
    pub process: String,
    pub share: f64,
}
