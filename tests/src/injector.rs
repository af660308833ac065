//! [`Injector`], a stand-in for another project's mutating webhook, and dry runs of admission.
//!
//! Tests use these to see how Plimsoll's own admission of pods combines with a sidecar injector or
//! a VerticalPodAutoscaler. The webhook's server is the program in `bin/injector.rs`.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use anyhow::{Context, Result};
use plimsoll_rig::sibling_binary;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{Cluster, Workload};

/// A registered mutating webhook, which applies the JSON patch that a pod carries in an annotation.
/// Dropping this removes the webhook.
pub struct Injector<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    process: Child,
}

impl<'a> Injector<'a> {
    /// Starts and registers the webhook, and waits until the API server calls it.
    ///
    /// Webhooks run in the order of their names, so `name` decides whether this one comes before or
    /// after Plimsoll's.
    pub fn start(cluster: &'a Cluster, name: &'a str) -> Result<Self> {
        let process = cluster
            .tethered_command(&sibling_binary("injector")?)?
            .arg(name)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut injector = Self {
            cluster,
            name,
            process,
        };

        // The program's first line of output is its MutatingWebhookConfiguration.
        let stdout = injector
            .process
            .stdout
            .take()
            .context("the injector has no output")?;
        let mut configuration = String::new();
        BufReader::new(stdout).read_line(&mut configuration)?;
        cluster.apply(&configuration)?;

        let add_label = json!([{"op": "add", "path": "/metadata/labels/seen", "value": "yes"}]);
        let probe = injector.patching(Workload::idle("probe"), &add_label);
        cluster.until("the injector to be called", || {
            Ok(cluster.admitted(&probe)?["metadata"]["labels"]["seen"] == "yes")
        })?;

        Ok(injector)
    }

    /// Annotates `pod` so that this webhook applies the JSON patch to it.
    pub fn patching(&self, pod: Workload, patch: &Value) -> Workload {
        let annotation = format!("metadata annotations example.com/{}", self.name);
        pod.with(&annotation, patch.to_string())
    }

    /// Annotates `pod` so that this webhook appends the container of `sidecar`, renamed to `name`.
    pub fn injecting(&self, pod: Workload, name: &str, sidecar: Workload) -> Workload {
        let sidecar = sidecar.with("spec containers 0 name", name);
        let append_container =
            json!([{"op": "add", "path": "/spec/containers/-", "value": sidecar.container()}]);
        self.patching(pod, &append_container)
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        let unregister = format!("delete mutatingwebhookconfiguration {}", self.name);
        let _ = self.cluster.run(&unregister);

        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Cluster {
    /// Creates the pod in a server-side dry run, and returns it as admission left it.
    pub fn admitted(&self, pod: &Workload) -> Result<Value> {
        let manifest = NamedTempFile::new()?;
        fs::write(&manifest, pod.0.to_string())?;

        let path = manifest.path().display();
        let json = self.run(&format!(
            "create --dry-run=server --validate=false -o json -f {path}"
        ))?;
        Ok(serde_json::from_str(&json)?)
    }
}
