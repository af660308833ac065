//! Keeps a Helm release usable when its uninstall hook fails.
//!
//! Helm stores the status `uninstalling` before it runs the hook, and leaves it there if the hook
//! fails. `helm upgrade` then finds no deployed release. After a hook that succeeds, Helm stores
//! the status again by itself.

use std::io::Write;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::Value;

const DEPLOYED: &str = "deployed";
const UNINSTALLING: &str = "uninstalling";

/// Marks the revision that Helm is uninstalling as deployed again.
pub(super) async fn keep_deployed(client: &Client, namespace: &str, release: &str) -> Result<()> {
    // Helm keeps each revision of a release in a Secret.
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let with_status = |status: &str| {
        ListParams::default().labels(&format!("owner=helm,name={release},status={status}"))
    };

    // After a failed upgrade an earlier revision is still deployed, which is all that Helm needs.
    let deployed = secrets.list_metadata(&with_status(DEPLOYED)).await?;
    if !deployed.items.is_empty() {
        return Ok(());
    }

    let uninstalling = secrets.list(&with_status(UNINSTALLING)).await?;
    let Some(mut secret) = uninstalling.into_iter().max_by_key(revision_number) else {
        return Ok(());
    };

    let name = secret.name_any();
    let unreadable = || format!("Secret {namespace}/{name} holds no release that can be read");
    let ByteString(record) = secret
        .data
        .as_mut()
        .and_then(|data| data.get_mut("release"))
        .with_context(unreadable)?;
    *record = record_as_deployed(record).with_context(unreadable)?;
    secret.labels_mut().insert("status".into(), DEPLOYED.into());

    let params = PostParams::default();
    secrets.replace(&name, &params, &secret).await?;
    Ok(())
}

fn revision_number(secret: &Secret) -> Option<u64> {
    secret.labels().get("version")?.parse().ok()
}

/// Returns a release's record with its status set to deployed. Helm 3 and 4 both store the record
/// as JSON, compressed with gzip and encoded in base64.
fn record_as_deployed(record: &[u8]) -> Result<Vec<u8>> {
    let compressed = BASE64_STANDARD.decode(record)?;
    let mut release: Value = serde_json::from_reader(GzDecoder::new(compressed.as_slice()))?;

    let info = release
        .get_mut("info")
        .and_then(Value::as_object_mut)
        .context("it has no info")?;
    let description = "Uninstall begun; see the Job plimsoll-release";
    info.insert("status".into(), DEPLOYED.into());
    info.insert("description".into(), description.into());
    info.remove("deleted");

    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(release.to_string().as_bytes())?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?).into_bytes())
}
