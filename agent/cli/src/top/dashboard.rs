//! The content of `plimsoll top`: a node's sizes, a chart, its pods and its latest decisions.
//!
//! The agent reports totals for each pod, so a rate is the difference between two reports.

use std::collections::BTreeMap;

use plimsoll_core::{
    model::{Amount, BYTES_PER_MIB, Bytes, Millicores, PodUid, Qos},
    report::{AgentReport, JournalEntry, PodReport},
};
use serde::Serialize;

use super::chart::{CHART_ROWS, ChartSample, QuotaChart};
use crate::output::table;

/// The rows that are kept for all but the pods: the headings, the chart and the decisions.
const RESERVED_ROWS: usize = CHART_ROWS + 15;
/// This many pods are listed even on a short screen.
const MIN_POD_ROWS: usize = 3;

const MIB_PER_BYTE: f64 = 1.0 / BYTES_PER_MIB as f64;

/// The figure by which the pods are listed, the greatest first.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum SortKey {
    #[default]
    Cpu,
    Memory,
    /// The growth of memory, which shows a leak
    Growth,
}

impl SortKey {
    fn of(self, pod: &PodRates) -> f64 {
        let figure = match self {
            Self::Cpu => pod.cores,
            Self::Memory => pod.memory_bytes.map(Amount::as_f64),
            Self::Growth => pod.memory_bytes_per_second,
        };
        figure.unwrap_or(0.0)
    }
}

/// The size of the screen, in characters.
#[derive(Clone, Copy)]
pub(super) struct ScreenSize {
    pub columns: usize,
    pub rows: usize,
}

/// The state of `plimsoll top`, which is also its JSON output.
#[derive(Default, Serialize)]
pub(super) struct Dashboard {
    #[serde(rename = "status")]
    report: AgentReport,
    pods: Vec<PodRates>,
    decisions: Vec<JournalEntry>,
    #[serde(skip)]
    sort_key: SortKey,
    #[serde(skip)]
    chart: QuotaChart,
    /// The number to type for each pod. It stays the same while the rows change places.
    #[serde(skip)]
    pod_numbers: BTreeMap<PodUid, usize>,
}

impl Dashboard {
    pub(super) fn sorted_by(sort_key: SortKey) -> Self {
        Self {
            sort_key,
            ..Self::default()
        }
    }

    /// Takes in the agent's next report, and its latest decisions.
    pub(super) fn update(&mut self, report: AgentReport, decisions: Vec<JournalEntry>) {
        self.pods = report
            .pods
            .iter()
            .map(|pod| PodRates::between(&self.report, &report, pod))
            .collect();
        let key = self.sort_key;
        self.pods
            .sort_by(|left, right| key.of(right).total_cmp(&key.of(left)));

        for pod in &self.pods {
            let unused_number = self.pod_numbers.len() + 1;
            let entry = self.pod_numbers.entry(pod.uid.clone());
            entry.or_insert(unused_number);
        }

        self.chart.push(ChartSample {
            online_cpu: report.status.usage.online_cpu,
            quota: report.status.best_effort_quota_millis,
        });
        self.report = report;
        self.decisions = decisions;
    }

    /// Returns the pod whose number the user has typed.
    pub(super) fn pod_with_number(&self, typed: &str) -> Option<&PodUid> {
        let wanted: usize = typed.trim().parse().ok()?;
        let mut numbers = self.pod_numbers.iter();
        let (uid, _) = numbers.find(|(_, number)| **number == wanted)?;
        Some(uid)
    }

    pub(super) fn lines(&self, screen: ScreenSize) -> Vec<String> {
        let status = &self.report.status;
        let real = status.real.unwrap_or_default().allocatable;
        let published = status.published.unwrap_or_default().allocatable;

        let mut lines = vec![
            format!("{}: real {real}; published {published}", status.node),
            self.legend(),
        ];
        lines.extend(self.chart.lines(real.cpu, screen.columns));
        lines.push(String::new());

        let max_pods = screen.rows.saturating_sub(RESERVED_ROWS).max(MIN_POD_ROWS);
        let pods = self.pods.iter().take(max_pods);
        let rows = pods.map(|pod| self.pod_cells(pod));
        lines.extend(table("# CPU WAIT MEMORY GROWTH RECLAIM OOM QOS POD", rows));
        lines.push(String::new());

        // The newest decision comes first, since a short terminal loses the last lines.
        for entry in self.decisions.iter().rev() {
            let time = entry.time.strftime("%H:%M:%SZ");
            lines.push(format!("{time}  {}", entry.note));
        }
        lines
    }

