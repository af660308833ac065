//! Finds out whether Cluster Autoscaler runs, which decides the keys of Plimsoll's taints.
//!
//! The autoscaler rewrites its status ConfigMap every 10 s, so a watch of that by every agent would
//! load the API server. Only the controller watches it, and publishes the answer in a ConfigMap of
//! Plimsoll's, which seldom changes.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ListParams};
use plimsoll_core::model::names::objects::{AUTOSCALER, AUTOSCALER_STATUS};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use crate::{
    error::status_code,
    failures::{ApiFailureLog, with_timeout},
    reflector::reflect,
    selectors::{name_selector, watch_by_name},
};

/// The namespace in which the autoscaler writes its status by default.
pub const AUTOSCALER_NAMESPACE: &str = "kube-system";
/// The version of the format of Plimsoll's ConfigMap.
const FORMAT_VERSION: &str = "1";
const RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// A channel that says whether Cluster Autoscaler runs. It holds `None` until the API server has
/// answered.
pub type AutoscalerWatch = watch::Receiver<Option<bool>>;

/// The patch of Plimsoll's ConfigMap with which the controller publishes the answer.
pub fn autoscaler_patch(runs: bool) -> Value {
    json!({"data": {"version": FORMAT_VERSION, "running": runs.to_string()}})
}

/// Reads the answer from Plimsoll's ConfigMap, if the controller has published one.
pub fn published_autoscaler(config_map: ConfigMap) -> Option<bool> {
    config_map.data?.get("running")?.parse().ok()
}

/// Asks once whether the autoscaler runs. Until the controller has published the answer in its
/// `namespace`, this looks for the autoscaler's status in the default place.
pub async fn autoscaler_runs(client: &Client, namespace: &str) -> Result<bool> {
    let published = read_config_map(client, namespace, AUTOSCALER).await?;
    if let Some(runs) = published.and_then(published_autoscaler) {
        return Ok(runs);
    }

    let status = read_config_map(client, AUTOSCALER_NAMESPACE, AUTOSCALER_STATUS).await?;
    Ok(status.is_some())
}

/// Whether the autoscaler's status is in any namespace. Returns `None` if that cannot be listed.
pub async fn autoscaler_status_exists(client: &Client) -> Option<bool> {
    let config_maps = Api::<ConfigMap>::all(client.clone());
    let listed = config_maps.list_metadata(&by_name(AUTOSCALER_STATUS)).await;
    Some(!listed.ok()?.items.is_empty())
}

/// Starts with the answer of [`autoscaler_runs`], and then follows what the controller publishes.
pub fn watch_autoscaler(client: &Client, namespace: &str) -> AutoscalerWatch {
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(follow_autoscaler(client.clone(), namespace.into(), sender));
    receiver
}

async fn follow_autoscaler(client: Client, namespace: String, answer: watch::Sender<Option<bool>>) {
    let runs = ask_until_answered(&client, &namespace).await;
    answer.send_replace(Some(runs));

    let config_maps = Api::namespaced(client, &namespace);
    let mut cache = reflect(config_maps, watch_by_name(AUTOSCALER), published_autoscaler);
    while cache.changed().await.is_ok() {
        let published = match &*cache.borrow() {
            Some(answers) => answers.values().next().copied(),
            None => None,
        };
        // The last answer holds while nothing is published.
        if published.is_some() && published != *answer.borrow() {
            answer.send_replace(published);
        }
    }
}

async fn ask_until_answered(client: &Client, namespace: &str) -> bool {
    let mut failure_log = ApiFailureLog::default();
    loop {
        let result = with_timeout(autoscaler_runs(client, namespace)).await;
        if let Some(runs) = failure_log.report("look for Cluster Autoscaler", result) {
            return runs;
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Reads a ConfigMap. One that may not be read counts as absent, so that a narrow role stops
/// nothing.
async fn read_config_map(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<ConfigMap>> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match config_maps.list(&by_name(name)).await {
        Ok(mut list) => Ok(list.items.pop()),
        Err(error) if status_code(&error) == Some(403) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The parameters that list the objects with this name from the API server's cache.
fn by_name(name: &str) -> ListParams {
    ListParams::default()
        .fields(&name_selector(name))
        .match_any()
}
