//! The agent's metrics.

use anyhow::Result;
use prometheus::{IntCounter, Registry};

use super::{PodReport, Report};
use crate::{
    decide::Cause,
    model::{Amount, Millicores, Resource, Taint},
    serve::{Page, http::Response},
};

/// The most pods that get series of their own.
const MAX_PODS: usize = 1200;

#[derive(Clone)]
pub struct Metrics {
    pub registry: Registry,
    pub node_write_failures: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let node_write_failures =
            IntCounter::new("plimsoll_node_write_failures_total", "Failed updates of the Node.")?;
        let registry = Registry::new();
        registry.register(Box::new(node_write_failures.clone()))?;
        Ok(Self { registry, node_write_failures })
    }

    pub fn page(&self, report: &Report) -> Response {
        let mut page = Page::new(&self.registry);
        for add in [agent, usage, size, kernel, pods] {
            add(&mut page, report);
        }
        page.response()
    }
}

fn agent(page: &mut Page, report: &Report) {
    page.flag(
        "plimsoll_sensor_ebpf",
        "Whether readings come from eBPF, not from cgroup files.",
        report.kernel.is_some(),
    );
    page.flag("plimsoll_paused", "Whether the node is paused.", report.paused);
    page.flag(
        "plimsoll_rival_active",
        "Whether another amplifier or throttler runs here.",
        report.other_agent.is_some(),
    );
    page.flag(
        "plimsoll_admission_working",
        "Whether the amplified size reaches the Node.",
        report.admitted,
    );
    page.flag(
        "plimsoll_besteffort_leftover",
        "Whether the best-effort cgroup holds a quota or idle class that the agent did not set.",
        report.leftover.is_some(),
    );
    page.series(
        "plimsoll_evictions_halted",
        "Whether a rule has stopped evicting because it did not help.",
        Cause::PRESSURES.map(|cause| {
            (vec![("reason", cause.name())], Some(f64::from(report.halted.contains_key(&cause))))
        }),
    );
    page.one("plimsoll_policy_errors", "Errors in policies.", report.policy_errors.len() as f64);
    page.one("plimsoll_wakeups_total", "Wake-ups of the control loop.", report.wakeups as f64);
    page.one(
        "plimsoll_quota_writes_total",
        "Writes of the best-effort quota.",
        report.quota_writes as f64,
    );
    page.one(
        "plimsoll_cgroup_write_failures_total",
        "Failed cgroup writes.",
        report.cgroup_write_failures as f64,
    );
    for (name, help, taints) in [
        ("plimsoll_tainted", "Whether the agent wants this taint on the node.", &report.taints),
        (
            "plimsoll_observed_tainted",
            "Whether a policy in observe mode would set this taint.",
            &report.observed_taints,
        ),
    ] {
        let series =
            |taint: Taint| (vec![("taint", taint.key())], Some(f64::from(taints.contains(&taint))));
        page.series(name, help, Taint::ALL.map(series));
    }
}

fn usage(page: &mut Page, report: &Report) {
    let by_class = |online, best_effort| {
        [(vec![("class", "online")], online), (vec![("class", "besteffort")], best_effort)]
    };
    let (used, cores) = (report.usage, |cpu: Option<Millicores>| cpu.map(Millicores::cores));
    page.series(
        "plimsoll_cpu_usage_cores",
        "CPU used in the last second.",
        by_class(cores(used.online_cpu), cores(used.best_effort_cpu)),
    );
    let memory = by_class(
        used.online_memory.map(Amount::as_f64),
        used.best_effort_memory.map(Amount::as_f64),
    );
    page.series(
        "plimsoll_memory_working_set_bytes",
        "Memory in use, without cache that can be dropped.",
        memory,
    );
    page.one(
        "plimsoll_online_delay_seconds",
        "The online pods' mean wait for a CPU.",
        report.online_delay_seconds,
    );
    page.one(
        "plimsoll_besteffort_quota_cores",
        "The best-effort quota, also if only observed.",
        cores(report.best_effort_quota_millis),
    );
    page.one(
        "plimsoll_latency_guard_cores",
        "The latency guard's cap, while it is tightened.",
        cores(report.latency_guard_millis),
    );
}

