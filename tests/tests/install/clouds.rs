//! What managed clouds and GitOps tools do differently. The lab's API server is set up as GKE's.

use anyhow::{Result, ensure};
use plimsoll_tests::{Cluster, Workload};
use serde_json::json;
use xtask::{Helm, lab::NODE};

use crate::{installed, pack, refusal};

#[test]
#[ignore = "needs the lab"]
fn a_rendered_chart_that_kubectl_applies_stays_installed() -> Result<()> {
    let cluster = Cluster::clean()?;
    cluster.helm(&["uninstall", "plimsoll", "--ignore-not-found"])?;
    let critical =
        Workload::idle("critical").with("spec priorityClassName", "system-node-critical");
    let refused = cluster.create(&critical.with("metadata namespace", "plimsoll-system"));
    ensure!(refused.is_err_and(|error| error.to_string().contains("insufficient quota")));

    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, Helm::V4.template(&[])?)?;
    let path = file.path().display();
    cluster.run(&format!("apply -f {path}"))?;
    let checks = || {
        cluster.await_rollout()?;
        pack(&cluster, |pod| pod)?;
        ensure!(
            cluster
                .run("get jobs -n plimsoll-system -o name")?
                .is_empty()
        );
        ensure!(
            cluster
                .plimsoll(&["doctor"])?
                .contains("a trial update is amplified")
        );

        // As behind a firewall that lets the control plane reach another port.
        let ports = json!({"spec": {"ports": [{"name": "webhook", "port": 443, "targetPort": 1}]}});
        cluster.patch("service plimsoll-webhook -n plimsoll-system", &ports)?;
        cluster.run("delete pod two -n default")?;
        cluster.run("rollout restart -n plimsoll-system deployment/plimsoll-controller")?;
        cluster.until("`doctor` to notice", || {
            Ok(refusal(&cluster, &["doctor"])?.contains("a trial update is not amplified"))
        })
    };
    let outcome = checks();
    cluster.plimsoll(&["release", "--force"])?;
    cluster.run(&format!("delete -f {path} --ignore-not-found"))?;
    cluster.upgrade(&[]).and(outcome)
}

#[test]
#[ignore = "needs the lab"]
fn beside_cluster_autoscaler_the_taints_move_under_its_prefix() -> Result<()> {
    const STATUS: &str = "configmap cluster-autoscaler-status -n kube-system";
    let cluster = installed(&["autoscalerTaints=false"])?;
    cluster.run(&format!("create {STATUS}"))?;
    let checks = || {
        let spec = json!({"nodeSelector": {}, "targetLoadThreshold": {"memory": 1}});
        cluster.apply_policy(
            "scheduling.vke.volcengine.com/v1beta1",
            "NodeSchedulingConfig",
            &spec,
        )?;
        cluster.start(&[Workload::holding("ballast", 100).with("spec nodeName", NODE)])?;
        let is = |key: &str, warned: bool| {
            let keys = cluster.run(&format!(
                "get node {NODE} -o jsonpath={{.spec.taints[*].key}}"
            ))?;
            let texts = [
                cluster.get("nsc test")?.to_string(),
                cluster.plimsoll(&["doctor"])?,
            ];
            Ok(keys == key
                && texts
                    .iter()
                    .all(|it| it.contains("autoscalerTaints") == warned))
        };
        cluster.until("the usual key, and warnings", || {
            is("plimsoll.dev/load", true)
        })?;
        cluster.upgrade(&["agent.port=10250"])?;
        let key = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load";
        cluster.until("the other key, and none", || is(key, false))
    };
    let outcome = checks();
    cluster.forget_cluster_autoscaler()?;
    outcome
}

#[test]
#[ignore = "needs the lab"]
fn the_webhook_works_on_the_hosts_network_and_doctor_names_a_missing_bus() -> Result<()> {
    let on_host = "controller.hostNetwork=true,controller.webhookPort=9443";
    let cluster = installed(&["admission=webhook", on_host, "agent.systemd=false"])?;
    cluster.apply_policy("plimsoll.dev/v1alpha1", "ColocationPolicy", &json!({}))?;
    let on_systemd = cluster.options().driver == xtask::lab::Driver::Systemd;
    cluster.until("both findings", || {
        let findings = cluster.plimsoll(&["doctor"])?;
        Ok(findings.contains("a trial update is amplified")
            && findings.contains("systemd cannot be told") == on_systemd)
    })
}
