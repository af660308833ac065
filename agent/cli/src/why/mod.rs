//! `plimsoll why`

mod eviction;
mod verdict;

use std::{
    io::{IsTerminal, Write, stderr},
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use tokio::time::sleep;

use self::{eviction::Eviction, verdict::Verdict};
use super::{agent::Agent, output::Output};
use plimsoll_cluster as cluster;
use plimsoll_cluster::Access;
use plimsoll_core::{
    model::{Pod, PodUid},
    text::{self, abbreviate_list, quote_excerpt},
};
use plimsoll_daemon::{MAX_TRACE_DURATION, TraceProgress, WaitTrace};

pub(crate) const USUAL_TRACE: Duration = Duration::from_secs(10);
/// The agent ends a trace that nobody asks about.
const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// NAME or NAMESPACE/NAME; with --address, its UID
    pod: String,
    /// How long to trace, up to a minute
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = span)]
    span: Duration,
    /// Ask the agent that listens here, such as a standalone one
    #[arg(long, value_name = "ADDR")]
    address: Option<SocketAddr>,
    /// Where an evicted pod ran, if its Events have expired
    #[arg(long, conflicts_with = "address")]
    node: Option<String>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=MAX_TRACE_DURATION;
    Some(text::parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("write from 100ms to 1m")
}

#[derive(Default, Serialize)]
pub(crate) struct Answer {
    #[serde(flatten)]
    trace: WaitTrace,
    #[serde(flatten)]
    verdict: Option<Verdict>,
    /// Of this pod, or of an earlier one with its name.
    evicted: Option<Eviction>,
}

impl Answer {
    pub(crate) fn lines(&self) -> Vec<String> {
        let traced = self
            .verdict
            .iter()
            .map(|verdict| verdict.lines(&self.trace));
        let evicted = self
            .evicted
            .iter()
            .map(|it| it.lines(self.verdict.is_some()));
        traced
            .chain(evicted)
            .collect::<Vec<_>>()
            .join(&String::new())
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let Options {
        pod,
        span,
        access,
        node,
        ..
    } = &options;
    let answer = match options.address {
        Some(address) => trace(&Agent::at(address, access)?, &PodUid(pod.clone()), *span).await?,
        None => {
            let found = in_cluster(
                &access.connect().await?,
                access,
                (pod, node.as_deref()),
                *span,
            )
            .await?;
            found.with_context(|| {
                format!("there is no pod {pod}, and no Event of its eviction; if that was over an hour ago, give its --node")
            })?
        }
    };
    options.output.print(&answer, &answer.lines())
}

/// Absent if nothing is known of such a pod.
pub(crate) async fn in_cluster(
    client: &Client,
    access: &Access,
    (pod, node): (&str, Option<&str>),
    span: Duration,
) -> Result<Option<Answer>> {
    let (namespace, name) = pod
        .split_once('/')
        .map_or((None, pod), |it| (Some(it.0), it.1));
    ensure!(
        namespace.into_iter().chain([name]).all(is_name),
        "{} is no pod's name; write NAME or NAMESPACE/NAME",
        quote_excerpt(pod)
    );
    let object = find(client, namespace, name).await?;
    let namespace = object
        .as_ref()
        .and_then(ResourceExt::namespace)
        .or(namespace.map(Into::into));
    let evicted = Eviction::find(client, access, (namespace.as_deref(), name), node).await;
    let running = object
        .as_ref()
        .and_then(Pod::from_api)
        .filter(|pod| pod.termination_deadline.is_none());
    let Some((object, running)) = object.as_ref().zip(running) else {
        let evicted = evicted?;
        ensure!(
            evicted.is_some() || object.is_none(),
            "{pod} has ended, and Plimsoll did not evict it; see `kubectl describe pod`"
        );
        return Ok(evicted.map(|it| Answer {
            trace: WaitTrace {
                pod: it.pod.clone(),
                ..WaitTrace::default()
            },
            verdict: None,
            evicted: Some(it),
        }));
    };
    let node = object
        .spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_ref());
    let node =
        node.with_context(|| format!("{pod} waits for a node; see `kubectl describe pod`"))?;
    let answer = trace(
        &Agent::on(node, client.clone(), access),
        &running.cgroup_uid,
        span,
    )
    .await?;
    // A trace needs no right to read Events.
    Ok(Some(Answer {
        evicted: evicted.ok().flatten(),
        ..answer
    }))
}

/// Such text is safe in a path and in a selector.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// With no namespace, the context's comes first, and then any that alone has such a pod.
async fn find(client: &Client, namespace: Option<&str>, name: &str) -> Result<Option<api::Pod>> {
    let pods = Api::namespaced(
        client.clone(),
        namespace.unwrap_or(client.default_namespace()),
    );
    let found = pods.get_opt(name).await?;
    if found.is_some() || namespace.is_some() {
        return Ok(found);
    }
    let mut all = cluster::list_cached_pods(client, &cluster::name_selector(name)).await?;
    let namespaces: Vec<_> = all.iter().filter_map(ResourceExt::namespace).collect();
    ensure!(
        all.len() <= 1,
        "{} each have a pod {name}; write NAMESPACE/{name}",
        abbreviate_list(&namespaces, 5)
    );
    Ok(all.pop())
}

pub(crate) async fn trace(agent: &Agent, uid: &PodUid, span: Duration) -> Result<Answer> {
    ensure!(
        is_name(&uid.0),
        "{} is no pod's UID; see `plimsoll top`",
        quote_excerpt(&uid.0)
    );
    let page = format!(
        "why/{uid}/{}/{}",
        span.as_millis(),
        Timestamp::now().as_nanosecond()
    );
    if stderr().is_terminal() {
        writeln!(stderr(), "Tracing for {span:?}…")?;
    }
    let end = Instant::now() + span;
    let mut tokens = None;
    loop {
        let progress = agent.ask_why(&page, &mut tokens).await.map_err(|error| {
            match error.downcast_ref().and_then(cluster::status_code) {
                Some(404) => anyhow::anyhow!("the node's agent is too old to trace; upgrade it"),
                _ => error,
            }
        });
        match progress? {
            TraceProgress::Tracing => {
                sleep(
                    end.saturating_duration_since(Instant::now())
                        .clamp(POLL / 5, POLL),
                )
                .await
            }
            TraceProgress::Failed(why) => bail!(why),
            TraceProgress::Done(trace) => {
                return Ok(Answer {
                    verdict: Some(Verdict::of(&trace)),
                    trace: *trace,
                    evicted: None,
                });
            }
        }
    }
}
