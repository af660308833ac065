//! A pod's requests, counted as the scheduler and kubelet count them.
//!
//! Plimsoll never lowers a node's allocatable below the sum of these, because kubelet would reject
//! pods at its next restart. The count includes init containers, sidecars, pod-level resources, the
//! pod's overhead, and in-place resizes that are under way.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};

use super::{
    Bytes, Millicores, Resources,
    containers::{
        container_status, containers, defaulted_requests, init_containers, is_sidecar, limit_list,
        peak, request_list,
    },
    quantity::{self, cpu_in, memory_in, quantity_text, resources_in},
};

/// Returns the CPU and memory that the scheduler charges for the pod.
pub(super) fn pod_requests(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let mut total = peak(spec, |container| container_charge(container, status));
    if let Some(status) = status {
        total = total.max(reported_by_kubelet(status));
    }

    // A pod-level request replaces the containers' total, for each resource that has one.
    let pod_level_requests = request_list(spec.resources.as_ref());
    let pod_level = pod_level_charge(spec, status);
    if cpu_in(pod_level_requests).is_some() {
        total.cpu = pod_level.cpu;
    }
    if memory_in(pod_level_requests).is_some() {
        total.memory = pod_level.memory;
    }

    total + resources_in(spec.overhead.as_ref())
}

/// Returns what one container is charged.
///
/// A resize in progress is charged the greatest of what the spec asks for, what kubelet has
/// allocated, and what is in force. The spec stops counting once the resize is found infeasible.
fn container_charge(container: &Container, pod_status: Option<&PodStatus>) -> Resources {
    let desired = defaulted_requests(container.resources.as_ref());
    let Some(pod_status) = pod_status else {
        return desired;
    };
    let Some(status) = container_status(pod_status, container) else {
        return desired;
    };

    let allocated = resources_in(status.allocated_resources.as_ref());
    let in_force = defaulted_requests(status.resources.as_ref());
    let current = allocated.max(in_force);

    if status.resources.is_some() && resize_is_infeasible(pod_status) {
        current
    } else {
        current.max(desired)
    }
}

/// Returns what the pod-level requests are charged, without the overhead. A resize counts as in
/// [`container_charge`].
fn pod_level_charge(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let desired = resources_in(request_list(spec.resources.as_ref()));
    let Some(status) = status.filter(|status| status.resources.is_some()) else {
        return desired;
    };

    // Unlike the spec, the pod's status includes the overhead.
    let allocated = resources_in(status.allocated_resources.as_ref());
    let in_force = defaulted_requests(status.resources.as_ref());
    let current = allocated.max(in_force) - resources_in(spec.overhead.as_ref());

    if resize_is_infeasible(status) {
        current
    } else {
        current.max(desired)
    }
}

/// Returns what kubelet reports for the pod as a whole. From Kubernetes 1.37 this counts for every
/// pod.
///
/// `allocatedResources` includes CPU and memory from DRA claims, and `resources` is read back from
/// the pod's cgroup. The second counts only if the first is present.
fn reported_by_kubelet(status: &PodStatus) -> Resources {
    let Some(allocated) = &status.allocated_resources else {
        return Resources::default();
    };
    let in_force = resources_in(request_list(status.resources.as_ref()));
    resources_in(Some(allocated)).max(in_force)
}

fn resize_is_infeasible(status: &PodStatus) -> bool {
    status.conditions.iter().flatten().any(|condition| {
        condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
    })
}

/// Returns what the containers' specs request. Unlike the scheduler, this counts all sidecars
/// beside the largest init container, whatever their order.
pub fn container_requests(spec: &PodSpec) -> Resources {
    let requests = |container: &Container| defaulted_requests(container.resources.as_ref());

    let mut sidecars = Resources::default();
    let mut largest_init = Resources::default();
    for container in init_containers(spec) {
        if is_sidecar(container) {
            sidecars = sidecars + requests(container);
        } else {
            largest_init = largest_init.max(requests(container));
        }
    }

    let regular: Resources = spec.containers.iter().map(requests).sum();
    regular.max(largest_init) + sidecars
}

/// Returns the pod's request for each resource other than CPU and memory, by name.
pub fn other_requests(spec: &PodSpec) -> BTreeMap<String, u64> {
    let mut requests = BTreeMap::new();

    for name in containers(spec).flat_map(resource_names) {
        if name != "cpu" && name != "memory" {
            requests.insert(name.clone(), peak_count(spec, name));
        }
    }

    // Pod-level huge pages replace the containers'. The requests come last, to override the limits.
    let limits = limit_list(spec.resources.as_ref()).into_iter().flatten();
    let pod_level_requests = request_list(spec.resources.as_ref()).into_iter().flatten();
    for (name, amount) in limits.chain(pod_level_requests) {
        if name.starts_with("hugepages-")
            && let Ok(bytes) = quantity::count(&amount.0)
        {
            requests.insert(name.clone(), bytes);
        }
    }

    requests
}

