//! `plimsoll top`

use std::{
    collections::{BTreeMap, VecDeque},
    io::{IsTerminal, stdin, stdout},
    net::SocketAddr,
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;
use tokio::{sync::mpsc, time::timeout};

use super::{
    agent::Agent,
    output::{self, Output, table},
    why,
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::Access;
use plimsoll_core::{
    decide::GovernorStatus,
    model::{Amount, Millicores, PodUid, Qos},
    report::{AgentReport, PodReport},
};
use plimsoll_node::state::JournalEntry;

const CHART_ROWS: usize = 8;
const CHART_SAMPLES: usize = 300;
const AXIS_WIDTH: usize = 7;
/// What is not the table of pods: headings, the chart and the decisions.
const OTHER_ROWS: usize = CHART_ROWS + 15;
/// Moves to the top left, and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A node of the cluster
    #[arg(required_unless_present = "address", conflicts_with = "address")]
    node: Option<String>,
    /// Ask the agent that listens here, such as a standalone one
    #[arg(long, value_name = "ADDR")]
    address: Option<SocketAddr>,
    /// The time between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = plimsoll_core::text::parse_duration)]
    interval: Duration,
    /// Print once and exit, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// What a pod did between two looks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodRates {
    uid: PodUid,
    name: String,
    qos: Qos,
    cores: Option<f64>,
    /// The mean wait for a CPU.
    delay_seconds: Option<f64>,
    /// The share of the time spent in reclaim.
    reclaim: Option<f64>,
    oom_kills: u64,
}

#[derive(Default, Serialize)]
struct Frame {
    status: AgentReport,
    /// The busiest first.
    pods: Vec<PodRates>,
    decisions: Vec<JournalEntry>,
    /// Online use and the quota, oldest first.
    #[serde(skip)]
    samples: VecDeque<[Option<Millicores>; 2]>,
    /// What to type for each pod. It stays while the rows change places.
    #[serde(skip)]
    numbers: BTreeMap<PodUid, usize>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let agent = match (options.address, &options.node) {
        (Some(address), _) => Agent::at(address, &options.access)?,
        (_, node) => Agent::on(
            node.as_deref().unwrap_or_default(),
            options.access.connect().await?,
            &options.access,
        ),
    };
    let live = stdout().is_terminal() && !options.once && !options.output.is_json();
    let (mut frame, (keyboard, mut typed)) = (Frame::default(), mpsc::channel(1));
    if live && stdin().is_terminal() {
        let keyboard = keyboard.clone();
        std::thread::spawn(move || {
            stdin()
                .lines()
                .map_while(Result::ok)
                .try_for_each(|it| keyboard.blocking_send(it))
        });
    }
    frame.advance(agent.ask("status").await?, Vec::new());
    loop {
        // The agent reports once a second.
        let line = timeout(
            options.interval.max(Duration::from_millis(1100)),
            typed.recv(),
        )
        .await;
        if let Some(uid) = line.ok().flatten().and_then(|line| frame.numbered(&line)) {
            output::write(CLEAR)?;
            let answer = why::trace(&agent, uid, why::USUAL_TRACE).await;
            let lines = answer.map_or_else(
                |error| vec![format!("error: {}", cluster::describe_error(&error))],
                |it| it.lines(),
            );
            Output::print_lines(
                &[lines, vec![String::new(), "Press Enter to go back.".into()]].concat(),
            )?;
            typed.recv().await;
        }
        let pages = (agent.ask("status"), agent.ask("journal/latest"));
        let asked = futures::future::try_join(pages.0, pages.1);
        let looked = asked
            .await
            .map(|(status, decisions)| frame.advance(status, decisions));
        if !live {
            looked?;
            return options.output.print(&frame, &frame.lines(80, usize::MAX));
        }
        let size = rustix::termios::tcgetwinsize(stdout())
            .ok()
            .filter(|size| size.ws_row > 0);
        let (columns, rows) =
            size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()));
        // An agent that is restarting is worth waiting for.
        let failure = looked
            .err()
            .map(|error| format!("error: {}", cluster::describe_error(&error)));
        let hint = "To see what a pod waits for, type its number and Enter.".into();
        let lines = [failure.unwrap_or(hint)]
            .into_iter()
            .chain(frame.lines(columns, rows))
            .take(rows - 1);
        let cropped = lines.map(|line| {
            plimsoll_core::text::escape_control_chars(&line)
                .chars()
                .take(columns)
                .chain(['\n'])
                .collect::<String>()
        });
        output::write(
            &[CLEAR.into()]
                .into_iter()
                .chain(cropped)
                .collect::<String>(),
        )?;
    }
}

