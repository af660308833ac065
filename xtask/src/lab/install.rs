//! Installs Plimsoll in the lab from its Helm chart, as a user would.
//!
//! The lab has no registry, so the image is imported straight into each guest's containerd.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Admission, Lab};
use crate::files::workspace;
use crate::helm::{CHART, Helm, NAMESPACE_FLAG, RELEASE};
use crate::run::Run;
use crate::{cargo, image};

/// The chart values that every lab sets.
///
/// The agent's requests are raised because emulation multiplies what Plimsoll's own pods use. At
/// the default requests, an empty node would look fully loaded and get no dynamic amplification.
const LAB_VALUES: &str = "--set=agent.resources.requests.cpu=300m,\
                          agent.resources.requests.memory=256Mi,\
                          nodeOverlays.enabled=true";

/// The value that a lab with guests adds. Replicas are replaced one after another, so a second one
/// would slow every rollout.
const ONE_REPLICA: &str = "--set=controller.replicas=1";

impl Lab {
    /// Builds the `plimsoll` that the guests run, and returns its path.
    pub fn build_agent(&self) -> Result<PathBuf> {
        let optimized = self.options().optimized;
        let profile = if optimized { "guest" } else { "dev" };
        cargo::build_agent(profile)
    }

    /// Loads an image of the binary `agent`, installs the chart, and waits for the new pods.
    pub(crate) fn install(&self, agent: &Path) -> Result<()> {
        self.load_image(agent)?;
        self.upgrade(&[])
    }

    /// Loads an image of the binary `agent` into every guest, and restarts any pods of Plimsoll's.
    pub fn load_image(&self, agent: &Path) -> Result<()> {
        let archive = self.dir.join("plimsoll.tar");
        image::write_plimsoll(agent, &archive)?;

        eprintln!("Installing Plimsoll");
        for guest in self.guests() {
            self.on_guest(guest).exec_with_file(&archive, |path| {
                format!("ctr --namespace k8s.io images import {path}")
            })?;
        }

        // The image keeps its name, so Helm would replace no pod.
        for workload in self.plimsoll_workloads()? {
            self.kubectl(&["rollout", "restart", NAMESPACE_FLAG, &workload])?;
        }
        Ok(())
    }

    /// Installs or upgrades the checkout's chart, and waits for the rollout.
    ///
    /// `values`, such as `observeOnly=true`, override the lab's own. Values from an earlier call
    /// are dropped.
    pub fn upgrade(&self, values: &[&str]) -> Result<()> {
        self.upgrade_with(Helm::V4, CHART, values)
    }

    /// Works like [`Lab::upgrade`], with any version of Helm and any chart.
    pub fn upgrade_with(&self, helm: Helm, chart: &str, values: &[&str]) -> Result<()> {
        let admission = match self.options().admission {
            Admission::Policy => "--set=admission=auto",
            Admission::Webhook => "--set=admission=webhook",
        };

        let mut args = vec!["upgrade", RELEASE, chart, LAB_VALUES, admission];
        args.extend(["--install", "--create-namespace", "--reset-values"]);
        if self.options().has_guests() {
            args.push(ONE_REPLICA);
        }
        if helm == Helm::V4 {
            // Only Helm 4 applies on the server side, where another owner of a field conflicts.
            args.push("--force-conflicts");
        }
        for value in values {
            args.extend(["--set", value]);
        }

        self.helm_with(helm, &args)?;
        self.await_rollout()
    }

    /// Runs Helm 4 on Plimsoll's namespace, and returns its standard output.
    pub fn helm(&self, args: &[&str]) -> Result<String> {
        self.helm_with(Helm::V4, args)
    }

    /// Works like [`Lab::helm`], with any version of Helm.
    pub fn helm_with(&self, helm: Helm, args: &[&str]) -> Result<String> {
        self.command(helm.program()?)
            .current_dir(workspace())
            .arg(NAMESPACE_FLAG)
            .args(args)
            .read()
    }

    /// Lets a namespace have pods of the system priority classes, as GKE does for its own.
    ///
    /// Like GKE's, the lab's API server refuses such pods unless a ResourceQuota names their class.
    pub fn allow_critical_pods(&self, namespace: &str) -> Result<()> {
        let chart_quota =
            Helm::V4.template(&["--show-only=templates/quota.yaml", "--namespace", namespace])?;
        let lab_quota = chart_quota.replace("name: plimsoll-", "name: lab-");

        self.apply(&lab_quota)?;
        Ok(())
    }

    /// Waits for the CRDs and, where there are guests to run them, for Plimsoll's pods.
    pub fn await_rollout(&self) -> Result<()> {
        let established = "--for=condition=Established";
        self.kubectl(&["wait", established, "--timeout=2m", "crd", "--all"])?;
        if !self.options().has_guests() {
            return Ok(());
        }

        let timeout = "--timeout=5m";
        for workload in self.plimsoll_workloads()? {
            self.kubectl(&["rollout", "status", NAMESPACE_FLAG, timeout, &workload])?;
        }
        Ok(())
    }

    /// Returns the DaemonSets and Deployments in Plimsoll's namespace, each as `KIND/NAME`.
    fn plimsoll_workloads(&self) -> Result<Vec<String>> {
        let kinds = "daemonsets,deployments";
        let listing = self.kubectl(&["get", kinds, NAMESPACE_FLAG, "--output=name"])?;
        Ok(listing.lines().map(String::from).collect())
    }
}