/// Returns the names in a container's limits and requests. A name may come twice.
fn resource_names(container: &Container) -> impl Iterator<Item = &String> {
    let resources = container.resources.as_ref();
    let lists = [limit_list(resources), request_list(resources)];
    lists.into_iter().flatten().flat_map(BTreeMap::keys)
}

/// Returns the most of the resource `name` that the pod's containers request at one time.
fn peak_count(spec: &PodSpec, name: &str) -> u64 {
    // Any count adds up as bytes do, so it can pass through `peak` as memory.
    let as_memory = |container: &Container| Resources {
        cpu: Millicores(0),
        memory: Bytes(requested_count(container, name).unwrap_or(0)),
    };
    peak(spec, as_memory).memory.0
}

/// Returns a container's request for the resource `name`, which defaults to its limit.
pub(super) fn request_text<'a>(container: &'a Container, name: &str) -> Option<&'a String> {
    let resources = container.resources.as_ref();
    quantity_text(request_list(resources), name).or(quantity_text(limit_list(resources), name))
}

/// Parses [`request_text`] as a count of whole things.
pub(super) fn requested_count(container: &Container, name: &str) -> Option<u64> {
    quantity::count(request_text(container, name)?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn charged_millicores(spec: &Value, status: &Value) -> u64 {
        let spec = from_value(spec.clone()).unwrap();
        let status = from_value(status.clone()).unwrap();
        pod_requests(&spec, Some(&status)).cpu.0
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        let mut sidecar = container("proxy", "300m");
        sidecar["restartPolicy"] = "Always".into();
        let init = container("init", "1");
        let app = container("app", "500m");
        let charged_with = |init_containers: Value| {
            let spec = json!({"initContainers": init_containers, "containers": [app]});
            charged_millicores(&spec, &json!({}))
        };

        assert_eq!(charged_with(json!([sidecar, init])), 1300);
        assert_eq!(charged_with(json!([init, sidecar])), 1000);
        assert_eq!(charged_with(json!([sidecar])), 800);
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_is_added() {
        let spec = json!({
            "containers": [container("app", "500m")],
            "resources": {"requests": {"cpu": "2"}},
            "overhead": {"cpu": "250m"},
        });

        assert_eq!(charged_millicores(&spec, &json!({})), 2250);
    }

    #[test]
    fn a_resize_is_charged_the_greater_side_unless_it_is_infeasible() {
        let resized_to = |cpu| json!({"containers": [container("app", cpu)]});
        let mut status = json!({"containerStatuses": [container("app", "1")]});
        assert_eq!(charged_millicores(&resized_to("500m"), &status), 1000);
        assert_eq!(charged_millicores(&resized_to("64"), &status), 64_000);

        status["conditions"] =
            json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);

        assert_eq!(charged_millicores(&resized_to("64"), &status), 1000);
    }

    #[test]
    fn a_pod_level_shrink_is_charged_the_old_amount_until_it_is_done() {
        let spec = json!({
            "containers": [container("app", "500m")],
            "resources": {"requests": {"cpu": "1"}},
            "overhead": {"cpu": "250m"},
        });
        let cases = [
            ("4250m", "1250m", 4250),
            ("1250m", "3250m", 3250),
            ("1250m", "1250m", 1250),
        ];

        for (in_force, allocated, expected) in cases {
            let status = json!({
                "resources": {"requests": {"cpu": in_force}},
                "allocatedResources": {"cpu": allocated},
            });
            assert_eq!(charged_millicores(&spec, &status), expected, "{status}");
        }
    }

    #[test]
    fn what_kubelet_reports_for_the_whole_pod_counts_for_every_pod() {
        let spec = json!({"containers": [container("app", "0")]});
        let from_cgroup = json!({"requests": {"cpu": "4"}});
        let batch_pod = json!({
            "resources": from_cgroup,
            "allocatedResources": {"kubernetes.io/batch-cpu": "4000"},
        });
        let nothing_allocated = json!({"resources": from_cgroup});
        let with_dra_claim = json!({"allocatedResources": {"cpu": "8"}});

        assert_eq!(charged_millicores(&spec, &batch_pod), 4000);
        assert_eq!(charged_millicores(&spec, &nothing_allocated), 0);
        assert_eq!(charged_millicores(&spec, &with_dra_claim), 8000);
    }
}