impl Frame {
    fn numbered(&self, typed: &str) -> Option<&PodUid> {
        let number: usize = typed.trim().parse().ok()?;
        self.numbers
            .iter()
            .find(|it| *it.1 == number)
            .map(|it| it.0)
    }

    fn advance(&mut self, status: AgentReport, decisions: Vec<JournalEntry>) {
        let seconds = status.at.since(self.status.at).as_secs_f64();
        let rates = status.pods.iter().map(|pod| {
            let before = self
                .status
                .pods
                .iter()
                .find(|it| it.uid == pod.uid && seconds > 0.0);
            // A total that has fallen is that of a new agent.
            let gained = |total: fn(&PodReport) -> Option<f64>| {
                Some(total(pod)? - total(before?)?).filter(|gain| *gain >= 0.0)
            };
            let waits = gained(|pod| Some(pod.waits as f64)).filter(|waits| *waits > 0.0);
            let stalled = gained(|pod| Some(pod.direct_stall_seconds + pod.limit_stall_seconds));
            let delay = gained(|pod| Some(pod.delay_seconds));
            PodRates {
                uid: pod.uid.clone(),
                name: pod.full_name(),
                qos: pod.qos,
                cores: gained(|pod| pod.cpu_seconds).map(|used| used / seconds),
                delay_seconds: delay.zip(waits).map(|(delay, waits)| delay / waits),
                reclaim: status
                    .kernel
                    .as_ref()
                    .and(stalled)
                    .map(|stalled| stalled / seconds),
                oom_kills: pod.oom_kills,
            }
        });
        self.pods = rates.collect();
        self.pods
            .sort_by(|a, b| b.cores.unwrap_or(0.0).total_cmp(&a.cores.unwrap_or(0.0)));
        for pod in &self.pods {
            let next = self.numbers.len() + 1;
            self.numbers.entry(pod.uid.clone()).or_insert(next);
        }
        self.samples.push_back([
            status.status.usage.online_cpu,
            status.status.best_effort_quota_millis,
        ]);
        self.samples
            .drain(..self.samples.len().saturating_sub(CHART_SAMPLES));
        (self.status, self.decisions) = (status, decisions);
    }

