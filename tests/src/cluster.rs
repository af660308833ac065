//! [`Cluster`], the handle through which a test acts on the lab and waits for the effects.
//!
//! This file has what goes through the API server. Other modules add methods for one subject each:
//! `guest`, for example, has those that run inside a node.

use std::{
    env,
    ops::Deref,
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::Node;
use plimsoll_rig::sibling_binary;
use serde_json::{Value, json};
use xtask::lab::{Lab, NODE};

use crate::{
    CONTROLLER_SELECTOR, EVICTION_POLICY, NAMESPACE, POOL_LABEL, Workload, items,
    objects::TEST_POOL,
};

/// The environment variable that names a folder of policies to use in place of `tests/examples`.
const EXAMPLES_VARIABLE: &str = "PLIMSOLL_TEST_EXAMPLES";

/// The timeout of a wait is this long because an emulated guest on a busy host is very slow.
const TIMEOUT_WITH_GUESTS: Duration = Duration::from_secs(240);
const TIMEOUT_WITHOUT_GUESTS: Duration = Duration::from_secs(100);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A running lab with Plimsoll installed, as one test uses it.
///
/// A method that takes no node's name acts on the first node, [`NODE`].
pub struct Cluster(pub(crate) Lab);

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

// Cleaning up after earlier tests.
impl Cluster {
    /// Attaches to the lab, and removes what earlier tests left in it.
    ///
    /// Afterwards there are no policies and no workloads, and every node is in the pool `test-pool`
    /// at its real size.
    pub fn clean() -> Result<Self> {
        let cluster = Self(Lab::attach()?);

        cluster.delete_policies()?;
        cluster.delete_config_maps_named("volcano-agent-configuration")?;

        cluster.run("delete deployments,daemonsets,jobs,limitranges,pdb,pods --all -n default")?;
        // The lab's own quota must stay, since it admits pods of a system priority class.
        cluster.run(
            "delete resourcequotas -n default --field-selector metadata.name!=lab-critical-pods",
        )?;

        cluster.run(&format!(
            "label nodes --all --overwrite {POOL_LABEL}={TEST_POOL} volcano.sh/oversubscription-"
        ))?;
        // The annotation `cpu-manager` outlasts a change of kubelet's configuration.
        cluster.run(
            "annotate nodes --all \
             plimsoll.dev/paused- plimsoll.dev/released- plimsoll.dev/cpu-manager-",
        )?;
        cluster.delete_cluster_pause()?;
        cluster.run(&format!(
            "delete leases -n {NAMESPACE} -l plimsoll.dev/budget"
        ))?;

        cluster.until("nodes with nothing of Plimsoll's", || {
            Ok(cluster.nodes()?.iter().all(is_untouched))
        })?;
        cluster.delete_events()?;

        Ok(cluster)
    }

    /// Deletes every custom resource that holds a policy.
    pub(crate) fn delete_policies(&self) -> Result<()> {
        let kinds = "noc,nodeschedulingconfigs,aqc,kcc,colocationpolicies,balancepolicies";
        self.run(&format!("delete {kinds} --all --all-namespaces"))?;

        // An earlier release does not install this kind.
        let crd = self.run("get crd overcommitpolicies.plimsoll.dev --ignore-not-found")?;
        if !crd.is_empty() {
            self.run("delete overcommitpolicies --all")?;
        }
        Ok(())
    }

    /// Deletes the ConfigMaps with this name in every namespace.
    pub(crate) fn delete_config_maps_named(&self, name: &str) -> Result<()> {
        self.run(&format!(
            "delete configmaps --all-namespaces --field-selector=metadata.name={name}"
        ))?;
        Ok(())
    }

    /// Deletes the ConfigMap with which `plimsoll pause` pauses the whole cluster.
    pub(crate) fn delete_cluster_pause(&self) -> Result<()> {
        self.run(&format!(
            "delete configmap plimsoll-pause -n {NAMESPACE} --ignore-not-found"
        ))?;
        Ok(())
    }

    /// Deletes the Events of the namespace `default`.
    pub(crate) fn delete_events(&self) -> Result<()> {
        // This is one request, where `delete events --all` makes several for each Event.
        self.run("delete --raw /api/v1/namespaces/default/events")?;
        Ok(())
    }
}

/// Returns whether the node has no amplified size, taint or batch resources from Plimsoll.
fn is_untouched(node: &Node) -> bool {
    node.amplified.is_none() && node.taints.is_empty() && node.batch.is_none()
}

// Running commands.
impl Cluster {
    /// Runs kubectl, and returns its standard output. Single spaces separate the `arguments`, and
    /// there is no quoting.
    pub fn run(&self, arguments: &str) -> Result<String> {
        let arguments: Vec<&str> = arguments.split(' ').collect();
        self.kubectl(&arguments)
    }

    /// Runs `kubectl get` with these arguments, and returns the object or the List.
    pub fn get(&self, arguments: &str) -> Result<Value> {
        let json = self.run(&format!("get {arguments} -o json"))?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Applies a JSON merge patch to `object`, which is given as kubectl's arguments.
    pub fn patch(&self, object: &str, change: &Value) -> Result<()> {
        // `run` splits at spaces, so those in the patch's strings become JSON escapes.
        let change = change.to_string().replace(' ', "\\u0020");
        self.run(&format!("patch {object} --type=merge -p {change}"))?;
        Ok(())
    }

    /// Runs the `plimsoll` command against the lab, and fails if it does. Returns its standard
    /// output followed by its standard error.
    pub fn plimsoll(&self, arguments: &[&str]) -> Result<String> {
        let output = self
            .command(sibling_binary("plimsoll")?)
            .args(arguments)
            .output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;

        ensure!(output.status.success(), "plimsoll {arguments:?}: {text}");
        Ok(text)
    }

    /// Returns the path of the certificate authority that clients of the API server must trust.
    pub(crate) fn ca_file(&self) -> PathBuf {
        self.kubeconfig().with_file_name("ca.crt")
    }

    /// Returns a token of the agents' service account that is bound to this pod, as the token that
    /// kubelet mounts is.
    pub(crate) fn create_agent_token(&self, pod_name: &str) -> Result<String> {
        let token = self.run(&format!(
            "create token plimsoll-agent -n {NAMESPACE} \
             --bound-object-kind=Pod --bound-object-name={pod_name}"
        ))?;
        Ok(token.trim().to_owned())
    }
}

// Policies.
impl Cluster {
    /// Applies a file from `tests/examples`.
    pub fn apply_example(&self, file: &str) -> Result<()> {
        let folder = env::var_os(EXAMPLES_VARIABLE).unwrap_or_else(|| "tests/examples".into());
        let path = PathBuf::from(folder).join(file);

        self.kubectl(&["apply", "-f", &path.to_string_lossy()])?;
        Ok(())
    }

    /// Applies the example eviction policy, and then merges `change` into its `evictionConfig`.
    pub fn apply_eviction_policy(&self, change: &Value) -> Result<()> {
        self.apply_example("pressure-eviction.yaml")?;
        self.patch_eviction_policy(change)
    }

    /// Merges `change` into the `evictionConfig` of the example eviction policy, which must exist.
    pub fn patch_eviction_policy(&self, change: &Value) -> Result<()> {
        let patch = json!({"spec": {"config": {"evictionConfig": change}}});
        self.patch(EVICTION_POLICY, &patch)
    }

    /// Applies a cluster-scoped policy named `test`.
    pub fn apply_policy(&self, api_version: &str, kind: &str, spec: &Value) -> Result<()> {
        let policy = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": "test"},
            "spec": spec,
        });
        self.apply(&policy.to_string())?;
        Ok(())
    }

    /// Applies a `NodeOvercommitConfig` with this spec, to which it adds the selector for the
    /// nodes' pool.
    pub fn amplify(&self, mut spec: Value) -> Result<()> {
        spec["nodeOvercommitSelectorVal"] = TEST_POOL.into();
        let api_version = "overcommit.katalyst.kubewharf.io/v1alpha1";
        self.apply_policy(api_version, "NodeOvercommitConfig", &spec)
    }

    /// Applies a `ColocationPolicy` with this spec.
    pub fn colocate(&self, spec: &Value) -> Result<()> {
        self.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", spec)
    }
}

