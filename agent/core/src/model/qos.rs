//! A pod's quality-of-service (QoS) class, and whether it qualifies for exclusive cores.

use k8s_openapi::api::core::v1::{PodSpec, PodStatus, ResourceRequirements};
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Millicores, Resources,
    containers::{containers, defaulted_requests, init_containers, is_sidecar, limit_list},
    quantity::resources_in,
};

/// A Kubernetes QoS class. The classes sort in the order of eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Qos {
    BestEffort,
    #[default]
    Burstable,
    Guaranteed,
}

impl Qos {
    pub(super) fn of(spec: &PodSpec, status: Option<&PodStatus>) -> Self {
        match status.and_then(|status| status.qos_class.as_deref()) {
            Some("Guaranteed") => Self::Guaranteed,
            Some("Burstable") => Self::Burstable,
            Some("BestEffort") => Self::BestEffort,
            // A manifest that never met the API server has no class yet.
            _ => Self::from_spec(spec),
        }
    }

    /// Computes the class that the API server would give the pod.
    fn from_spec(spec: &PodSpec) -> Self {
        let requirements: Vec<_> = match &spec.resources {
            Some(pod_level) => vec![Some(pod_level)],
            None => containers(spec)
                .map(|container| container.resources.as_ref())
                .collect(),
        };

        if requirements.iter().copied().all(requests_nothing) {
            Self::BestEffort
        } else if requirements.iter().copied().all(requests_equal_limits) {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }
}

fn requests_nothing(resources: Option<&ResourceRequirements>) -> bool {
    defaulted_requests(resources) == Resources::default()
}

/// Whether both CPU and memory have a limit, which is equal to the request.
fn requests_equal_limits(resources: Option<&ResourceRequirements>) -> bool {
    let limits = resources_in(limit_list(resources));
    limits.cpu > Millicores(0)
        && limits.memory > Bytes(0)
        && limits == defaulted_requests(resources)
}

/// Whether kubelet's static CPU manager would give the pod cores of its own.
pub(super) fn wants_whole_cores(spec: &PodSpec, status: Option<&PodStatus>) -> bool {
    Qos::of(spec, status) == Qos::Guaranteed && requests_whole_cores(spec)
}

/// Whether a container, a sidecar or the pod as a whole requests a whole number of cores. An init
/// container's cores do not last, so they do not count.
fn requests_whole_cores(spec: &PodSpec) -> bool {
    let is_whole = |resources: &Option<ResourceRequirements>| {
        let cpu = defaulted_requests(resources.as_ref()).cpu;
        cpu > Millicores(0) && cpu.is_whole_cores()
    };

    let sidecars = init_containers(spec).filter(|container| is_sidecar(container));
    let mut long_running = sidecars.chain(&spec.containers);
    is_whole(&spec.resources) || long_running.any(|container| is_whole(&container.resources))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu_request(cpu: &str) -> Value {
        json!({"requests": {"cpu": cpu}})
    }

    /// Whether a pod with one container of 500m, and this field in its spec, requests whole cores.
    fn requests_whole_cores_with(field: &str, value: Value) -> bool {
        let app = json!({"name": "app", "resources": cpu_request("500m")});
        let spec = json!({"containers": [app], field: value});
        requests_whole_cores(&from_value(spec).unwrap())
    }

    #[test]
    fn whole_cores_count_in_sidecars_and_pod_level_requests() {
        let sidecar =
            json!({"name": "proxy", "restartPolicy": "Always", "resources": cpu_request("2")});
        let init = json!({"name": "init", "resources": cpu_request("2")});

        assert!(requests_whole_cores_with(
            "initContainers",
            json!([sidecar])
        ));
        assert!(requests_whole_cores_with("resources", cpu_request("4")));
        assert!(!requests_whole_cores_with(
            "resources",
            cpu_request("1500m")
        ));
        assert!(!requests_whole_cores_with("initContainers", json!([init])));
    }

    #[test]
    fn a_manifest_gets_the_class_that_the_api_server_would_give() {
        let cases = [
            (json!({"cpu": "1", "memory": "1Gi"}), Qos::Guaranteed),
            (json!({"cpu": "1"}), Qos::Burstable),
            (json!({"kubernetes.io/batch-cpu": "1k"}), Qos::BestEffort),
        ];

        for (limits, expected) in cases {
            let spec = json!({"containers": [{"name": "app", "resources": {"limits": limits}}]});
            assert_eq!(
                Qos::of(&from_value(spec).unwrap(), None),
                expected,
                "{limits}"
            );
        }
    }
}
