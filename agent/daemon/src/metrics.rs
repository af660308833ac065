//! The agent's metrics.

use std::collections::BTreeSet;

use anyhow::Result;
use prometheus::{IntCounter, Registry};

use plimsoll_core::report::{AgentReport, PodReport};
use plimsoll_core::{
    decide::{EvictionCause, Heat},
    model::{Amount, Millicores, Resource, Resources, Taint},
};
use plimsoll_runtime::serve::{Labels, Page, http::Response};

/// The most pods that get series of their own.
const MAX_PODS: usize = 1200;

/// Adds to a page each metric of a table: its kind, name and help, and its value.
macro_rules! table {
    ($page:ident: $($kind:ident $name:literal $help:literal = $value:expr;)*) => {
        $($page.$kind($name, $help, $value);)*
    };
}

#[derive(Clone)]
pub struct Metrics {
    pub registry: Registry,
    pub node_write_failures: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let node_write_failures = IntCounter::new(
            "plimsoll_node_write_failures_total",
            "Failed updates of the Node.",
        )?;
        let registry = Registry::new();
        registry.register(Box::new(node_write_failures.clone()))?;
        Ok(Self {
            registry,
            node_write_failures,
        })
    }

    pub fn page(&self, report: &AgentReport, traces: u64) -> Response {
        let mut page = Page::new(&self.registry);
        page.count("plimsoll_traces_total", "Traces of a pod's waits.", traces);
        for add in [agent, usage, size, protection, kernel, pods] {
            add(&mut page, report);
        }
        page.response()
    }
}