    /// Returns the chart's legend with the present values, followed by the node's taints.
    fn legend(&self) -> String {
        let status = &self.report.status;
        let format_cpu = |cpu: Option<Millicores>| cpu.map_or("-".into(), |cpu| cpu.to_string());
        let online = format_cpu(status.usage.online_cpu);
        let quota = format_cpu(status.best_effort_quota_millis);
        let best_effort = format_cpu(status.usage.best_effort_cpu);

        let mut line = format!("▒ online {online}   ━ quota {quota}   best-effort {best_effort}");
        for taint in &status.taints {
            line.push_str("   ");
            line.push_str(taint.key());
        }
        line
    }

    fn pod_cells(&self, pod: &PodRates) -> Vec<String> {
        let number = self.pod_numbers.get(&pod.uid);
        vec![
            number.map(usize::to_string).unwrap_or_default(),
            scaled_cell(pod.cores, 1000.0, "m"),
            scaled_cell(pod.delay_seconds, 1000.0, "ms"),
            scaled_cell(pod.memory_bytes.map(Amount::as_f64), MIB_PER_BYTE, "Mi"),
            scaled_cell(pod.memory_bytes_per_second, MIB_PER_BYTE, "Mi/s"),
            scaled_cell(pod.reclaim, 100.0, "%"),
            pod.oom_kills.to_string(),
            format!("{:?}", pod.qos),
            pod.name.clone(),
        ]
    }
}

fn scaled_cell(value: Option<f64>, factor: f64, unit: &str) -> String {
    match value {
        Some(value) => format!("{:.1}{unit}", value * factor),
        None => "-".into(),
    }
}

/// A pod's activity between two reports.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodRates {
    uid: PodUid,
    name: String,
    qos: Qos,
    cores: Option<f64>,
    /// The mean length of a wait for a CPU.
    delay_seconds: Option<f64>,
    /// The working set, and how fast it grows.
    memory_bytes: Option<Bytes>,
    memory_bytes_per_second: Option<f64>,
    /// The share of the time that was spent in memory reclaim.
    reclaim: Option<f64>,
    oom_kills: u64,
}

impl PodRates {
    /// Computes the rates of `pod`, which is one of the `current` report's.
    fn between(previous: &AgentReport, current: &AgentReport, pod: &PodReport) -> Self {
        let mut rates = Self {
            uid: pod.uid.clone(),
            name: pod.full_name(),
            qos: pod.qos,
            cores: None,
            delay_seconds: None,
            memory_bytes: pod.memory_bytes,
            memory_bytes_per_second: None,
            reclaim: None,
            oom_kills: pod.oom_kills,
        };

        let seconds = current.at.since(previous.at).as_secs_f64();
        if seconds <= 0.0 {
            return rates;
        }
        let Some(earlier) = previous.pods.iter().find(|other| other.uid == pod.uid) else {
            return rates;
        };

        if let Some(before) = earlier.cpu_seconds
            && let Some(after) = pod.cpu_seconds
        {
            rates.cores = increase(before, after).map(|used| used / seconds);
        }

        if let Some(before) = earlier.memory_bytes
            && let Some(after) = pod.memory_bytes
        {
            rates.memory_bytes_per_second = Some((after.as_f64() - before.as_f64()) / seconds);
        }

        let waits = pod.waits.saturating_sub(earlier.waits);
        if waits > 0 {
            let delay = increase(earlier.delay_seconds, pod.delay_seconds);
            rates.delay_seconds = delay.map(|delay| delay / waits as f64);
        }

        // Only the eBPF programs measure reclaim.
        if current.kernel.is_some() {
            let stalled = increase(stall_seconds(earlier), stall_seconds(pod));
            rates.reclaim = stalled.map(|stalled| stalled / seconds);
        }
        rates
    }
}

