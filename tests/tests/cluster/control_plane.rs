//! What the API server stores, and what it refuses an agent.

use anyhow::{Context, Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::{Value, json};
use xtask::lab::NODE;

#[test]
#[ignore = "needs the lab"]
fn four_reports_of_a_steady_amplified_node_are_stored_at_most_once() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": 2}}))?;
    cluster.until_node("the amplified size", |node| {
        node.status != node.real && node.taints.is_empty()
    })?;
    let reports = || {
        let log = std::fs::read_to_string(cluster.audit_log())?;
        let is_report =
            |line: &&str| line.contains("system:node:") && line.contains("/nodes/lab-node/status");
        anyhow::Ok(log.lines().filter(is_report).count())
    };
    // The first report after a resize is stored, since it changes who manages the fields.
    let at_resize = reports()?;
    cluster.until("a first report from kubelet", || Ok(reports()? > at_resize))?;

    let before = reports()?;
    let mut seen = vec![cluster.node()?];
    cluster.until("four reports from kubelet", || {
        let sent = reports()? - before;
        seen.push(cluster.node()?);
        Ok(sent >= 4)
    })?;

    ensure!(
        seen.iter().all(|node| node.status != node.real),
        "the node lost its size"
    );
    seen.dedup_by(|one, other| one.resource_version == other.resource_version);
    // A heartbeat is stored every five minutes.
    let stored = seen.len() - 1;
    ensure!(stored <= 1, "the Node was stored {stored} times");
    Ok(())
}

/// Sends an object with these flags, by `create` or `replace`.
fn send(
    cluster: &Cluster,
    flags: &str,
    (verb, path): (&str, &str),
    object: &Value,
) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, object.to_string())?;
    cluster.run(&format!(
        "{verb} --raw {path} -f {} {flags}",
        file.path().display()
    ))
}

fn refused(outcome: Result<String>, why: &str) -> Result<()> {
    let error = outcome
        .err()
        .with_context(|| format!("it passed, and should be refused: {why}"))?;
    ensure!(error.to_string().contains(why), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_agents_token_evicts_on_its_own_node_and_on_no_other() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.start(&[Workload::idle("here")])?;
    cluster.create(&Workload::idle("there").with("spec nodeName", "another-node"))?;
    let agent = cluster.as_agent()?;
    let evict = |name| {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        send(
            &cluster,
            &agent,
            (
                "create",
                &format!("/api/v1/namespaces/default/pods/{name}/eviction"),
            ),
            &eviction,
        )
    };
    let outcome = refused(evict("there"), "only from the node that it runs on");
    cluster.run("delete pod there -n default --force --ignore-not-found")?;
    outcome?;
    refused(evict("nobody"), "not found")?;
    evict("here")?;
    ensure!(cluster.pod("here")?.is_null());
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_agents_token_cannot_widen_the_budget() -> Result<()> {
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/plimsoll-system/leases";
    let cluster = Cluster::clean()?;
    let (agent, name) = (cluster.as_agent()?, "plimsoll-budget-nodes-0");
    let lease = |name: &str, holder: &str, seconds: u32| {
        json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "namespace": "plimsoll-system", "labels": {"plimsoll.dev/budget": "1"}},
            "spec": {"holderIdentity": holder, "renewTime": "2100-01-01T00:00:00.000000Z", "leaseDurationSeconds": seconds},
        })
    };
    let create = |lease| send(&cluster, &agent, ("create", LEASES), &lease);
    refused(
        create(lease("another", NODE, 300)),
        "only the Leases of the eviction budget",
    )?;
    refused(
        create(lease(name, "another-node", 300)),
        "only for the node that it runs on",
    )?;
    create(lease(name, NODE, 300))?;

    let (object, path) = (
        format!("lease {name} -n plimsoll-system"),
        format!("{LEASES}/{name}"),
    );
    let change = |pointer: [&str; 2], value: Value| {
        let mut lease = cluster.get(&object)?;
        lease[pointer[0]][pointer[1]] = value;
        send(&cluster, &agent, ("replace", &path), &lease)
    };
    refused(
        change(["spec", "leaseDurationSeconds"], 299.into()),
        "end sooner",
    )?;
    refused(
        change(["spec", "renewTime"], "2000-01-01T00:00:00.000000Z".into()),
        "end sooner",
    )?;
    refused(
        change(["spec", "renewTime"], Value::Null),
        "plimsoll-budget",
    )?;
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "1"}]);
    refused(change(["metadata", "ownerReferences"], owner), "no owner")?;
    refused(
        cluster.run(&format!("delete {object} {agent}")),
        "forbidden",
    )?;
    change(["spec", "leaseDurationSeconds"], 301.into()).map(drop)
}
