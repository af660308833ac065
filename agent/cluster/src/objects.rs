//! Lists and patches API objects of any kind.

use std::fmt::Debug;

use anyhow::Result;
use kube::{
    Api, Resource,
    api::{ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

const PAGE_SIZE: u32 = 500;

/// A type that kube can get, list and watch. This is only a short name for those bounds.
pub trait ApiObject: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> ApiObject for K {}

/// Lists objects a page at a time, and passes each to `visit`.
pub async fn for_each_object<K: ApiObject>(
    api: &Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<()> {
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        for object in page.items {
            visit(object);
        }

        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Applies a JSON merge patch to an object.
pub async fn merge_patch<K: ApiObject>(api: &Api<K>, name: &str, patch: &Value) -> kube::Result<K> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
}

/// Applies a JSON merge patch to an object's status subresource.
pub async fn merge_patch_status<K: ApiObject>(
    api: &Api<K>,
    name: &str,
    patch: &Value,
) -> kube::Result<K> {
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
}
