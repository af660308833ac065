//! The lab as one test sees it: clean at the start, with ways to act and to wait.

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
use serde_json::{Value, json};
use xtask::lab::{Lab, NODE};

use crate::Workload;

pub const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
/// Names a folder of policies to use in place of `tests/examples`.
const EXAMPLES: &str = "PLIMSOLL_TEST_EXAMPLES";
pub(crate) const POLICIES: &str =
    "noc,nodeschedulingconfigs,aqc,kcc,colocationpolicies,balancepolicies";
/// An emulated guest on a busy host is very slow.
const TIMEOUT: Duration = Duration::from_secs(240);
const TIMEOUT_WITHOUT_GUESTS: Duration = Duration::from_secs(100);
const POLL: Duration = Duration::from_secs(1);

pub struct Cluster(pub(crate) Lab);

impl Deref for Cluster {
    type Target = Lab;
    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Cluster {
    /// The lab with no policies and no workloads, its nodes in the pool `test-pool` at their real size.
    pub fn clean() -> Result<Self> {
        let cluster = Self(Lab::attach()?);
        cluster.run(&format!("delete {POLICIES} --all --all-namespaces"))?;
        cluster.run("delete configmap --all-namespaces --field-selector metadata.name=volcano-agent-configuration")?;
        cluster.run("delete deployments,daemonsets,jobs,limitranges,pdb,pods --all -n default")?;
        // The lab's own quota is what admits pods of a system priority class.
        cluster.run(
            "delete resourcequotas -n default --field-selector metadata.name!=lab-critical-pods",
        )?;
        cluster.run(&format!(
            "label nodes --all --overwrite {POOL_LABEL}=test-pool volcano.sh/oversubscription-"
        ))?;
        // The annotation `cpu-manager` outlasts a change of kubelet's configuration.
        cluster.run(
            "annotate nodes --all plimsoll.dev/paused- plimsoll.dev/released- plimsoll.dev/cpu-manager-",
        )?;
        cluster.run("delete configmap plimsoll-pause -n plimsoll-system --ignore-not-found")?;
        cluster.run("delete leases -n plimsoll-system -l plimsoll.dev/budget")?;
        cluster.until("nodes with nothing of Plimsoll's", || {
            let is_marked =
                |it: &Node| it.amplified.is_some() || !it.taints.is_empty() || it.batch.is_some();
            Ok(!cluster.nodes()?.iter().any(is_marked))
        })?;
        // This is one request, where `delete events --all` makes several for each Event.
        cluster.run("delete --raw /api/v1/namespaces/default/events")?;
        Ok(cluster)
    }

    /// Runs kubectl with arguments that are separated by spaces.
    pub fn run(&self, arguments: &str) -> Result<String> {
        self.kubectl(&arguments.split(' ').collect::<Vec<_>>())
    }

    pub fn get(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.run(&format!("get {arguments} -o json"))?,
        )?)
    }

    pub fn patch(&self, object: &str, change: &Value) -> Result<()> {
        self.run(&format!(
            "patch {object} --type=merge -p {}",
            change.to_string().replace(' ', "\\u0020")
        ))
        .map(drop)
    }

    pub fn apply_example(&self, file: &str) -> Result<()> {
        let folder = env::var_os(EXAMPLES).map_or(PathBuf::from("tests/examples"), PathBuf::from);
        self.kubectl(&["apply", "-f", &folder.join(file).to_string_lossy()])
            .map(drop)
    }

    /// Applies a cluster-scoped policy named `test`.
    pub fn apply_policy(&self, api: &str, kind: &str, spec: &Value) -> Result<()> {
        let policy =
            json!({"apiVersion": api, "kind": kind, "metadata": {"name": "test"}, "spec": spec});
        self.apply(&policy.to_string()).map(drop)
    }

    /// Applies a `NodeOvercommitConfig` for the node's pool, with these other fields.
    pub fn amplify(&self, mut spec: Value) -> Result<()> {
        spec["nodeOvercommitSelectorVal"] = "test-pool".into();
        let api = "overcommit.katalyst.kubewharf.io/v1alpha1";
        self.apply_policy(api, "NodeOvercommitConfig", &spec)
    }

    pub fn colocate(&self, spec: &Value) -> Result<()> {
        self.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", spec)
    }

    pub fn create(&self, workload: &Workload) -> Result<()> {
        self.apply(&workload.0.to_string()).map(drop)
    }

    /// Creates the workloads, and waits until a pod of each runs.
    pub fn start(&self, workloads: &[Workload]) -> Result<()> {
        workloads
            .iter()
            .try_for_each(|workload| self.create(workload))?;
        workloads.iter().try_for_each(|each| {
            self.until(&format!("{} to run", each.name()), || {
                self.is_running(each.name())
            })
        })
    }

    /// The pod with this `app` label that is not being deleted, or null. A successor goes before a failed one.
    pub fn pod(&self, app: &str) -> Result<Value> {
        let pods = self.get(&format!("pods -n default -l app={app}"))?;
        let pods = pods["items"].as_array().into_iter().flatten();
        let present = pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(present
            .min_by_key(|pod| pod["status"]["phase"] == "Failed")
            .cloned()
            .unwrap_or_default())
    }

    pub fn is_running(&self, app: &str) -> Result<bool> {
        Ok(self.pod(app)?["status"]["phase"] == "Running")
    }

    pub fn node(&self) -> Result<Node> {
        self.node_called(NODE)
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        let nodes: Vec<api::Node> = serde_json::from_value(self.get("nodes")?["items"].take())?;
        nodes
            .iter()
            .map(|node| Node::from_api(node).context("a node has no size"))
            .collect()
    }

    pub fn node_called(&self, name: &str) -> Result<Node> {
        Node::from_api(&serde_json::from_value(self.get(&format!("node {name}"))?)?)
            .context("the node has no size")
    }

    pub fn is_tainted(&self, key: &str) -> Result<bool> {
        Ok(self.node()?.taints.iter().any(|taint| taint.key() == key))
    }

    /// The messages of the Events with this reason, each after its object's name.
    pub fn events(&self, reason: &str) -> Result<Vec<String>> {
        let events = self.get(&format!(
            "events -n default --field-selector reason={reason}"
        ))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let line = |event: &Value| {
            format!(
                "{}: {}",
                text(&event["involvedObject"]["name"]),
                text(&event["message"])
            )
        };
        Ok(events["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(line)
            .collect())
    }

    pub fn until(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let timeout = if self.options().has_guests() {
            TIMEOUT
        } else {
            TIMEOUT_WITHOUT_GUESTS
        };
        let start = Instant::now();
        loop {
            // Something that is restarting fails for a while.
            let outcome = holds();
            if matches!(outcome, Ok(true)) {
                eprintln!("{what}: after {} s", start.elapsed().as_secs());
                return Ok(());
            }
            ensure!(
                start.elapsed() < timeout,
                "waited in vain for {what}: {outcome:?}\n{}",
                self.agent_log()
            );
            sleep(POLL);
        }
    }

    pub fn until_node(&self, what: &str, holds: impl Fn(&Node) -> bool) -> Result<()> {
        self.until(what, || Ok(holds(&self.node()?)))
    }

    pub fn throughout(
        &self,
        seconds: u64,
        what: &str,
        mut holds: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        while start.elapsed().as_secs() < seconds {
            ensure!(holds()?, "expected {what} throughout\n{}", self.agent_log());
            sleep(POLL);
        }
        Ok(())
    }

    /// Runs the command line against the lab, and fails if it does.
    pub fn plimsoll(&self, arguments: &[&str]) -> Result<String> {
        let output = self
            .command(plimsoll_rig::sibling_binary("plimsoll")?)
            .args(arguments)
            .output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "plimsoll {arguments:?}: {text}");
        Ok(text)
    }

    /// The audit records of service accounts whose names start like this: one for each write, and
    /// for each request of an agent.
    pub fn requests_by(&self, account: &str) -> Result<Vec<Value>> {
        let user = format!("\"username\":\"system:serviceaccount:plimsoll-system:{account}");
        let log = std::fs::read_to_string(self.audit_log())?;
        let records = log
            .lines()
            .filter(|line| line.contains(&user))
            .flat_map(serde_json::from_str);
        let is_first = |it: &Value| it["verb"] != "watch" || it["stage"] == "ResponseStarted";
        Ok(records.filter(is_first).collect())
    }

    /// The same without reads and dry runs.
    pub fn writes_by(&self, account: &str) -> Result<Vec<Value>> {
        let mut requests = self.requests_by(account)?;
        requests.retain(|it| {
            !["get", "list", "watch"]
                .iter()
                .any(|verb| it["verb"] == *verb)
        });
        requests.retain(|it| !it["requestURI"].to_string().contains("dryRun"));
        Ok(requests)
    }

    /// The flags with which kubectl uses the token of the first agent.
    pub fn as_agent(&self) -> Result<String> {
        let pod = self.agent_pod()?["metadata"]["name"]
            .as_str()
            .context("no agent")?
            .to_owned();
        let token = self.run(&format!("create token plimsoll-agent -n plimsoll-system --bound-object-kind=Pod --bound-object-name={pod}"))?;
        let authority = self.kubeconfig().with_file_name("ca.crt");
        Ok(format!(
            "--kubeconfig=/dev/null --server=https://127.0.0.1 --certificate-authority={} --token={}",
            authority.display(),
            token.trim()
        ))
    }

    pub fn agent_log(&self) -> String {
        let log = self.run("logs -n plimsoll-system daemonset/plimsoll-agent --tail=25");
        log.unwrap_or_else(|error| format!("no log: {error}"))
    }
}
