//! The nodes that a command is for, and what their agents say.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use plimsoll_cluster as cluster;
use plimsoll_cluster::{Access, AgentsByNode, NoAnswer};
use plimsoll_core::report::AgentReport;

/// How many nodes are written at a time.
pub(crate) const AT_A_TIME: usize = 32;
/// How many agents are asked at a time. Each that hangs takes up one of these places.
const QUESTIONS: usize = 128;

#[derive(clap::Args)]
#[group(id = "selection")]
pub(crate) struct Selection {
    /// The nodes [default: all that the selector matches, or all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// A label selector, such as pool=general
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Every node, which is also the default
    #[arg(long, conflicts_with_all = ["nodes", "selector"])]
    all: bool,
}

impl Selection {
    pub(crate) fn is_whole_cluster(&self) -> bool {
        self.nodes.is_empty() && self.selector.is_none()
    }

    pub(crate) async fn list(&self, client: &Client) -> Result<Vec<api::Node>> {
        let (api, mut nodes) = (Api::<api::Node>::all(client.clone()), Vec::new());
        for name in BTreeSet::from_iter(&self.nodes) {
            let missing = || format!("there is no node {name}; see `kubectl get nodes`");
            nodes.push(api.get_opt(name).await?.with_context(missing)?);
        }
        if self.nodes.is_empty() {
            let params = ListParams {
                label_selector: self.selector.clone(),
                ..ListParams::default()
            };
            cluster::for_each_object(&api, params, |node| nodes.push(node)).await?;
        }
        let matched = self.selector.is_none() || !nodes.is_empty();
        ensure!(
            matched,
            "no node matches; see `kubectl get nodes --show-labels`"
        );
        Ok(nodes)
    }
}

/// Sets annotations on each node, or with null removes them. Gives each node's failure.
pub(crate) async fn annotate(
    client: &Client,
    names: &[String],
    notes: Value,
) -> Vec<Option<String>> {
    let (api, params) = (
        Api::<api::Node>::all(client.clone()),
        PatchParams::default(),
    );
    let change = Patch::Merge(json!({"metadata": {"annotations": notes}}));
    let write = async |name: &String| {
        api.patch_metadata(name, &params, &change)
            .await
            .err()
            .map(|error| cluster::api_message(&error))
    };
    stream::iter(names)
        .map(write)
        .buffered(AT_A_TIME)
        .collect()
        .await
}

/// The same, and fails if any node does.
pub(crate) async fn annotate_all(
    client: &Client,
    names: &[String],
    annotations: Value,
) -> Result<()> {
    for (name, failure) in names.iter().zip(annotate(client, names, annotations).await) {
        if let Some(failure) = failure {
            bail!("cannot annotate Node {name}: {failure}");
        }
    }
    Ok(())
}

/// The report of each node that has an agent, or why it gives none.
pub(crate) type Reports = BTreeMap<String, Result<AgentReport, AskFailure>>;

/// The reason why an agent has given no report.
#[derive(Default)]
pub(crate) struct AskFailure {
    pub message: String,
    /// The agent was too slow, or its turn did not come before the deadline.
    pub timed_out: bool,
}

impl AskFailure {
    fn of(error: &anyhow::Error) -> Self {
        Self {
            message: cluster::describe_error(error),
            timed_out: error.is::<NoAnswer>(),
        }
    }
}

#[derive(clap::Args)]
#[group(id = "patience")]
pub(crate) struct Patience {
    /// How long to wait in all for the agents' answers
    #[arg(long, value_name = "DURATION", default_value = "9s", value_parser = plimsoll_core::text::parse_duration)]
    timeout: Duration,
}

impl Patience {
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout.min(Duration::from_hours(24))
    }
}

pub(crate) struct Fleet {
    pub nodes: Vec<api::Node>,
    pub agents: AgentsByNode,
    pub reports: Reports,
}

impl Fleet {
    /// Agents that have not answered by the deadline are given up on.
    pub(crate) async fn read(
        client: &Client,
        selection: &Selection,
        access: &Access,
        deadline: Instant,
    ) -> Result<Self> {
        let ask = async |only: Option<BTreeSet<String>>| {
            let agents = cluster::list_agents(client, &access.namespace).await?;
            let is_wanted =
                |it: &(&String, _)| only.as_ref().is_none_or(|only| only.contains(it.0));
            let ask = async |(node, agent): (&String, &api::Pod)| {
                // A question that has no time left is not sent.
                let question =
                    (Instant::now() < deadline).then(|| cluster::get_brief_status(client, agent));
                let answer = timeout_at(deadline, async { Some(question?.await) })
                    .await
                    .ok()
                    .flatten();
                let report = answer.context(NoAnswer).flatten();
                let brief = report.map(|report| AgentReport {
                    pods: Vec::new(),
                    ..report
                });
                (node.clone(), brief.map_err(|error| AskFailure::of(&error)))
            };
            let asked = stream::iter(agents.iter().filter(is_wanted)).map(ask);
            let reports = asked.buffer_unordered(QUESTIONS).collect().await;
            Ok((agents, reports))
        };
        let (nodes, (agents, reports)) = if selection.is_whole_cluster() {
            tokio::try_join!(selection.list(client), ask(None))?
        } else {
            let nodes = selection.list(client).await?;
            let answers = ask(Some(nodes.iter().map(ResourceExt::name_any).collect())).await?;
            (nodes, answers)
        };
        Ok(Self {
            nodes,
            agents,
            reports,
        })
    }
}
