//! Another project's mutating webhook, and what admission makes of a pod.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use anyhow::{Context, Result};
use plimsoll_rig::sibling_binary;
use serde_json::{Value, json};

use crate::{Cluster, Workload};

/// A registered webhook, which goes when this is dropped. Webhooks run in the order of their names.
pub struct Injector<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    process: Child,
}

impl<'a> Injector<'a> {
    /// Returns once the API server calls it.
    pub fn start(cluster: &'a Cluster, name: &'a str) -> Result<Self> {
        let mut command = cluster.command(sibling_binary("plimsoll-load")?);
        command
            .args(["tether", "--"])
            .arg(sibling_binary("injector")?)
            .arg(name);
        let mut injector = Self {
            cluster,
            name,
            process: command.stdout(Stdio::piped()).spawn()?,
        };

        let output = injector
            .process
            .stdout
            .take()
            .context("the injector has no output")?;
        let mut configuration = String::new();
        BufReader::new(output).read_line(&mut configuration)?;
        cluster.apply(&configuration)?;

        let label = json!([{"op": "add", "path": "/metadata/labels/seen", "value": "yes"}]);
        let probe = injector.patching(Workload::idle("probe"), &label);
        cluster.until("the injector to be called", || {
            Ok(cluster.admitted(&probe)?["metadata"]["labels"]["seen"] == "yes")
        })?;
        Ok(injector)
    }

    /// The pod, annotated so that this webhook applies the JSON patch to it.
    pub fn patching(&self, pod: Workload, patch: &Value) -> Workload {
        pod.with(
            &format!("metadata annotations example.com/{}", self.name),
            patch.to_string(),
        )
    }

    /// The pod, annotated so that this webhook appends the container of `sidecar` as `name`.
    pub fn injecting(&self, pod: Workload, name: &str, sidecar: Workload) -> Workload {
        let container = &sidecar.with("spec containers 0 name", name).0["spec"]["containers"][0];
        self.patching(
            pod,
            &json!([{"op": "add", "path": "/spec/containers/-", "value": container}]),
        )
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.run(&format!(
            "delete mutatingwebhookconfiguration {}",
            self.name
        ));
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Cluster {
    /// What admission makes of the pod, in a dry run.
    pub fn admitted(&self, pod: &Workload) -> Result<Value> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, pod.0.to_string())?;
        let path = file.path().display();
        let text = self.run(&format!(
            "create --dry-run=server --validate=false -o json -f {path}"
        ))?;
        Ok(serde_json::from_str(&text)?)
    }
}
