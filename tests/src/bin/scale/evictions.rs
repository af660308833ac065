//! Measures the latency that the chart's admission policy for evictions adds to anyone's eviction.
//!
//! That policy confines what an agent's token can evict. Evictions are timed in namespaces of
//! several sizes, first with the policy and then without it.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingAdmissionPolicyBinding, core::v1::Pod,
};
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, PostParams},
};
use serde_json::json;
use tokio::time::sleep;

use crate::objects::{create, create_all, pod};

/// The number of pods in each namespace.
const POD_COUNTS: [usize; 3] = [100, 1000, 10_000];
const EVICTIONS_PER_NAMESPACE: usize = 15;

/// Prints the latencies. This deletes the policy's binding, and does not put it back.
pub(crate) async fn measure(client: &Client) -> Result<()> {
    let mut latencies_with_policy = Vec::new();
    for pod_count in POD_COUNTS {
        create_namespace_of_pods(client, pod_count).await?;
        sleep(Duration::from_secs(2)).await;
        latencies_with_policy.push(median_eviction_latency(client, pod_count).await?);
    }

    // The API server takes a moment to unload the policy.
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    bindings
        .delete("plimsoll-evictions", &DeleteParams::default())
        .await?;
    sleep(Duration::from_secs(5)).await;

    for (pod_count, with_policy) in POD_COUNTS.into_iter().zip(latencies_with_policy) {
        let without_policy = median_eviction_latency(client, pod_count).await?;
        println!(
            "an eviction among {pod_count} pods: {without_policy:.1?}, \
             and {with_policy:.1?} with the policy"
        );
    }
    Ok(())
}

fn namespace_name(pod_count: usize) -> String {
    format!("pods-{pod_count}")
}

fn pod_name(index: usize) -> String {
    format!("pod-{index}")
}

async fn create_namespace_of_pods(client: &Client, pod_count: usize) -> Result<()> {
    let name = namespace_name(pod_count);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    create(client, namespace).await?;

    // Pods need this account, and a bare API server has no controller that would create it.
    let service_account = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"namespace": name, "name": "default"},
    });
    create(client, service_account).await?;

    let pods = (0..pod_count).map(|index| pod(&name, &pod_name(index), "any"));
    create_all(client, pods).await
}

/// Times evictions as dry runs, which pass through admission as any eviction does.
async fn median_eviction_latency(client: &Client, pod_count: usize) -> Result<Duration> {
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace_name(pod_count));
    let dry_run = EvictParams {
        post_options: PostParams {
            dry_run: true,
            ..PostParams::default()
        },
        delete_options: None,
    };

    let mut latencies = Vec::new();
    for index in 0..EVICTIONS_PER_NAMESPACE {
        let start = Instant::now();
        pods.evict(&pod_name(index), &dry_run).await?;
        latencies.push(start.elapsed());
    }

    latencies.sort();
    Ok(latencies[EVICTIONS_PER_NAMESPACE / 2])
}
