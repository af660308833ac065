//! The real controller and agent as processes of the host, for a lab with no guest.
//!
//! Each gets the arguments, the environment and the service account that the chart gives its pod.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU8, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_rig::{Tree, sibling_binary, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ApiLab;

const NAMESPACE: &str = "plimsoll-system";
const TIMEOUT: Duration = Duration::from_secs(120);

/// A running controller or agent, which is killed when this is dropped.
#[must_use = "dropping it ends the process"]
pub struct HostProcess {
    child: Child,
    /// Where it serves `/metrics` and its other pages, inside the lab's network namespace.
    pub address: String,
    log: PathBuf,
    dir: TempDir,
}

impl HostProcess {
    /// All that the process has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_else(|error| format!("no log: {error}"))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// An agent's `--state-dir`.
    pub fn state_dir(&self) -> &Path {
        self.dir.path()
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What differs between a pod of the chart and the process that stands in for it.
struct Launch<'a> {
    binary: &'a Path,
    pod_name: &'a str,
    pod_spec: &'a Value,
    address: String,
    /// Each replaces the chart's flag of the same name.
    flags: Vec<String>,
    token: String,
    dir: TempDir,
}

impl ApiLab {
    /// Starts one controller, and waits until it is ready. It serves the webhook if the chart has one.
    pub fn start_controller(&self) -> Result<HostProcess> {
        self.start_controller_from(&sibling_binary("plimsoll")?)
    }

    /// The same with another build, such as a release.
    pub fn start_controller_from(&self, binary: &Path) -> Result<HostProcess> {
        let deployment = self.get(&format!("deployment plimsoll-controller -n {NAMESPACE}"))?;
        let pod_ip = unused_pod_ip();
        let service_ip = self.run(&format!(
            "get service plimsoll-webhook -n {NAMESPACE} --ignore-not-found -o jsonpath={{.spec.clusterIP}}"
        ))?;
        let webhook_ip = if service_ip.is_empty() {
            &pod_ip
        } else {
            &service_ip
        };

        self.launch(Launch {
            binary,
            pod_name: "plimsoll-controller",
            pod_spec: &deployment["spec"]["template"]["spec"],
            address: format!("{pod_ip}:9781"),
            flags: vec![format!("--webhook-listen={webhook_ip}:443")],
            token: self.run(&format!("create token plimsoll-controller -n {NAMESPACE}"))?,
            dir: TempDir::new()?,
        })
    }

    /// Starts the agent of a Node from [`ApiLab::add_node`], and waits until it is ready.
    ///
    /// The agent governs only the scratch cgroups of `tree`, but reads the host's CPU and memory.
    /// Its pod is reported as running, so commands reach it through the API server's proxy.
    pub fn start_agent(&self, node: &str, tree: &Tree) -> Result<HostProcess> {
        self.start_agent_from(&sibling_binary("plimsoll")?, node, tree)
    }

    /// The same with another build, such as a release.
    pub fn start_agent_from(&self, binary: &Path, node: &str, tree: &Tree) -> Result<HostProcess> {
        let pod = self.bound_agent_pod(node)?;
        let pod_name = pod["metadata"]["name"]
            .as_str()
            .context("the pod has no name")?;
        let pod_ip = unused_pod_ip();
        let dir = TempDir::new()?;
        let agent = self.launch(Launch {
            binary,
            pod_name,
            pod_spec: &pod["spec"],
            address: format!("{pod_ip}:9780"),
            flags: vec![
                "--cgroup-root=/sys/fs/cgroup".into(),
                format!("--kubepods={}", tree.name()),
                format!("--state-dir={}", dir.path().display()),
            ],
            token: self.run(&format!(
                "create token plimsoll-agent -n {NAMESPACE} --bound-object-kind=Pod --bound-object-name={pod_name}"
            ))?,
            dir,
        })?;

        let addresses = json!({"status": {"podIP": pod_ip, "podIPs": [{"ip": pod_ip}]}});
        self.patch(
            &format!("pod {pod_name} -n {NAMESPACE} --subresource=status"),
            &addresses,
        )?;
        self.report_running(NAMESPACE, pod_name)?;
        Ok(agent)
    }

