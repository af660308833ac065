//! Finds the pods that Plimsoll would conflict with, starve or mislead.
//!
//! A pod is misled when Kubernetes gives it the node's allocatable in place of a limit that it
//! lacks, since that allocatable may be amplified.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt, api::ListParams};
use plimsoll_cluster as cluster;
use plimsoll_core::model::{
    Autoscaler, CoreRejection, DoNotEvict, Pod, Qos, Workload, is_cluster_autoscaler,
};
use plimsoll_policy::InstallOptions;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::checkup::{CLUSTER, Checkup};

/// The little that is kept from one pass over the cluster's pods.
#[derive(Default)]
pub(super) struct PodScan {
    workloads: BTreeMap<Workload, ScannedWorkload>,
    /// The nodes whose kubelet rejected a pod for lack of whole cores.
    nodes_short_of_cores: BTreeSet<String>,
    /// How many unfinished pods each node has.
    pods_by_node: BTreeMap<String, u64>,
    pods_read: usize,
    timed_out: bool,
}

/// A workload, for which the first pod that was read stands.
struct ScannedWorkload {
    spec: api::PodSpec,
    pod: Pod,
    /// The nodes on which any of the workload's pods run.
    nodes: BTreeSet<String>,
}

impl PodScan {
    /// Reads pods until there are no more, or until the deadline.
    pub(super) async fn run(client: &Client, deadline: Instant) -> Result<Self> {
        let api = Api::<api::Pod>::all(client.clone());
        let mut scan = Self::default();

        let listing = cluster::for_each_object(&api, ListParams::default(), |pod| scan.add(pod));
        let outcome = timeout_at(deadline, listing).await;
        match outcome {
            Ok(result) => result?,
            Err(_elapsed) => scan.timed_out = true,
        }
        Ok(scan)
    }

    fn add(&mut self, api_pod: api::Pod) {
        self.pods_read += 1;

        let pod = Pod::from_api(&api_pod);
        let was_rejected = CoreRejection::of(&api_pod).is_some();
        let Some(spec) = api_pod.spec else {
            return;
        };
        let Some(node) = spec.node_name.clone() else {
            return;
        };

        if was_rejected {
            self.nodes_short_of_cores.insert(node.clone());
        }
        if let Some(pod) = pod {
            *self.pods_by_node.entry(node.clone()).or_default() += 1;

            let entry = self.workloads.entry(pod.workload.clone());
            let workload = entry.or_insert(ScannedWorkload {
                spec,
                pod,
                nodes: BTreeSet::new(),
            });
            workload.nodes.insert(node);
        }
    }

    pub(super) fn count_on(&self, node: &str) -> u64 {
        self.pods_by_node.get(node).copied().unwrap_or(0)
    }

    /// The command line of Cluster Autoscaler, if it runs in a pod.
    pub(super) fn cluster_autoscaler_arguments(&self) -> Option<Vec<String>> {
        let mut containers = self
            .workloads
            .values()
            .flat_map(|workload| &workload.spec.containers);
        let autoscaler = containers.find(|container| is_cluster_autoscaler(container))?;

        let words = autoscaler.command.iter().chain(&autoscaler.args).flatten();
        Some(words.cloned().collect())
    }

    /// The workloads whose pod on this node keeps the autoscaler from draining it.
    pub(super) fn workloads_that_hold(
        &self,
        node: &str,
        autoscaler: Autoscaler,
    ) -> impl Iterator<Item = &Workload> {
        let holds_its_node = move |pod: &Pod| {
            let is_cluster_autoscaler = autoscaler == Autoscaler::ClusterAutoscaler;
            match pod.do_not_evict {
                _ if pod.is_per_node() => false,
                // Each autoscaler heeds only its own annotation, whose key begins with its name.
                Some(DoNotEvict::Annotated(key)) => key.starts_with(match autoscaler {
                    Autoscaler::Karpenter => "karpenter",
                    Autoscaler::ClusterAutoscaler => "cluster-autoscaler",
                }),
                Some(DoNotEvict::NoController) => is_cluster_autoscaler,
                Some(DoNotEvict::Until(_)) | None => is_cluster_autoscaler && pod.has_local_data,
            }
        };

        self.workloads
            .iter()
            .filter(move |(_, scanned)| {
                holds_its_node(&scanned.pod) && scanned.nodes.contains(node)
            })
            .map(|(workload, _)| workload)
    }

    /// Checks the workloads that have a pod on one of these nodes.
    pub(super) fn check(
        self,
        install_options: &InstallOptions,
        nodes: &[api::Node],
        checkup: &mut Checkup,
    ) {
        let selected_nodes: BTreeSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        let results_before = checkup.results().len();

        for node in self.nodes_short_of_cores.intersection(&selected_nodes) {
            let fix =
                "keep such pods in a pool whose CPU is not amplified, and delete the failed ones";
            checkup.warn("cores", node, "kubelet had no whole cores for a pod", fix);
        }
        for workload in self.workloads.into_values() {
            if !workload.nodes.is_disjoint(&selected_nodes) {
                check_workload(&workload.spec, workload.pod, install_options, checkup);
            }
        }

        if self.timed_out {
            let read = self.pods_read;
            let message = format!("time ran out after {read} pods, so the others are not checked");
            checkup.warn("pods", CLUSTER, message, "raise --timeout");
        } else if checkup.results().len() == results_before {
            let message = "found no other overcommit agent, no BestEffort system pod, and no pod \
                           that takes a limit from the amplified allocatable";
            checkup.pass("pods", CLUSTER, message);
        }
    }
}

