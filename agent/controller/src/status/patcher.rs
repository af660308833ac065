//! Writes a policy's status and its last good version to the API server, where they have changed.
//!
//! The *last good version* is the latest one that was valid. It is kept in an annotation, and stays
//! in force while the object is invalid.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::DynamicObject, runtime::watcher::Config};
use plimsoll_cluster as cluster;
use plimsoll_core::policy::{Kind, Source, SourceObject};
use plimsoll_policy::{KindExt, LAST_GOOD_ANNOTATION, status::STATUS_ANNOTATION};
use serde_json::{Value, json};

use super::{conditions::ClusterFeatures, fields::PolicyStatus};
use crate::other_controller::OtherController;

/// The kinds whose status belongs to Katalyst's controller, if that runs.
const KATALYST_KINDS: [Kind; 3] = [
    Kind::NodeOvercommitConfig,
    Kind::AdminQoSConfiguration,
    Kind::KatalystCustomConfig,
];

/// Sends the patches, and remembers enough not to repeat one.
pub(super) struct StatusPatcher {
    client: Client,
    /// Katalyst's controller, in each of the namespaces in which it may hold its Lease.
    katalyst: [OtherController; 2],
    last_sent: BTreeMap<Source, SentStatus>,
}

/// The status that was last sent for an object.
///
/// A CRD from another project drops the fields that it does not know. The stored status then always
/// differs from the desired one, which must not cause a write on every pass.
#[derive(PartialEq)]
struct SentStatus {
    /// The status with a fixed time in its conditions, so that two can be compared.
    timeless_status: Value,
    /// The version of the object that resulted from the write.
    resource_version: Option<String>,
}

impl StatusPatcher {
    pub(super) fn new(client: &Client, katalyst_namespace: &str) -> Self {
        let katalyst = ["kube-system", katalyst_namespace].map(|namespace| {
            let leases = Api::namespaced(client.clone(), namespace);
            OtherController::watch(leases, Config::default(), is_katalyst_lease)
        });

        Self {
            client: client.clone(),
            katalyst,
            last_sent: BTreeMap::new(),
        }
    }

    /// Forgets what was sent for the policies that no longer exist.
    pub(super) fn forget_all_but(&mut self, statuses: &[PolicyStatus]) {
        let exists = |source: &Source| {
            statuses
                .iter()
                .any(|status| status.report.source == *source)
        };
        self.last_sent.retain(|source, _| exists(source));
    }

    /// Brings one policy up to date. `object` is the policy as the watch last saw it.
    pub(super) async fn write(
        &mut self,
        object: &Value,
        status: &PolicyStatus,
        features: ClusterFeatures,
    ) -> Result<()> {
        let source = &status.report.source;
        let Some(SourceObject {
            kind,
            namespace,
            name,
        }) = source.object()
        else {
            return Ok(());
        };
        let api = cluster::dynamic_api(&self.client, namespace, &kind.api_resource());
        let metadata = &object["metadata"];

        let stored = stored_status(kind, object);
        let desired = status.to_json(kind, features, &stored, Timestamp::now());

        let mut annotations = BTreeMap::new();
        annotations.insert(LAST_GOOD_ANNOTATION, json!(status.report.last_good));
        if kind == Kind::ConfigMap {
            annotations.insert(STATUS_ANNOTATION, desired.to_string().into());
        }
        set_annotations(&api, name, metadata, annotations).await?;

        if kind == Kind::ConfigMap || has_all_fields(&stored, &desired) {
            return Ok(());
        }

        let mut sent = SentStatus {
            timeless_status: status.to_json(kind, features, &Value::Null, Timestamp::UNIX_EPOCH),
            resource_version: metadata["resourceVersion"].as_str().map(String::from),
        };
        if self.last_sent.get(source) == Some(&sent) || self.belongs_to_katalyst(kind) {
            return Ok(());
        }

        let patched = cluster::merge_patch_status(&api, name, &json!({"status": desired})).await?;
        sent.resource_version = patched.resource_version();
        self.last_sent.insert(source.clone(), sent);
        Ok(())
    }

    fn belongs_to_katalyst(&self, kind: Kind) -> bool {
        KATALYST_KINDS.contains(&kind) && self.katalyst.iter().any(OtherController::may_be_running)
    }
}

fn is_katalyst_lease(name: &str) -> bool {
    name.starts_with("katalyst") && name.contains("controller")
}

fn stored_status(kind: Kind, object: &Value) -> Value {
    if kind == Kind::ConfigMap
        && let Some(annotation) = object["metadata"]["annotations"][STATUS_ANNOTATION].as_str()
    {
        return serde_json::from_str(annotation).unwrap_or_default();
    }
    object["status"].clone()
}

/// Whether the stored status has each field of the desired one, with the same value.
fn has_all_fields(stored: &Value, desired: &Value) -> bool {
    let mut fields = desired.as_object().into_iter().flatten();
    fields.all(|(field, value)| stored[field] == *value)
}

/// Writes those annotations that are not null, and that differ from the ones in `metadata`.
async fn set_annotations(
    api: &Api<DynamicObject>,
    name: &str,
    metadata: &Value,
    mut annotations: BTreeMap<&str, Value>,
) -> Result<()> {
    annotations.retain(|key, value| !value.is_null() && metadata["annotations"][key] != *value);
    if annotations.is_empty() {
        return Ok(());
    }

    // The UID keeps the patch from landing on a new object that has the same name.
    let patch = json!({"metadata": {"uid": metadata["uid"], "annotations": annotations}});
    cluster::merge_patch(api, name, &patch).await?;
    Ok(())
}
