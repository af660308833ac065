//! The steps of `docs/migration.md`, beside stand-ins for Katalyst's and Karpenter's parts.

use anyhow::{Result, ensure};
use plimsoll_tests::Cluster;
use serde_json::{Value, json};

use crate::{ask, look_alike};

/// Another project's cluster-scoped CRD, which stores only these fields.
fn foreign_crd(group: &str, kind: &str, fields: &Value) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let spec = json!({"type": "object", "properties": fields});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
    .to_string()
}

/// With no chart and no CRD, as before a first install.
fn wipe(cluster: &Cluster) -> Result<()> {
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    cluster.run("delete crd --all").map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn foreign_crds_and_agents_are_left_alone_and_no_policy_is_lost_on_the_way() -> Result<()> {
    let cluster = Cluster::clean()?;
    wipe(&cluster)?;
    let outcome = migrate(&cluster);
    // The chart would leave these CRDs alone in every later test.
    cluster.run("delete daemonsets --all -n default")?;
    wipe(&cluster)?;
    cluster.upgrade(&[])?;
    outcome
}

fn migrate(cluster: &Cluster) -> Result<()> {
    const GROUP: &str = "overcommit.katalyst.kubewharf.io";
    let ratios = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let fields =
        json!({"nodeOvercommitSelectorVal": {"type": "string"}, "resourceOvercommitRatio": ratios});
    cluster.apply(&foreign_crd(GROUP, "NodeOvercommitConfig", &fields))?;
    cluster.apply(&foreign_crd("karpenter.sh", "NodeOverlay", &json!({})))?;
    cluster.await_rollout()?;
    let theirs = || {
        let crds = format!("nodeovercommitconfigs.{GROUP} nodeoverlays.karpenter.sh");
        cluster.run(&format!("get crd {crds} -o jsonpath={{..resourceVersion}}"))
    };
    let before = theirs()?;
    let spec =
        json!({"nodeOvercommitSelectorVal": "test-pool", "resourceOvercommitRatio": {"cpu": "2"}});
    cluster.apply_policy(&format!("{GROUP}/v1alpha1"), "NodeOvercommitConfig", &spec)?;
    cluster.start(&[look_alike("katalyst-agent", true)])?;

    cluster.run("annotate nodeovercommitconfigs --all plimsoll.dev/observe=true")?;
    cluster.upgrade(&[])?;
    ensure!(
        theirs()? == before,
        "the chart changed another project's CRD"
    );
    cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", &json!({}))?;
    cluster.until("both policies to be observed", || {
        let node = ask(cluster, &["status"])?["nodes"][0].take();
        Ok(node["state"] == json!(["observing", "rival agent"])
            && node["bestEffortQuotaMillis"].is_u64())
    })?;
    let findings = cluster.plimsoll(&["doctor"])?;
    for expected in ["drops spec.overcommitStrategyType", "another agent governs"] {
        ensure!(findings.contains(expected), "{findings}");
    }
    ensure!(
        cluster
            .plimsoll(&["validate"])?
            .contains("valid: NodeOvercommitConfig test")
    );
    ensure!(cluster.quota()?.is_none() && cluster.node()?.amplified.is_none());

    cluster.run("delete daemonset katalyst-agent -n default")?;
    cluster.run("replace -f deploy/crds")?;
    cluster.run("annotate nodeovercommitconfigs --all plimsoll.dev/observe-")?;
    let is_live =
        || Ok(cluster.node()?.status.allocatable.cpu.0 == 4000 && cluster.quota()?.is_some());
    cluster.until("both policies to go live", is_live)?;

    // The replaced CRDs are no longer the chart's, so they drop out of its release.
    cluster.upgrade(&[])?;
    cluster.get("colocationpolicy test")?;
    cluster.throughout(10, "both policies", is_live)?;
    ensure!(!cluster.plimsoll(&["doctor"])?.contains("warning"));
    Ok(())
}
