//! `plimsoll why`: shows what a pod waits for, or why it was evicted.
//!
//! The agent on the pod's node *traces* a running pod: for some seconds it records what held the
//! CPU whenever the pod waited for one, and how long the pod spent in memory reclaim.

mod diagnosis;
mod eviction;
mod pod_name;

use std::{
    io::{IsTerminal, Write, stderr},
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use plimsoll_cluster::{self as cluster, Access};
use plimsoll_core::report::{MAX_TRACE_DURATION, TraceProgress, WaitTrace};
use plimsoll_core::{
    model::{Pod, PodUid},
    text::{parse_duration, quote_excerpt},
};
use serde::Serialize;
use tokio::time::sleep;

use self::{
    diagnosis::WaitDiagnosis,
    eviction::PastEviction,
    pod_name::{PodName, is_safe_name},
};
use crate::{
    agent_client::AgentClient,
    output::{Output, join_paragraphs},
};

/// The duration of the traces that `top` and `explain` start.
pub(crate) const DEFAULT_TRACE_DURATION: Duration = Duration::from_secs(10);
const MIN_TRACE_DURATION: Duration = Duration::from_millis(100);

/// The agent ends a trace that nobody asks about, so a running trace is polled at least this often.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);

const NOT_FOUND: u16 = 404;

/// The arguments of `plimsoll why`.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("The pod's namespace, or the one that Plimsoll runs in")))]
pub(crate) struct WhyOptions {
    /// NAME or NAMESPACE/NAME; with --address, its UID
    pod: String,
    /// How long to trace, up to a minute
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = parse_trace_duration)]
    duration: Duration,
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

fn parse_trace_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_duration(text)?;
    if !(MIN_TRACE_DURATION..=MAX_TRACE_DURATION).contains(&duration) {
        return Err("write from 100ms to 1m");
    }
    Ok(duration)
}

/// The result of `plimsoll why` for one pod.
#[derive(Serialize)]
pub(crate) struct WhyReport {
    /// The trace, which holds only the pod's name if the pod no longer runs.
    #[serde(flatten)]
    trace: WaitTrace,
    /// The diagnosis, if the pod was traced.
    #[serde(flatten)]
    diagnosis: Option<WaitDiagnosis>,
    /// The latest eviction of this pod, or of an earlier one with its name.
    #[serde(rename = "evicted")]
    eviction: Option<PastEviction>,
}

impl WhyReport {
    fn of_trace(trace: WaitTrace) -> Self {
        Self {
            diagnosis: Some(WaitDiagnosis::of(&trace)),
            trace,
            eviction: None,
        }
    }

    fn of_eviction(eviction: PastEviction) -> Self {
        Self {
            trace: WaitTrace {
                pod: eviction.pod.clone(),
                ..WaitTrace::default()
            },
            diagnosis: None,
            eviction: Some(eviction),
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let mut paragraphs = Vec::new();
        if let Some(diagnosis) = &self.diagnosis {
            paragraphs.push(diagnosis.lines(&self.trace));
        }
        if let Some(eviction) = &self.eviction {
            let has_successor = self.diagnosis.is_some();
            paragraphs.push(eviction.lines(has_successor));
        }
        join_paragraphs(paragraphs)
    }
}

pub(crate) async fn run(options: WhyOptions) -> Result<()> {
    let mut pod = options.pod;
    let mut access = options.access;

    let report = if let Some(address) = options.address {
        let agent = AgentClient::at_address(address, &access)?;
        trace_pod(&agent, &PodUid(pod), options.duration).await?
    } else {
        let client = access.connect().await?;
        interpret_namespace(&client, &mut access, &mut pod).await;

        let journal_node = options.node.as_deref();
        let report =
            investigate_pod(&client, &access, &pod, journal_node, options.duration).await?;
        report.with_context(|| {
            format!(
                "there is no pod {pod}, and no Event of its eviction; if that was over an hour \
                 ago, give its --node"
            )
        })?
    };

    options.output.print(&report, &report.lines())
}

/// Takes `-n` for the pod's namespace, as kubectl does, unless Plimsoll runs there.
async fn interpret_namespace(client: &Client, access: &mut Access, pod: &mut String) {
    let given = access.namespace.clone();
    if given == cluster::DEFAULT_NAMESPACE || cluster::has_agents(client, &given).await {
        return;
    }

    if !pod.contains('/') {
        *pod = format!("{given}/{pod}");
    }
    access.namespace = cluster::DEFAULT_NAMESPACE.into();
}

/// Traces a pod of the cluster if it runs, and looks for its eviction: in the journal of
/// `journal_node` if that is given, and otherwise in Events. Returns `None` if nothing is known of
/// such a pod.
pub(crate) async fn investigate_pod(
    client: &Client,
    access: &Access,
    pod_argument: &str,
    journal_node: Option<&str>,
    duration: Duration,
) -> Result<Option<WhyReport>> {
    let mut name = PodName::parse(pod_argument)?;
    let api_pod = name.find_pod(client).await?;
    if let Some(namespace) = api_pod.as_ref().and_then(ResourceExt::namespace) {
        name.namespace = Some(namespace);
    }

    let eviction = PastEviction::find_latest(client, access, &name, journal_node).await;

    let Some(api_pod) = api_pod else {
        return Ok(eviction?.map(WhyReport::of_eviction));
    };
    let running = Pod::from_api(&api_pod).filter(|pod| pod.termination_deadline.is_none());
    let Some(pod) = running else {
        let eviction = eviction?.with_context(|| {
            format!(
                "{pod_argument} has ended, and Plimsoll did not evict it; see `kubectl describe pod`"
            )
        })?;
        return Ok(Some(WhyReport::of_eviction(eviction)));
    };

    let node = api_pod
        .spec
        .and_then(|spec| spec.node_name)
        .with_context(|| format!("{pod_argument} waits for a node; see `kubectl describe pod`"))?;
    let agent = AgentClient::on_node(&node, client.clone(), access);
    let mut report = trace_pod(&agent, &pod.cgroup_uid, duration).await?;

    // A failed search for evictions is ignored, so that a trace needs no right to read Events.
    report.eviction = eviction.ok().flatten();
    Ok(Some(report))
}

/// Has an agent trace one of its pods, and polls until the trace is done.
pub(crate) async fn trace_pod(
    agent: &AgentClient,
    uid: &PodUid,
    duration: Duration,
) -> Result<WhyReport> {
    ensure!(
        is_safe_name(&uid.0),
        "invalid pod UID {}; see `plimsoll top`",
        quote_excerpt(&uid.0)
    );

    // The first request for a page starts the trace, so each trace needs a page of its own.
    let trace_id = Timestamp::now().as_nanosecond();
    let page = format!("why/{uid}/{}/{trace_id}", duration.as_millis());
    if stderr().is_terminal() {
        writeln!(stderr(), "Tracing for {duration:?}…")?;
    }

    let expected_end = Instant::now() + duration;
    let mut tokens = None;
    loop {
        match agent.get_why_page(&page, &mut tokens).await {
            Ok(TraceProgress::Tracing) => {
                let remaining = expected_end.saturating_duration_since(Instant::now());
                sleep(remaining.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            }
            Ok(TraceProgress::Done(trace)) => return Ok(WhyReport::of_trace(*trace)),
            Ok(TraceProgress::Failed(reason)) => bail!(reason),
            Err(error) if cluster::has_status(&error, NOT_FOUND) => {
                bail!("the node's agent is too old to trace; upgrade it")
            }
            Err(error) => return Err(error),
        }
    }
}
