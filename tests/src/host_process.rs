//! The real controller and agent, run as processes of the host for a lab with no guest.
//!
//! Each process gets the arguments, the environment and the service account that the chart gives
//! its pod, so the chart and its RBAC are tested along with the program.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU8, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use plimsoll_rig::{Tree, sibling_binary, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{AGENT_SELECTOR, ApiLab, Cluster, NAMESPACE, items};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

/// A running controller or agent, which is killed when this is dropped.
#[must_use = "dropping it ends the process"]
pub struct HostProcess {
    child: Child,
    /// The address of `/metrics` and the other pages, inside the lab's network namespace.
    pub address: String,
    log_file: PathBuf,
    /// The folder that holds the kubeconfig, and an agent's state.
    dir: TempDir,
}

impl HostProcess {
    /// Returns all that the process has printed so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log_file).unwrap_or_else(|error| format!("no log: {error}"))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns an agent's `--state-dir`.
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

impl Cluster {
    /// Returns a command that runs `program` in the lab's network namespace, under a wrapper that
    /// ends it if the test is killed.
    pub(crate) fn tethered_command(&self, program: &Path) -> Result<Command> {
        let mut command = self.command(sibling_binary("plimsoll-load")?);
        command.args(["tether", "--"]).arg(program);
        Ok(command)
    }
}

impl ApiLab {
    /// Starts one controller, and waits until it is ready. It serves the webhook if the chart has
    /// one.
    pub fn start_controller(&self) -> Result<HostProcess> {
        self.start_controller_from(&sibling_binary("plimsoll")?)
    }

