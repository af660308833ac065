//! `plimsoll status`: the nodes, their pools, what overcommit saves, and which nodes can go.

mod pools;
mod removal;
mod row;
mod saving;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{Client, ResourceExt};
use plimsoll_cluster::{self as cluster, Access};
use plimsoll_core::{
    decide::ObservedTotals,
    model::{Node, Resources},
    policy::{Kind, Source},
    report::AgentReport,
    text::{abbreviate_list, pluralize},
};
use plimsoll_offline::{assess::NodePrices, plan::catalog, text::DataFile};
use plimsoll_policy::Overlay;
use serde::Serialize;
use serde_json::json;

use self::{
    pools::PoolRow,
    removal::{ExaminedNode, MAX_EXAMINED_NODES, PendingPod, RemovalAdvice},
    row::NodeRow,
    saving::PoolSaving,
};
use crate::{
    fleet::{FleetReports, ReportFailure, ReportTimeout, ReportsByNode},
    nodes::{MAX_CONCURRENT_NODES, NodeSelection},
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
    /// A price list as for `plan types`, for the saving a month
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    report_timeout: ReportTimeout,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(options: StatusOptions) -> Result<()> {
    let client = options.access.connect().await?;
    let mut prices = None;
    if let Some(path) = &options.catalog {
        prices = Some(read_prices(&client, path).await?);
    }

    let deadline = options.report_timeout.deadline();
    let fleet =
        FleetReports::collect(&client, &options.selection, &options.access, deadline).await?;

    let pool_label = options.pool_label.as_deref();
    let mut status = ClusterStatus::new(&fleet.nodes, fleet.reports, pool_label, prices.as_ref());
    status.add_removal_advice(&client, &fleet.nodes).await;

    let result = json!({
        "nodes": status.nodes,
        "pools": status.pools,
        "silent": status.unreachable_nodes,
        "gained": status.gained,
        "trial": status.observed,
    });
    options.output.print(&result, &status.lines())
}

/// Reads a price list, and the cluster's NodeOverlays that change it.
async fn read_prices(client: &Client, path: &Path) -> Result<NodePrices> {
    let catalog = catalog::read(DataFile::open(path)?)?;
    let overlays = cluster::list_documents(client, &Overlay::api_resource(), "").await?;
    Ok(NodePrices {
        catalog,
        overlays: Overlay::among(&overlays),
    })
}

/// Reads the pods of a pool's emptiest nodes, and finds those of the nodes that can go.
async fn removal_advice(
    client: &Client,
    pool: &[&NodeRow],
    api_nodes: &BTreeMap<String, &api::Node>,
) -> Result<RemovalAdvice> {
    let rule = pool.iter().find_map(|node| node.amplification.as_ref());
    let rule = rule.context("no policy amplifies it")?;
    for node in pool {
        let is_known = node.peak.is_some() || node.unschedulable;
        ensure!(is_known, "the load of {} is not known", node.name);
    }

    let examine = async |row| {
        let row: &NodeRow = row;
        let pods = cluster::list_cached_pods(client, &cluster::bound_to(&row.name)).await?;
        let api_node = api_nodes.get(&row.name).context("a node has gone")?;
        anyhow::Ok(ExaminedNode::new(row, api_node, &pods))
    };
    let examined = stream::iter(removal::by_ease_of_removal(pool))
        .take(MAX_EXAMINED_NODES)
        .map(examine)
        .buffered(MAX_CONCURRENT_NODES)
        .try_collect();

    let examined = cluster::with_timeout(examined).await?;

    let mut pending = Vec::new();
    if pool.iter().any(|node| node.unschedulable) {
        pending = cluster::with_timeout(list_pending_pods(client)).await?;
    }
    Ok(removal::advise(rule, pool, examined, &pending))
}

async fn list_pending_pods(client: &Client) -> Result<Vec<PendingPod>> {
    let unbound = cluster::list_cached_pods(client, cluster::UNBOUND).await?;
    Ok(unbound.iter().filter_map(PendingPod::from_api).collect())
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
    fn new(
        api_nodes: &[api::Node],
        mut reports: ReportsByNode,
        pool_label: Option<&str>,
        prices: Option<&NodePrices>,
    ) -> Self {
        let unreachable_nodes = reports
            .iter()
            .filter(|(_, answer)| answer.is_err())
            .map(|(node, _)| node.clone())
            .collect();

        let mut nodes = Vec::new();
        for node in api_nodes.iter().filter_map(Node::from_api) {
            let answer = reports.remove(&node.name);
            let pool = pool_name(&node, pool_label, amplifying_policy(answer.as_ref())).to_owned();
            nodes.push(NodeRow::new(node, pool, answer));
        }

        Self {
            pools: PoolRow::group(&nodes, prices),
            unreachable_nodes,
            gained: nodes.iter().map(|row| row.published - row.real).sum(),
            observed: ObservedSummary::of(nodes.iter().filter_map(|row| row.observed)),
            nodes,
        }
    }

    async fn add_removal_advice(&mut self, client: &Client, api_nodes: &[api::Node]) {
        let api_nodes = api_nodes
            .iter()
            .map(|node| (node.name_any(), node))
            .collect();

        for pool in &mut self.pools {
            if !pool.saving.needs_removal_advice() {
                continue;
            }

            let members = self.nodes.iter().filter(|node| node.pool == pool.name);
            let members: Vec<_> = members.collect();
            let advice = removal_advice(client, &members, &api_nodes).await;
            let unknown = |error| RemovalAdvice::unknown(cluster::describe_error(&error));
            pool.saving.removable = Some(advice.unwrap_or_else(unknown));
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut by_urgency: Vec<_> = self.nodes.iter().collect();
        by_urgency.sort_by_key(|row| row.urgency);
        let node_table = table(NodeRow::HEADER, by_urgency.into_iter().map(NodeRow::cells));
        let pool_table = table(PoolRow::HEADER, self.pools.iter().map(PoolRow::cells));
        let saving_cells = self.pools.iter().map(PoolRow::saving_cells);
        let saving_table = table(PoolSaving::HEADER, saving_cells);
        let savings = self.pools.iter().flat_map(PoolRow::saving_lines).collect();

        let gained = format_cores_and_gib(self.gained);
        let mut totals = vec![format!("Amplification adds {gained}.")];
        // The sums of a trial that has ended would read as the present state.
        let trials = self.nodes.iter().filter_map(|row| row.observed);
        if let Some(observed) = ObservedSummary::of(trials.filter(|trial| trial.running)) {
            totals.push(observed.line());
        }
        if !self.unreachable_nodes.is_empty() {
            let count = pluralize(self.unreachable_nodes.len(), "node");
            let names = abbreviate_list(&self.unreachable_nodes, MAX_LISTED_NODES);
            totals.push(format!(
                "No answer from {count}: {names}. See `plimsoll doctor`, or raise --timeout."
            ));
        }

        join_paragraphs([node_table, pool_table, saving_table, savings, totals])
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
    fn of(trials: impl Iterator<Item = ObservedTotals>) -> Option<Self> {
        let nodes: Vec<_> = trials.collect();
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

fn amplifying_policy(answer: Option<&Result<AgentReport, ReportFailure>>) -> Option<&Source> {
    let report = answer?.as_ref().ok()?;
    Some(&report.status.policy.amplification.as_ref()?.source)
}

/// Names a node's pool by a label, or else by the `policy` that amplifies it.
fn pool_name<'a>(node: &'a Node, pool_label: Option<&str>, policy: Option<&'a Source>) -> &'a str {
    let by_label = node.pool_label(pool_label).map(|(_key, pool)| pool);
    let (None, Some(policy)) = (pool_label, policy.and_then(Source::object)) else {
        return by_label.unwrap_or_default();
    };

    // A label that only the older nodes have kept from a `NodeOvercommitConfig` would split the pool
    // in two, and the fuller half would show a saving.
    if policy.kind == Kind::OvercommitPolicy {
        return node.provider_pool().unwrap_or(policy.name);
    }
    by_label.unwrap_or(policy.name)
}

fn format_cores_and_gib(resources: Resources) -> String {
    let cores = resources.cpu.cores();
    let gib = resources.memory.gib();
    format!("{cores:.1} cores and {gib:.1} GiB")
}

#[cfg(test)]
mod tests {
    use plimsoll_core::model::names;

    use super::*;

    #[test]
    fn a_trial_is_summed_up_only_while_it_runs() {
        for is_running in [true, false] {
            let mut report = AgentReport::default();
            report.status.observed.since = Some(jiff::Timestamp::UNIX_EPOCH);
            report.status.observed.running = is_running;
            let mut status = ClusterStatus::new(&[], ReportsByNode::new(), None, None);
            status.nodes = vec![NodeRow::new(
                Node::default(),
                String::new(),
                Some(Ok(report)),
            )];

            let text = status.lines().concat();

            assert_eq!(text.contains("would have"), is_running, "{text}");
        }
    }

    #[test]
    fn katalysts_label_names_a_pool_unless_an_overcommit_policy_has_taken_the_node_over() {
        let node = Node {
            labels: [(names::OVERCOMMIT_POOL.into(), "old".into())].into(),
            ..Node::default()
        };
        let pool_under = |kind, pool_label| {
            let policy = Source::Object {
                kind,
                namespace: None,
                name: "general".into(),
            };
            pool_name(&node, pool_label, Some(&policy)).to_owned()
        };

        assert_eq!(pool_under(Kind::NodeOvercommitConfig, None), "old");
        assert_eq!(pool_under(Kind::OvercommitPolicy, None), "general");
        assert_eq!(
            pool_under(Kind::OvercommitPolicy, Some(names::OVERCOMMIT_POOL)),
            "old"
        );
    }
}
