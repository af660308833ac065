//! Installs Plimsoll from `deploy/`, as a user would.

use anyhow::Result;

use super::{Admission, Lab};
use crate::image;

const NAMESPACE: &str = "--namespace=plimsoll-system";

impl Lab {
    /// Builds and loads the image, applies the manifests, and waits until new pods are ready.
    pub fn install(&self) -> Result<()> {
        // The tests compile this profile anyway.
        let archive = image::plimsoll("dev")?;
        eprintln!("Installing Plimsoll");
        self.with_shared(&archive, |path| format!("ctr --namespace k8s.io images import {path}"))?;

        let running = self.workloads()?;
        self.kubectl(&["apply", "-f", "deploy/crds", "-f", "deploy/crds/optional"])?;
        self.kubectl(&["wait", "--for=condition=Established", "--timeout=2m", "crd", "--all"])?;
        let admission = match self.options().admission {
            Admission::Policy => "deploy/admission-policy.yaml",
            Admission::Webhook => "deploy/webhook.yaml",
        };
        self.kubectl(&["apply", "-f", "deploy/plimsoll.yaml", "-f", admission])?;
        // Emulation multiplies what Plimsoll's own pods use. At their usual requests, an empty node
        // would look fully loaded and get no dynamic amplification.
        let requests = "--requests=cpu=300m,memory=256Mi";
        self.kubectl(&["set", "resources", NAMESPACE, "daemonset/plimsoll-agent", requests])?;
        // The image keeps its name, so applying the manifest replaces no pod.
        for workload in running.lines() {
            self.kubectl(&["rollout", "restart", NAMESPACE, workload])?;
        }
        for workload in self.workloads()?.lines() {
            self.kubectl(&["rollout", "status", NAMESPACE, "--timeout=5m", workload])?;
        }
        Ok(())
    }

    fn workloads(&self) -> Result<String> {
        self.kubectl(&["get", "daemonsets,deployments", NAMESPACE, "--output=name"])
    }
}
