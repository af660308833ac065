//! `cargo xtask lab scale` runs this inside the lab's network namespace, with Plimsoll on the host,
//! since an emulated guest times nothing.

mod commands;
mod evictions;
mod nodes;

use std::env;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};

/// Of the core group. A pod's status is written too.
async fn create_all(client: &Client, objects: impl Iterator<Item = Value>) -> Result<()> {
    let create = async |object: Value| {
        let kind = object["kind"].as_str().unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        let api: Api<DynamicObject> = match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let made = api
            .create(
                &Default::default(),
                &serde_json::from_value(object.clone())?,
            )
            .await?;
        if kind == "Pod" && object["status"].is_object() {
            let (name, status) = (
                made.metadata.name.unwrap_or_default(),
                json!({"status": object["status"]}),
            );
            api.patch_status(&name, &Default::default(), &Patch::Merge(status))
                .await?;
        }
        Ok(())
    };
    stream::iter(objects)
        .map(create)
        .buffer_unordered(8)
        .try_collect()
        .await
}

fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]},
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    ensure!(
        env::var_os("KUBECONFIG").is_some(),
        "run this with `cargo xtask lab scale`"
    );
    let client = Client::try_default().await?;
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [part, binary] if part == "nodes" => {
            nodes::measure(&client, binary).await?;
            commands::measure(&client, binary).await
        }
        [part] if part == "evictions" => evictions::measure(&client).await,
        _ => bail!("usage: scale nodes PLIMSOLL | scale evictions"),
    }
}
