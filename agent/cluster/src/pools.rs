//! The two ConfigMaps in which the controller keeps what it knows of each pool.
//!
//! Every agent watches the pools' states, so those are small. The records behind them are apart, and
//! only the controller reads them. Both ConfigMaps have a `version`, and JSON under `pools`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use plimsoll_core::model::{PoolStates, names::objects::POOLS};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    reflector::{ReflectorCache, reflect},
    selectors::watch_by_name,
};

const FORMAT_VERSION: &str = "1";

/// Watches the pools' states. The cache is empty until the controller has published some.
pub fn watch_pools(client: &Client, namespace: &str) -> ReflectorCache<PoolStates> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    reflect(config_maps, watch_by_name(POOLS), |config_map| {
        parse_pools(config_map.data.as_ref()?)
    })
}

/// Reads the data of either ConfigMap. Returns `None` if it is empty, damaged or of another version.
pub fn parse_pools<T: DeserializeOwned>(data: &BTreeMap<String, String>) -> Option<T> {
    if data.get("version")? != FORMAT_VERSION {
        return None;
    }
    serde_json::from_str(data.get("pools")?).ok()
}

/// The patch that stores `pools` in either ConfigMap.
pub fn pools_patch(pools: &impl Serialize) -> serde_json::Result<Value> {
    let text = serde_json::to_string(pools)?;
    Ok(json!({"data": {"version": FORMAT_VERSION, "pools": text}}))
}
