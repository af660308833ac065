//! The controller's pods.

use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};

const LABELS: &str = "app.kubernetes.io/name=plimsoll,app.kubernetes.io/component=controller";

/// Every pod of the controller that has not finished.
pub async fn controller_replicas(client: &Client, namespace: &str) -> kube::Result<Vec<api::Pod>> {
    let unfinished = "status.phase!=Failed,status.phase!=Succeeded";
    let params = ListParams::default().labels(LABELS).fields(unfinished);
    Ok(Api::namespaced(client.clone(), namespace)
        .list(&params)
        .await?
        .items)
}
