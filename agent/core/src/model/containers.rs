//! Helpers that walk over a pod's containers, and read their resources and statuses.

use k8s_openapi::api::core::v1::{
    Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements,
};

use super::{
    Resources,
    quantity::{Quantities, cpu_in, memory_in},
};

/// Returns all of a pod's containers: first the init containers, and then the regular ones.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    init_containers(spec).chain(&spec.containers)
}

/// Returns the init containers, sidecars included, in the order in which they start.
pub(super) fn init_containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten()
}

/// Whether an init container keeps running beside the others.
pub(super) fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

pub(super) fn container_status<'a>(
    status: &'a PodStatus,
    container: &Container,
) -> Option<&'a ContainerStatus> {
    let regular = status.container_statuses.iter().flatten();
    let init = status.init_container_statuses.iter().flatten();
    regular
        .chain(init)
        .find(|status| status.name == container.name)
}

/// Returns the greatest sum of `amount` over the containers that run at one time.
///
/// Init containers run one by one, each beside the sidecars that started before it. The regular
/// containers then run together, beside all sidecars.
pub(super) fn peak(spec: &PodSpec, amount: impl Fn(&Container) -> Resources) -> Resources {
    let mut sidecars = Resources::default();
    let mut peak_during_init = Resources::default();
    for container in init_containers(spec) {
        let running = sidecars + amount(container);
        peak_during_init = peak_during_init.max(running);
        if is_sidecar(container) {
            sidecars = running;
        }
    }

    let regular: Resources = spec.containers.iter().map(amount).sum();
    peak_during_init.max(sidecars + regular)
}

/// Returns the `requests` list of a container or a pod, as written.
pub(super) fn request_list(resources: Option<&ResourceRequirements>) -> Option<&Quantities> {
    resources?.requests.as_ref()
}

/// Returns the `limits` list of a container or a pod, as written.
pub(super) fn limit_list(resources: Option<&ResourceRequirements>) -> Option<&Quantities> {
    resources?.limits.as_ref()
}

/// Returns the CPU and memory requests. A missing request defaults to the limit, as the API server
/// would fill it in.
pub(super) fn defaulted_requests(resources: Option<&ResourceRequirements>) -> Resources {
    let requests = request_list(resources);
    let limits = limit_list(resources);
    Resources {
        cpu: cpu_in(requests).or(cpu_in(limits)).unwrap_or_default(),
        memory: memory_in(requests)
            .or(memory_in(limits))
            .unwrap_or_default(),
    }
}

/// Whether the container runs Cluster Autoscaler, by the name of its image.
pub fn is_cluster_autoscaler(container: &Container) -> bool {
    let image = container.image.as_deref().unwrap_or_default();
    let name = image.rsplit('/').next().unwrap_or_default();
    name.starts_with("cluster-autoscaler")
}
