//! The methods of [`Cluster`] that inspect or disturb a node from inside its guest: its agent, its
//! cgroups and its kubelet.

use anyhow::{Context, Result, ensure};
use plimsoll_rig::Metrics;
use serde_json::{Value, json};
use xtask::lab::{Cgroup, Driver, KUBELET_CONFIG, NODE};

use crate::{AGENT_SELECTOR, Cluster, NAMESPACE, Workload};

/// A mebibyte, in bytes.
pub const MIB: u64 = 1 << 20;

/// The file of a cgroup whose first word is the CPU quota.
#[derive(Clone, Copy, Debug)]
pub struct QuotaFile {
    pub name: &'static str,
    /// What the file holds while the cgroup has no quota.
    pub unlimited: &'static str,
}

// The agent.
impl Cluster {
    /// A shell command for the guest that prints the agent's process id, or fails.
    ///
    /// The brackets keep the pattern from matching this command itself.
    pub const FIND_AGENT: &str =
        "grep -ls '[-]-cgroup-root=' /proc/[0-9]*/cmdline | cut -d/ -f3 | grep -m1 .";

    pub fn agent_pid(&self) -> Result<String> {
        Ok(self.exec(Self::FIND_AGENT)?.trim().to_owned())
    }

    /// Returns the first agent's pod, or null if there is none.
    pub fn agent_pod(&self) -> Result<Value> {
        let pods = self.get(&format!("pods -n {NAMESPACE} -l {AGENT_SELECTOR}"))?;
        Ok(pods["items"][0].clone())
    }

    /// Returns the flags with which kubectl uses the first agent's token, and no other credentials.
    pub fn as_agent(&self) -> Result<String> {
        let pod = self.agent_pod()?;
        let pod_name = pod["metadata"]["name"].as_str().context("no agent")?;
        let token = self.create_agent_token(pod_name)?;

        Ok(format!(
            "--kubeconfig=/dev/null --server=https://127.0.0.1 \
             --certificate-authority={} --token={token}",
            self.ca_file().display(),
        ))
    }

    /// Scrapes the first agent's metrics.
    pub fn metrics(&self) -> Result<Metrics> {
        let pod = self.agent_pod()?;
        let address = pod["status"]["podIP"]
            .as_str()
            .context("the agent has no address")?;

        let text = self.exec(&format!("busybox wget -qO- http://{address}:9780/metrics"))?;
        Metrics::parse(text)
    }

    /// Scrapes one of the first agent's metrics, and fails if it is absent.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.metrics()?
            .get(name, labels)
            .with_context(|| format!("there is no {name} with {labels:?}"))
    }

    /// Sends the agent's process a signal, such as `KILL` or `STOP`.
    pub fn signal_agent(&self, signal: &str) -> Result<()> {
        let pod = self.agent_pod()?;
        let container_id = pod["status"]["containerStatuses"][0]["containerID"]
            .as_str()
            .and_then(|id| id.strip_prefix("containerd://"))
            .context("the agent has no container")?;

        self.exec(&format!(
            "ctr --namespace k8s.io tasks kill --signal {signal} {container_id}"
        ))?;
        Ok(())
    }

    /// Ends the agent with `signal`, which is `TERM` or `KILL`, and runs `meanwhile` while the node
    /// has no agent. Then waits for a new agent, even if `meanwhile` failed.
    pub fn without_agent<T>(
        &self,
        signal: &str,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let daemon_set = format!("daemonset plimsoll-agent -n {NAMESPACE}");
        let require_node_label = |value: Option<&str>| {
            let pod_spec = json!({"nodeSelector": {"away": value}});
            self.patch(
                &daemon_set,
                &json!({"spec": {"template": {"spec": pod_spec}}}),
            )
        };

        // No node has the label, so the DaemonSet deletes the agent's pod, which sends SIGTERM.
        // An agent that is to be killed is frozen first, so that it cannot shut down cleanly.
        if signal == "KILL" {
            self.signal_agent("STOP")?;
            require_node_label(Some("yes"))?;
            self.signal_agent("KILL")?;
        } else {
            require_node_label(Some("yes"))?;
        }

        let outcome = self
            .until("the agent to go", || Ok(self.agent_pod()?.is_null()))
            .and_then(|()| meanwhile());

        require_node_label(None)?;
        self.until("a new agent", || {
            Ok(self.get(&daemon_set)?["status"]["numberReady"] == 1)
        })?;
        outcome
    }
}

