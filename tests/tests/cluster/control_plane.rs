//! Tests of the API server's side: how often it stores an amplified Node, and which requests the
//! chart's admission policies refuse when they carry an agent's token.

use std::fs;

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, NAMESPACE, Workload};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use xtask::lab::NODE;

const LEASES_PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/plimsoll-system/leases";

/// The first Lease of the cluster's eviction budget. A node must hold such a Lease to evict.
const BUDGET_LEASE: &str = "plimsoll-budget-nodes-0";

/// Counts the status reports that kubelet has sent, by the audit log.
fn count_kubelet_reports(cluster: &Cluster) -> Result<usize> {
    let log = fs::read_to_string(cluster.audit_log())?;
    let reports = log
        .lines()
        .filter(|line| line.contains("system:node:") && line.contains("/nodes/lab-node/status"));
    Ok(reports.count())
}

/// Kubelet keeps reporting the real size. Admission must turn each report into the stored Node, so
/// that the API server has nothing to write.
#[test]
#[ignore = "needs the lab"]
fn four_reports_of_a_steady_amplified_node_are_stored_at_most_once() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    cluster.until_node("the amplified size", |node| {
        node.status != node.real && node.taints.is_empty()
    })?;

    // The first report after a resize is stored, since it changes who manages the fields.
    let reports_at_resize = count_kubelet_reports(&cluster)?;
    cluster.until("a first report from kubelet", || {
        Ok(count_kubelet_reports(&cluster)? > reports_at_resize)
    })?;

    let reports_before = count_kubelet_reports(&cluster)?;
    let mut snapshots = vec![cluster.node()?];
    cluster.until("four reports from kubelet", || {
        let new_reports = count_kubelet_reports(&cluster)? - reports_before;
        snapshots.push(cluster.node()?);
        Ok(new_reports >= 4)
    })?;

    let stayed_amplified = snapshots.iter().all(|node| node.status != node.real);
    ensure!(stayed_amplified, "the node lost its size");

    // A single write is allowed, because a heartbeat is stored every five minutes.
    snapshots.dedup_by(|later, earlier| later.resource_version == earlier.resource_version);
    let writes = snapshots.len() - 1;
    ensure!(writes <= 1, "the Node was stored {writes} times");
    Ok(())
}

/// A kubectl that has only the token of the first node's agent.
struct AgentClient<'a> {
    cluster: &'a Cluster,
    credential_flags: String,
}

impl<'a> AgentClient<'a> {
    fn new(cluster: &'a Cluster) -> Result<Self> {
        Ok(Self {
            cluster,
            credential_flags: cluster.as_agent()?,
        })
    }

    fn run(&self, arguments: &str) -> Result<String> {
        let flags = &self.credential_flags;
        self.cluster.run(&format!("{arguments} {flags}"))
    }

    /// Sends `object` to an API path. The `verb` is `create` or `replace`.
    fn send(&self, verb: &str, path: &str, object: &Value) -> Result<String> {
        let file = NamedTempFile::new()?;
        fs::write(&file, object.to_string())?;

        self.run(&format!("{verb} --raw {path} -f {}", file.path().display()))
    }

    fn evict(&self, pod: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/default/pods/{pod}/eviction");
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.send("create", &path, &eviction)
    }

    /// Creates a Lease of 300 s that has the budget's label.
    fn create_lease(&self, name: &str, holder: &str) -> Result<String> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "labels": {"plimsoll.dev/budget": "1"},
            },
            "spec": {
                "holderIdentity": holder,
                "renewTime": "2100-01-01T00:00:00.000000Z",
                "leaseDurationSeconds": 300,
            },
        });
        self.send("create", LEASES_PATH, &lease)
    }

    /// Replaces one field of [`BUDGET_LEASE`], in its `spec` or its `metadata`.
    fn edit_lease(&self, section: &str, field: &str, value: Value) -> Result<String> {
        let object = format!("lease {BUDGET_LEASE} -n {NAMESPACE}");
        let mut lease = self.cluster.get(&object)?;
        lease[section][field] = value;

        self.send("replace", &format!("{LEASES_PATH}/{BUDGET_LEASE}"), &lease)
    }
}

/// Fails unless the request failed with an error that contains `reason`.
fn ensure_refused(outcome: Result<String>, reason: &str) -> Result<()> {
    let error = outcome
        .err()
        .with_context(|| format!("it passed, and should be refused: {reason}"))?;

    ensure!(error.to_string().contains(reason), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_agents_token_evicts_on_its_own_node_and_on_no_other() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::idle("here")])?;
    cluster.create(&Workload::idle("there").with("spec nodeName", "another-node"))?;
    let agent = AgentClient::new(&cluster)?;

    // No kubelet would confirm the deletion of the other node's pod, so it is forced.
    let outcome = ensure_refused(agent.evict("there"), "only from the node that it runs on");
    cluster.run("delete pod there -n default --force --ignore-not-found")?;
    outcome?;

    ensure_refused(agent.evict("nobody"), "not found")?;

    agent.evict("here")?;
    ensure!(cluster.pod("here")?.is_null());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_agents_token_cannot_widen_the_budget() -> Result<()> {
    let cluster = Cluster::clean()?;
    let agent = AgentClient::new(&cluster)?;

    // An agent may create only the budget's Leases, and only for its own node.
    let other_name = agent.create_lease("another", NODE);
    ensure_refused(other_name, "only the Leases of the eviction budget")?;
    let other_holder = agent.create_lease(BUDGET_LEASE, "another-node");
    ensure_refused(other_holder, "only for the node that it runs on")?;
    agent.create_lease(BUDGET_LEASE, NODE)?;

    // Each of these would free the Lease early.
    let shortened = agent.edit_lease("spec", "leaseDurationSeconds", json!(299));
    ensure_refused(shortened, "end sooner")?;

    let backdated = agent.edit_lease("spec", "renewTime", json!("2000-01-01T00:00:00.000000Z"));
    ensure_refused(backdated, "end sooner")?;

    let undated = agent.edit_lease("spec", "renewTime", Value::Null);
    ensure_refused(undated, "plimsoll-budget")?;

    let missing_owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"}]);
    let orphaned = agent.edit_lease("metadata", "ownerReferences", missing_owner);
    ensure_refused(orphaned, "no owner")?;

    let deleted = agent.run(&format!("delete lease {BUDGET_LEASE} -n {NAMESPACE}"));
    ensure_refused(deleted, "forbidden")?;

    // Holding it for longer is allowed.
    agent.edit_lease("spec", "leaseDurationSeconds", json!(301))?;
    Ok(())
}