// Workloads.
impl Cluster {
    /// Creates the workload, and does not wait for it to run.
    pub fn create(&self, workload: &Workload) -> Result<()> {
        self.apply(&workload.0.to_string())?;
        Ok(())
    }

    /// Creates the workloads, and waits until a pod of each runs.
    pub fn start(&self, workloads: &[Workload]) -> Result<()> {
        for workload in workloads {
            self.create(workload)?;
        }

        for workload in workloads {
            let name = workload.name();
            self.until(&format!("{name} to run"), || self.is_running(name))?;
        }
        Ok(())
    }

    /// Returns the pod with this `app` label, or null if there is none.
    ///
    /// Pods that are being deleted do not count, and a replacement is preferred to a failed pod.
    pub fn pod(&self, app: &str) -> Result<Value> {
        let pods = self.get(&format!("pods -n default -l app={app}"))?;

        let pod = items(&pods)
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .min_by_key(|pod| pod["status"]["phase"] == "Failed");
        Ok(pod.cloned().unwrap_or_default())
    }

    /// Returns whether the pod with this `app` label is in the phase Running.
    pub fn is_running(&self, app: &str) -> Result<bool> {
        Ok(self.pod(app)?["status"]["phase"] == "Running")
    }
}

// Nodes, Events and logs.
impl Cluster {
    /// Returns the first node, parsed as the agent parses it.
    pub fn node(&self) -> Result<Node> {
        self.node_called(NODE)
    }