fn check_workload(
    spec: &api::PodSpec,
    pod: Pod,
    install_options: &InstallOptions,
    checkup: &mut Checkup,
) {
    let claims_system_cores = pod.system_cores;
    let pod = install_options.apply_overrides(pod);
    let workload = pod.workload.to_string();

    if pod.is_other_agent {
        let message = "another agent governs these nodes, so Plimsoll only observes there";
        let fix = "remove one of the agents; if this is a false positive, set otherAgents.exclude";
        checkup.warn("other agents", &workload, message, fix);
    }

    if claims_system_cores && !pod.system_cores && !pod.critical {
        let message = "system_cores does not count in these namespaces, so the pods can be evicted";
        let fix = "remove the annotation, or add the namespace to systemCoresNamespaces";
        checkup.warn("pods", &workload, message, fix);
    }

    if pod.is_system() && pod.qos == Qos::BestEffort {
        let message = "system pods are BestEffort, so they share the best-effort quota";
        checkup.warn("pods", &workload, message, "give them a CPU request");
    }

    if reads_missing_limit(spec) {
        let message = "the Downward API gives a limit that is not set as the node's allocatable, \
                       which may be amplified";
        checkup.warn("pods", &workload, message, "set that limit");
    }

    if has_unbounded_memory_volume(spec) {
        let message = "a memory emptyDir with no limit is as large as the node's allocatable, \
                       which may be amplified";
        checkup.warn("pods", &workload, message, "set its sizeLimit");
    }
}

/// Whether the pod has a memory `emptyDir` that neither its own limit nor the containers' bounds.
fn has_unbounded_memory_volume(spec: &api::PodSpec) -> bool {
    let volumes = spec.volumes.iter().flatten();
    let has_volume_without_limit = volumes
        .filter_map(|volume| volume.empty_dir.as_ref())
        .any(|dir| dir.medium.as_deref() == Some("Memory") && dir.size_limit.is_none());

    let pod_has_memory_limit = spec
        .containers
        .iter()
        .all(|container| has_limit(container, "memory"));

    has_volume_without_limit && !pod_has_memory_limit
}

fn has_limit(container: &api::Container, resource: &str) -> bool {
    let resources = container.resources.as_ref();
    let limits = resources.and_then(|resources| resources.limits.as_ref());
    limits.is_some_and(|limits| limits.contains_key(resource))
}

fn all_containers(spec: &api::PodSpec) -> impl Iterator<Item = &api::Container> {
    let init_containers = spec.init_containers.iter().flatten();
    init_containers.chain(&spec.containers)
}

/// Whether a variable or a volume reads, through the Downward API, a limit that is not set.
fn reads_missing_limit(spec: &api::PodSpec) -> bool {
    let any_is_missing = |fields: Value, default_container: &str| {
        resource_field_refs(&fields)
            .into_iter()
            .any(|reference| refers_to_missing_limit(reference, default_container, spec))
    };

    // A variable refers to its own container by default. A volume has no such default.
    all_containers(spec).any(|container| any_is_missing(json!(container.env), &container.name))
        || any_is_missing(json!(spec.volumes), "")
}

fn refers_to_missing_limit(
    reference: &Value,
    default_container: &str,
    spec: &api::PodSpec,
) -> bool {
    let resource = match reference["resource"].as_str() {
        Some("limits.cpu") => "cpu",
        Some("limits.memory") => "memory",
        _ => return false,
    };
    let container_name = match reference["containerName"].as_str() {
        None | Some("") => default_container,
        Some(name) => name,
    };

    let container = all_containers(spec).find(|container| container.name == container_name);
    container.is_none_or(|container| !has_limit(container, resource))
}

/// Returns every `resourceFieldRef` in the value, at whatever depth.
fn resource_field_refs(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(resource_field_refs).collect(),
        Value::Object(fields) => match fields.get("resourceFieldRef") {
            Some(reference) => vec![reference],
            None => fields.values().flat_map(resource_field_refs).collect(),
        },
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the fixes for a pod whose one container reads its CPU limit into a variable.
    fn advised_fixes(namespace: &str, limits: Value, volume: Value) -> Vec<&'static str> {
        let variable =
            json!({"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}});
        let container = json!({"name": "c", "env": [variable], "resources": {"limits": limits}});
        let api_pod: api::Pod = serde_json::from_value(json!({
            "metadata": {"namespace": namespace},
            "spec": {"containers": [container], "volumes": [volume]},
        }))
        .unwrap();
        let pod = Pod::from_api(&api_pod).unwrap();
        let spec = api_pod.spec.unwrap();

        let mut checkup = Checkup::default();
        check_workload(&spec, pod, &InstallOptions::default(), &mut checkup);

        checkup.results().iter().map(|result| result.fix).collect()
    }

    fn memory_volume() -> Value {
        json!({"name": "v", "emptyDir": {"medium": "Memory"}})
    }

    #[test]
    fn a_system_pod_without_limits_gets_every_warning() {
        let fixes = advised_fixes("kube-system", json!({}), memory_volume());

        let expected = [
            "give them a CPU request",
            "set that limit",
            "set its sizeLimit",
        ];
        assert_eq!(fixes, expected);
    }

    #[test]
    fn a_missing_limit_is_found_in_a_projected_volume() {
        let reference = json!({"containerName": "c", "resource": "limits.memory"});
        let item = json!({"path": "p", "resourceFieldRef": reference});
        let volume =
            json!({"name": "v", "projected": {"sources": [{"downwardAPI": {"items": [item]}}]}});

        let fixes = advised_fixes("team", json!({"cpu": "1"}), volume);

        assert_eq!(fixes, ["set that limit"]);
    }

    #[test]
    fn a_pod_with_both_limits_gets_no_warning() {
        let limits = json!({"cpu": "1", "memory": "1Gi"});

        let fixes = advised_fixes("kube-system", limits, memory_volume());

        assert!(fixes.is_empty(), "{fixes:?}");
    }
}
