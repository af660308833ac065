//! Collects the [`AgentReport`], which `/status` serves and the metrics are drawn from.
//!
//! The control thread builds one each second, so that serving a request never touches its state.

use std::collections::HashMap;

use plimsoll_core::{
    decide::Governor,
    model::Pod,
    report::{AgentReport, KernelReport, PodReport},
};
use plimsoll_node::sense::{PodTotals, Sensor};

use crate::driver::{CgroupHandles, NodeDriver};

const NANOS_PER_SECOND: f64 = 1e9;

/// Collects all but the time and the count of wake-ups, which the control loop adds.
pub(crate) fn collect(governor: &Governor, driver: &NodeDriver) -> AgentReport {
    let CgroupHandles {
        sensor,
        enforcer,
        bursts,
    } = &driver.cgroups;

    AgentReport {
        status: governor.status(),
        cgroups: sensor.tree().to_string(),
        state_failure: driver.recorder.failure(),
        systemd_failure: enforcer.systemd_failure(),
        kernel: kernel_report(sensor),
        degraded: sensor.degraded.clone(),
        ebpf_obstacle: sensor.ebpf_obstacle,
        held_bytes: sensor.held_memory(),
        quota_writes: enforcer.quota_writes(),
        cgroup_write_failures: enforcer.write_failures() + bursts.write_failures(),
        reclaimed_bytes: driver.reclaimer.reclaimed(),
        pods: pod_reports(governor, sensor),
        ..AgentReport::default()
    }
}

/// Returns the totals of the eBPF programs, unless cgroup files are read in their place.
fn kernel_report(sensor: &Sensor) -> Option<KernelReport> {
    let totals = sensor.node_totals()?;

    Some(KernelReport {
        direct_stall_seconds: seconds(totals.direct_stall_ns),
        limit_stall_seconds: seconds(totals.limit_stall_ns),
        kubepods_stall_seconds: seconds(totals.kubepods_stall_ns),
        kswapd_wakeups: totals.kswapd_wakeups,
        oom_kills: totals.oom_kills,
        dropped_records: totals.dropped_records,
        dropped_updates: totals.dropped_updates,
        map_entries: sensor.map_entries,
    })
}

/// Reports on each pod cgroup. The pod's name comes from the watch, where that has shown it.
fn pod_reports(governor: &Governor, sensor: &Sensor) -> Vec<PodReport> {
    let watched = governor.view().map(|view| view.pods.watched());
    let by_cgroup_uid: HashMap<_, _> = watched
        .unwrap_or_default()
        .iter()
        .map(|pod| (&pod.cgroup_uid, pod))
        .collect();

    let mut reports = Vec::new();
    for totals in sensor.pods() {
        let watched_pod = by_cgroup_uid.get(&totals.place.uid).copied();
        reports.push(pod_report(watched_pod.unwrap_or(&totals.stand_in), totals));
    }
    reports
}

fn pod_report(pod: &Pod, totals: &PodTotals) -> PodReport {
    let cpu = totals.cpu.unwrap_or_default();

    PodReport {
        uid: totals.place.uid.clone(),
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        qos: totals.place.qos,
        per_node: pod.is_per_node(),
        memory_bytes: None,
        cpu_seconds: totals.cpu.map(|cpu| seconds(cpu.runtime_ns)),
        throttled_seconds: totals.throttled.map(|time| time.as_secs_f64()),
        delay_seconds: seconds(cpu.delay_ns),
        waits: cpu.waits,
        long_waits: cpu.long_waits,
        direct_stall_seconds: seconds(totals.memory.direct_stall_ns),
        limit_stall_seconds: seconds(totals.memory.limit_stall_ns),
        oom_kills: totals.memory.oom_kills,
    }
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / NANOS_PER_SECOND
}
