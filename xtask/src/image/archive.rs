//! Writes a one-layer image in an archive that is both an OCI layout and a Docker archive.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{Builder, EntryType};

use super::rootfs::{Rootfs, header};
use crate::digest::sha256;
use crate::files;

struct Blob {
    kind: &'static str,
    hash: String,
    data: Vec<u8>,
}

impl Blob {
    fn new(kind: &'static str, data: impl Into<Vec<u8>>) -> Self {
        let data = data.into();
        Self {
            kind,
            hash: sha256(&data),
            data,
        }
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn descriptor(&self) -> Value {
        json!({
            "mediaType": format!("application/vnd.oci.image.{}", self.kind),
            "digest": format!("sha256:{}", self.hash),
            "size": self.data.len(),
        })
    }
}

/// `process` is the image's `config` object: entry point, command and so on.
pub(super) fn write(path: &Path, name: &str, rootfs: &Rootfs, mut process: Value) -> Result<()> {
    process["Env"] = json!(["PATH=/usr/bin:/bin"]);
    let layer = Blob::new("layer.v1.tar", rootfs.to_tar()?);
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": process,
        "rootfs": { "type": "layers", "diff_ids": [layer.descriptor()["digest"]] },
    });
    let config = Blob::new("config.v1+json", config.to_string());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor(),
        "layers": [layer.descriptor()],
    });
    let manifest = Blob::new("manifest.v1+json", manifest.to_string());
    let mut named = manifest.descriptor();
    named["annotations"] =
        json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });
    let docker = json!([{ "Config": config.path(), "RepoTags": [name], "Layers": [layer.path()] }]);

    let mut tar = Builder::new(files::create(path)?);
    let mut add = |member: &str, data: &[u8]| {
        tar.append_data(
            &mut header(EntryType::Regular, 0o644, data.len()),
            member,
            data,
        )
        .with_context(|| format!("cannot write {}", path.display()))
    };
    add("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    add(
        "index.json",
        json!({ "schemaVersion": 2, "manifests": [named] })
            .to_string()
            .as_bytes(),
    )?;
    add("manifest.json", docker.to_string().as_bytes())?;
    for blob in [manifest, config, layer] {
        add(&blob.path(), &blob.data)?;
    }
    tar.finish()
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The host's architecture, by its name in Go.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
