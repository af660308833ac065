//! Reads a live cluster for `plimsoll assess`: its nodes, its pods and what the pods have used.
//!
//! The usage history comes from Prometheus, which is looked for if the user names none. Without one,
//! the metrics API's current usage stands in as a history of one slot. Nothing here writes to the
//! cluster.

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
};
use plimsoll_cluster::{
    self as cluster, Access,
    prometheus::{Prometheus, PrometheusOptions, PrometheusService},
};
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY},
    model::{Resources, quantity},
};
use plimsoll_offline::{
    assess::{ClusterInventory, InventoryOptions, RecordedUsage},
    replay::UsageSample,
};
use plimsoll_policy::{Document, Overlay};
use serde_json::Value;

use super::{AssessInput, progress::Progress, prometheus::UsageSource};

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
    /// Assume kubelet's static CPU manager policy, which gives Guaranteed pods exclusive cores
    #[arg(long)]
    static_cpu_manager: bool,
    #[command(flatten)]
    access: Access,
}

pub(super) async fn read(options: &LiveOptions, progress: &Progress) -> Result<AssessInput> {
    let named_prometheus = Prometheus::new(&options.prometheus)?;
    let config = options.access.config().await?;
    let server = config.cluster_url.clone();
    let client = cluster::new_client(config)?;

    let listed = list_nodes_and_pods(&client, options, progress).await;
    let inventory = listed.map_err(|error| {
        let reason = cluster::describe_error(&error);
        anyhow!("cannot list the nodes and pods at the API server {server}: {reason}")
    })?;
    ensure!(
        !inventory.is_empty(),
        "no node of the cluster is a ready Linux worker in such a pool; check --pool and --pool-label"
    );

    let last_slot = HistorySlot(HistorySlot::of(Timestamp::now()).0 - 1);
    let mut failures = Vec::new();
    let source = match named_prometheus {
        Some(prometheus) => Some(UsageSource::check(prometheus, last_slot).await?),
        None => find_prometheus(&client, options, last_slot, &mut failures).await,
    };

    let (usage, description) = if let Some(source) = &source {
        let steps = usize::from(options.days) * SLOTS_PER_DAY;
        let usage = source.read(steps, &inventory, progress).await?;
        (usage, format!("The history is from {}.", source.prometheus))
    } else {
        let usage = current_usage(&client, last_slot).await;
        let usage = usage.map_err(|error| anyhow!("{error}{}", describe_search(&failures)))?;
        let description = "No Prometheus was found, so this is the metrics API's present use";
        (
            usage,
            format!("{description}{}.", describe_search(&failures)),
        )
    };
    let (pools, warnings) = inventory.finish(usage)?;

    // Most clusters have no overlays, and the user may lack the right to list them.
    let overlays = cluster::list_documents(&client, &Overlay::api_resource(), "")
        .await
        .unwrap_or_default();

    Ok(AssessInput {
        source: description,
        pools,
        warnings,
        overlays,
    })
}

async fn list_nodes_and_pods(
    client: &Client,
    options: &LiveOptions,
    progress: &Progress,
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
    inventory.cluster_autoscaler_runs = cluster::autoscaler_status_exists(client).await;

    let pod_api = Api::<Pod>::all(client.clone());
    cluster::for_each_object(&pod_api, ListParams::default(), |pod| {
        progress.show("Listing the pods", 0.0);
        inventory.add_pod(pod);
    })
    .await?;
    Ok(inventory)
}

/// Returns the first of the usual Services that has cAdvisor's series. `failures` gets the reason for
/// each that has not.
async fn find_prometheus(
    client: &Client,
    options: &LiveOptions,
    last_slot: HistorySlot,
    failures: &mut Vec<String>,
) -> Option<UsageSource> {
    for service in PrometheusService::candidates(client).await {
        let prometheus = Prometheus::through_proxy(client, &service, &options.prometheus);
        match UsageSource::check(prometheus, last_slot).await {
            Ok(source) => return Some(source),
            Err(error) => failures.push(error.to_string()),
        }
    }
    None
}

/// Says, as the end of a sentence, why the likeliest Service was of no use.
fn describe_search(failures: &[String]) -> String {
    let likeliest = failures.first().map(|failure| format!(" ({failure})"));
    likeliest.unwrap_or_default()
}

/// Reads every pod's current usage from the metrics API, as the only step of a history.
async fn current_usage(client: &Client, slot: HistorySlot) -> Result<RecordedUsage> {
    let mut usage = RecordedUsage {
        start: slot,
        steps: 1,
        ..RecordedUsage::default()
    };

    for Document { value, .. } in list_pod_metrics(client).await? {
        let metadata = &value["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let name = metadata["name"].as_str().unwrap_or_default();
        let sample = pod_usage(&value).map_or(UsageSample::MISSING, UsageSample::from_resources);
        usage.pod(namespace, name).timeline.add(0, sample);
    }
    Ok(usage)
}

async fn list_pod_metrics(client: &Client) -> Result<Vec<Document>> {
    const NO_METRICS: &str = "no Prometheus was found, and the metrics API gives no pod's use; give \
                              --prometheus URL or --trace FILE, or install Plimsoll and let a policy \
                              with the annotation plimsoll.dev/observe measure the nodes";

    // The plural of PodMetrics is not the one that its kind suggests.
    let resource = ApiResource {
        plural: "pods".into(),
        ..cluster::api_resource(["metrics.k8s.io", "v1beta1", "PodMetrics"])
    };
    let documents = cluster::list_documents(client, &resource, "")
        .await
        .map_err(|error| anyhow!("{NO_METRICS} ({})", cluster::describe_error(&error)))?;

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
