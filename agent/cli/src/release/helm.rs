//! Keeps a Helm release usable when its uninstall hook fails.
//!
//! Helm stores the status `uninstalling` before it runs the hook, and leaves it there if the hook
//! fails. `helm upgrade` then finds no deployed release. After a hook that succeeds, Helm stores
//! the status again by itself.

use std::io::Write;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::Value;

const DEPLOYED: &str = "deployed";

/// Marks the revision that Helm is uninstalling as deployed again.
pub(super) async fn keep_deployed(client: &Client, namespace: &str, release: &str) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let with_status = |status| {
        ListParams::default().labels(&format!("owner=helm,name={release},status={status}"))
    };

    // After a failed upgrade an earlier revision is still deployed, which is all that Helm needs.
    if !secrets
        .list_metadata(&with_status(DEPLOYED))
        .await?
        .items
        .is_empty()
    {
        return Ok(());
    }
    let revisions = secrets.list(&with_status("uninstalling")).await?;
    let number = |secret: &Secret| secret.labels().get("version")?.parse::<u64>().ok();
    let Some(mut secret) = revisions.into_iter().max_by_key(number) else {
        return Ok(());
    };

    let name = secret.name_any();
    let unreadable = || format!("Secret {namespace}/{name} holds no release that can be read");
    let record = secret
        .data
        .as_mut()
        .and_then(|data| data.get_mut("release"));
    let record = record.with_context(unreadable)?;
    record.0 = as_deployed(&record.0).with_context(unreadable)?;
    secret.labels_mut().insert("status".into(), DEPLOYED.into());
    secrets
        .replace(&name, &PostParams::default(), &secret)
        .await?;
    Ok(())
}

/// Helm 3 and 4 both store a release as JSON, compressed with gzip and encoded in base64.
fn as_deployed(record: &[u8]) -> Result<Vec<u8>> {
    let compressed = BASE64_STANDARD.decode(record)?;
    let mut release: Value = serde_json::from_reader(GzDecoder::new(compressed.as_slice()))?;

    let info = release
        .get_mut("info")
        .and_then(Value::as_object_mut)
        .context("it has no info")?;
    info.insert("status".into(), DEPLOYED.into());
    info.insert(
        "description".into(),
        "Uninstall begun; see the Job plimsoll-release".into(),
    );
    info.remove("deleted");

    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(release.to_string().as_bytes())?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?).into_bytes())
}