    /// The body of a page, such as `/metrics`, fetched with no credentials. An error status fails.
    pub fn page(&self, process: &HostProcess, path: &str) -> Result<String> {
        let server = format!("--server=http://{}", process.address);
        self.kubectl(&["--kubeconfig=/dev/null", &server, "get", "--raw", path])
    }

    /// Waits until the DaemonSet has a pod on `node`.
    fn bound_agent_pod(&self, node: &str) -> Result<Value> {
        let query = format!(
            "pods -n {NAMESPACE} -l app.kubernetes.io/component=agent --field-selector=spec.nodeName={node}"
        );
        wait_for(&format!("an agent's pod on {node}"), TIMEOUT, || {
            Ok(self.get(&query)?["items"].get(0).cloned())
        })
    }

    fn launch(&self, launch: Launch) -> Result<HostProcess> {
        let kubeconfig = launch.dir.path().join("kubeconfig");
        fs::write(&kubeconfig, self.kubeconfig_with(launch.token.trim()))?;
        let unique = launch.dir.path().file_name().unwrap_or_default().display();
        let log = self.log_file(&format!("{}{unique}", launch.pod_name));
        let output = File::create(&log)?;

        // The tether ends the process if the test is killed.
        let mut command = self.command(sibling_binary("plimsoll-load")?);
        command.args(["tether", "--"]).arg(launch.binary);
        launch.add_arguments(&mut command)?;
        launch.add_environment(&mut command)?;
        command.env("KUBECONFIG", kubeconfig).env("NO_PROXY", "*");
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;

        let mut process = HostProcess {
            child,
            address: launch.address,
            log,
            dir: launch.dir,
        };
        let ready = wait_for(&format!("{} to be ready", launch.pod_name), TIMEOUT, || {
            ensure!(process.child.try_wait()?.is_none(), "the process has ended");
            Ok(self.page(&process, "/readyz").ok())
        });
        ready.with_context(|| process.log())?;
        Ok(process)
    }

    fn kubeconfig_with(&self, token: &str) -> String {
        let authority = self.kubeconfig().with_file_name("ca.crt");
        let cluster = json!({"server": "https://127.0.0.1", "certificate-authority": authority});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "pod", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "pod"}}],
            "current-context": "lab",
        });
        config.to_string()
    }
}

impl Launch<'_> {
    fn add_arguments(&self, command: &mut Command) -> Result<()> {
        let mut flags = self.flags.clone();
        flags.push(format!("--listen={}", self.address));

        let from_chart: Vec<String> =
            serde_json::from_value(self.pod_spec["containers"][0]["args"].clone())?;
        for argument in &from_chart {
            if !flags
                .iter()
                .any(|flag| flag_name(flag) == flag_name(argument))
            {
                command.arg(argument);
            }
        }
        command.args(flags);
        Ok(())
    }

    fn add_environment(&self, command: &mut Command) -> Result<()> {
        for variable in self.pod_spec["containers"][0]["env"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let name = variable["name"]
                .as_str()
                .context("a variable has no name")?;
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                None => variable["value"].as_str().unwrap_or_default(),
                Some("metadata.name") => self.pod_name,
                Some("metadata.namespace") => NAMESPACE,
                Some("spec.nodeName") => self.pod_spec["nodeName"].as_str().unwrap_or_default(),
                Some(field) => bail!("{name} comes from {field}, which a host process lacks"),
            };
            command.env(name, value);
        }
        Ok(())
    }
}

fn flag_name(argument: &str) -> &str {
    argument.split_once('=').map_or(argument, |(name, _)| name)
}

fn unused_pod_ip() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    format!("10.0.3.{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
