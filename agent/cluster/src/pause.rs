//! Reads the mark of a pause of the whole cluster.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use super::{Mirror, prompt_mirror};
use plimsoll_core::model::{ClusterPause, names::objects::PAUSE};

/// Empty while there is none.
pub fn watch_pause(client: &Client, namespace: &str) -> Mirror<ClusterPause> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    prompt_mirror(maps, PAUSE, |map| Some(ClusterPause::from_api(&map)))
}

pub async fn read_pause(client: &Client, namespace: &str) -> kube::Result<Option<ClusterPause>> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    Ok(maps
        .get_opt(PAUSE)
        .await?
        .as_ref()
        .map(ClusterPause::from_api))
}