    fn lines(&self, columns: usize, rows: usize) -> Vec<String> {
        let GovernorStatus {
            node,
            real,
            published,
            usage,
            taints,
            ..
        } = &self.status.status;
        let [real, published] = [real, published].map(|size| size.unwrap_or_default().allocatable);
        let quota = self.status.status.best_effort_quota_millis;
        let [online, best_effort, quota] = [usage.online_cpu, usage.best_effort_cpu, quota]
            .map(|cpu| cpu.map_or("-".into(), |cpu| cpu.to_string()));
        let taints: String = taints
            .iter()
            .map(|taint| format!("   {}", taint.key()))
            .collect();
        let mut lines = vec![
            format!("{node}: real {real}; published {published}"),
            format!("▒ online {online}   ━ quota {quota}   best-effort {best_effort}{taints}"),
        ];
        lines.extend(self.chart(real.cpu, columns.saturating_sub(AXIS_WIDTH + 1)));
        lines.push(String::new());
        let shown = |value: Option<f64>, factor: f64, unit| {
            value.map_or("-".into(), |value| format!("{:.1}{unit}", value * factor))
        };
        let pods = self
            .pods
            .iter()
            .take(rows.saturating_sub(OTHER_ROWS).max(3))
            .map(|pod| {
                let figures = [
                    self.numbers
                        .get(&pod.uid)
                        .map(usize::to_string)
                        .unwrap_or_default(),
                    shown(pod.cores, 1000.0, "m"),
                    shown(pod.delay_seconds, 1000.0, "ms"),
                    shown(pod.reclaim, 100.0, "%"),
                ];
                [
                    &figures[..],
                    &[
                        pod.oom_kills.to_string(),
                        format!("{:?}", pod.qos),
                        pod.name.clone(),
                    ],
                ]
                .concat()
            });
        lines.extend(table("# CPU DELAY RECLAIM OOM QOS POD", pods));
        lines.push(String::new());
        // Newest first, since a short terminal loses the last lines.
        let line =
            |entry: &JournalEntry| format!("{}  {}", entry.time.strftime("%H:%M:%SZ"), entry.note);
        lines.extend(self.decisions.iter().rev().map(line));
        lines
    }

    fn chart(&self, top: Millicores, width: usize) -> Vec<String> {
        let step = top.as_f64().max(1.0) / CHART_ROWS as f64;
        let row = |level: usize| {
            let height = |cpu: Millicores| ((cpu.as_f64() / step).round() as usize).min(CHART_ROWS);
            let latest = self
                .samples
                .iter()
                .skip(self.samples.len().saturating_sub(width));
            let cells = latest.map(|[online, quota]| match () {
                () if quota.is_some_and(|quota| height(quota).max(1) == level) => '━',
                () if online.is_some_and(|online| height(online) >= level) => '▒',
                () => ' ',
            });
            format!(
                "{:>AXIS_WIDTH$.2}┤{}",
                step * level as f64 / 1000.0,
                cells.collect::<String>()
            )
        };
        (1..=CHART_ROWS).rev().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use plimsoll_core::decide::{Event, EventReason};

    fn report(seconds: u64, cpu_seconds: f64, online: u64) -> AgentReport {
        let size = json!({"cpuMillis": 8000, "memoryBytes": 0});
        let pod = json!({"uid": "u", "name": "web", "cpuSeconds": cpu_seconds, "delaySeconds": cpu_seconds / 10.0, "waits": 10 * seconds});
        serde_json::from_value(json!({
            "at": {"secs": seconds, "nanos": 0}, "real": {"capacity": size, "allocatable": size},
            "usage": {"onlineCpu": online}, "bestEffortQuotaMillis": 7000 - online, "pods": [pod],
        }))
        .unwrap()
    }

    #[test]
    fn rates_come_from_two_looks_and_the_chart_shows_the_quota_against_the_load() {
        let mut frame = Frame::default();
        frame.advance(report(10, 4.0, 1000), Vec::new());
        frame.advance(report(12, 5.0, 5000), Vec::new());
        let lines = frame.lines(80, 40);
        assert_eq!(
            lines[4..10],
            [
                "   6.00┤━ ",
                "   5.00┤ ▒",
                "   4.00┤ ▒",
                "   3.00┤ ▒",
                "   2.00┤ ━",
                "   1.00┤▒▒"
            ]
        );
        assert_eq!(
            lines[12].split_whitespace().collect::<Vec<_>>(),
            ["1", "500.0m", "5.0ms", "-", "0", "Burstable", "web"]
        );

        let decided = |message: &str| {
            JournalEntry::new(
                Default::default(),
                Event::new(EventReason::Quota, message.into()),
            )
        };
        frame.advance(report(14, 0.1, 0), vec![decided("older"), decided("newer")]);
        assert_eq!(frame.pods[0].cores, None);
        assert_eq!(
            frame.lines(80, 40)[14..],
            ["00:00:00Z  newer", "00:00:00Z  older"]
        );
    }
}
