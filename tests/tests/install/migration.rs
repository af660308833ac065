//! A test of the steps in `docs/migration.md`, beside stand-ins for Katalyst's and Karpenter's CRDs
//! and for Katalyst's agent.

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::{Value, json};

use crate::{AMPLIFIED_MILLICORES, Privilege, fake_agent, plimsoll_json};

const KATALYST_GROUP: &str = "overcommit.katalyst.kubewharf.io";

#[test]
#[ignore = "needs the lab"]
fn foreign_crds_and_agents_are_left_alone_and_no_policy_is_lost_on_the_way() -> Result<()> {
    let cluster = Cluster::clean()?;
    remove_chart_and_crds(&cluster)?;

    let outcome = install_beside_katalyst(&cluster)
        .and_then(|()| check_plimsoll_only_observes(&cluster))
        .and_then(|()| switch_over(&cluster));

    // The CRDs must go, or the chart would leave them alone in every later test.
    cluster.run("delete daemonsets --all -n default")?;
    remove_chart_and_crds(&cluster)?;
    cluster.upgrade(&[])?;
    outcome
}

/// Leaves the cluster as it is before a first install.
fn remove_chart_and_crds(cluster: &Cluster) -> Result<()> {
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    cluster.run("delete crd --all")?;
    Ok(())
}

/// Applies another project's cluster-scoped CRD, whose `spec` stores only these fields.
fn apply_foreign_crd(cluster: &Cluster, group: &str, kind: &str, fields: &Value) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    let spec_schema = json!({"type": "object", "properties": fields});
    let version = json!({
        "name": "v1alpha1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}},
        "subresources": {"status": {}},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    });

    cluster.apply(&crd.to_string())?;
    Ok(())
}

fn foreign_crd_versions(cluster: &Cluster) -> Result<String> {
    let crds = format!("nodeovercommitconfigs.{KATALYST_GROUP} nodeoverlays.karpenter.sh");
    let versions = "{.items[*].metadata.resourceVersion}";
    cluster.run(&format!("get crd {crds} -o jsonpath={versions}"))
}

/// Sets up the other projects' CRDs, policy and agent, and installs the chart beside them.
fn install_beside_katalyst(cluster: &Cluster) -> Result<()> {
    let katalyst_fields = json!({
        "nodeOvercommitSelectorVal": {"type": "string"},
        "resourceOvercommitRatio": {"type": "object", "additionalProperties": {"type": "string"}},
    });
    apply_foreign_crd(
        cluster,
        KATALYST_GROUP,
        "NodeOvercommitConfig",
        &katalyst_fields,
    )?;
    apply_foreign_crd(cluster, "karpenter.sh", "NodeOverlay", &json!({}))?;
    cluster.await_rollout()?;
    let versions_before = foreign_crd_versions(cluster)?;

    cluster.amplify(json!({"resourceOvercommitRatio": {"cpu": "2"}}))?;
    cluster.start(&[fake_agent("katalyst-agent", Privilege::Privileged)])?;

    cluster.run("annotate nodeovercommitconfigs --all plimsoll.dev/observe=true")?;
    cluster.upgrade(&[])?;
    ensure!(
        foreign_crd_versions(cluster)? == versions_before,
        "the chart changed another project's CRD"
    );
    Ok(())
}

/// Checks that Katalyst's policy is observed for its annotation, and a new one for the rival agent.
fn check_plimsoll_only_observes(cluster: &Cluster) -> Result<()> {
    cluster.colocate(&json!({}))?;
    cluster.until("both policies to be observed", || {
        let node = plimsoll_json(cluster, &["status"])?["nodes"][0].take();
        let is_observing = node["state"] == json!(["observing", "other agent"]);
        Ok(is_observing && node["bestEffortQuotaMillis"].is_u64())
    })?;

    let findings = cluster.plimsoll(&["doctor"])?;
    for expected in ["drops spec.overcommitStrategyType", "another agent governs"] {
        ensure!(findings.contains(expected), "{findings}");
    }
    let validation = cluster.plimsoll(&["validate"])?;
    ensure!(validation.contains("valid: NodeOvercommitConfig test"));

    ensure!(cluster.quota()?.is_none());
    ensure!(cluster.node()?.amplified.is_none());
    Ok(())
}

/// Removes Katalyst's agent and replaces the CRDs, after which both policies must be in force.
fn switch_over(cluster: &Cluster) -> Result<()> {
    let both_are_in_force = || {
        let is_amplified = cluster.node()?.status.allocatable.cpu.0 == AMPLIFIED_MILLICORES;
        Ok(is_amplified && cluster.quota()?.is_some())
    };

    cluster.run("delete daemonset katalyst-agent -n default")?;
    cluster.run("replace -f deploy/crds")?;
    cluster.run("annotate nodeovercommitconfigs --all plimsoll.dev/observe-")?;
    cluster.until("both policies to go live", both_are_in_force)?;

    // The replaced CRDs are no longer the chart's, so they drop out of its release. Helm must not
    // delete them, and their policies with them.
    cluster.upgrade(&[])?;
    cluster.get("colocationpolicy test")?;
    cluster.throughout(10, "both policies", both_are_in_force)?;
    ensure!(!cluster.plimsoll(&["doctor"])?.contains("warning"));
    Ok(())
}
