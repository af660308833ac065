//! The pods that Plimsoll would fight, starve or mislead.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::Findings;
use plimsoll_cluster as cluster;
use plimsoll_core::model::{CoreRejection, Pod, Qos, Workload};
use plimsoll_policy::InstallOptions;

/// What is kept of the cluster's pods.
#[derive(Default)]
pub(super) struct Sample {
    /// One pod stands for its workload, which runs on these nodes.
    workloads: BTreeMap<Workload, (api::PodSpec, Pod, BTreeSet<String>)>,
    /// The nodes whose kubelet had no whole cores for a pod.
    rejecting: BTreeSet<String>,
    /// How many pods were read, if time ran out.
    cut_short: Option<usize>,
}

impl Sample {
    pub(super) async fn take(client: &Client, deadline: Instant) -> Result<Self> {
        let (mut sample, mut read, all) = (Self::default(), 0, Api::all(client.clone()));
        let visit = |object: api::Pod| {
            read += 1;
            let (pod, rejected) = (Pod::from_api(&object), CoreRejection::of(&object).is_some());
            let Some((node, spec)) = object.spec.and_then(|it| Some((it.node_name.clone()?, it)))
            else {
                return;
            };
            sample.rejecting.extend(rejected.then(|| node.clone()));
            if let Some(pod) = pod {
                let entry = sample.workloads.entry(pod.workload.clone());
                entry.or_insert((spec, pod, BTreeSet::new())).2.insert(node);
            }
        };
        let scan = timeout_at(
            deadline,
            cluster::for_each_object(&all, ListParams::default(), visit),
        )
        .await;
        sample.cut_short = scan.ok().transpose()?.is_none().then_some(read);
        Ok(sample)
    }

    pub(super) fn check(
        self,
        install_options: &InstallOptions,
        nodes: &[api::Node],
        findings: &mut Findings,
    ) {
        let names: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        let before = findings.0.len();
        for node in self.rejecting.intersection(&names) {
            let fix =
                "keep such pods in a pool whose CPU is not amplified, and delete the failed ones";
            findings.warn("cores", node, "kubelet had no whole cores for a pod", fix);
        }
        for (spec, pod, _) in self
            .workloads
            .into_values()
            .filter(|it| !it.2.is_disjoint(&names))
        {
            check_one(&spec, pod, install_options, findings);
        }
        if let Some(read) = self.cut_short {
            let message = format!("time ran out after {read} pods, so the others are not checked");
            findings.warn("pods", "the cluster", message, "raise --timeout");
        } else if findings.0.len() == before {
            let message = "no other agent, no BestEffort system pod, and none that inherits an amplified figure";
            findings.ok("pods", "the cluster", message);
        }
    }
}

fn check_one(
    spec: &api::PodSpec,
    pod: Pod,
    install_options: &InstallOptions,
    findings: &mut Findings,
) {
    let claims_system_cores = pod.system_cores;
    let pod = install_options.apply_overrides(pod);
    let mut warn = |holds: bool, check, message: &str, fix| {
        if holds {
            findings.warn(check, &pod.workload.to_string(), message, fix);
        }
    };
    warn(
        pod.is_other_agent,
        "rivals",
        "another agent governs these nodes, so Plimsoll only observes there",
        "remove one of the two, or correct the finding with otherAgents.exclude",
    );
    warn(
        claims_system_cores && !pod.system_cores && !pod.critical,
        "pods",
        "system_cores does not count in these namespaces, so the pods can be evicted",
        "remove the annotation, or add the namespace to systemCoresNamespaces",
    );
    warn(
        pod.is_system() && pod.qos == Qos::BestEffort,
        "pods",
        "system pods are BestEffort, so they share the best-effort quota",
        "give them a CPU request",
    );
    warn(
        reads_a_missing_limit(spec),
        "pods",
        "the Downward API gives a limit that is not set as the node's allocatable, which may be amplified",
        "set that limit",
    );
    let has_limit = |container: &api::Container| limit(Some(container), "memory");
    let mut in_memory = spec
        .volumes
        .iter()
        .flatten()
        .filter_map(|volume| volume.empty_dir.as_ref());
    warn(
        in_memory.any(|dir| dir.medium.as_deref() == Some("Memory") && dir.size_limit.is_none())
            && !spec.containers.iter().all(has_limit),
        "pods",
        "a memory emptyDir with no limit is as large as the node's allocatable, which may be amplified",
        "set its sizeLimit",
    );
}

fn limit(container: Option<&api::Container>, resource: &str) -> bool {
    container
        .and_then(|it| it.resources.as_ref()?.limits.as_ref()?.get(resource))
        .is_some()
}

fn reads_a_missing_limit(spec: &api::PodSpec) -> bool {
    let containers = || {
        spec.init_containers
            .iter()
            .flatten()
            .chain(&spec.containers)
    };
    let readers = containers().map(|container| (json!(container.env), container.name.as_str()));
    readers
        .chain([(json!(spec.volumes), "")])
        .any(|(fields, own_name)| {
            references(&fields).into_iter().any(|reference| {
                let name = reference["containerName"]
                    .as_str()
                    .filter(|name| !name.is_empty());
                let container = containers().find(|each| each.name == name.unwrap_or(own_name));
                let reads = |resource| reference["resource"] == format!("limits.{resource}");
                ["cpu", "memory"]
                    .into_iter()
                    .any(|it| reads(it) && !limit(container, it))
            })
        })
}

/// Each `resourceFieldRef`, at whatever depth a variable or a volume has it.
fn references(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => match fields.get("resourceFieldRef") {
            Some(reference) => vec![reference],
            None => fields.values().flat_map(references).collect(),
        },
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixes(namespace: &str, limits: Value, volume: Value) -> Vec<&'static str> {
        let env = json!([{"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}]);
        let spec = json!({"containers": [{"name": "c", "env": env, "resources": {"limits": limits}}], "volumes": [volume]});
        let object: api::Pod =
            serde_json::from_value(json!({"metadata": {"namespace": namespace}, "spec": spec}))
                .unwrap();
        let mut findings = Findings::default();
        let pod = Pod::from_api(&object).unwrap();
        check_one(
            object.spec.as_ref().unwrap(),
            pod,
            &InstallOptions::default(),
            &mut findings,
        );
        findings.0.iter().map(|finding| finding.fix).collect()
    }

    #[test]
    fn only_a_missing_limit_lets_an_amplified_figure_in() {
        let scratch = json!({"name": "v", "emptyDir": {"medium": "Memory"}});
        let item = json!({"path": "p", "resourceFieldRef": {"containerName": "c", "resource": "limits.memory"}});
        let projected =
            json!({"name": "v", "projected": {"sources": [{"downwardAPI": {"items": [item]}}]}});
        assert_eq!(
            fixes("kube-system", json!({}), scratch.clone()),
            [
                "give them a CPU request",
                "set that limit",
                "set its sizeLimit"
            ]
        );
        assert_eq!(
            fixes("team", json!({"cpu": "1"}), projected),
            ["set that limit"]
        );
        assert_eq!(
            fixes("kube-system", json!({"cpu": "1", "memory": "1Gi"}), scratch),
            [""; 0]
        );
    }
}