/// Returns a total's growth, or `None` if it has fallen, which means that the agent has restarted.
fn increase(before: f64, after: f64) -> Option<f64> {
    if after >= before {
        Some(after - before)
    } else {
        None
    }
}

fn stall_seconds(pod: &PodReport) -> f64 {
    pod.direct_stall_seconds + pod.limit_stall_seconds
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use plimsoll_core::decide::{Event, EventReason};
    use serde_json::json;

    use super::*;

    const SCREEN: ScreenSize = ScreenSize {
        columns: 80,
        rows: 40,
    };

    /// Makes the report of a node with 8 cores and one pod, which waits 10 times and grows by
    /// 3 MiB in each second.
    fn report(at_second: u64, pod_cpu_seconds: f64, online_millicores: u64) -> AgentReport {
        let size = json!({"cpuMillis": 8000, "memoryBytes": 0});
        let pod = json!({
            "uid": "u",
            "name": "web",
            "cpuSeconds": pod_cpu_seconds,
            "delaySeconds": pod_cpu_seconds / 10.0,
            "waits": 10 * at_second,
            "memoryBytes": (3 * at_second) << 20,
        });
        serde_json::from_value(json!({
            "at": {"secs": at_second, "nanos": 0},
            "real": {"capacity": size, "allocatable": size},
            "usage": {"onlineCpu": online_millicores},
            "bestEffortQuotaMillis": 7000 - online_millicores,
            "pods": [pod],
        }))
        .unwrap()
    }

    fn after_two_reports() -> Dashboard {
        let mut dashboard = Dashboard::default();
        dashboard.update(report(10, 4.0, 1000), Vec::new());
        dashboard.update(report(12, 5.0, 5000), Vec::new());
        dashboard
    }

    #[test]
    fn the_chart_shows_the_quota_against_the_load() {
        let lines = after_two_reports().lines(SCREEN);

        let expected = [
            "   6.00┤━ ",
            "   5.00┤ ▒",
            "   4.00┤ ▒",
            "   3.00┤ ▒",
            "   2.00┤ ━",
            "   1.00┤▒▒",
        ];
        assert_eq!(lines[4..10], expected);
    }

    #[test]
    fn rates_come_from_two_reports() {
        let lines = after_two_reports().lines(SCREEN);

        let cells: Vec<_> = lines[12].split_whitespace().collect();
        assert_eq!(
            cells,
            [
                "1",
                "500.0m",
                "5.0ms",
                "36.0Mi",
                "3.0Mi/s",
                "-",
                "0",
                "Burstable",
                "web"
            ]
        );
    }

    #[test]
    fn a_small_idle_pod_that_leaks_comes_first_by_growth() {
        let mut dashboard = Dashboard::sorted_by(SortKey::Growth);
        for (second, leaked_mib) in [(100, 1), (102, 21)] {
            let mut report = report(second, second as f64, 0);
            report.pods.push(PodReport {
                name: "leak".into(),
                memory_bytes: Some(Bytes(leaked_mib << 20)),
                ..PodReport::default()
            });
            dashboard.update(report, Vec::new());
        }

        assert_eq!(dashboard.pods[0].name, "leak");
    }

    #[test]
    fn a_total_that_has_fallen_gives_no_rate() {
        let mut dashboard = after_two_reports();

        dashboard.update(report(14, 0.1, 0), Vec::new());

        assert_eq!(dashboard.pods[0].cores, None);
    }

    #[test]
    fn the_newest_decision_comes_first() {
        let decision = |message: &str| {
            let event = Event::new(EventReason::Quota, message.into());
            JournalEntry::new(Timestamp::UNIX_EPOCH, event)
        };
        let mut dashboard = after_two_reports();

        let decisions = vec![decision("older"), decision("newer")];
        dashboard.update(report(14, 0.1, 0), decisions);

        let lines = dashboard.lines(SCREEN);
        assert_eq!(lines[14..], ["00:00:00Z  newer", "00:00:00Z  older"]);
    }
}
