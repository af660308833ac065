//! Writes a one-layer image as a tar archive that is both an OCI image layout and a Docker archive.
//!
//! The two formats share the blobs. An OCI reader starts at `index.json`, and Docker's at
//! `manifest.json`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{Builder, EntryType};

use super::rootfs::{Rootfs, tar_header};
use crate::digest::sha256;
use crate::files;

const LAYER_MEDIA_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const CONFIG_MEDIA_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const MANIFEST_MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_LAYOUT: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;

/// A part of an image, which other parts refer to by its hash.
struct Blob {
    media_type: &'static str,
    hash: String,
    data: Vec<u8>,
}

impl Blob {
    fn new(media_type: &'static str, data: impl Into<Vec<u8>>) -> Self {
        let data = data.into();
        Self {
            media_type,
            hash: sha256(&data),
            data,
        }
    }

    /// Returns the blob's path within the archive.
    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.hash)
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.hash)
    }

    /// Returns the OCI descriptor by which a manifest or an index refers to the blob.
    fn descriptor(&self) -> Value {
        json!({
            "mediaType": self.media_type,
            "digest": self.digest(),
            "size": self.data.len(),
        })
    }
}

/// Writes the image `name` to `path`. `run_config` is the `config` object of the OCI image
/// configuration, which has the entry point, the command and so on.
pub(super) fn write(path: &Path, name: &str, rootfs: &Rootfs, run_config: Value) -> Result<()> {
    let layer = Blob::new(LAYER_MEDIA_TYPE, rootfs.to_tar()?);
    let config = config_blob(&layer, run_config);
    let manifest = manifest_blob(&config, &layer);
    let index = oci_index(name, &manifest);
    let docker_manifest = json!([{
        "Config": config.path(),
        "RepoTags": [name],
        "Layers": [layer.path()],
    }]);

    let cannot_write = || format!("cannot write {}", path.display());
    let mut archive = Builder::new(files::create(path)?);
    let mut append = |member: &str, data: &[u8]| {
        let mut header = tar_header(EntryType::Regular, 0o644, data.len());
        archive
            .append_data(&mut header, member, data)
            .with_context(cannot_write)
    };

    append("oci-layout", OCI_LAYOUT.as_bytes())?;
    append("index.json", index.to_string().as_bytes())?;
    append("manifest.json", docker_manifest.to_string().as_bytes())?;
    for blob in [manifest, config, layer] {
        append(&blob.path(), &blob.data)?;
    }
    archive.finish().with_context(cannot_write)
}

fn config_blob(layer: &Blob, mut run_config: Value) -> Blob {
    run_config["Env"] = json!(["PATH=/usr/bin:/bin"]);
    let config = json!({
        "architecture": go_architecture(),
        "os": "linux",
        "config": run_config,
        "rootfs": { "type": "layers", "diff_ids": [layer.digest()] },
    });
    Blob::new(CONFIG_MEDIA_TYPE, config.to_string())
}

fn manifest_blob(config: &Blob, layer: &Blob) -> Blob {
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_MEDIA_TYPE,
        "config": config.descriptor(),
        "layers": [layer.descriptor()],
    });
    Blob::new(MANIFEST_MEDIA_TYPE, manifest.to_string())
}

/// Returns the contents of `index.json`, which gives the manifest its image name.
fn oci_index(name: &str, manifest: &Blob) -> Value {
    let mut descriptor = manifest.descriptor();
    descriptor["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });
    json!({ "schemaVersion": 2, "manifests": [descriptor] })
}

/// Returns the host's architecture by its name in Go, which images use.
fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
