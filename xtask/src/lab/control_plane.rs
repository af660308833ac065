//! The lab's control plane: etcd, the API server, the scheduler and the controller manager.
//!
//! All four are processes of the host. They run in the lab's folder, so the paths in their flags
//! are relative to it.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::daemon::Daemon;
use super::network::{GATEWAY, SERVICE_CIDR};
use super::{Admission, Lab};
use crate::run::Run;
use crate::{files, tools};

// Each of these names both a program and its daemon.
const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";

/// The Kubernetes programs that a lab needs.
const PROGRAMS: [&str; 5] = [
    API_SERVER,
    CONTROLLER_MANAGER,
    SCHEDULER,
    "kubectl",
    "kubelet",
];

const CONTROLLER_MANAGER_FLAGS: [&str; 6] = [
    "--use-service-account-credentials",
    "--service-account-private-key-file=pki/apiserver.key",
    "--root-ca-file=pki/ca.crt",
    // An emulated node under load misses heartbeats.
    "--node-monitor-grace-period=10m",
    "--node-startup-grace-period=10m",
    // The default is a folder of the host, which would be created.
    "--flex-volume-plugin-dir=volume-plugins",
];

/// Returns a folder with all the Kubernetes programs at `version`. They are installed from
/// conda-forge unless `PATH` has them.
pub(super) fn find_or_install(version: &str) -> Result<PathBuf> {
    if let Some(dir) = find_on_path(version) {
        return Ok(dir);
    }

    let packages = ["kubernetes-server", "kubernetes-node", "kubernetes-client"];
    let prefix = tools::conda_install("kubernetes", &packages, version)?;
    Ok(prefix.join("bin"))
}

fn find_on_path(version: &str) -> Option<PathBuf> {
    let api_server = which::which(API_SERVER).ok()?;
    let dir = api_server.parent()?;
    let has_all_programs = PROGRAMS.iter().all(|program| dir.join(program).exists());
    let version_line = Command::new(&api_server).arg("--version").read().ok()?;

    if has_all_programs && version_line.trim().ends_with(version) {
        Some(dir.to_owned())
    } else {
        None
    }
}

impl Lab {
    pub(super) fn start_etcd(&mut self) -> Result<()> {
        let mut etcd = self.command_in_namespace("etcd");
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--logger=zap"]);
        self.start_daemon("etcd", &mut etcd)
    }

    /// Starts the API server, and waits until it is ready.
    ///
    /// A new API server has no history of changes, so after a restart every watch expires.
    pub fn start_api_server(&mut self) -> Result<()> {
        let audit_policy = include_str!("audit-policy.yaml");
        files::write(&self.dir.join("audit-policy.yaml"), audit_policy)?;
        let admission_config = include_str!("admission.yaml");
        files::write(&self.dir.join("admission.yaml"), admission_config)?;

        let mut api_server = self.api_server_command();
        self.start_daemon(API_SERVER, &mut api_server)?;
        self.wait_for_kubectl("the API server", &["get", "--raw=/readyz"])
    }

    fn api_server_command(&self) -> Command {
        let mut command = self.command_in_namespace(self.kubernetes_program(API_SERVER));
        command.args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--secure-port=443",
            &format!("--advertise-address={GATEWAY}"),
            &format!("--service-cluster-ip-range={SERVICE_CIDR}"),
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
            // There is no kube-proxy, so webhooks must be called at their pods' addresses.
            command.args(["--bind-address=0.0.0.0", "--enable-aggregator-routing"]);
        } else {
            // This leaves port 443 of each Service's address free for a webhook on the host.
            command.arg("--bind-address=127.0.0.1");
        }

        if self.options().admission == Admission::Policy {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        command
    }

    /// Kills the API server. [`Lab::start_api_server`] ends the outage.
    pub fn stop_api_server(&mut self) -> Result<()> {
        self.current_api_server()?.stop()?;

        let daemons = &mut self.state.daemons;
        daemons.retain(|daemon| daemon.name != API_SERVER);
        Ok(())
    }

    /// Freezes the API server for `duration`, so that requests hang and do not fail.
    pub fn stall_api_server(&self, duration: Duration) -> Result<()> {
        self.current_api_server()?.signal(Signal::STOP)?;
        thread::sleep(duration);
        self.current_api_server()?.signal(Signal::CONT)
    }

    /// Returns the API server by the state file, since another handle may have restarted it.
    fn current_api_server(&self) -> Result<Daemon> {
        let state = self.reload()?.state;
        let api_server = state.daemon(API_SERVER).cloned();
        api_server.context("the API server is stopped")
    }

    /// Starts the scheduler and the controller manager, which need the API server to be ready.
    pub(super) fn start_controllers(&mut self) -> Result<()> {
        self.start_controller(SCHEDULER, &[])?;
        self.start_controller(CONTROLLER_MANAGER, &CONTROLLER_MANAGER_FLAGS)
    }

    fn start_controller(&mut self, name: &str, flags: &[&str]) -> Result<()> {
        let mut command = self.command_in_namespace(self.kubernetes_program(name));
        // Leader election is off because, on a busy host, a lost lease would end the process.
        command
            .args(["--leader-elect=false", "--secure-port=0"])
            .args(flags)
            .arg(format!("--kubeconfig=pki/{name}.kubeconfig"));
        self.start_daemon(name, &mut command)
    }

    /// Stops the scheduler and the controller manager.
    pub(super) fn stop_controllers(&self) -> Result<()> {
        for name in [SCHEDULER, CONTROLLER_MANAGER] {
            if let Some(daemon) = self.state.daemon(name) {
                daemon.stop()?;
            }
        }
        Ok(())
    }
}
