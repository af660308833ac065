//! Collects the agent's [`AgentReport`] from the parts of the control thread.

use std::collections::HashMap;

use plimsoll_core::{
    decide::Governor,
    report::{AgentReport, KernelReport, PodReport},
};
use plimsoll_node::{
    enforce::Enforcer,
    sense::{PodTotals, Sensor},
    state::Recorder,
};

pub(super) fn collect(
    governor: &Governor,
    (sensor, enforcer, recorder): (&Sensor, &Enforcer, &Recorder),
) -> AgentReport {
    AgentReport {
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
        quota_writes: enforcer.quota_writes(),
        cgroup_write_failures: enforcer.write_failures(),
        pods: pods(governor, sensor),
        ..AgentReport::default()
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
