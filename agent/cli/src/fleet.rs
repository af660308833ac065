//! Collects the reports of many agents within one deadline, for `status` and `doctor`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{Client, ResourceExt};
use plimsoll_cluster::{self as cluster, Access, AgentsByNode, NoAnswer};
use plimsoll_core::{report::AgentReport, text::parse_duration};
use tokio::time::{Instant, timeout_at};

use crate::nodes::NodeSelection;

/// The number of agents that are asked at a time. An agent that hangs takes up one of these places.
const MAX_CONCURRENT_REQUESTS: usize = 128;
/// A longer `--timeout` is cut to this.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);

/// The `--timeout` flag of the commands that ask every agent.
#[derive(clap::Args)]
pub(crate) struct ReportTimeout {
    /// How long to wait in all for the agents' answers
    #[arg(long, value_name = "DURATION", default_value = "9s", value_parser = parse_duration)]
    timeout: Duration,
}

impl ReportTimeout {
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout.min(MAX_TIMEOUT)
    }
}

/// The report of each node's agent, or why it gave none. A node without an agent has no entry.
pub(crate) type ReportsByNode = BTreeMap<String, Result<AgentReport, ReportFailure>>;

/// The reason why an agent has given no report.
pub(crate) struct ReportFailure {
    pub message: String,
    /// The agent was too slow, or its turn did not come before the deadline.
    pub timed_out: bool,
}

impl From<anyhow::Error> for ReportFailure {
    fn from(error: anyhow::Error) -> Self {
        Self {
            message: cluster::describe_error(&error),
            timed_out: error.is::<NoAnswer>(),
        }
    }
}

/// The selected Nodes, and what their agents report.
pub(crate) struct FleetReports {
    pub nodes: Vec<api::Node>,
    /// All the agents' pods, including those on nodes that are not selected.
    pub agents: AgentsByNode,
    pub reports: ReportsByNode,
}

impl FleetReports {
    /// Reads the Nodes and asks their agents. Agents that miss the deadline get a failure.
    pub(crate) async fn collect(
        client: &Client,
        selection: &NodeSelection,
        access: &Access,
        deadline: Instant,
    ) -> Result<Self> {
        let namespace = &access.namespace;

        // If every agent is wanted, asking them need not wait for the list of Nodes.
        let (nodes, (agents, reports)) = if selection.is_whole_cluster() {
            tokio::try_join!(
                selection.list(client),
                ask_agents(client, namespace, |_| true, deadline)
            )?
        } else {
            let nodes = selection.list(client).await?;
            let names: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
            let is_selected = |node: &str| names.contains(node);
            let answers = ask_agents(client, namespace, is_selected, deadline).await?;
            (nodes, answers)
        };

        Ok(Self {
            nodes,
            agents,
            reports,
        })
    }
}

/// Lists all the agents, and gets the reports of those on the selected nodes.
async fn ask_agents(
    client: &Client,
    namespace: &str,
    is_selected: impl Fn(&str) -> bool,
    deadline: Instant,
) -> Result<(AgentsByNode, ReportsByNode)> {
    let agents = cluster::list_agents(client, namespace).await?;

    let requests =
        agents
            .iter()
            .filter(|(node, _)| is_selected(node))
            .map(|(node, agent)| async move {
                let report = get_report(client, agent, deadline).await;
                (node.clone(), report.map_err(ReportFailure::from))
            });
    let reports = stream::iter(requests)
        .buffer_unordered(MAX_CONCURRENT_REQUESTS)
        .collect()
        .await;

    Ok((agents, reports))
}

/// Gets an agent's report, without its pods.
async fn get_report(client: &Client, agent: &api::Pod, deadline: Instant) -> Result<AgentReport> {
    // A request that has no time left is not sent.
    if Instant::now() >= deadline {
        return Err(NoAnswer.into());
    }

    let request = cluster::get_brief_status::<AgentReport>(client, agent);
    let mut report = timeout_at(deadline, request)
        .await
        .map_err(|_elapsed| NoAnswer)??;

    // An agent of the first release sends its pods regardless.
    report.pods = Vec::new();
    Ok(report)
}
