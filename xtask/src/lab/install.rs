//! Installs Plimsoll from its chart, as a user would.

use std::path::Path;

use anyhow::Result;

use super::{Admission, Lab};
use crate::files::workspace;
use crate::run::Run;
use crate::{helm, image};

const NAMESPACE: &str = helm::TARGET[2];
/// Emulation multiplies what Plimsoll's own pods use. At their usual requests, an empty node would
/// look fully loaded and get no dynamic amplification.
const VALUES: &str = "--set=agent.resources.requests.cpu=300m,agent.resources.requests.memory=256Mi,nodeOverlays.enabled=true";

impl Lab {
    /// Loads an image of `agent`, installs the chart, and waits until new pods are ready.
    pub fn install(&self, agent: &Path) -> Result<()> {
        let archive = image::plimsoll(agent)?;
        eprintln!("Installing Plimsoll");
        self.with_shared(&archive, |path| format!("ctr --namespace k8s.io images import {path}"))?;
        // The image keeps its name, so Helm would replace no pod.
        for workload in self.workloads()?.lines() {
            self.kubectl(&["rollout", "restart", NAMESPACE, workload])?;
        }
        self.upgrade(&[])
    }

    /// Installs or upgrades the chart with the lab's values, and then these, such as `observeOnly=true`.
    pub fn upgrade(&self, values: &[&str]) -> Result<()> {
        let admission = match self.options().admission {
            Admission::Policy => "--set=admission=auto",
            Admission::Webhook => "--set=admission=webhook",
        };
        let flags = [
            "--install",
            "--create-namespace",
            "--reset-values",
            "--force-conflicts",
            VALUES,
            admission,
        ];
        let values = values.iter().flat_map(|value| ["--set", value]).collect::<Vec<_>>();
        self.helm(&[&["upgrade"], &helm::TARGET[..2], &flags, &values].concat())?;
        self.await_rollout()
    }

    /// Runs Helm on Plimsoll's namespace, and returns its standard output.
    pub fn helm(&self, args: &[&str]) -> Result<String> {
        let mut helm = self.command(helm::program()?);
        helm.env("HELM_CACHE_HOME", self.dir.join("helm-cache")).current_dir(workspace());
        helm.arg(NAMESPACE).args(args).read()
    }

    pub fn await_rollout(&self) -> Result<()> {
        self.kubectl(&["wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"])?;
        for workload in self.workloads()?.lines() {
            self.kubectl(&["rollout", "status", NAMESPACE, "--timeout=5m", workload])?;
        }
        Ok(())
    }

    fn workloads(&self) -> Result<String> {
        self.kubectl(&["get", "daemonsets,deployments", NAMESPACE, "--output=name"])
    }
}
