//! What the budget is a share of. An agent's token can change none of it.

use anyhow::{Context, Result, ensure};
use hyper::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::{apps::v1::DaemonSet, autoscaling::v1::Scale, core::v1 as api};
use kube::{Api, Client, api::ListParams, client::Body};

use crate as cluster;
use plimsoll_core::model::{Pod, Workload, names::objects::AGENT};

/// Labels in which the pods of one workload differ.
const PER_POD: [&str; 3] = ["index", "pod-name", "replica-id"];

/// The API server's time, which all nodes share, and how many nodes have an agent.
pub(super) async fn nodes(client: &Client, namespace: &str) -> Result<(Timestamp, usize)> {
    let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{AGENT}?resourceVersion=0");
    let (head, body) = client
        .send(Request::get(path).body(Body::empty())?)
        .await?
        .into_parts();
    ensure!(
        head.status.is_success(),
        "DaemonSet {namespace}/{AGENT}: {}",
        head.status
    );
    let date = head
        .headers
        .get(DATE)
        .context("the API server's reply has no date")?;
    let agents: DaemonSet = serde_json::from_slice(&body.collect_bytes().await?)?;
    let count = agents
        .status
        .and_then(|it| it.desired_number_scheduled.try_into().ok());
    let count = count
        .filter(|count| *count > 0)
        .context("the agents have not been counted yet")?;
    Ok((
        DateTimeParser::new().parse_timestamp(date.as_bytes())?,
        count,
    ))
}

/// How many pods the workload of this one has. It may count too few, but never too many.
pub(super) async fn replicas(client: &Client, pod: &Pod) -> Result<usize> {
    let Workload {
        namespace,
        kind,
        name,
    } = &pod.workload;
    // Tenants write their pods' owners, so only a proper name goes into a path.
    if pod.workload.is_replicated() && pod.workload.to_string().parse::<Workload>().is_ok() {
        let group = if kind == "ReplicationController" {
            "api"
        } else {
            "apis/apps"
        };
        let path = format!(
            "/{group}/v1/namespaces/{namespace}/{}s/{name}",
            kind.to_lowercase()
        );
        match cluster::get_page::<Scale>(client, &format!("{path}/scale")).await {
            // Another project's kind of the same name.
            Err(error) if error.downcast_ref().and_then(cluster::code) == Some(404) => {}
            scale => {
                let Scale { spec, status, .. } = scale?;
                let least = spec
                    .and_then(|it| it.replicas)
                    .min(status.map(|it| it.replicas));
                return Ok(least.and_then(|count| count.try_into().ok()).unwrap_or(0));
            }
        }
    }
    let is_shared = |key: &String| !PER_POD.iter().any(|it| key.ends_with(it));
    let labels = pod
        .labels
        .clone()
        .into_iter()
        .filter(|(key, _)| is_shared(key))
        .collect();
    let params = ListParams::default().labels_from(&labels).match_any();
    let params = params.fields("status.phase!=Succeeded,status.phase!=Failed");
    let alike = Api::<api::Pod>::namespaced(client.clone(), namespace)
        .list_metadata(&params)
        .await?;
    let alike = alike.into_iter().map(|it| api::Pod {
        metadata: it.metadata,
        ..Default::default()
    });
    let staying = alike.filter(|it| it.metadata.deletion_timestamp.is_none());
    Ok(staying
        .filter(|it| Workload::of(it) == pod.workload)
        .count())
}
