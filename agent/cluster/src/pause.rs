//! Reads the ConfigMap with which `plimsoll pause` pauses the whole cluster.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use plimsoll_core::model::{ClusterPause, Node, names::objects::PAUSE};

use crate::reflector::{ReflectorCache, reflect_promptly};

/// Watches the pause. The cache is empty while the cluster is not paused.
pub fn watch_pause(client: &Client, namespace: &str) -> ReflectorCache<ClusterPause> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let keep = |config_map: ConfigMap| Some(ClusterPause::from_api(&config_map));
    reflect_promptly(config_maps, PAUSE, keep)
}

/// Marks the Node as paused if the watched pause covers it. Returns `None` until it is known whether
/// there is a pause.
pub fn apply_pause(node: Node, pauses: &ReflectorCache<ClusterPause>) -> Option<Node> {
    let pauses = pauses.borrow();
    let pause = pauses.as_ref()?.values().next();
    Some(node.with_cluster_pause(pause))
}

/// Reads the pause once. Returns `None` if the cluster is not paused.
pub async fn read_pause(client: &Client, namespace: &str) -> kube::Result<Option<ClusterPause>> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let config_map = config_maps.get_opt(PAUSE).await?;
    Ok(config_map.as_ref().map(ClusterPause::from_api))
}