fn size(page: &mut Page, report: &Report) {
    let sizes = [("real", report.real), ("published", report.published)];
    let by_kind = |resource, unit: f64| {
        sizes.map(|(kind, size)| {
            (vec![("kind", kind)], size.map(|size| size.allocatable.get(resource) / unit))
        })
    };
    page.series("plimsoll_allocatable_cores", "Allocatable CPU.", by_kind(Resource::Cpu, 1000.0));
    page.series(
        "plimsoll_allocatable_bytes",
        "Allocatable memory.",
        by_kind(Resource::Memory, 1.0),
    );
    page.one(
        "plimsoll_batch_cores",
        "Advertised batch CPU.",
        report.batch.cpu.map(|millis| Millicores(millis).cores()),
    );
    page.one(
        "plimsoll_batch_bytes",
        "Advertised batch memory.",
        report.batch.memory.map(|bytes| bytes as f64),
    );

    let Some(breakdown) = &report.amplification else { return };
    let ratios =
        Resource::ALL.map(|each| (vec![("resource", each.name())], Some(breakdown.ratio[each].0)));
    page.series(
        "plimsoll_amplification_ratio",
        "The ratio in force, also if only observed.",
        ratios,
    );
    for each in Resource::ALL {
        for (source, help, ratio) in [
            ("realtime", "The ratio that present use allows.", breakdown.realtime_ratio(each)),
            (
                "predict",
                "The ratio that the predicted peak allows.",
                breakdown.predicted_ratio(each),
            ),
        ] {
            let series = (vec![("node", report.node.as_str())], ratio.map(|ratio| ratio.0));
            page.series(&format!("noc_{source}_{each}_overcommit_ratio"), help, [series]);
        }
    }
    let peak = |each| breakdown.predicted[each].map(|prediction| prediction.formula.usage);
    let help = "The pods' predicted peak in the next day.";
    page.one(
        "plimsoll_predicted_peak_cores",
        help,
        peak(Resource::Cpu).map(|millis| millis / 1000.0),
    );
    page.one("plimsoll_predicted_peak_bytes", help, peak(Resource::Memory));
    page.one(
        "plimsoll_workloads_without_history",
        "Workloads that lack a day of history.",
        report.unknown_workloads.len() as f64,
    );
}

fn kernel(page: &mut Page, report: &Report) {
    let Some(kernel) = &report.kernel else { return };
    let stalls = [("node", kernel.direct_stall_seconds), ("limit", kernel.limit_stall_seconds)];
    let stalls = stalls.map(|(cause, seconds)| (vec![("cause", cause)], Some(seconds)));
    page.series(
        "plimsoll_reclaim_stall_seconds_total",
        "Time that tasks spent in reclaim.",
        stalls,
    );
    page.one("plimsoll_kswapd_wakeups_total", "Wake-ups of kswapd.", kernel.kswapd_wakeups as f64);
    page.one("plimsoll_oom_kills_total", "OOM kills on the node.", kernel.oom_kills as f64);
    page.one(
        "plimsoll_ebpf_dropped_records_total",
        "Records lost to a full ring buffer.",
        kernel.dropped_records as f64,
    );
    page.one(
        "plimsoll_ebpf_dropped_updates_total",
        "Updates lost to a full map.",
        kernel.dropped_updates as f64,
    );
    page.one(
        "plimsoll_ebpf_map_entries",
        "Cgroups in the CPU map at its last sweep.",
        kernel.map_entries as f64,
    );
}

fn pods(page: &mut Page, report: &Report) {
    let mut add = |name, help, value: fn(&PodReport) -> Option<f64>| {
        let series = report.pods.iter().take(MAX_PODS).map(|pod| {
            (
                vec![
                    ("namespace", pod.namespace.as_str()),
                    ("pod", &pod.name),
                    ("uid", &pod.uid.0),
                ],
                value(pod),
            )
        });
        page.series(name, help, series);
    };
    add("plimsoll_pod_cpu_seconds_total", "CPU time.", |pod| pod.cpu_seconds);
    if report.kernel.is_some() {
        add("plimsoll_pod_run_queue_delay_seconds_total", "Time spent waiting for a CPU.", |pod| {
            Some(pod.delay_seconds)
        });
        add("plimsoll_pod_run_queue_waits_total", "Waits for a CPU.", |pod| Some(pod.waits as f64));
        add(
            "plimsoll_pod_node_stall_seconds_total",
            "Time in reclaim because the node was short.",
            |pod| Some(pod.direct_stall_seconds),
        );
        add(
            "plimsoll_pod_limit_stall_seconds_total",
            "Time in reclaim at a cgroup's limit.",
            |pod| Some(pod.limit_stall_seconds),
        );
        add("plimsoll_pod_oom_kills_total", "OOM kills.", |pod| Some(pod.oom_kills as f64));
    }
}
