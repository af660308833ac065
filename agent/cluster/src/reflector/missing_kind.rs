//! Decides whether a failed watch means that its kind is not installed.
//!
//! A wrong yes would empty the cache, and so take every policy of that kind out of force. An API
//! server that is starting answers 404 too, and so may a proxy in front of it. So only the CRD
//! itself can say that objects which were there are gone.

use kube::{
    Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use plimsoll_core::policy::Kind;
use plimsoll_policy::KindExt;
use serde_json::Value;

use crate::{
    dynamic::{CRD_KIND, api_resource, dynamic_api},
    error::status_code,
    selectors::name_selector,
};

/// Whether a watch that failed with this HTTP status should count as one of no objects.
///
/// `cached` is the number of objects in the cache, or `None` if the kind has never been listed.
pub(super) async fn is_missing(
    client: &Client,
    kind: &ApiResource,
    code: u16,
    cached: Option<usize>,
) -> bool {
    match code {
        403 => {
            // Roles that were written for an earlier release do not name the later kinds.
            let later_kinds = [Kind::BalancePolicy, Kind::OvercommitPolicy];
            let is_later_kind = later_kinds.map(Kind::api_resource).contains(kind);
            is_later_kind && cached.unwrap_or(0) == 0
        }
        // An empty cache loses nothing by a wrong answer.
        404 if cached == Some(0) => true,
        404 => match is_served(client, kind).await {
            Ok(is_served) => !is_served,
            // Without the right to ask, a kind that has never been seen is taken to be missing.
            Err(error) => cached.is_none() && status_code(&error) == Some(403),
        },
        _ => false,
    }
}

/// Whether the kind's CRD is established, and serves the watched version.
async fn is_served(client: &Client, kind: &ApiResource) -> kube::Result<bool> {
    let crd_name = format!("{}.{}", kind.plural, kind.group);
    let params = ListParams::default().fields(&name_selector(&crd_name));
    let api = dynamic_api(client, None, &api_resource(CRD_KIND));

    let crds = api.list(&params).await?;
    Ok(crds
        .iter()
        .any(|crd| serves_version(crd, &kind.version) && is_established(crd)))
}

fn serves_version(crd: &DynamicObject, name: &str) -> bool {
    let mut versions = items(&crd.data["spec"]["versions"]);
    versions.any(|version| version["name"] == name && version["served"] == true)
}

fn is_established(crd: &DynamicObject) -> bool {
    let mut conditions = items(&crd.data["status"]["conditions"]);
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
