//! Rewrites the requests and limits of a pod's containers as batch resources.
//!
//! An extended resource counts in whole numbers, so `kubernetes.io/batch-cpu` is in millicores.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::api::resource::Quantity};
use plimsoll_core::model::{
    MIN_BATCH_CPU_LIMIT, Millicores, Resource, batch_cpu_is_in_cores, containers, names::BATCH,
    quantity,
};
use serde_json::{Map, Value, json};

/// The requests or the limits of one container.
type ResourceList = BTreeMap<String, Quantity>;

/// Returns the name of each resource that a container of the pod requests or limits.
pub(super) fn names(spec: &api::PodSpec) -> impl Iterator<Item = &str> {
    containers(spec)
        .filter_map(|container| container.resources.as_ref())
        .flat_map(|resources| resources.requests.iter().chain(&resources.limits))
        .flat_map(|list| list.keys().map(String::as_str))
}

/// Whether the pod asks for CPU or memory, and for no batch resource yet.
pub(super) fn are_convertible(spec: &api::PodSpec) -> bool {
    let has_ordinary = names(spec).any(|name| name == "cpu" || name == "memory");
    let has_batch = names(spec).any(|name| name.starts_with("kubernetes.io/batch-"));
    has_ordinary && !has_batch
}

/// Moves every container's CPU and memory to batch resources. Returns what they had, as JSON.
pub(super) fn convert_to_batch(pod: &mut api::Pod) -> String {
    let mut originals = Map::new();
    for container in containers_mut(pod) {
        let resources = container.resources.get_or_insert_default();
        let requests = resources.requests.as_mut().map(convert_list);
        let limits = resources.limits.as_mut().map(convert_list);

        let original = json!({
            "requests": requests.unwrap_or_default(),
            "limits": limits.unwrap_or_default(),
        });
        originals.insert(container.name.clone(), original);
    }
    Value::Object(originals).to_string()
}

/// Moves the CPU and memory of one list to batch resources, and returns their original amounts.
fn convert_list(list: &mut ResourceList) -> ResourceList {
    let mut originals = ResourceList::new();
    for resource in Resource::ALL {
        let Some(original) = list.get(resource.name()).cloned() else {
            continue;
        };
        let batch_amount = match resource {
            Resource::Cpu => to_batch_cpu(&original),
            Resource::Memory => original.clone(),
        };

        list.insert(BATCH[resource].into(), batch_amount);
        // A zero stays in the original's place, since a LimitRange's `max` needs a value.
        list.insert(resource.name().into(), Quantity("0".into()));
        originals.insert(resource.name().into(), original);
    }
    originals
}

/// Rewrites `batch-cpu` that is written in cores, so that the scheduler counts what is enforced.
pub fn cores_to_millicores(pod: &mut api::Pod) {
    for container in containers_mut(pod) {
        if !batch_cpu_is_in_cores(container) {
            continue;
        }

        let resources = container.resources.get_or_insert_default();
        for list in resources.requests.iter_mut().chain(&mut resources.limits) {
            if let Some(amount) = list.get_mut(BATCH.cpu) {
                *amount = to_batch_cpu(amount);
            }
        }
    }
}

/// Converts a CPU quantity to a whole number of millicores.
fn to_batch_cpu(cores: &Quantity) -> Quantity {
    match quantity::cpu(&cores.0) {
        // A zero needs no change, and the API server refuses an amount that cannot be parsed.
        Ok(Millicores(0)) | Err(_) => cores.clone(),
        // A number under the minimum would be read as cores, so it is raised.
        Ok(Millicores(millis)) => Quantity(millis.max(MIN_BATCH_CPU_LIMIT).to_string()),
    }
}

/// Returns the pod's init containers, and then its other containers.
fn containers_mut(pod: &mut api::Pod) -> impl Iterator<Item = &mut api::Container> {
    pod.spec.iter_mut().flat_map(|spec| {
        let init_containers = spec.init_containers.iter_mut().flatten();
        init_containers.chain(&mut spec.containers)
    })
}
