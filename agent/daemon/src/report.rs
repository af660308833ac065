//! Collects the [`AgentReport`], which `/status` serves and the metrics are drawn from.
//!
//! The control thread updates it each second, so that serving a request never touches its state.

use std::{collections::HashMap, mem};

use plimsoll_core::{
    decide::Governor,
    model::Pod,
    report::{AgentReport, KernelReport, PodReport},
};
use plimsoll_node::sense::{PodTotals, Sensor};

use crate::driver::{CgroupHandles, NodeDriver};

const NANOS_PER_SECOND: f64 = 1e9;

/// Updates all but the time and the count of wake-ups, which the control loop adds.
pub(crate) fn update(report: &mut AgentReport, governor: &Governor, driver: &NodeDriver) {
    let CgroupHandles {
        sensor,
        enforcer,
        bursts,
    } = &driver.cgroups;

    let mut pods = mem::take(&mut report.pods);
    update_pod_reports(&mut pods, governor, sensor);

    *report = AgentReport {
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
        pods,
        ..AgentReport::default()
    };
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
///
/// The reports are overwritten where they are, which saves allocating every pod's names each second.
fn update_pod_reports(reports: &mut Vec<PodReport>, governor: &Governor, sensor: &Sensor) {
    let watched = governor.view().map(|view| view.pods.watched());
    let by_cgroup_uid: HashMap<_, _> = watched
        .unwrap_or_default()
        .iter()
        .map(|pod| (&pod.cgroup_uid, pod))
        .collect();

    reports.resize_with(sensor.pod_count(), PodReport::default);
    for (report, totals) in reports.iter_mut().zip(sensor.pods()) {
        let watched_pod = by_cgroup_uid.get(&totals.place.uid).copied();
        update_pod_report(report, watched_pod.unwrap_or(&totals.stand_in), totals);
    }
}

fn update_pod_report(report: &mut PodReport, pod: &Pod, totals: &PodTotals) {
    report.uid.0.clone_from(&totals.place.uid.0);
    report.namespace.clone_from(&pod.namespace);
    report.name.clone_from(&pod.name);

    let cpu = totals.cpu.unwrap_or_default();
    *report = PodReport {
        uid: mem::take(&mut report.uid),
        namespace: mem::take(&mut report.namespace),
        name: mem::take(&mut report.name),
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
    };
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / NANOS_PER_SECOND
}
