//! Rewrites the requests and limits of a pod's containers.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::api::resource::Quantity};
use serde_json::{Map, Value, json};

use plimsoll_core::model::{
    MIN_BATCH_CPU_LIMIT, Resource, batch_cpu_is_in_cores, containers, names::BATCH, quantity,
};

type ResourceList = BTreeMap<String, Quantity>;

/// The name of each resource that a container of the pod requests or limits.
pub(super) fn names(spec: &api::PodSpec) -> impl Iterator<Item = &str> {
    let requirements = containers(spec).flat_map(|container| &container.resources);
    let lists = requirements.flat_map(|each| each.requests.iter().chain(&each.limits));
    lists.flat_map(|list| list.keys().map(String::as_str))
}

/// Whether the pod asks for CPU or memory, and for no batch resource.
pub(super) fn are_ordinary(spec: &api::PodSpec) -> bool {
    names(spec).any(|name| name == "cpu" || name == "memory")
        && !names(spec).any(|name| name.starts_with("kubernetes.io/batch-"))
}

/// Moves every container's CPU and memory to batch resources. Returns what they had, as JSON.
pub(super) fn convert(pod: &mut api::Pod) -> String {
    let mut originals = Map::new();
    for container in containers_mut(pod) {
        let resources = container.resources.get_or_insert_default();
        let requests = resources
            .requests
            .as_mut()
            .map(convert_list)
            .unwrap_or_default();
        let limits = resources
            .limits
            .as_mut()
            .map(convert_list)
            .unwrap_or_default();
        originals.insert(
            container.name.clone(),
            json!({"requests": requests, "limits": limits}),
        );
    }
    Value::from(originals).to_string()
}

/// Returns what was moved. A zero stays in its place, since a LimitRange's `max` needs a value.
fn convert_list(list: &mut ResourceList) -> ResourceList {
    let mut moved = ResourceList::new();
    for resource in Resource::ALL {
        let Some(original) = list.get(resource.name()).cloned() else {
            continue;
        };
        let batch = match resource {
            Resource::Cpu => in_millicores(&original),
            Resource::Memory => original.clone(),
        };

        list.insert(BATCH[resource].into(), batch);
        list.insert(resource.name().into(), Quantity("0".into()));
        moved.insert(resource.name().into(), original);
    }
    moved
}

/// Rewrites `batch-cpu` that is written in cores, so that the scheduler counts what is enforced.
pub fn cores_to_millicores(pod: &mut api::Pod) {
    for container in containers_mut(pod).filter(|container| batch_cpu_is_in_cores(container)) {
        let resources = container.resources.get_or_insert_default();
        for list in resources.requests.iter_mut().chain(&mut resources.limits) {
            if let Some(amount) = list.get_mut(BATCH.cpu) {
                *amount = in_millicores(amount);
            }
        }
    }
}

/// An amount under the least limit is raised to it, or it would be read as cores. The API server
/// refuses an amount that cannot be read, so that one stays as it is.
fn in_millicores(cores: &Quantity) -> Quantity {
    match quantity::cpu(&cores.0) {
        Ok(millis) if millis.0 > 0 => Quantity(millis.0.max(MIN_BATCH_CPU_LIMIT).to_string()),
        _ => cores.clone(),
    }
}

fn containers_mut(pod: &mut api::Pod) -> impl Iterator<Item = &mut api::Container> {
    let specs = pod.spec.iter_mut();
    specs.flat_map(|spec| {
        spec.init_containers
            .iter_mut()
            .flatten()
            .chain(&mut spec.containers)
    })
}
