//! Looking inside the lab's node.

use anyhow::{Context, Result};
use plimsoll_rig::Metrics;
use serde_json::{Value, json};
use xtask::lab::{Cgroup, Driver, KUBELET_CONFIG};

use crate::Cluster;

impl Cluster {
    /// Prints the id of the agent's process in the guest, or fails.
    pub const FIND_AGENT: &str =
        "grep -ls '[-]-cgroup-root=' /proc/[0-9]*/cmdline | cut -d/ -f3 | grep -m1 .";

    pub fn agent_pid(&self) -> Result<String> {
        Ok(self.exec(Self::FIND_AGENT)?.trim().into())
    }

    pub fn agent_pod(&self) -> Result<Value> {
        Ok(
            self.get("pods -n plimsoll-system -l app.kubernetes.io/component=agent")?["items"][0]
                .clone(),
        )
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let pod = self.agent_pod()?;
        let address = pod["status"]["podIP"]
            .as_str()
            .context("the agent has no address")?;
        let text = self.exec(&format!("busybox wget -qO- http://{address}:9780/metrics"))?;
        Metrics::parse(text)
    }

    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.metrics()?
            .get(name, labels)
            .with_context(|| format!("there is no {name} with {labels:?}"))
    }

    /// On cgroup v1, in the CPU's hierarchy.
    pub fn best_effort_dir(&self) -> &'static str {
        match (self.options().cgroup, self.options().driver) {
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

    /// Where the cgroup in `dir` has its memory files.
    pub fn memory_dir(dir: &str) -> String {
        dir.replacen("/cgroup/cpu/", "/cgroup/memory/", 1)
    }

    /// The file that begins with a cgroup's quota, and what it holds while there is none.
    pub fn quota_file(&self) -> (&'static str, &'static str) {
        match self.options().cgroup {
            Cgroup::V1 => ("cpu.cfs_quota_us", "-1"),
            Cgroup::V2 => ("cpu.max", "max 100000"),
        }
    }

    /// The folder of a best-effort or burstable pod's cgroup.
    pub fn pod_dir(&self, pod: &Value) -> Result<String> {
        let (root, uid) = (
            self.best_effort_dir(),
            pod["metadata"]["uid"].as_str().context("no such pod")?,
        );
        let dir = match self.options().driver {
            Driver::Systemd => {
                format!(
                    "{root}/kubepods-besteffort-pod{}.slice",
                    uid.replace('-', "_")
                )
            }
            Driver::Cgroupfs => format!("{root}/pod{uid}"),
        };
        Ok(if pod["status"]["qosClass"] == "Burstable" {
            dir.replace("besteffort", "burstable")
        } else {
            dir
        })
    }

    pub fn oom_kills(&self, node: &str) -> Result<u64> {
        Ok(self
            .on(node)?
            .exec("awk '/^oom_kill / {print $2}' /proc/vmstat")?
            .trim()
            .parse()?)
    }

    pub fn read(&self, dir: &str, file: &str) -> Result<String> {
        Ok(self.exec(&format!("cat {dir}/{file}"))?.trim().into())
    }

    /// The best-effort quota in millicores.
    pub fn quota(&self) -> Result<Option<u64>> {
        let root = self.best_effort_dir();
        let text = match self.options().cgroup {
            Cgroup::V1 => self.exec(&format!(
                "cd {root}; echo -n $(cat cpu.cfs_quota_us cpu.cfs_period_us)"
            ))?,
            Cgroup::V2 => self.read(root, "cpu.max")?,
        };
        let quota = text
            .strip_suffix(" 100000")
            .with_context(|| format!("the quota is {text:?}"))?;
        Ok(quota.parse::<u64>().ok().map(|micros| micros / 100))
    }

    /// Returns once the new kubelet has admitted its pods again, and has started one more.
    pub fn restart_kubelet(&self) -> Result<()> {
        self.exec("systemctl restart kubelet")?;
        let witness = crate::Workload::idle("witness").with("spec nodeName", xtask::lab::NODE);
        self.start(&[witness])?;
        self.run("delete pod witness -n default")?;
        let restarts = self.exec("systemctl show kubelet --property NRestarts --value")?;
        anyhow::ensure!(
            restarts.trim() == "0",
            "kubelet failed to start {restarts} times"
        );
        Ok(())
    }

    /// Gives kubelet these further lines of configuration during `checks`, and then removes the pods.
    pub fn with_kubelet(&self, settings: &str, checks: impl FnOnce() -> Result<()>) -> Result<()> {
        let reconfigure = |edit: &str| {
            self.exec(&format!("systemctl stop kubelet; {edit}; rm -f /var/lib/kubelet/cpu_manager_state; systemctl start kubelet"))
        };
        reconfigure(&format!(
            "cp {KUBELET_CONFIG} /tmp/kubelet.yaml; echo '{settings}' >> {KUBELET_CONFIG}"
        ))?;
        let outcome = checks();
        self.run("delete deployments,pods --all -n default")?;
        reconfigure(&format!("cp /tmp/kubelet.yaml {KUBELET_CONFIG}"))?;
        outcome
    }

    /// Ends the agent with a signal, keeps it away during `meanwhile`, and waits for a new one.
    pub fn without_agent<T>(
        &self,
        signal: &str,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        const AGENTS: &str = "daemonset plimsoll-agent -n plimsoll-system";
        let selector =
            |value| json!({"spec": {"template": {"spec": {"nodeSelector": {"away": value}}}}});
        // Frozen, it cannot act on the SIGTERM that its pod's deletion brings.
        if signal == "KILL" {
            self.signal_agent("STOP")?;
        }
        self.patch(AGENTS, &selector(Some("yes")))?;
        if signal == "KILL" {
            self.signal_agent(signal)?;
        }
        let outcome = self
            .until("the agent to go", || Ok(self.agent_pod()?.is_null()))
            .and_then(|()| meanwhile());
        self.patch(AGENTS, &selector(None))?;
        self.until("a new agent", || {
            Ok(self.get(AGENTS)?["status"]["numberReady"] == 1)
        })?;
        outcome
    }

    /// Sends the agent's process a signal, such as `KILL` or `STOP`.
    pub fn signal_agent(&self, signal: &str) -> Result<()> {
        let pod = self.agent_pod()?;
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id
            .and_then(|id| id.strip_prefix("containerd://"))
            .context("the agent has no container")?;
        self.exec(&format!(
            "ctr --namespace k8s.io tasks kill --signal {signal} {id}"
        ))
        .map(drop)
    }
}
