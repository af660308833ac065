//! `plimsoll status`: a table of the nodes, a table of their pools, and the totals.

mod pools;
mod row;

use anyhow::Result;
use plimsoll_cluster::Access;
use plimsoll_core::{
    model::{Node, Resources},
    text::{abbreviate_list, pluralize},
};
use serde::Serialize;
use serde_json::json;

use self::{pools::PoolRow, row::NodeRow};
use crate::{
    fleet::{FleetReports, ReportTimeout},
    nodes::NodeSelection,
    output::{Output, join_paragraphs, table},
};

/// The number of unreachable nodes that the last line lists. Each of them also has its row.
const MAX_LISTED_NODES: usize = 20;

const SECONDS_PER_MINUTE: f64 = 60.0;
const SECONDS_PER_HOUR: f64 = 3600.0;

/// The arguments of `plimsoll status`.
#[derive(clap::Args)]
pub(crate) struct StatusOptions {
    #[command(flatten)]
    selection: NodeSelection,
    /// The label that names a node's pool [default: the first well-known one that it has]
    #[arg(long, value_name = "KEY")]
    pool_label: Option<String>,
    #[command(flatten)]
    report_timeout: ReportTimeout,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(options: StatusOptions) -> Result<()> {
    let deadline = options.report_timeout.deadline();
    let client = options.access.connect().await?;
    let fleet =
        FleetReports::collect(&client, &options.selection, &options.access, deadline).await?;

    let status = ClusterStatus::new(fleet, options.pool_label.as_deref());

    let result = json!({
        "nodes": status.nodes,
        "pools": status.pools,
        "silent": status.unreachable_nodes,
        "gained": status.gained,
        "trial": status.observed,
    });
    options.output.print(&result, &status.lines())
}

/// Everything that `plimsoll status` shows.
struct ClusterStatus {
    /// The nodes, in the order of their names.
    nodes: Vec<NodeRow>,
    pools: Vec<PoolRow>,
    /// The nodes whose agent gave no report.
    unreachable_nodes: Vec<String>,
    /// The allocatable that amplification adds.
    gained: Resources,
    observed: Option<ObservedSummary>,
}

impl ClusterStatus {
    fn new(mut fleet: FleetReports, pool_label: Option<&str>) -> Self {
        let unreachable_nodes = fleet
            .reports
            .iter()
            .filter(|(_, answer)| answer.is_err())
            .map(|(node, _)| node.clone())
            .collect();

        let mut nodes = Vec::new();
        for node in fleet.nodes.iter().filter_map(Node::from_api) {
            let pool = match node.pool_label(pool_label) {
                Some((_key, pool)) => pool.to_owned(),
                None => String::new(),
            };
            let answer = fleet.reports.remove(&node.name);
            nodes.push(NodeRow::new(node, pool, answer));
        }

        Self {
            pools: PoolRow::group(&nodes),
            unreachable_nodes,
            gained: nodes.iter().map(|row| row.published - row.real).sum(),
            observed: ObservedSummary::of(&nodes),
            nodes,
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut by_urgency: Vec<_> = self.nodes.iter().collect();
        by_urgency.sort_by_key(|row| row.urgency);
        let node_table = table(NodeRow::HEADER, by_urgency.into_iter().map(NodeRow::cells));
        let pool_table = table(PoolRow::HEADER, self.pools.iter().map(PoolRow::cells));

        let gained = format_cores_and_gib(self.gained);
        let mut totals = vec![format!("Amplification adds {gained}.")];
        if let Some(observed) = &self.observed {
            totals.push(observed.line());
        }
        if !self.unreachable_nodes.is_empty() {
            let count = pluralize(self.unreachable_nodes.len(), "node");
            let names = abbreviate_list(&self.unreachable_nodes, MAX_LISTED_NODES);
            totals.push(format!(
                "No answer from {count}: {names}. See `plimsoll doctor`, or raise --timeout."
            ));
        }

        join_paragraphs([node_table, pool_table, totals])
    }
}

/// The sum over all nodes of what the policies that only observe would have done.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ObservedSummary {
    nodes: usize,
    longest_seconds: f64,
    mean_gain: Resources,
    evictions: u64,
    tainted_seconds: f64,
}

impl ObservedSummary {
    /// Returns `None` if no node has been observed.
    fn of(rows: &[NodeRow]) -> Option<Self> {
        let nodes: Vec<_> = rows.iter().filter_map(|row| row.observed).collect();
        Some(Self {
            nodes: nodes.len(),
            longest_seconds: nodes.iter().map(|node| node.seconds).reduce(f64::max)?,
            mean_gain: nodes.iter().map(|node| node.mean_gain()).sum(),
            evictions: nodes.iter().map(|node| node.evictions).sum(),
            tainted_seconds: nodes.iter().map(|node| node.tainted_seconds).sum(),
        })
    }

    fn line(&self) -> String {
        format!(
            "Observed on {} for up to {:.1} hours, the policies would have added {} on average, \
             evicted {}, and tainted nodes for {:.0} minutes in all.",
            pluralize(self.nodes, "node"),
            self.longest_seconds / SECONDS_PER_HOUR,
            format_cores_and_gib(self.mean_gain),
            pluralize(self.evictions as usize, "pod"),
            self.tainted_seconds / SECONDS_PER_MINUTE
        )
    }
}

fn format_cores_and_gib(resources: Resources) -> String {
    let cores = resources.cpu.cores();
    let gib = resources.memory.gib();
    format!("{cores:.1} cores and {gib:.1} GiB")
}
