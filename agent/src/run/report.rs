//! The agent's account of itself, which `/status` serves and the metrics are drawn from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{control::Control, view::PodList};
use crate::{
    act::Leftover,
    decide::{Cause, Trial, Usage, Workings},
    model::{Qos, Size, Workload},
    names::Taint,
    policy::NodePolicy,
    units::{Millicores, Moment, PerResource, PodUid},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// On the node's monotonic clock.
    pub at: Moment,
    pub ready: bool,
    pub node: String,
    /// Their layout, in words.
    pub cgroups: String,
    /// Why the state folder could not be written.
    pub state_failure: Option<String>,
    /// Why systemd could not be told of the latest change.
    pub systemd_failure: Option<String>,
    pub leftover: Option<Leftover>,
    /// The rules that evict no more because it did not help, and since when.
    pub halted: BTreeMap<Cause, Timestamp>,
    pub trial: Trial,
    pub real: Option<Size>,
    pub published: Option<Size>,
    /// False while admission does not publish the amplified size.
    pub admitted: bool,
    pub paused: bool,
    pub rival: Option<String>,
    pub policy: NodePolicy,
    pub policy_errors: Vec<String>,
    pub usage: Usage,
    pub online_delay_seconds: Option<f64>,
    /// Also where it is only observed.
    pub best_effort_quota_millis: Option<Millicores>,
    pub latency_guard_millis: Option<Millicores>,
    pub amplification: Option<Workings>,
    /// The workloads here that lack a day of history.
    pub unknown_workloads: BTreeSet<Workload>,
    pub batch: PerResource<Option<u64>>,
    pub taints: BTreeSet<Taint>,
    pub taint_reasons: BTreeMap<Taint, String>,
    pub observed_taints: BTreeSet<Taint>,
    /// Absent when cgroup files are read instead of eBPF.
    pub kernel: Option<KernelReport>,
    /// Why eBPF could not load.
    pub degraded: Option<String>,
    pub wakeups: u64,
    pub quota_writes: u64,
    pub cgroup_write_failures: u64,
    pub pods: Vec<PodReport>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KernelReport {
    pub direct_stall_seconds: f64,
    pub limit_stall_seconds: f64,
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
    pub delay_seconds: f64,
    pub waits: u64,
    pub direct_stall_seconds: f64,
    pub limit_stall_seconds: f64,
    pub oom_kills: u64,
}

impl Report {
    pub(super) fn of(control: &Control, at: Moment) -> Self {
        let view = control.view.as_deref();
        let node = view.map(|view| &view.node);
        let decisions = &control.reviewer.decisions;
        Self {
            at,
            ready: !control.lost && view.is_some_and(|view| view.pods != PodList::Unknown),
            node: node.map(|node| node.name.clone()).unwrap_or_default(),
            cgroups: control.sensor.tree().to_string(),
            state_failure: control.recorder.failure(),
            systemd_failure: control.enforcer.systemd_failure(),
            leftover: control.leftover,
            halted: control.reviewer.halted.clone(),
            trial: control.reviewer.decider.trial,
            real: node.map(|node| node.real),
            published: node.map(|node| node.status),
            admitted: node.is_none_or(|node| node.is_as_published()),
            paused: node.is_some_and(|node| node.paused()),
            rival: control.rival.clone(),
            policy: control.policy.clone(),
            policy_errors: view.map(|view| view.rules.errors.clone()).unwrap_or_default(),
            usage: control.usage,
            online_delay_seconds: control.delay.map(|delay| delay.as_secs_f64()),
            best_effort_quota_millis: control.quota.quota.limit(),
            latency_guard_millis: control.quota.guard,
            amplification: decisions.amplification.clone(),
            unknown_workloads: control
                .reviewer
                .decider
                .predictor
                .unknown()
                .filter(|_| decisions.amplification.is_some())
                .cloned()
                .collect(),
            batch: node.and_then(|node| node.batch).unwrap_or_default(),
            taints: decisions.node.taints.clone(),
            taint_reasons: control.reviewer.decider.taints.reasons(),
            observed_taints: decisions.observed_taints.clone(),
            kernel: control.sensor.node_totals().map(|totals| KernelReport {
                direct_stall_seconds: seconds(totals.direct_stall_ns),
                limit_stall_seconds: seconds(totals.limit_stall_ns),
                kswapd_wakeups: totals.kswapd_wakeups,
                oom_kills: totals.oom_kills,
                dropped_records: totals.dropped_records,
                dropped_updates: totals.dropped_updates,
                map_entries: control.sensor.map_entries,
            }),
            degraded: control.sensor.degraded.clone(),
            wakeups: control.wakeups,
            quota_writes: control.enforcer.quota_writes,
            cgroup_write_failures: control.enforcer.failures,
            pods: pods(control),
        }
    }
}

fn pods(control: &Control) -> Vec<PodReport> {
    let watched = control.view.iter().flat_map(|view| view.pods.watched());
    let known: HashMap<_, _> = watched.map(|pod| (&pod.cgroup_uid, pod)).collect();
    let report = |totals: &crate::sense::PodTotals| {
        let pod = known.get(&totals.place.uid).copied().unwrap_or(&totals.stand_in);
        let cpu = totals.cpu.unwrap_or_default();
        PodReport {
            uid: totals.place.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            qos: totals.place.qos,
            cpu_seconds: totals.cpu.map(|cpu| seconds(cpu.runtime_ns)),
            delay_seconds: seconds(cpu.delay_ns),
            waits: cpu.waits,
            direct_stall_seconds: seconds(totals.memory.direct_stall_ns),
            limit_stall_seconds: seconds(totals.memory.limit_stall_ns),
            oom_kills: totals.memory.oom_kills,
        }
    };
    control.sensor.pods().map(report).collect()
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}
