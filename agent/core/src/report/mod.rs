//! The state of a node's agent, as it serves it at `/status`, and the formats of its journal and
//! its traces.
//!
//! The agent's metrics are derived from the same report, and the commands and the controller read
//! it back. They may meet an agent of another version, so a missing field takes its default.

mod journal_entry;
mod trace;

use serde::{Deserialize, Serialize};

pub use self::{
    journal_entry::JournalEntry,
    trace::{MAX_TRACE_DURATION, PodShare, ProcessShare, TraceProgress, WaitTrace},
};
use crate::{
    decide::GovernorStatus,
    model::{Bytes, Moment, PodUid, Qos},
};

/// A known reason for which a kernel cannot run the eBPF programs. Each has a fix of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum EbpfObstacle {
    #[error("the kernel's lockdown=confidentiality forbids reading its memory")]
    Lockdown,
    #[error(
        "on a PREEMPT_RT kernel before Linux 6.12, the programs' ring buffers could hang the node"
    )]
    OldRealTimeKernel,
}

/// The agent's decisions, with the health and the counters of the parts that carry them out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentReport {
    /// When the report was made, on the node's monotonic clock.
    pub at: Moment,
    #[serde(flatten)]
    pub status: GovernorStatus,
    /// A description of the node's cgroup layout.
    pub cgroups: String,
    /// Why the state folder could not be written.
    pub state_failure: Option<String>,
    /// Why the latest change could not be sent to systemd.
    pub systemd_failure: Option<String>,
    /// The eBPF programs' counters, or `None` if the agent reads cgroup files instead.
    pub kernel: Option<KernelReport>,
    /// Why eBPF could not load.
    pub degraded: Option<String>,
    /// Why the eBPF programs do not load, if the cause is a known one.
    pub ebpf_obstacle: Option<EbpfObstacle>,
    /// The pods' memory that the kernel cannot reclaim. It is read only under a rule for memory.
    pub held_bytes: Option<Bytes>,
    pub wakeups: u64,
    pub quota_writes: u64,
    pub cgroup_write_failures: u64,
    pub reclaimed_bytes: Bytes,
    pub pods: Vec<PodReport>,
}

impl AgentReport {
    /// Copies everything but the list of pods, for clients that ask many nodes.
    pub fn without_pods(&self) -> Self {
        Self {
            at: self.at,
            status: self.status.clone(),
            cgroups: self.cgroups.clone(),
            state_failure: self.state_failure.clone(),
            systemd_failure: self.systemd_failure.clone(),
            kernel: self.kernel.clone(),
            degraded: self.degraded.clone(),
            ebpf_obstacle: self.ebpf_obstacle,
            held_bytes: self.held_bytes,
            wakeups: self.wakeups,
            quota_writes: self.quota_writes,
            cgroup_write_failures: self.cgroup_write_failures,
            reclaimed_bytes: self.reclaimed_bytes,
            pods: Vec::new(),
        }
    }
}

/// The node-wide counters of the eBPF programs. A stall is time that a task spends reclaiming
/// memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelReport {
    /// Stalls because the node was short of memory.
    pub direct_stall_seconds: f64,
    /// Stalls at a cgroup's memory limit.
    pub limit_stall_seconds: f64,
    /// Stalls at the memory limit of the kubepods cgroup, which holds all pods.
    pub kubepods_stall_seconds: f64,
    pub kswapd_wakeups: u64,
    pub oom_kills: u64,
    pub dropped_records: u64,
    pub dropped_updates: u64,
    pub map_entries: usize,
}

/// A pod's totals since the agent or the pod started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodReport {
    pub uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub qos: Qos,
    /// The pod is a DaemonSet's or is static, so it cannot move to another node.
    pub per_node: bool,
    /// The pod's working set. It is read only when `/status` is asked for.
    pub memory_bytes: Option<Bytes>,
    pub cpu_seconds: Option<f64>,
    pub throttled_seconds: Option<f64>,
    /// The time that the pod's tasks have waited for a CPU.
    pub delay_seconds: f64,
    /// How often they have waited.
    pub waits: u64,
    /// How many of those waits were longer than the latency guard's target.
    pub long_waits: u64,
    pub direct_stall_seconds: f64,
    pub limit_stall_seconds: f64,
    pub oom_kills: u64,
}

impl PodReport {
    /// Returns `namespace/name`. A standalone agent knows only the pod's UID, so there the
    /// namespace is empty and is left out.
    pub fn full_name(&self) -> String {
        let full_name = format!("{}/{}", self.namespace, self.name);
        full_name.trim_start_matches('/').to_owned()
    }
}
