//! What a trace comes to, and what to do about it.

use serde::Serialize;

use crate::output::wrapped;
use plimsoll_core::model::{Amount, Millicores, Qos, names};
use plimsoll_daemon::WaitTrace;

/// Less waiting than this share of the time, or of the pod's own running, is none.
const LITTLE: (f64, f64) = (0.002, 0.02);
const BAR: f64 = 30.0;
const BARS: usize = 8;

#[derive(Serialize)]
pub(super) struct Verdict {
    verdict: String,
    advice: String,
}

/// One thing that the pod waited for.
struct Part {
    share: f64,
    label: String,
    advice: String,
}

/// Largest first, with what no change could help last.
fn parts(trace: &WaitTrace) -> Vec<Part> {
    let part = |share, label: &str, advice: &str| Part {
        share,
        label: label.into(),
        advice: advice.into(),
    };
    let pods = trace.behind.iter().map(|it| match it.qos {
        Some(Qos::BestEffort) => {
            let advice = format!("Give this node a live ColocationPolicy with the idle class, lower its thresholdPercent, or move {}.", it.pod);
            part(it.share, &format!("the best-effort pod {}", it.pod), &advice)
        }
        _ => {
            let advice = format!("Move {} or give it a CPU limit, or raise this pod's CPU request, which is its weight.", it.pod);
            part(it.share, &format!("the pod {}", it.pod), &advice)
        }
    });
    let host = trace.host.iter().map(|it| {
        let advice = format!(
            "See why {} is busy on the node, and reserve CPU for it in kubelet's systemReserved.",
            it.process
        );
        part(it.share, &format!("the host's {}", it.process), &advice)
    });
    let limit = trace.cpu_limit.map_or("its own CPU limit".into(), |it| {
        format!("its own CPU limit of {}", it.millis)
    });
    let used = Millicores::from_f64(1000.0 * trace.cpu_seconds.unwrap_or(0.0) / trace.seconds);
    let limit_advice = match trace.cpu_limit.is_some_and(|it| it.burst_would_help(used)) {
        true => format!(
            "It uses only {used} on average, so turn on burst: annotate it {}: \"true\", under a ColocationPolicy with `burst`. Or raise the limit.",
            names::CPU_BURST
        ),
        false => format!("It uses {used} on average, so raise the limit."),
    };
    let reclaim_advice = match trace.node_reclaim_seconds > trace.reclaim_seconds / 2.0 {
        true => "The node is short of memory: lower its memory ratio, or turn on cacheFirst.",
        false => {
            "Raise its memory limit. If it is not at that limit, all pods together are at the node's: turn on cacheFirst."
        }
    };
    let others = [
        part(trace.own_limit_share, &limit, &limit_advice),
        part(
            trace.own_threads_share,
            "its own threads",
            "It has more busy threads than it gets CPUs: run fewer threads, or more replicas.",
        ),
        part(
            trace.best_effort_quota_share,
            "the node's best-effort quota",
            "It is best-effort, and gets what online pods leave: give it a CPU request.",
        ),
        part(trace.reclaim_share, "memory reclaim", reclaim_advice),
    ];
    let mut parts: Vec<_> = pods.chain(host).chain(others).collect();
    parts.sort_by(|a, b| b.share.total_cmp(&a.share));
    parts.push(part(trace.idle_share, "an idle CPU to wake", ""));
    parts
}

impl Verdict {
    pub(super) fn of(trace: &WaitTrace) -> Self {
        let WaitTrace { pod, seconds, .. } = trace;
        let (waited, ran) = (
            trace.wait_seconds + trace.reclaim_seconds,
            trace.cpu_seconds.unwrap_or(0.0),
        );
        let figures = format!("in {seconds:.1} s it ran {ran:.2} s and waited {waited:.2} s");
        let matters = waited * (1.0 - trace.idle_share) > (LITTLE.0 * seconds).max(LITTLE.1 * ran);
        match parts(trace).into_iter().next().filter(|_| matters) {
            Some(Part { share, label, advice }) => {
                let verdict = format!("{pod} waits most for {label}: {figures}, {:.0}% of it for that.", 100.0 * share);
                Self { verdict, advice }
            }
            None => Self {
                verdict: format!("{pod} is not waiting: {figures}."),
                advice: "If it is slow, the cause is not this node's CPU or memory: look at its I/O, its locks and what it calls.".into(),
            },
        }
    }

    pub(super) fn lines(&self, trace: &WaitTrace) -> Vec<String> {
        let mut shown = parts(trace);
        shown.retain(|part| part.share >= 0.005);
        shown.sort_by(|a, b| b.share.total_cmp(&a.share));
        let bars = shown.iter().take(BARS).map(|Part { share, label, .. }| {
            let bar = "█".repeat((share.min(1.0) * BAR).ceil() as usize);
            format!(
                "  {:>3.0}% {bar:width$} {label}",
                100.0 * share,
                width = BAR as usize
            )
        });
        let blocks = [
            wrapped(&self.verdict, 0),
            bars.collect(),
            wrapped(&self.advice, 0),
        ];
        blocks
            .into_iter()
            .filter(|it| !it.is_empty())
            .collect::<Vec<_>>()
            .join(&String::new())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn text(mut trace: Value) -> String {
        (trace["pod"], trace["seconds"]) = ("a/web".into(), 10.into());
        let trace = serde_json::from_value(trace).unwrap();
        Verdict::of(&trace).lines(&trace).join(" ")
    }

    #[test]
    fn the_advice_follows_the_largest_share() {
        let limited = |used: f64, bursts| json!({"waitSeconds": 2, "cpuSeconds": used, "ownLimitShare": 0.9, "cpuLimit": {"millis": 500, "bursts": bursts}});
        let behind = json!([{"pod": "b/etl", "qos": "Burstable", "share": 0.7}]);
        for (trace, parts) in [
            (
                limited(2.0, false),
                ["own CPU limit of 500m", "turn on burst"],
            ),
            (
                limited(2.0, true),
                ["own CPU limit of 500m", "so raise the limit"],
            ),
            (
                limited(4.9, false),
                ["490m on average", "so raise the limit"],
            ),
            (
                json!({"waitSeconds": 1, "behind": behind, "ownLimitShare": 0.3}),
                ["waits most for the pod b/etl", "Move b/etl"],
            ),
            (
                json!({"reclaimSeconds": 1, "nodeReclaimSeconds": 1, "reclaimShare": 1}),
                ["memory reclaim", "node is short"],
            ),
            (
                json!({"waitSeconds": 0.1, "cpuSeconds": 9, "behind": behind}),
                ["is not waiting", "its I/O"],
            ),
            (
                json!({"waitSeconds": 1, "idleShare": 0.99}),
                ["is not waiting", "idle CPU"],
            ),
        ] {
            let text = text(trace);
            assert!(
                parts.iter().all(|part| text.contains(part)),
                "{parts:?} in {text}"
            );
        }
    }
}
