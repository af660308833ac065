//! What `assess` reads of a cluster. It only ever lists and queries.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};

use super::Progress;
use plimsoll_cluster as cluster;
use plimsoll_cluster::{
    Access,
    prometheus::{self, Prometheus},
};
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY},
    model::{Resources, quantity},
};
use plimsoll_offline::{
    assess::{ClusterInventory, InventoryOptions, PoolHistory, TimelinesByPod},
    replay::{MAX_SAMPLES, UsageSample},
};
use plimsoll_policy::{Document, Overlay};

/// One query asks for about this many points, of no more namespaces than a URL holds.
const POINTS: usize = 150_000;
const NAMESPACES: usize = 40;

#[derive(clap::Args)]
#[group(id = "live")]
pub(super) struct Options {
    #[command(flatten)]
    prometheus: prometheus::PrometheusOptions,

    /// How much history to ask Prometheus for
    #[arg(long, value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..=90))]
    days: u16,
    /// A pool to assess [default: all]
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
    /// The label that names a node's pool [default: Plimsoll's, Karpenter's or the provider's]
    #[arg(long, value_name = "KEY")]
    pool_label: Option<String>,
    /// Kubelet gives Guaranteed pods that ask for whole cores their own
    #[arg(long)]
    static_cpu_manager: bool,
    #[command(flatten)]
    access: Access,
}

type ByNamespace = HashMap<String, TimelinesByPod>;

/// The pools, what is to be said of the whole cluster, and its overlays.
pub(super) async fn read(
    options: &Options,
    progress: &Progress,
) -> Result<(Vec<PoolHistory>, Vec<String>, Vec<Document>)> {
    let server = Prometheus::new(&options.prometheus)?;
    let (client, mut nodes) = (options.access.connect().await?, Vec::<api::Node>::new());
    cluster::for_each_object(&Api::all(client.clone()), ListParams::default(), |node| {
        nodes.push(node)
    })
    .await?;
    let selection = InventoryOptions {
        pool_label: options.pool_label.as_deref(),
        pool_names: &options.pools,
        static_cpu_manager: options.static_cpu_manager,
    };
    let mut inventory = ClusterInventory::new(&nodes, &selection);
    ensure!(
        !inventory.is_empty(),
        "none of the cluster's {} nodes is a Linux worker in such a pool; check --pool and --pool-label",
        nodes.len()
    );
    let add = |pod| {
        progress.say(|| "listing the pods".into());
        inventory.add_pod(pod);
    };
    cluster::for_each_object(&Api::all(client.clone()), ListParams::default(), add).await?;

    let end = HistorySlot::of(Timestamp::now());
    let steps = match &server {
        Some(server) => {
            let start = HistorySlot(end.0 - i64::from(options.days) * SLOTS_PER_DAY as i64);
            let empty = "Prometheus has no container_cpu_usage_seconds_total by namespace, pod and container in that time; \
                         it must scrape kubelet's cAdvisor, and any --prometheus-label must match";
            let slots = server.first_slot(&(start..end)).await?.context(empty)?..end;
            past(server, &mut inventory, &slots, progress).await?
        }
        None => {
            let mut all = present(&client).await?;
            for (namespace, _) in inventory.namespaces() {
                inventory.add_usage(
                    &namespace,
                    all.remove(&namespace).unwrap_or_default(),
                    &(HistorySlot(end.0 - 1)..end),
                );
            }
            1
        }
    };
    let (pools, mut warnings) = inventory.finish(steps);
    warnings.extend(server.is_none().then(|| {
        "this is the metrics API's present use; for a history, give --prometheus URL".into()
    }));
    if cluster::autoscaler_status_exists(&client).await {
        warnings.push("Cluster Autoscaler runs here: the nodes needed are for the peak, and those now are of this moment. \
            Install with autoscalerTaints=true".into());
    }
    // Most clusters have none, and a reader may lack the right.
    let overlays = cluster::list_documents(&client, &Overlay::api_resource(), "")
        .await
        .unwrap_or_default();
    Ok((pools, warnings, overlays))
}

/// Gives the number of steps.
async fn past(
    server: &Prometheus,
    inventory: &mut ClusterInventory,
    slots: &Range<HistorySlot>,
    progress: &Progress,
) -> Result<usize> {
    let (steps, pods, namespaces) = (
        (slots.end.0 - slots.start.0) as usize,
        inventory.pod_count(),
        inventory.namespaces(),
    );
    ensure!(
        (pods * steps) as u64 <= MAX_SAMPLES,
        "{pods} pods over {steps} steps are more than the limit of {MAX_SAMPLES} readings; give fewer --days, or one --pool at a time"
    );
    for (done, some) in namespaces.chunks(NAMESPACES).enumerate() {
        let (names, mut all) = (
            Vec::from_iter(some.iter().map(|it| it.0.as_str())),
            ByNamespace::new(),
        );
        let stride =
            (POINTS / some.iter().map(|it| it.1).sum::<usize>().max(1)).clamp(1, SLOTS_PER_DAY);
        for first in (0..steps).step_by(stride) {
            let percent =
                100 * (done * steps + first) / (namespaces.len().div_ceil(NAMESPACES) * steps);
            progress.say(|| format!("asking Prometheus: {percent}%"));
            let [from, to] = [first, steps.min(first + stride)]
                .map(|step| HistorySlot(slots.start.0 + step as i64));
            for found in server.usage_by_pod(&names, &(from..to)).await? {
                let timeline = all
                    .entry(found.namespace)
                    .or_default()
                    .entry(found.pod)
                    .or_default();
                found.readings.into_iter().for_each(|(slot, used)| {
                    timeline.add(
                        (slot.0 - slots.start.0) as usize,
                        UsageSample::only(found.resource, used),
                    )
                });
            }
        }
        names.iter().for_each(|name| {
            inventory.add_usage(name, all.remove(*name).unwrap_or_default(), slots)
        });
    }
    Ok(steps)
}

async fn present(client: &Client) -> Result<ByNamespace> {
    let kind = ApiResource {
        plural: "pods".into(),
        ..cluster::api_resource(["metrics.k8s.io", "v1beta1", "PodMetrics"])
    };
    let fix = "the metrics API gives no pod's use; give --prometheus URL, or --trace FILE";
    let listed = cluster::list_documents(client, &kind, "").await;
    let documents =
        listed.map_err(|error| anyhow!("{fix}: {}", cluster::describe_error(&error)))?;
    let mut all = ByNamespace::new();
    ensure!(!documents.is_empty(), fix);
    for Document { value, .. } in documents {
        let used = |it: &serde_json::Value| {
            let (cpu, memory) = (
                it["usage"]["cpu"].as_str()?,
                it["usage"]["memory"].as_str()?,
            );
            Some(Resources {
                cpu: quantity::cpu(cpu).ok()?,
                memory: quantity::memory(memory).ok()?,
            })
        };
        let used: Option<Resources> = value["containers"]
            .as_array()
            .and_then(|all| all.iter().map(used).sum());
        let [namespace, name] = ["namespace", "name"].map(|key| {
            value["metadata"][key]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        });
        all.entry(namespace)
            .or_default()
            .entry(name)
            .or_default()
            .add(
                0,
                used.map_or(UsageSample::MISSING, UsageSample::from_resources),
            );
    }
    Ok(all)
}
