//! `plimsoll status`

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{
    nodes::{self, Selection},
    output::{Output, table},
};
use crate::{
    cluster::{self, Access},
    decide::{ObservedTotals, Usage},
    model::{Bytes, Millicores, Node, Resource, Resources, Taint},
    policy::Source,
    run::Report,
    text::counted,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    real: Resources,
    published: Resources,
    usage: Usage,
    best_effort_quota_millis: Option<Millicores>,
    taints: BTreeSet<Taint>,
    observed_taints: BTreeSet<Taint>,
    policies: Vec<Source>,
    state: Vec<&'static str>,
    #[serde(rename = "trial")]
    observed: Option<ObservedTotals>,
}

/// What observing policies would have done on all the nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    nodes: usize,
    longest_seconds: f64,
    mean_gain: Resources,
    evictions: u64,
    tainted_seconds: f64,
}

pub async fn run(options: Options) -> Result<()> {
    let client = options.access.connect().await?;
    let listed = options.selection.list(&client).await?;
    let agents = cluster::agents(&client, &options.access.namespace).await?;
    let mut reports = nodes::reports(&client, &agents, &listed).await;
    let nodes = listed.iter().filter_map(Node::from_api);
    let rows: Vec<_> = nodes.map(|node| Row::new(reports.remove(&node.name), node)).collect();
    let outcome = Outcome::of(&rows);

    let header = "NODE CORES AMPLIFIED USED GIB AMPLIFIED USED QUOTA PRESSURE POLICIES STATE";
    let mut lines = table(header, rows.iter().map(Row::cells));
    let gained: Resources = rows.iter().map(|row| row.published - row.real).sum();
    lines.extend([String::new(), format!("Amplification adds {}.", in_words(gained))]);
    lines.extend(outcome.as_ref().map(Outcome::line));
    options.output.print(&json!({"nodes": rows, "gained": gained, "trial": outcome}), &lines)
}

impl Row {
    fn new(report: Option<Result<Report, String>>, node: Node) -> Self {
        let (is_absent, is_silent) = (report.is_none(), matches!(report, Some(Err(_))));
        let report = report.and_then(Result::ok).unwrap_or_default();
        let states = [
            (is_absent, "no agent"),
            (is_silent, "agent does not answer"),
            (node.released(), "released"),
            (node.paused(), "paused"),
            (report.policy.observes(), "observing"),
            (report.other_agent.is_some(), "rival agent"),
            (report.degraded.is_some(), "no eBPF"),
            (!report.policy_errors.is_empty(), "policy refused"),
            (!report.halted.is_empty(), "evictions halted"),
            (report.leftover.is_some() && report.other_agent.is_none(), "leftover quota"),
            (!node.is_as_published(), "admission broken"),
        ];
        Self {
            real: node.real.allocatable,
            published: node.status.allocatable,
            usage: report.usage,
            best_effort_quota_millis: report.best_effort_quota_millis,
            policies: report.policy.sources().into_iter().cloned().collect(),
            state: states.into_iter().filter_map(|(holds, state)| holds.then_some(state)).collect(),
            observed: report.observed.since.map(|_| report.observed),
            observed_taints: report.status.observed_taints,
            taints: node.taints,
            name: node.name,
        }
    }

    fn cells(&self) -> Vec<String> {
        let or = |empty: &str, items: Vec<String>| {
            if items.is_empty() { empty.into() } else { items.join(",") }
        };
        let number = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}"));
        let mut cells = vec![self.name.clone()];
        for (each, unit) in [(Resource::Cpu, 1000.0), (Resource::Memory, f64::from(1 << 30))] {
            let sizes = [self.real, self.published].map(|size| Some(size.get(each)));
            let figures = sizes.into_iter().chain([self.usage.load(false)[each]]);
            cells.extend(figures.map(|figure| number(figure.map(|figure| figure / unit))));
        }
        let observed = self.observed_taints.iter().map(|taint| format!("({taint:?})"));
        let name = |source: &Source| match source {
            Source::Object { name, .. } => name.clone(),
            Source::Flag(_) => "flags".into(),
        };
        // A pool's policies of several kinds often share one name.
        let names: BTreeSet<_> = self.policies.iter().map(name).collect();
        cells.extend([
            number(self.best_effort_quota_millis.map(Millicores::cores)),
            or("-", self.taints.iter().map(|taint| format!("{taint:?}")).chain(observed).collect()),
            or("-", names.into_iter().collect()),
            or("ok", self.state.iter().map(ToString::to_string).collect()),
        ]);
        cells
    }
}

impl Outcome {
    fn of(rows: &[Row]) -> Option<Self> {
        let totals = || rows.iter().filter_map(|row| row.observed);
        Some(Self {
            nodes: totals().count(),
            longest_seconds: totals().map(|it| it.seconds).reduce(f64::max)?,
            mean_gain: totals().map(|it| it.mean_gain()).sum(),
            evictions: totals().map(|it| it.evictions).sum(),
            tainted_seconds: totals().map(|it| it.tainted_seconds).sum(),
        })
    }

    fn line(&self) -> String {
        format!(
            "Observed on {} for up to {:.1} hours, the policies would have added {} on average, \
             evicted {}, and tainted nodes for {:.0} minutes in all.",
            counted(self.nodes, "node"),
            self.longest_seconds / 3600.0,
            in_words(self.mean_gain),
            counted(self.evictions as usize, "pod"),
            self.tainted_seconds / 60.0
        )
    }
}

fn in_words(Resources { cpu, memory }: Resources) -> String {
    format!("{:.1} cores and {:.1} GiB", cpu.cores(), Bytes::gib(memory))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Kind;

    #[test]
    fn a_name_that_several_policies_share_is_shown_once() {
        let general = |kind| Source::Object { kind, namespace: None, name: "general".into() };
        let policies = [Kind::NodeOvercommitConfig, Kind::ColocationPolicy].map(general).into();
        let cells = Row { policies, ..Row::new(None, Node::default()) }.cells();
        assert!(cells.ends_with(&["general".into(), "no agent".into()]), "{cells:?}");
    }
}
