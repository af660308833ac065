//! Reads objects as plain JSON, for kinds that have no Rust type here or may not be installed.

use anyhow::Result;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use plimsoll_policy::Document;

use crate::{error::has_status, objects::for_each_object};

/// The group, version and kind of a CustomResourceDefinition.
pub const CRD_KIND: [&str; 3] = ["apiextensions.k8s.io", "v1", "CustomResourceDefinition"];

/// Describes the kind with this group, version and name. Its plural is guessed from the name.
pub fn api_resource(group_version_kind: [&str; 3]) -> ApiResource {
    let [group, version, kind] = group_version_kind;
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// The API of a kind in one namespace, or else in the whole cluster.
pub fn dynamic_api(
    client: &Client,
    namespace: Option<&str>,
    kind: &ApiResource,
) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}

/// Lists the objects that a field selector selects. A kind that the cluster does not serve has
/// none.
pub async fn list_documents(
    client: &Client,
    kind: &ApiResource,
    field_selector: &str,
) -> Result<Vec<Document>> {
    let api = dynamic_api(client, None, kind);
    let params = ListParams::default().fields(field_selector);

    let mut documents = Vec::new();
    let collect = |object| {
        if let Some(document) = to_document(kind, object) {
            documents.push(document);
        }
    };
    match for_each_object(&api, params, collect).await {
        Ok(()) => Ok(documents),
        Err(error) if has_status(&error, 404) => Ok(documents),
        Err(error) => Err(error),
    }
}

/// Gives an object the form that it would have if it had been read from a file.
pub fn to_document(kind: &ApiResource, mut object: DynamicObject) -> Option<Document> {
    object.metadata.managed_fields = None;
    let mut value = serde_json::to_value(object).ok()?;

    // The items of a list of built-in objects do not say what they are.
    value["apiVersion"] = kind.api_version.as_str().into();
    value["kind"] = kind.kind.as_str().into();

    Some(Document {
        origin: "the cluster".into(),
        value,
    })
}
