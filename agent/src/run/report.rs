//! The agent's account of itself, which `/status` serves and the metrics are drawn from.

use std::{collections::HashMap, ops::Deref};

use serde::{Deserialize, Serialize};

use crate::{
    act::{Enforcer, Recorder},
    decide::{Governor, Status},
    model::{Bytes, Moment, PodUid, Qos},
    sense::{PodTotals, Sensor},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Report {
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

impl Deref for Report {
    type Target = Status;
    fn deref(&self) -> &Status {
        &self.status
    }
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
    pub(super) fn brief(&self) -> Self {
        Self {
            pods: Vec::new(),
            ..self.clone()
        }
    }

    pub(super) fn of(
        governor: &Governor,
        (sensor, enforcer, recorder): (&Sensor, &Enforcer, &Recorder),
    ) -> Self {
        Self {
            status: governor.status(),
            cgroups: sensor.tree().to_string(),
            state_failure: recorder.failure(),
            systemd_failure: enforcer.systemd_failure(),
            kernel: sensor.node_totals().map(|totals| KernelReport {
                direct_stall_seconds: seconds(totals.direct_stall_ns),
                limit_stall_seconds: seconds(totals.limit_stall_ns),
                kubepods_stall_seconds: seconds(totals.kubepods_stall_ns),
                kswapd_wakeups: totals.kswapd_wakeups,
                oom_kills: totals.oom_kills,
                dropped_records: totals.dropped_records,
                dropped_updates: totals.dropped_updates,
                map_entries: sensor.map_entries,
            }),
            degraded: sensor.degraded.clone(),
            held_bytes: sensor.held_memory(),
            quota_writes: enforcer.quota_writes,
            cgroup_write_failures: enforcer.failures,
            pods: pods(governor, sensor),
            ..Self::default()
        }
    }
}

fn pods(governor: &Governor, sensor: &Sensor) -> Vec<PodReport> {
    let watched = governor
        .view()
        .into_iter()
        .flat_map(|view| view.pods.watched());
    let known: HashMap<_, _> = watched.map(|pod| (&pod.cgroup_uid, pod)).collect();
    let report = |totals: &PodTotals| {
        let pod = known
            .get(&totals.place.uid)
            .copied()
            .unwrap_or(&totals.stand_in);
        let cpu = totals.cpu.unwrap_or_default();
        PodReport {
            uid: totals.place.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            qos: totals.place.qos,
            cpu_seconds: totals.cpu.map(|cpu| seconds(cpu.runtime_ns)),
            throttled_seconds: totals.throttled.map(|time| time.as_secs_f64()),
            delay_seconds: seconds(cpu.delay_ns),
            waits: cpu.waits,
            direct_stall_seconds: seconds(totals.memory.direct_stall_ns),
            limit_stall_seconds: seconds(totals.memory.limit_stall_ns),
            oom_kills: totals.memory.oom_kills,
        }
    };
    sensor.pods().map(report).collect()
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}
