//! Turns a pod's trace into a conclusion, a bar chart and advice.
//!
//! A trace divides the time that the pod's threads waited, for a CPU or in memory reclaim, among
//! its causes. Every *share* here is a fraction of that whole wait. In the advice, *online* pods are
//! those that are not BestEffort.

use plimsoll_core::model::{Amount, Millicores, Qos, names};
use plimsoll_core::report::{PodShare, WaitTrace};
use serde::Serialize;

use crate::output::{join_paragraphs, wrapped};

/// Waiting is negligible up to this share of the trace's duration.
const NEGLIGIBLE_SHARE_OF_TRACE: f64 = 0.002;
/// Waiting is also negligible up to this share of the pod's own CPU time.
const NEGLIGIBLE_SHARE_OF_CPU_TIME: f64 = 0.02;

/// The width of a bar of 100%, in characters.
const BAR_WIDTH: usize = 30;
const MAX_BARS: usize = 8;
/// A smaller share would be shown as 0%, and gets no bar.
const MIN_CHARTED_SHARE: f64 = 0.005;

/// The conclusion that is drawn from a trace.
#[derive(Serialize)]
pub(super) struct WaitDiagnosis {
    #[serde(rename = "verdict")]
    summary: String,
    advice: String,
}

impl WaitDiagnosis {
    pub(super) fn of(trace: &WaitTrace) -> Self {
        let WaitTrace { pod, seconds, .. } = trace;
        let waited = trace.wait_seconds + trace.reclaim_seconds;
        let ran = trace.cpu_seconds.unwrap_or(0.0);
        let totals = format!("in {seconds:.1} s it ran {ran:.2} s and waited {waited:.2} s");

        // `idle_share` of the wait was for an idle CPU to wake up, which no change can shorten.
        let avoidable_wait = waited * (1.0 - trace.idle_share);
        let negligible_wait =
            (NEGLIGIBLE_SHARE_OF_TRACE * seconds).max(NEGLIGIBLE_SHARE_OF_CPU_TIME * ran);

        if avoidable_wait > negligible_wait
            && let Some(largest) = avoidable_waits(trace).into_iter().next()
        {
            let cause = largest.cause;
            let percent = 100.0 * largest.share;
            return Self {
                summary: format!(
                    "{pod} waits most for {cause}: {totals} ({percent:.0}% for this cause)."
                ),
                advice: largest.advice,
            };
        }

        let advice = "If it is slow, the cause is not this node's CPU or memory: look at its I/O, \
                      its locks and what it calls.";
        Self {
            summary: format!("{pod} is not waiting: {totals}."),
            advice: advice.into(),
        }
    }

    pub(super) fn lines(&self, trace: &WaitTrace) -> Vec<String> {
        join_paragraphs([
            wrapped(&self.summary, 0),
            bar_chart(trace),
            wrapped(&self.advice, 0),
        ])
    }
}

/// The part of a pod's waiting that has one cause.
struct WaitShare {
    share: f64,
    /// The words that complete "waits most for".
    cause: String,
    advice: String,
}

impl WaitShare {
    fn new(share: f64, cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            share,
            cause: cause.into(),
            advice: advice.into(),
        }
    }

    fn bar(&self) -> String {
        let length = (self.share.min(1.0) * BAR_WIDTH as f64).ceil() as usize;
        let bar = "█".repeat(length);
        let percent = 100.0 * self.share;
        format!("  {percent:>3.0}% {bar:BAR_WIDTH$} {}", self.cause)
    }
}

fn bar_chart(trace: &WaitTrace) -> Vec<String> {
    let mut waits = avoidable_waits(trace);
    waits.push(WaitShare::new(trace.idle_share, "an idle CPU to wake", ""));
    waits.retain(|wait| wait.share >= MIN_CHARTED_SHARE);
    sort_largest_first(&mut waits);

    waits.iter().take(MAX_BARS).map(WaitShare::bar).collect()
}

/// Lists the waits that some change could shorten, the largest first.
fn avoidable_waits(trace: &WaitTrace) -> Vec<WaitShare> {
    let mut waits = Vec::new();

    for neighbour in &trace.behind {
        waits.push(wait_for_pod(neighbour));
    }
    for host_process in &trace.host {
        let process = &host_process.process;
        let advice = format!(
            "See why {process} is busy on the node, and reserve CPU for it in kubelet's \
             systemReserved."
        );
        let cause = format!("the host's {process}");
        waits.push(WaitShare::new(host_process.share, cause, advice));
    }

    waits.push(wait_for_own_limit(trace));
    waits.push(WaitShare::new(
        trace.own_threads_share,
        "its own threads",
        "It has more busy threads than it gets CPUs: run fewer threads, or more replicas.",
    ));
    waits.push(WaitShare::new(
        trace.best_effort_quota_share,
        "the node's best-effort quota",
        "It is best-effort, and gets what online pods leave: give it a CPU request.",
    ));
    waits.push(wait_for_reclaim(trace));

    sort_largest_first(&mut waits);
    waits
}

fn sort_largest_first(waits: &mut [WaitShare]) {
    waits.sort_by(|left, right| right.share.total_cmp(&left.share));
}

