//! Metrics about pods: how many each feature affects, and a set of counters for each pod.

use plimsoll_core::{
    model::Qos,
    report::{AgentReport, PodReport},
};
use plimsoll_runtime::serve::MetricsPage;
use prometheus::{CounterVec, Opts, Result};

/// The most pods that get series of their own.
const MAX_PODS: usize = 1200;

/// A counter that has one series for each pod.
struct PodCounter {
    name: &'static str,
    help: &'static str,
    /// Returns a pod's total, or `None` if it is unknown.
    total: fn(&PodReport) -> Option<f64>,
}

/// The counters that the agent has with or without eBPF.
const BASIC_COUNTERS: [PodCounter; 2] = [
    PodCounter {
        name: "plimsoll_pod_cpu_seconds_total",
        help: "CPU time.",
        total: |pod| pod.cpu_seconds,
    },
    PodCounter {
        name: "plimsoll_pod_throttled_seconds_total",
        help: "Time stopped by its own CPU limits.",
        total: |pod| pod.throttled_seconds,
    },
];

/// The counters that only the eBPF programs provide.
const EBPF_COUNTERS: [PodCounter; 6] = [
    PodCounter {
        name: "plimsoll_pod_run_queue_delay_seconds_total",
        help: "Time spent waiting for a CPU.",
        total: |pod| Some(pod.delay_seconds),
    },
    PodCounter {
        name: "plimsoll_pod_run_queue_waits_total",
        help: "Waits for a CPU.",
        total: |pod| Some(pod.waits as f64),
    },
    PodCounter {
        name: "plimsoll_pod_run_queue_long_waits_total",
        help: "An online pod's waits for a CPU that were longer than the latency guard's target.",
        total: |pod| (pod.qos != Qos::BestEffort).then_some(pod.long_waits as f64),
    },
    PodCounter {
        name: "plimsoll_pod_node_stall_seconds_total",
        help: "Time in reclaim because the node was short.",
        total: |pod| Some(pod.direct_stall_seconds),
    },
    PodCounter {
        name: "plimsoll_pod_limit_stall_seconds_total",
        help: "Time in reclaim at a cgroup's limit.",
        total: |pod| Some(pod.limit_stall_seconds),
    },
    PodCounter {
        name: "plimsoll_pod_oom_kills_total",
        help: "OOM kills.",
        total: |pod| Some(pod.oom_kills as f64),
    },
];

/// Adds the metrics of the features that act on single pods, such as CPU burst.
pub(super) fn add_protection(page: &mut MetricsPage, report: &AgentReport) -> Result<()> {
    let pods = &report.status.pod_features;

    page.gauge_by(
        "plimsoll_burst_pods",
        "Pods that ask for a CPU burst, and those that have one.",
        "state",
        &[
            ("asked", Some(pods.burst_asked as f64)),
            ("given", Some(pods.bursting as f64)),
        ],
    )?;
    page.counter(
        "plimsoll_besteffort_reclaimed_bytes_total",
        "Best-effort cache that the agent has reclaimed.",
        report.reclaimed_bytes.0 as f64,
    )?;
    page.gauge_by(
        "plimsoll_batch_converted_pods",
        "Pods whose requests became batch resources, or would have.",
        "mode",
        &[
            ("live", Some(pods.converted as f64)),
            ("observed", Some(pods.conversion_observed as f64)),
        ],
    )?;
    page.gauge(
        "plimsoll_starving_pods",
        "Batch pods that get too little CPU.",
        pods.starving.len() as f64,
    )?;
    page.gauge(
        "plimsoll_slow_pods",
        "Online pods whose waits for a CPU stay long.",
        pods.slow.len() as f64,
    )
}

pub(super) fn add_per_pod_counters(page: &mut MetricsPage, report: &AgentReport) -> Result<()> {
    for counter in &BASIC_COUNTERS {
        add_pod_counter(page, counter, &report.pods)?;
    }

    // Without eBPF, these totals are zero in the report although they are unknown.
    if report.kernel.is_some() {
        for counter in &EBPF_COUNTERS {
            add_pod_counter(page, counter, &report.pods)?;
        }
    }
    Ok(())
}

fn add_pod_counter(page: &mut MetricsPage, counter: &PodCounter, pods: &[PodReport]) -> Result<()> {
    let options = Opts::new(counter.name, counter.help);
    let by_pod = CounterVec::new(options, &["namespace", "pod", "uid"])?;

    for pod in pods.iter().take(MAX_PODS) {
        if let Some(total) = (counter.total)(pod) {
            let labels = [&pod.namespace, &pod.name, &pod.uid.0];
            by_pod.get_metric_with_label_values(&labels)?.inc_by(total);
        }
    }
    page.add(Box::new(by_pod))
}
