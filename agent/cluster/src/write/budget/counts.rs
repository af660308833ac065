//! Counts the nodes and the replicas that the eviction budget is a share of.
//!
//! An agent's token can change none of the objects that are read here.

use anyhow::{Context, Result, ensure};
use hyper::{Request, header::DATE};
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::api::{apps::v1::DaemonSet, autoscaling::v1::Scale, core::v1 as api};
use kube::{Api, Client, client::Body};
use plimsoll_core::{
    decide::budget::ClusterReading,
    model::{Pod, Workload, names::objects::AGENT},
};

use crate::{agent_pages::get_page, error::has_status, write::replicas::with_labels_of};

/// Reads how many nodes have an agent, and the API server's time, which all nodes share.
pub(super) async fn read_cluster(client: &Client, namespace: &str) -> Result<ClusterReading> {
    // The request is made by hand, since the time is in the reply's header.
    let path = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/{AGENT}?resourceVersion=0");
    let request = Request::get(path).body(Body::empty())?;
    let (head, body) = client.send(request).await?.into_parts();
    ensure!(
        head.status.is_success(),
        "DaemonSet {namespace}/{AGENT}: {}",
        head.status
    );

    let date = head.headers.get(DATE);
    let date = date.context("the API server's reply has no date")?;

    let agents: DaemonSet = serde_json::from_slice(&body.collect_bytes().await?)?;
    let scheduled = agents.status.unwrap_or_default().desired_number_scheduled;
    let nodes = usize::try_from(scheduled).unwrap_or(0);
    ensure!(nodes > 0, "the agents have not been counted yet");

    let now = DateTimeParser::new().parse_timestamp(date.as_bytes())?;
    Ok(ClusterReading { now, nodes })
}

/// Counts the pods of this pod's workload. The count may be too low, but never too high.
pub(super) async fn count_replicas(client: &Client, pod: &Pod) -> Result<usize> {
    match read_scale(client, &pod.workload).await? {
        Some(scale) => Ok(least_replicas(&scale)),
        None => count_siblings(client, pod).await,
    }
}

/// Reads the `scale` subresource, if the workload is of a built-in kind that has one.
async fn read_scale(client: &Client, workload: &Workload) -> Result<Option<Scale>> {
    // Tenants write their pods' owner references, so only a valid name may go into a path.
    let has_valid_name = workload.to_string().parse::<Workload>().is_ok();
    if !workload.is_replicated() || !has_valid_name {
        return Ok(None);
    }

    let group = if workload.kind == "ReplicationController" {
        "api"
    } else {
        "apis/apps"
    };
    let namespace = &workload.namespace;
    let kind = workload.kind.to_lowercase();
    let name = &workload.name;
    let path = format!("/{group}/v1/namespaces/{namespace}/{kind}s/{name}/scale");

    match get_page(client, &path).await {
        Ok(scale) => Ok(Some(scale)),
        // The owner is another project's kind of the same name.
        Err(error) if has_status(&error, 404) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The lesser of the desired and the present number of replicas.
fn least_replicas(scale: &Scale) -> usize {
    let desired = scale.spec.as_ref().and_then(|spec| spec.replicas);
    let present = scale.status.as_ref().map(|status| status.replicas);

    let lesser = desired.unwrap_or(0).min(present.unwrap_or(0));
    usize::try_from(lesser).unwrap_or(0)
}

/// Counts the pods that have this pod's labels and workload, and are neither finished nor
/// terminating.
async fn count_siblings(client: &Client, pod: &Pod) -> Result<usize> {
    let params = with_labels_of(pod)
        .fields("status.phase!=Succeeded,status.phase!=Failed")
        .match_any();
    let pods = Api::<api::Pod>::namespaced(client.clone(), &pod.workload.namespace);

    let mut siblings = 0;
    for listed in pods.list_metadata(&params).await? {
        let other = api::Pod {
            metadata: listed.metadata,
            ..api::Pod::default()
        };
        let is_terminating = other.metadata.deletion_timestamp.is_some();
        if !is_terminating && Workload::of(&other) == pod.workload {
            siblings += 1;
        }
    }
    Ok(siblings)
}