fn wait_for_pod(neighbour: &PodShare) -> WaitShare {
    let PodShare { pod, share, .. } = neighbour;
    let curb = if neighbour.per_node {
        format!("give {pod} a CPU limit, since every node has such a pod")
    } else {
        format!("move {pod} or give it a CPU limit")
    };

    if neighbour.qos == Some(Qos::BestEffort) {
        let advice = format!(
            "Give this node a live ColocationPolicy, lower its thresholdPercent, or {curb}."
        );
        return WaitShare::new(*share, format!("the best-effort pod {pod}"), advice);
    }

    let advice = format!("Raise this pod's CPU request, which is its weight, or {curb}.");
    WaitShare::new(*share, format!("the pod {pod}"), advice)
}

fn wait_for_own_limit(trace: &WaitTrace) -> WaitShare {
    let cause = match trace.cpu_limit {
        Some(limit) => format!("its own CPU limit of {}", limit.millis),
        None => "its own CPU limit".into(),
    };

    let used = Millicores::from_f64(1000.0 * trace.cpu_seconds.unwrap_or(0.0) / trace.seconds);
    let burst_would_help = trace
        .cpu_limit
        .is_some_and(|limit| limit.burst_would_help(used));
    let advice = if burst_would_help {
        format!(
            "It uses only {used} on average, so turn on burst: annotate it {}: \"true\", under a \
             ColocationPolicy with `burst`. Or raise the limit.",
            names::CPU_BURST
        )
    } else {
        format!("It uses {used} on average, so raise the limit.")
    };

    WaitShare::new(trace.own_limit_share, cause, advice)
}

fn wait_for_reclaim(trace: &WaitTrace) -> WaitShare {
    let is_mostly_node_wide = trace.node_reclaim_seconds > trace.reclaim_seconds / 2.0;
    let advice = if is_mostly_node_wide {
        "The node is short of memory: lower its memory ratio, or turn on cacheFirst."
    } else {
        "Raise its memory limit. If the pod is below its own limit, the node's pods together have \
         reached the kubepods limit: turn on cacheFirst."
    };
    WaitShare::new(trace.reclaim_share, "memory reclaim", advice)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Diagnoses a trace of 10 seconds that has these fields, and looks for phrases in the text.
    #[track_caller]
    fn assert_diagnosis_says(mut trace: Value, phrases: [&str; 2]) {
        trace["pod"] = "a/web".into();
        trace["seconds"] = 10.into();
        let trace = serde_json::from_value(trace).unwrap();

        let text = WaitDiagnosis::of(&trace).lines(&trace).join(" ");

        for phrase in phrases {
            assert!(text.contains(phrase), "{phrase:?} in {text}");
        }
    }

    fn throttled_at_500m(cpu_seconds: f64) -> Value {
        json!({
            "waitSeconds": 2,
            "cpuSeconds": cpu_seconds,
            "ownLimitShare": 0.9,
            "cpuLimit": {"millis": 500, "bursts": false},
        })
    }

    fn busy_neighbour() -> Value {
        json!([{"pod": "b/etl", "qos": "Burstable", "share": 0.7}])
    }

    #[test]
    fn burst_is_advised_only_where_it_is_off_and_the_limit_is_mostly_unused() {
        let mostly_unused = throttled_at_500m(2.0);
        let mut already_bursting = throttled_at_500m(2.0);
        already_bursting["cpuLimit"]["bursts"] = true.into();
        let used_up = throttled_at_500m(4.9);

        assert_diagnosis_says(mostly_unused, ["own CPU limit of 500m", "turn on burst"]);
        assert_diagnosis_says(
            already_bursting,
            ["own CPU limit of 500m", "so raise the limit"],
        );
        assert_diagnosis_says(used_up, ["490m on average", "so raise the limit"]);
    }

    #[test]
    fn the_advice_follows_the_largest_share() {
        let behind_a_pod =
            json!({"waitSeconds": 1, "behind": busy_neighbour(), "ownLimitShare": 0.3});
        let in_reclaim = json!({"reclaimSeconds": 1, "nodeReclaimSeconds": 1, "reclaimShare": 1});

        assert_diagnosis_says(behind_a_pod, ["waits most for the pod b/etl", "move b/etl"]);
        assert_diagnosis_says(in_reclaim, ["memory reclaim", "node is short"]);
    }

    #[test]
    fn a_daemon_sets_pod_is_not_to_be_moved() {
        let mut neighbours = busy_neighbour();
        neighbours[0]["perNode"] = true.into();
        let trace = json!({"waitSeconds": 1, "behind": neighbours});

        assert_diagnosis_says(trace, ["the pod b/etl", "or give b/etl a CPU limit"]);
    }

    #[test]
    fn a_short_or_unavoidable_wait_is_not_blamed() {
        let short = json!({"waitSeconds": 0.1, "cpuSeconds": 9, "behind": busy_neighbour()});
        let unavoidable = json!({"waitSeconds": 1, "idleShare": 0.99});

        assert_diagnosis_says(short, ["is not waiting", "its I/O"]);
        assert_diagnosis_says(unavoidable, ["is not waiting", "idle CPU"]);
    }
}
