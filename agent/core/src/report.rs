//! The agent's account of itself, which `/status` serves and the metrics are drawn from.

use serde::{Deserialize, Serialize};

use crate::{
    decide::Status,
    model::{Bytes, Moment, PodUid, Qos},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// On the node's monotonic clock.
    pub at: Moment,
    #[serde(flatten)]
    pub status: Status,
    /// Their layout, in words.
    pub cgroups: String,
    /// Why the state folder could not be written.
    pub state_failure: Option<String>,
    /// Why systemd could not be told of the latest change.
    pub systemd_failure: Option<String>,
    /// Absent when cgroup files are read instead of eBPF.
    pub kernel: Option<KernelReport>,
    /// Why eBPF could not load.
    pub degraded: Option<String>,
    /// What pods hold that the kernel cannot drop. Read only under a rule for memory.
    pub held_bytes: Option<Bytes>,
    pub wakeups: u64,
    pub quota_writes: u64,
    pub cgroup_write_failures: u64,
    pub reclaimed_bytes: Bytes,
    pub pods: Vec<PodReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelReport {
    pub direct_stall_seconds: f64,
    pub limit_stall_seconds: f64,
    pub kubepods_stall_seconds: f64,
    pub kswapd_wakeups: u64,
    pub oom_kills: u64,
    pub dropped_records: u64,
    pub dropped_updates: u64,
    pub map_entries: usize,
}

/// Totals since the agent or the pod started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodReport {
    pub uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub qos: Qos,
    pub cpu_seconds: Option<f64>,
    pub throttled_seconds: Option<f64>,
    pub delay_seconds: f64,
    pub waits: u64,
    pub direct_stall_seconds: f64,
    pub limit_stall_seconds: f64,
    pub oom_kills: u64,
}

impl PodReport {
    /// A standalone agent knows only the UID.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
            .trim_start_matches('/')
            .into()
    }
}

impl Report {
    /// Without the pods, for those who ask many nodes.
    pub fn brief(&self) -> Self {
        Self {
            at: self.at,
            status: self.status.clone(),
            cgroups: self.cgroups.clone(),
            state_failure: self.state_failure.clone(),
            systemd_failure: self.systemd_failure.clone(),
            kernel: self.kernel.clone(),
            degraded: self.degraded.clone(),
            held_bytes: self.held_bytes,
            wakeups: self.wakeups,
            quota_writes: self.quota_writes,
            cgroup_write_failures: self.cgroup_write_failures,
            reclaimed_bytes: self.reclaimed_bytes,
            pods: Vec::new(),
        }
    }
}
