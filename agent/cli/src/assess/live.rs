//! Reads a live cluster for `plimsoll assess`: its nodes, its pods and what the pods have used.
//!
//! The usage history comes from Prometheus, in 5-minute slots. Without a Prometheus, the metrics
//! API's current usage stands in as a history of one slot. Nothing here writes to the cluster.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use plimsoll_cluster::{
    self as cluster, Access,
    prometheus::{Prometheus, PrometheusOptions},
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
use serde_json::Value;

use super::progress::ProgressLog;

/// One Prometheus query asks for about this many samples.
const SAMPLES_PER_QUERY: usize = 150_000;
/// A query names its namespaces, and must fit in a URL.
const NAMESPACES_PER_QUERY: usize = 40;

const NO_HISTORY_WARNING: &str =
    "this is the metrics API's present use; for a history, give --prometheus URL";
const AUTOSCALER_WARNING: &str = "Cluster Autoscaler runs here: the nodes needed are for the peak, \
    and those now are of this moment. Install with autoscalerTaints=true";

#[derive(clap::Args)]
pub(super) struct LiveOptions {
    #[command(flatten)]
    prometheus: PrometheusOptions,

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

/// Everything that an assessment starts from, other than the user's price list.
pub(super) struct AssessInput {
    pub(super) pools: Vec<PoolHistory>,
    /// Warnings that concern the whole cluster and no single pool.
    pub(super) warnings: Vec<String>,
    /// Karpenter's NodeOverlays, which adjust the prices of instance types.
    pub(super) overlays: Vec<Document>,
}

type TimelinesByNamespace = HashMap<String, TimelinesByPod>;

pub(super) async fn read(options: &LiveOptions, progress: &ProgressLog) -> Result<AssessInput> {
    let prometheus = Prometheus::new(&options.prometheus)?;
    let client = options.access.connect().await?;
    let mut inventory = list_nodes_and_pods(&client, options, progress).await?;

    let current_slot = HistorySlot::of(Timestamp::now());
    let slots = match &prometheus {
        Some(prometheus) => {
            let slots = slots_with_history(prometheus, current_slot, options.days).await?;
            add_history(prometheus, &mut inventory, &slots, progress).await?;
            slots
        }
        None => {
            let slots = HistorySlot(current_slot.0 - 1)..current_slot;
            add_current_usage(&client, &mut inventory, &slots).await?;
            slots
        }
    };

    let (pools, mut warnings) = inventory.finish(step_count(&slots));
    if prometheus.is_none() {
        warnings.push(NO_HISTORY_WARNING.into());
    }
    if cluster::autoscaler_status_exists(&client).await {
        warnings.push(AUTOSCALER_WARNING.into());
    }

    // Most clusters have no overlays, and the user may lack the right to list them.
    let overlays = cluster::list_documents(&client, &Overlay::api_resource(), "")
        .await
        .unwrap_or_default();

    Ok(AssessInput {
        pools,
        warnings,
        overlays,
    })
}

async fn list_nodes_and_pods(
    client: &Client,
    options: &LiveOptions,
    progress: &ProgressLog,
) -> Result<ClusterInventory> {
    let mut nodes = Vec::new();
    let node_api = Api::<Node>::all(client.clone());
    cluster::for_each_object(&node_api, ListParams::default(), |node| nodes.push(node)).await?;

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

    let pod_api = Api::<Pod>::all(client.clone());
    cluster::for_each_object(&pod_api, ListParams::default(), |pod| {
        progress.report(|| "listing the pods".into());
        inventory.add_pod(pod);
    })
    .await?;
    Ok(inventory)
}

fn step_count(slots: &Range<HistorySlot>) -> usize {
    (slots.end.0 - slots.start.0) as usize
}

/// Returns the last `days` before `end`, less the part from before Prometheus's first sample.
async fn slots_with_history(
    prometheus: &Prometheus,
    end: HistorySlot,
    days: u16,
) -> Result<Range<HistorySlot>> {
    let start = HistorySlot(end.0 - i64::from(days) * SLOTS_PER_DAY as i64);
    let first_slot = prometheus.first_slot(&(start..end)).await?.context(
        "Prometheus has no container_cpu_usage_seconds_total by namespace, pod and container in that time; \
         it must scrape kubelet's cAdvisor, and any --prometheus-label must match",
    )?;
    Ok(first_slot..end)
}

/// Queries every pod's usage over `slots`, and adds it to the inventory.
///
/// The work is split by namespaces and then by time, so that no single answer is large.
async fn add_history(
    prometheus: &Prometheus,
    inventory: &mut ClusterInventory,
    slots: &Range<HistorySlot>,
    progress: &ProgressLog,
) -> Result<()> {
    let steps = step_count(slots);
    let pods = inventory.pod_count();
    ensure!(
        (pods * steps) as u64 <= MAX_SAMPLES,
        "{pods} pods over {steps} steps are more than the limit of {MAX_SAMPLES} readings; give fewer --days, or one --pool at a time"
    );

    let namespaces = inventory.namespaces();
    let batch_count = namespaces.len().div_ceil(NAMESPACES_PER_QUERY);
    let slot_at = |step: usize| HistorySlot(slots.start.0 + step as i64);

    for (batch_index, batch) in namespaces.chunks(NAMESPACES_PER_QUERY).enumerate() {
        let names: Vec<&str> = batch.iter().map(|(name, _)| name.as_str()).collect();
        let pods_in_batch: usize = batch.iter().map(|(_, pod_count)| pod_count).sum();
        let steps_per_query = (SAMPLES_PER_QUERY / pods_in_batch.max(1)).clamp(1, SLOTS_PER_DAY);

        let mut timelines = TimelinesByNamespace::new();
        for first_step in (0..steps).step_by(steps_per_query) {
            let percent_done = 100 * (batch_index * steps + first_step) / (batch_count * steps);
            progress.report(|| format!("asking Prometheus: {percent_done}%"));

            let end_step = steps.min(first_step + steps_per_query);
            let query_slots = slot_at(first_step)..slot_at(end_step);
            for series in prometheus.usage_by_pod(&names, &query_slots).await? {
                let namespace = timelines.entry(series.namespace).or_default();
                let timeline = namespace.entry(series.pod).or_default();
                for (slot, used) in series.readings {
                    let step = step_count(&(slots.start..slot));
                    timeline.add(step, UsageSample::only(series.resource, used));
                }
            }
        }

        for name in names {
            let usage = timelines.remove(name).unwrap_or_default();
            inventory.add_usage(name, usage, slots);
        }
    }
    Ok(())
}

/// Adds every pod's current usage, from the metrics API, as the only step of its history.
async fn add_current_usage(
    client: &Client,
    inventory: &mut ClusterInventory,
    slots: &Range<HistorySlot>,
) -> Result<()> {
    let mut timelines = TimelinesByNamespace::new();
    for Document { value, .. } in list_pod_metrics(client).await? {
        let metadata = &value["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let pod = metadata["name"].as_str().unwrap_or_default();
        let sample = pod_usage(&value).map_or(UsageSample::MISSING, UsageSample::from_resources);

        let pods = timelines.entry(namespace.to_owned()).or_default();
        pods.entry(pod.to_owned()).or_default().add(0, sample);
    }

    for (namespace, _) in inventory.namespaces() {
        let usage = timelines.remove(&namespace).unwrap_or_default();
        inventory.add_usage(&namespace, usage, slots);
    }
    Ok(())
}

async fn list_pod_metrics(client: &Client) -> Result<Vec<Document>> {
    const NO_METRICS: &str =
        "the metrics API gives no pod's use; give --prometheus URL, or --trace FILE";

    // The plural of PodMetrics is not the one that its kind suggests.
    let resource = ApiResource {
        plural: "pods".into(),
        ..cluster::api_resource(["metrics.k8s.io", "v1beta1", "PodMetrics"])
    };
    let documents = cluster::list_documents(client, &resource, "")
        .await
        .map_err(|error| anyhow!("{NO_METRICS}: {}", cluster::describe_error(&error)))?;

    ensure!(!documents.is_empty(), NO_METRICS);
    Ok(documents)
}

/// Sums a PodMetrics object's containers. Returns `None` if any container's usage is unreadable.
fn pod_usage(pod_metrics: &Value) -> Option<Resources> {
    let containers = pod_metrics["containers"].as_array()?;
    containers.iter().map(container_usage).sum()
}

fn container_usage(container: &Value) -> Option<Resources> {
    let usage = &container["usage"];
    Some(Resources {
        cpu: quantity::cpu(usage["cpu"].as_str()?).ok()?,
        memory: quantity::memory(usage["memory"].as_str()?).ok()?,
    })
}
