//! Installs Plimsoll from its chart, as a user would.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Admission, Lab};
use crate::files::workspace;
use crate::run::Run;
use crate::{Helm, cargo, helm, image};

const NAMESPACE: &str = helm::TARGET[2];
/// Emulation multiplies what Plimsoll's own pods use. At their usual requests, an empty node would
/// look fully loaded and get no dynamic amplification.
const VALUES: &str = "--set=agent.resources.requests.cpu=300m,agent.resources.requests.memory=256Mi,nodeOverlays.enabled=true";
/// Replicas are replaced one after another, so a second one slows every rollout in a guest.
const ONE_REPLICA: &str = "--set=controller.replicas=1";

impl Lab {
    /// Builds the `plimsoll` that the guests run, and returns its path.
    pub fn build_agent(&self) -> Result<PathBuf> {
        cargo::build_agent(if self.options().optimized {
            "lab"
        } else {
            "dev"
        })
    }

    /// Loads an image of `agent`, installs the chart, and waits until new pods are ready.
    pub fn install(&self, agent: &Path) -> Result<()> {
        self.load(agent)?;
        self.upgrade(&[])
    }

    /// Loads an image of `agent`, and has any pods of Plimsoll's replaced.
    pub fn load(&self, agent: &Path) -> Result<()> {
        let archive = self.dir.join("plimsoll.tar");
        image::write_plimsoll(agent, &archive)?;
        eprintln!("Installing Plimsoll");
        for guest in self.guests() {
            let import = |path: &str| format!("ctr --namespace k8s.io images import {path}");
            self.on(&guest.name())?.with_shared(&archive, import)?;
        }
        // The image keeps its name, so Helm would replace no pod.
        for workload in self.workloads()?.lines() {
            self.kubectl(&["rollout", "restart", NAMESPACE, workload])?;
        }
        Ok(())
    }

    /// Installs or upgrades the chart with the lab's values, and then these, such as `observeOnly=true`.
    pub fn upgrade(&self, values: &[&str]) -> Result<()> {
        self.upgrade_with(Helm::V4, helm::TARGET[1], values)
    }

    /// The same with any Helm and any chart.
    pub fn upgrade_with(&self, helm: Helm, chart: &str, values: &[&str]) -> Result<()> {
        let admission = match self.options().admission {
            Admission::Policy => "--set=admission=auto",
            Admission::Webhook => "--set=admission=webhook",
        };
        let mut args = vec!["upgrade", helm::TARGET[0], chart, VALUES, admission];
        args.extend(["--install", "--create-namespace", "--reset-values"]);
        if self.options().has_guests() {
            args.push(ONE_REPLICA);
        }
        args.extend((helm == Helm::V4).then_some("--force-conflicts"));
        args.extend(values.iter().flat_map(|value| ["--set", value]));
        self.helm_with(helm, &args)?;
        self.await_rollout()
    }

    /// Runs Helm on Plimsoll's namespace, and returns its standard output.
    pub fn helm(&self, args: &[&str]) -> Result<String> {
        self.helm_with(Helm::V4, args)
    }

    pub fn helm_with(&self, helm: Helm, args: &[&str]) -> Result<String> {
        self.command(helm.program()?)
            .current_dir(workspace())
            .arg(NAMESPACE)
            .args(args)
            .read()
    }

    /// Lets a namespace have pods of the system's priority classes, as GKE does for its own.
    pub fn allow_critical_pods(&self, namespace: &str) -> Result<()> {
        let quota =
            Helm::V4.template(&["--show-only=templates/quota.yaml", "--namespace", namespace])?;
        self.apply(&quota.replace("name: plimsoll-", "name: lab-"))
            .map(drop)
    }

    /// Waits for the CRDs and, where there are guests to run them, for Plimsoll's pods.
    pub fn await_rollout(&self) -> Result<()> {
        self.kubectl(&[
            "wait",
            "--for=condition=Established",
            "--timeout=2m",
            "crd",
            "--all",
        ])?;
        if !self.options().has_guests() {
            return Ok(());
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