// Cgroups and the kernel.
impl Cluster {
    /// Returns the folder of the cgroup that holds all best-effort pods. On cgroup v1, that is the
    /// folder in the CPU hierarchy.
    pub fn best_effort_dir(&self) -> &'static str {
        let options = self.options();
        match (options.cgroup, options.driver) {
            (Cgroup::V2, Driver::Systemd) => {
                "/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice"
            }
            (Cgroup::V2, Driver::Cgroupfs) => "/sys/fs/cgroup/kubepods/besteffort",
            (Cgroup::V1, Driver::Systemd) => {
                "/sys/fs/cgroup/cpu/kubepods.slice/kubepods-besteffort.slice"
            }
            (Cgroup::V1, Driver::Cgroupfs) => "/sys/fs/cgroup/cpu/kubepods/besteffort",
        }
    }

    /// Returns the folder of a best-effort or burstable pod's cgroup.
    pub fn pod_dir(&self, pod: &Value) -> Result<String> {
        let parent = self.best_effort_dir();
        let uid = pod["metadata"]["uid"].as_str().context("no such pod")?;

        let dir = match self.options().driver {
            Driver::Systemd => {
                let escaped_uid = uid.replace('-', "_");
                format!("{parent}/kubepods-besteffort-pod{escaped_uid}.slice")
            }
            Driver::Cgroupfs => format!("{parent}/pod{uid}"),
        };

        if pod["status"]["qosClass"] == "Burstable" {
            Ok(dir.replace("besteffort", "burstable"))
        } else {
            Ok(dir)
        }
    }

    /// Returns the folder that has the memory files of the cgroup in `dir`. It differs from `dir`
    /// only on cgroup v1.
    pub fn memory_dir(dir: &str) -> String {
        dir.replacen("/cgroup/cpu/", "/cgroup/memory/", 1)
    }

    /// Reads one field of the `memory.stat` in `dir`.
    pub fn memory_stat(&self, dir: &str, field: &str) -> Result<u64> {
        let value = self.exec(&format!("awk '/^{field} / {{print $2}}' {dir}/memory.stat"))?;
        Ok(value.trim().parse()?)
    }

    /// Returns the quota's file on the lab's cgroup version.
    pub fn quota_file(&self) -> QuotaFile {
        match self.options().cgroup {
            Cgroup::V1 => QuotaFile {
                name: "cpu.cfs_quota_us",
                unlimited: "-1",
            },
            Cgroup::V2 => QuotaFile {
                name: "cpu.max",
                unlimited: "max 100000",
            },
        }
    }

    /// Returns the name of the file with a cgroup's memory usage, on the lab's cgroup version.
    pub fn memory_usage_file(&self) -> &'static str {
        match self.options().cgroup {
            Cgroup::V1 => "memory.usage_in_bytes",
            Cgroup::V2 => "memory.current",
        }
    }

    /// Returns the name of the file with a cgroup's memory limit, on the lab's cgroup version.
    pub fn memory_limit_file(&self) -> &'static str {
        match self.options().cgroup {
            Cgroup::V1 => "memory.limit_in_bytes",
            Cgroup::V2 => "memory.max",
        }
    }

    /// Returns the trimmed contents of a file in the guest.
    pub fn read(&self, dir: &str, file: &str) -> Result<String> {
        Ok(self.exec(&format!("cat {dir}/{file}"))?.trim().to_owned())
    }

    /// Returns a shell command for the guest that prints the best-effort quota and its period on one
    /// line, as `cpu.max` has them.
    pub(crate) fn print_quota_and_period(&self) -> String {
        let dir = self.best_effort_dir();
        match self.options().cgroup {
            Cgroup::V1 => format!("echo $(cat {dir}/cpu.cfs_quota_us {dir}/cpu.cfs_period_us)"),
            Cgroup::V2 => format!("cat {dir}/cpu.max"),
        }
    }

    /// Returns the CPU quota of all best-effort pods in millicores, or `None` if they have none.
    pub fn quota(&self) -> Result<Option<u64>> {
        let quota_and_period = self.exec(&self.print_quota_and_period())?;
        let (quota, period) = quota_and_period
            .trim()
            .split_once(' ')
            .with_context(|| format!("the quota is {quota_and_period:?}"))?;
        let period_micros: u64 = period.parse()?;

        // "No quota" is written as `max` or `-1`, and neither parses.
        let micros = quota.parse::<u64>().ok();
        Ok(micros.map(|micros| micros * 1000 / period_micros))
    }

    /// Returns how many processes the node's kernel has OOM-killed since it booted.
    pub fn oom_kills(&self, node: &str) -> Result<u64> {
        let count = self
            .on(node)?
            .exec("awk '/^oom_kill / {print $2}' /proc/vmstat")?;
        Ok(count.trim().parse()?)
    }
}

// Kubelet.
impl Cluster {
    /// Restarts kubelet, and fails unless it comes up at the first attempt.
    pub fn restart_kubelet(&self) -> Result<()> {
        self.exec("systemctl restart kubelet")?;

        // Once kubelet has started a new pod, it has also admitted the existing ones again.
        let witness = Workload::idle("witness").with("spec nodeName", NODE);
        self.start(&[witness])?;
        self.run("delete pod witness -n default")?;

        let restarts = self.exec("systemctl show kubelet --property NRestarts --value")?;
        ensure!(
            restarts.trim() == "0",
            "kubelet failed to start {restarts} times"
        );
        Ok(())
    }

    /// Runs `checks` with the lines in `settings` added to kubelet's configuration. Then deletes
    /// the test's pods and restores the configuration, even if `checks` failed.
    pub fn with_kubelet(&self, settings: &str, checks: impl FnOnce() -> Result<()>) -> Result<()> {
        self.reconfigure_kubelet(&format!(
            "cp {KUBELET_CONFIG} /tmp/kubelet.yaml; echo '{settings}' >> {KUBELET_CONFIG}"
        ))?;

        let outcome = checks();

        self.run("delete deployments,pods --all -n default")?;
        self.reconfigure_kubelet(&format!("cp /tmp/kubelet.yaml {KUBELET_CONFIG}"))?;
        outcome
    }

    /// Runs the shell command `edit` while kubelet is stopped.
    fn reconfigure_kubelet(&self, edit: &str) -> Result<()> {
        // Kubelet refuses to start with the checkpoint of another CPU manager policy.
        self.exec(&format!(
            "systemctl stop kubelet; {edit}; \
             rm -f /var/lib/kubelet/cpu_manager_state; systemctl start kubelet"
        ))?;
        Ok(())
    }
}
