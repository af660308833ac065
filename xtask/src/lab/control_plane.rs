//! etcd, the API server, the scheduler and the controller manager, on the host.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::daemon::Daemon;
use super::network::{GATEWAY, SERVICES};
use super::{Admission, Lab};
use crate::run::Run;
use crate::{files, tools};

const API_SERVER: &str = "kube-apiserver";
const PROGRAMS: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
];

/// A folder with all the Kubernetes programs, at this version.
pub(super) fn programs(version: &str) -> Result<PathBuf> {
    if let Some(dir) = programs_on_path(version) {
        return Ok(dir);
    }
    let packages = ["kubernetes-server", "kubernetes-node", "kubernetes-client"];
    Ok(tools::conda("kubernetes", &packages, version)?.join("bin"))
}

fn programs_on_path(wanted: &str) -> Option<PathBuf> {
    let server = which::which("kube-apiserver").ok()?;
    let dir = server.parent()?;
    let complete = PROGRAMS.iter().all(|program| dir.join(program).exists());
    let version = Command::new(&server).arg("--version").read().ok()?;
    (complete && version.trim().ends_with(wanted)).then(|| dir.to_owned())
}

impl Lab {
    pub(super) fn start_etcd(&mut self) -> Result<()> {
        let mut etcd = self.enter("etcd");
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap"]);
        self.start("etcd", &mut etcd)
    }

    /// A new one has no history of changes, so every watch expires. Paths in the flags are relative
    /// to the lab's folder.
    pub fn start_api_server(&mut self) -> Result<()> {
        files::write(
            &self.dir.join("audit-policy.yaml"),
            include_str!("audit-policy.yaml"),
        )?;
        files::write(
            &self.dir.join("admission.yaml"),
            include_str!("admission.yaml"),
        )?;
        let mut server = self.enter(self.state.kubernetes.join("kube-apiserver"));
        server.args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--secure-port=443",
            &format!("--advertise-address={GATEWAY}"),
            &format!("--service-cluster-ip-range={SERVICES}"),
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=pki/apiserver.crt",
            "--tls-private-key-file=pki/apiserver.key",
            "--client-ca-file=pki/ca.crt",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=pki/apiserver.crt",
            "--service-account-signing-key-file=pki/apiserver.key",
            "--kubelet-certificate-authority=pki/ca.crt",
            "--kubelet-client-certificate=pki/admin.crt",
            "--kubelet-client-key=pki/admin.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--admission-control-config-file=admission.yaml",
            "--allow-privileged",
            "--audit-policy-file=audit-policy.yaml",
            "--audit-log-path=logs/audit.log",
        ]);
        if self.options().has_guests() {
            // With no kube-proxy, webhooks are called at their pods' addresses.
            server.args(["--bind-address=0.0.0.0", "--enable-aggregator-routing"]);
        } else {
            // This leaves port 443 of each Service's address free for a webhook on the host.
            server.arg("--bind-address=127.0.0.1");
        }
        if self.options().admission == Admission::Policy {
            server.arg("--feature-gates=MutatingAdmissionPolicy=true");
            server.arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        }
        self.start(API_SERVER, &mut server)?;
        self.retry("the API server", &["get", "--raw=/readyz"])
    }

    pub fn stop_api_server(&mut self) -> Result<()> {
        self.api_server()?.stop()?;
        self.state
            .daemons
            .retain(|daemon| daemon.name != API_SERVER);
        Ok(())
    }

    /// Freezes it for a while.
    pub fn stall_api_server(&self, span: Duration) -> Result<()> {
        self.api_server()?.signal(Signal::STOP)?;
        std::thread::sleep(span);
        self.api_server()?.signal(Signal::CONT)
    }

    fn api_server(&self) -> Result<Daemon> {
        let daemons = self.reload()?.state.daemons;
        daemons
            .into_iter()
            .find(|daemon| daemon.name == API_SERVER)
            .context("the API server is stopped")
    }

    /// Starts the scheduler and the controller manager, which need the API server to be ready.
    pub(super) fn start_controllers(&mut self) -> Result<()> {
        self.start_controller("kube-scheduler", &[])?;
        self.start_controller(
            "kube-controller-manager",
            &[
                "--use-service-account-credentials",
                "--service-account-private-key-file=pki/apiserver.key",
                "--root-ca-file=pki/ca.crt",
                // An emulated node under load misses heartbeats.
                "--node-monitor-grace-period=10m",
                "--node-startup-grace-period=10m",
                // The default is a folder of the host, which would be created.
                "--flex-volume-plugin-dir=volume-plugins",
            ],
        )
    }

    fn start_controller(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        let mut command = self.enter(self.state.kubernetes.join(name));
        // On a busy host, a lost lease would end the process.
        command
            .args(["--leader-elect=false", "--secure-port=0"])
            .args(flags);
        self.start(
            name,
            command.arg(format!("--kubeconfig=pki/{name}.kubeconfig")),
        )
    }
}
