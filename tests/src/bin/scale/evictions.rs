//! What the policy that confines the agents' token adds to anyone's eviction.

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

use crate::{create_all, pod};

const SIZES: [usize; 3] = [100, 1000, 10_000];
const TRIES: usize = 15;

/// The median of dry runs, which pass admission as any eviction does.
async fn time(client: &Client, size: usize) -> Result<Duration> {
    let pods = Api::<Pod>::namespaced(client.clone(), &format!("pods-{size}"));
    let post_options = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let (params, mut times) = (
        EvictParams {
            post_options,
            delete_options: None,
        },
        Vec::new(),
    );
    for number in 0..TRIES {
        let start = Instant::now();
        pods.evict(&format!("pod-{number}"), &params).await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[TRIES / 2])
}

pub(crate) async fn measure(client: &Client) -> Result<()> {
    let mut confined = Vec::new();
    for size in SIZES {
        let name = format!("pods-{size}");
        for object in [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": name, "name": "default"}}),
        ] {
            create_all(client, [object].into_iter()).await?;
        }
        create_all(
            client,
            (0..size).map(|number| pod(&name, &format!("pod-{number}"), "any")),
        )
        .await?;
        sleep(Duration::from_secs(2)).await;
        confined.push(time(client, size).await?);
    }
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    bindings
        .delete("plimsoll-evictions", &DeleteParams::default())
        .await?;
    sleep(Duration::from_secs(5)).await;
    for (size, confined) in SIZES.into_iter().zip(confined) {
        let plain = time(client, size).await?;
        println!("an eviction among {size} pods: {plain:.1?}, and {confined:.1?} with the policy");
    }
    Ok(())
}