    /// Starts a controller from another build, such as an earlier release.
    pub fn start_controller_from(&self, binary: &Path) -> Result<HostProcess> {
        let deployment = self.get(&format!("deployment plimsoll-controller -n {NAMESPACE}"))?;
        let pod_ip = next_pod_ip();

        // Nothing routes a Service to its pods here, so the webhook listens on the Service's own
        // address.
        let service_ip = self.run(&format!(
            "get service plimsoll-webhook -n {NAMESPACE} \
             --ignore-not-found -o jsonpath={{.spec.clusterIP}}"
        ))?;
        let webhook_ip = if service_ip.is_empty() {
            &pod_ip
        } else {
            &service_ip
        };

        let token = self.run(&format!("create token plimsoll-controller -n {NAMESPACE}"))?;
        self.launch(LaunchSpec {
            binary,
            pod_name: "plimsoll-controller",
            pod_spec: &deployment["spec"]["template"]["spec"],
            address: format!("{pod_ip}:9781"),
            flag_overrides: vec![format!("--webhook-listen={webhook_ip}:443")],
            token: token.trim(),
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

    /// Starts an agent from another build, such as an earlier release.
    pub fn start_agent_from(&self, binary: &Path, node: &str, tree: &Tree) -> Result<HostProcess> {
        let pod = self.wait_for_agent_pod(node)?;
        let pod_name = pod["metadata"]["name"]
            .as_str()
            .context("the pod has no name")?;
        let pod_ip = next_pod_ip();
        let dir = TempDir::new()?;

        let agent = self.launch(LaunchSpec {
            binary,
            pod_name,
            pod_spec: &pod["spec"],
            address: format!("{pod_ip}:9780"),
            flag_overrides: vec![
                "--cgroup-root=/sys/fs/cgroup".into(),
                format!("--kubepods={}", tree.name()),
                format!("--state-dir={}", dir.path().display()),
            ],
            token: &self.create_agent_token(pod_name)?,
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

    /// Fetches a page, such as `/metrics`, with no credentials. An HTTP error status is an error.
    pub fn page(&self, process: &HostProcess, path: &str) -> Result<String> {
        let server = format!("--server=http://{}", process.address);
        self.kubectl(&["--kubeconfig=/dev/null", &server, "get", "--raw", path])
    }

    /// Waits until the agents' DaemonSet has a pod on `node`, and returns that pod.
    fn wait_for_agent_pod(&self, node: &str) -> Result<Value> {
        let query = format!(
            "pods -n {NAMESPACE} -l {AGENT_SELECTOR} --field-selector=spec.nodeName={node}"
        );

        wait_for(
            &format!("an agent's pod on {node}"),
            STARTUP_TIMEOUT,
            || {
                let pods = self.get(&query)?;
                Ok(items(&pods).first().cloned())
            },
        )
    }

    /// Starts the process, and waits until its `/readyz` succeeds.
    fn launch(&self, spec: LaunchSpec) -> Result<HostProcess> {
        let kubeconfig = spec.dir.path().join("kubeconfig");
        fs::write(&kubeconfig, self.kubeconfig_with_token(spec.token))?;

        // The folder's random name keeps apart the logs of processes with the same pod name.
        let suffix = spec.dir.path().file_name().unwrap_or_default().display();
        let log_file = self.log_file(&format!("{}{suffix}", spec.pod_name));
        let log = File::create(&log_file)?;

        let mut command = self.tethered_command(spec.binary)?;
        spec.add_arguments(&mut command)?;
        spec.add_environment(&mut command)?;
        let child = command
            .env("KUBECONFIG", kubeconfig)
            .env("NO_PROXY", "*")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let mut process = HostProcess {
            child,
            address: spec.address,
            log_file,
            dir: spec.dir,
        };

        let what = format!("{} to be ready", spec.pod_name);
        wait_until(&what, STARTUP_TIMEOUT, || {
            ensure!(process.child.try_wait()?.is_none(), "the process has ended");
            Ok(self.page(&process, "/readyz").is_ok())
        })
        .with_context(|| process.log())?;

        Ok(process)
    }

    /// Returns the text of a kubeconfig for the lab whose only credential is this token.
    pub fn kubeconfig_with_token(&self, token: &str) -> String {
        let cluster = json!({
            "server": "https://127.0.0.1",
            "certificate-authority": self.ca_file(),
        });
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

/// The description of a process that stands in for one of the chart's pods.
struct LaunchSpec<'a> {
    binary: &'a Path,
    pod_name: &'a str,
    pod_spec: &'a Value,
    /// The address on which the process is to serve its pages.
    address: String,
    /// Flags that replace the chart's flags of the same names.
    flag_overrides: Vec<String>,
    /// The token of the pod's service account.
    token: &'a str,
    dir: TempDir,
}

impl LaunchSpec<'_> {
    fn container(&self) -> &Value {
        &self.pod_spec["containers"][0]
    }

    /// Adds the container's arguments that are not overridden, and then the overrides.
    fn add_arguments(&self, command: &mut Command) -> Result<()> {
        let mut overrides = self.flag_overrides.clone();
        overrides.push(format!("--listen={}", self.address));
        let overridden: Vec<&str> = overrides.iter().map(|flag| flag_name(flag)).collect();

        let mut from_chart: Vec<String> = serde_json::from_value(self.container()["args"].clone())?;
        from_chart.retain(|argument| !overridden.contains(&flag_name(argument)));

        command.args(from_chart).args(overrides);
        Ok(())
    }

    /// Adds the container's environment, and resolves the downward API's fields as kubelet would.
    fn add_environment(&self, command: &mut Command) -> Result<()> {
        let Some(variables) = self.container()["env"].as_array() else {
            return Ok(());
        };

        for variable in variables {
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

/// Returns the `--name` of `--name=value`.
fn flag_name(argument: &str) -> &str {
    argument
        .split_once('=')
        .map_or(argument, |(name, _value)| name)
}

/// Returns an address in the lab's network namespace that this test program has not yet used.
fn next_pod_ip() -> String {
    static NEXT_HOST: AtomicU8 = AtomicU8::new(1);
    format!("10.0.3.{}", NEXT_HOST.fetch_add(1, Ordering::Relaxed))
}