/// Series that differ in one label.
fn by<'a, const N: usize>(
    label: &'static str,
    values: [(&'a str, Option<f64>); N],
) -> [(Labels<'a>, Option<f64>); N] {
    values.map(|(name, value)| (vec![(label, name)], value))
}

fn agent(page: &mut Page, it: &AgentReport) {
    let halted = |cause: EvictionCause| {
        (
            cause.name(),
            Some(it.status.halted.contains_key(&cause).into()),
        )
    };
    let waits = |cause: EvictionCause| {
        (
            cause.name(),
            Some(
                it.status
                    .waiting
                    .as_ref()
                    .is_some_and(|it| it.cause == cause)
                    .into(),
            ),
        )
    };
    let among = |taints: &BTreeSet<_>| {
        by(
            "taint",
            Taint::ALL.map(|taint| (taint.key(), Some(taints.contains(&taint).into()))),
        )
    };
    table! { page:
        flag "plimsoll_sensor_ebpf" "Whether readings come from eBPF, not from cgroup files."
            = it.kernel.is_some();
        flag "plimsoll_paused" "Whether the node is paused." = it.status.paused;
        flag "plimsoll_rival_active" "Whether another amplifier or throttler runs here."
            = it.status.other_agent.is_some();
        flag "plimsoll_admission_working" "Whether the amplified size reaches the Node."
            = it.status.admitted;
        flag "plimsoll_besteffort_leftover"
            "Whether the best-effort cgroup holds a quota or idle class that the agent did not set."
            = it.status.leftover.is_some();
        flag "plimsoll_besteffort_quota_ineffective"
            "Whether the kernel does not hold best-effort pods to their quota."
            = it.status.quota_failure.is_some();
        series "plimsoll_evictions_halted"
            "Whether a rule has stopped evicting because it did not help."
            = by("reason", EvictionCause::PRESSURES.map(halted));
        series "plimsoll_eviction_waiting" "Whether an eviction waits for the cluster's budget."
            = by("reason", EvictionCause::PRESSURES.map(waits));
        count "plimsoll_policy_errors" "Errors in policies." = it.status.policy_errors.len() as u64;
        count "plimsoll_wakeups_total" "Wake-ups of the control loop." = it.wakeups;
        count "plimsoll_quota_writes_total" "Writes of the best-effort quota." = it.quota_writes;
        count "plimsoll_cgroup_write_failures_total" "Failed cgroup writes."
            = it.cgroup_write_failures;
        series "plimsoll_tainted" "Whether the agent wants this taint on the node."
            = among(&it.status.taints);
        series "plimsoll_observed_tainted" "Whether a policy in observe mode would set this taint."
            = among(&it.status.observed_taints);
    }
}

fn usage(page: &mut Page, it: &AgentReport) {
    let classes = |[online, rest]: [_; 2]| by("class", [("online", online), ("besteffort", rest)]);
    let of_heat = |value: fn(&Heat, Resource) -> f64| {
        let series = |each: Resource| {
            (
                each.name(),
                it.status.heat.as_ref().map(|heat| value(heat, each)),
            )
        };
        by("resource", Resource::ALL.map(series))
    };
    let (used, cores) = (it.status.usage, |cpu: Option<Millicores>| {
        cpu.map(Millicores::cores)
    });
    table! { page:
        series "plimsoll_cpu_usage_cores" "CPU used in the last second."
            = classes([used.online_cpu, used.best_effort_cpu].map(cores));
        one "plimsoll_cpu_steal_cores" "CPU that the hypervisor took in the last 10 seconds."
            = cores(it.status.steal_millis);
        one "plimsoll_memory_held_bytes" "Pods' memory that the kernel cannot drop."
            = it.held_bytes.map(Amount::as_f64);
        series "plimsoll_memory_working_set_bytes"
            "Memory in use, without cache that can be dropped."
            = classes([used.online_memory, used.best_effort_memory].map(|it| Some(it?.as_f64())));
        one "plimsoll_online_delay_seconds" "The online pods' mean wait for a CPU."
            = it.status.online_delay_seconds;
        one "plimsoll_besteffort_quota_cores" "The best-effort quota, also if only observed."
            = cores(it.status.best_effort_quota_millis);
        one "plimsoll_latency_guard_cores" "The latency guard's cap, while it is tightened."
            = cores(it.status.latency_guard_millis);
        series "plimsoll_balance_load_ratio" "The smoothed load, over real allocatable."
            = of_heat(|heat, each| heat.share(each, Resources::default()));
        series "plimsoll_balance_line_ratio" "The load above which the node is busy."
            = of_heat(|heat, each| heat.line[each].0);
    }
}

fn size(page: &mut Page, it: &AgentReport) {
    let sizes = [("real", it.status.real), ("published", it.status.published)];
    let kinds = |each, unit: f64| {
        by(
            "kind",
            sizes.map(|(kind, size)| (kind, size.map(|it| it.allocatable.get(each) / unit))),
        )
    };
    table! { page:
        series "plimsoll_allocatable_cores" "Allocatable CPU." = kinds(Resource::Cpu, 1000.0);
        series "plimsoll_allocatable_bytes" "Allocatable memory." = kinds(Resource::Memory, 1.0);
        one "plimsoll_batch_cores" "Advertised batch CPU."
            = it.status.batch.cpu.map(|millis| Millicores(millis).cores());
        one "plimsoll_batch_bytes" "Advertised batch memory." = it.status.batch.memory.map(|it| it as f64);
    }
    let Some(breakdown) = &it.status.amplification else {
        return;
    };
    let peak = |each| breakdown.predicted[each].map(|prediction| prediction.formula.usage);
    table! { page:
        series "plimsoll_amplification_ratio" "The ratio in force, also if only observed."
            = by("resource", Resource::ALL.map(|it| (it.name(), Some(breakdown.ratio[it].0))));
        one "plimsoll_predicted_peak_cores" "The pods' predicted peak in the next day."
            = peak(Resource::Cpu).map(|millis| millis / 1000.0);
        one "plimsoll_predicted_peak_bytes" "The pods' predicted peak in the next day."
            = peak(Resource::Memory);
        count "plimsoll_workloads_without_history" "Workloads that lack a day of history."
            = it.status.unknown_workloads.len() as u64;
    }
    for each in Resource::ALL {
        for (source, basis, ratio) in [
            ("realtime", "present use", breakdown.realtime_ratio(each)),
            (
                "predict",
                "the predicted peak",
                breakdown.predicted_ratio(each),
            ),
        ] {
            let name = format!("noc_{source}_{each}_overcommit_ratio");
            let series = by("node", [(&it.status.node, ratio.map(|ratio| ratio.0))]);
            page.series(&name, &format!("The ratio that {basis} allows."), series);
        }
    }
}

fn protection(page: &mut Page, report: &AgentReport) {
    let it = &report.status.protected;
    let pods = |label, counts: [(&'static str, usize); 2]| {
        by(
            label,
            counts.map(|(name, count)| (name, Some(count as f64))),
        )
    };
    table! { page:
        series "plimsoll_burst_pods" "Pods that ask for a CPU burst, and those that have one."
            = pods("state", [("asked", it.burst_asked), ("given", it.bursting)]);
        count "plimsoll_besteffort_reclaimed_bytes_total" "Best-effort cache that the agent has reclaimed."
            = report.reclaimed_bytes.0;
        series "plimsoll_batch_converted_pods" "Pods whose requests became batch resources, or would have."
            = pods("mode", [("live", it.converted), ("observed", it.conversion_observed)]);
        count "plimsoll_starving_pods" "Batch pods that get too little CPU." = it.starving.len() as u64;
        count "plimsoll_slow_pods" "Online pods whose waits for a CPU stay long." = it.slow.len() as u64;
    }
}

fn kernel(page: &mut Page, report: &AgentReport) {
    let Some(it) = &report.kernel else { return };
    let stalls = [
        ("node", Some(it.direct_stall_seconds)),
        ("limit", Some(it.limit_stall_seconds)),
    ];
    table! { page:
        series "plimsoll_reclaim_stall_seconds_total" "Time that tasks spent in reclaim."
            = by("cause", stalls);
        one "plimsoll_kubepods_limit_stall_seconds_total"
            "Time in reclaim at the limit that all pods share."
            = Some(it.kubepods_stall_seconds);
        count "plimsoll_kswapd_wakeups_total" "Wake-ups of kswapd." = it.kswapd_wakeups;
        count "plimsoll_oom_kills_total" "OOM kills on the node." = it.oom_kills;
        count "plimsoll_ebpf_dropped_records_total" "Records lost to a full ring buffer."
            = it.dropped_records;
        count "plimsoll_ebpf_dropped_updates_total" "Updates lost to a full map."
            = it.dropped_updates;
        count "plimsoll_ebpf_map_entries" "Cgroups in the CPU map at its last sweep."
            = it.map_entries as u64;
    }
}

fn pods(page: &mut Page, report: &AgentReport) {
    let each = |value: fn(&PodReport) -> Option<f64>| {
        report.pods.iter().take(MAX_PODS).map(move |it| {
            (
                vec![
                    ("namespace", &*it.namespace),
                    ("pod", &it.name),
                    ("uid", &it.uid.0),
                ],
                value(it),
            )
        })
    };
    page.series(
        "plimsoll_pod_cpu_seconds_total",
        "CPU time.",
        each(|pod| pod.cpu_seconds),
    );
    let help = "Time stopped by its own CPU limits.";
    page.series(
        "plimsoll_pod_throttled_seconds_total",
        help,
        each(|pod| pod.throttled_seconds),
    );
    let Some(_) = report.kernel else { return };
    table! { page:
        series "plimsoll_pod_run_queue_delay_seconds_total" "Time spent waiting for a CPU."
            = each(|pod| Some(pod.delay_seconds));
        series "plimsoll_pod_run_queue_waits_total" "Waits for a CPU."
            = each(|pod| Some(pod.waits as f64));
        series "plimsoll_pod_node_stall_seconds_total" "Time in reclaim because the node was short."
            = each(|pod| Some(pod.direct_stall_seconds));
        series "plimsoll_pod_limit_stall_seconds_total" "Time in reclaim at a cgroup's limit."
            = each(|pod| Some(pod.limit_stall_seconds));
        series "plimsoll_pod_oom_kills_total" "OOM kills." = each(|pod| Some(pod.oom_kills as f64));
    }
}