    pub fn node_called(&self, name: &str) -> Result<Node> {
        parse_node(&self.get(&format!("node {name}"))?)
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        items(&self.get("nodes")?).iter().map(parse_node).collect()
    }

    /// Deletes the Node of a machine that has gone.
    pub fn delete_node(&self, name: &str) -> Result<()> {
        // Admission may refuse to delete a Node that is Ready.
        let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
        self.patch(&format!("node {name} --subresource=status"), &not_ready)?;

        self.run(&format!("delete node {name}"))?;
        Ok(())
    }

    /// Returns whether the first node has Plimsoll's taint with this key.
    pub fn is_tainted(&self, key: &str) -> Result<bool> {
        Ok(self.node()?.taints.iter().any(|taint| taint.key() == key))
    }

    /// Returns the Events with this reason in the namespace `default`, each as `OBJECT: MESSAGE`.
    pub fn events(&self, reason: &str) -> Result<Vec<String>> {
        let events = self.get(&format!(
            "events -n default --field-selector reason={reason}"
        ))?;

        let lines = items(&events).iter().map(|event| {
            let object = event["involvedObject"]["name"].as_str().unwrap_or_default();
            let message = event["message"].as_str().unwrap_or_default();
            format!("{object}: {message}")
        });
        Ok(lines.collect())
    }

    /// Returns whether an Event with this reason contains `text`.
    pub fn has_event(&self, reason: &str, text: &str) -> Result<bool> {
        let events = self.events(reason)?;
        Ok(events.iter().any(|event| event.contains(text)))
    }

    /// Returns the last lines of an agent's log, or the reason why they cannot be had.
    pub fn agent_log(&self) -> String {
        self.run(&format!(
            "logs -n {NAMESPACE} daemonset/plimsoll-agent --tail=25"
        ))
        .unwrap_or_else(|error| format!("no log: {error}"))
    }
}

fn parse_node(object: &Value) -> Result<Node> {
    let node: api::Node = serde_json::from_value(object.clone())?;
    Node::from_api(&node).context("the node has no size")
}

// Waiting.
impl Cluster {
    /// Waits until `condition` holds. `what` completes "waited in vain for ...".
    ///
    /// Unlike [`plimsoll_rig::wait_until`], this takes an error to mean "not yet", because a
    /// component that is restarting fails for a while.
    pub fn until(&self, what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
        let timeout = if self.options().has_guests() {
            TIMEOUT_WITH_GUESTS
        } else {
            TIMEOUT_WITHOUT_GUESTS
        };
        let start = Instant::now();

        loop {
            let outcome = condition();
            if matches!(outcome, Ok(true)) {
                eprintln!("{what}: after {} s", start.elapsed().as_secs());
                return Ok(());
            }

            ensure!(
                start.elapsed() < timeout,
                "waited in vain for {what}: {outcome:?}\n{}",
                self.agent_log()
            );
            sleep(POLL_INTERVAL);
        }
    }

    /// Waits until `condition` holds for the first node.
    pub fn until_node(&self, what: &str, condition: impl Fn(&Node) -> bool) -> Result<()> {
        self.until(what, || Ok(condition(&self.node()?)))
    }

    /// Waits until the controller has no pod left, after it has been scaled to zero.
    pub fn until_controller_is_gone(&self) -> Result<()> {
        let list_pods = format!("get pods -n {NAMESPACE} -l {CONTROLLER_SELECTOR} -o name");
        self.until("the controller to go", || {
            Ok(self.run(&list_pods)?.is_empty())
        })
    }

    /// Polls `condition` for this many seconds, and fails as soon as it is false or an error.
    pub fn throughout(
        &self,
        seconds: u64,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();

        while start.elapsed().as_secs() < seconds {
            ensure!(
                condition()?,
                "expected {what} throughout\n{}",
                self.agent_log()
            );
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}
