//! The lab's network namespace, whose only links lead to the guests, and the addresses inside it.
//!
//! The guests' gateway is also the first Service address, which Kubernetes gives to the API
//! server. Pods therefore reach the API server by their in-cluster configuration, although the lab
//! has no kube-proxy.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use plimsoll_rig::wait_for;

use super::Lab;
use crate::run::Run;

pub(super) const SERVICE_CIDR: &str = "10.0.0.0/24";
/// The range that holds the addresses of all Services and pods.
const CLUSTER_CIDR: &str = "10.0.0.0/16";
/// The host's address, as the guests and their pods see it.
pub const GATEWAY: &str = "10.0.0.1";

/// The name of the idle process that keeps the namespace alive.
const NAMESPACE_DAEMON: &str = "namespace";
const NAMESPACE_TIMEOUT: Duration = Duration::from_secs(60);

impl Lab {
    /// Creates the namespace, with a tap device and a route for each guest.
    pub(super) fn create_network(&mut self) -> Result<()> {
        self.create_namespace()?;

        self.command("ip")
            .args(["-batch", "-"])
            .read_with(&self.ip_commands())?;

        // Forwarding lets one node's pods reach another's. The setting is the namespace's own, so
        // the host's stays as it is.
        self.command("tee")
            .arg("/proc/sys/net/ipv4/ip_forward")
            .read_with("1")?;
        Ok(())
    }

    fn create_namespace(&mut self) -> Result<()> {
        // Only processes hold the namespace, so nothing of it can be left behind.
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sleep", "infinity"]);
        self.start_daemon(NAMESPACE_DAEMON, &mut holder)?;

        // The process is in the host's namespace until it has called `unshare`.
        let namespace_path = self.namespace_path()?;
        let host_namespace = fs::read_link("/proc/self/ns/net")?;
        wait_for("the lab's network namespace", NAMESPACE_TIMEOUT, || {
            let has_left_host = fs::read_link(&namespace_path)? != host_namespace;
            Ok(if has_left_host { Some(()) } else { None })
        })
    }

    /// Returns the input for `ip -batch` that sets up the links and the routes.
    fn ip_commands(&self) -> String {
        let mut commands = String::from("link set lo up\n");
        if !self.options().has_guests() {
            // A process on the host can then listen at the address of any Service or pod.
            commands += &format!("route add local {CLUSTER_CIDR} dev lo\n");
        }

        for guest in self.guests() {
            let device = guest.tap_device();
            let address = guest.address();
            let pod_cidr = guest.pod_cidr();
            commands += &format!(
                "tuntap add {device} mode tap\n\
                 address add {GATEWAY} peer {address} dev {device}\n\
                 link set {device} up\n\
                 route add {pod_cidr} via {address}\n"
            );
        }
        commands
    }

    /// Returns a command that runs `program` in the namespace.
    ///
    /// If the namespace is gone, the command fails when it is run. It never runs in the host's.
    pub(super) fn command_in_namespace(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace_path = self
            .namespace_path()
            .unwrap_or_else(|_| "/the-lab-is-down".into());

        let mut nsenter = Command::new("nsenter");
        nsenter
            .arg(format!("--net={namespace_path}"))
            .arg("--")
            .arg(program);
        nsenter
    }

    /// Returns the namespace's file in `/proc`. Fails if the process that holds it has exited.
    pub(super) fn namespace_path(&self) -> Result<String> {
        match self.state.daemon(NAMESPACE_DAEMON) {
            Some(holder) if holder.is_running() => Ok(format!("/proc/{}/ns/net", holder.pid)),
            _ => bail!("the lab's processes are gone: run `cargo xtask lab up`"),
        }
    }
}
