//! A pod's requests and QoS class, by the rules of the scheduler and kubelet.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements,
};
use serde::{Deserialize, Serialize};

use super::{Bytes, Millicores, Quantities, Resources, quantity, text_of};

/// In the order of eviction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Qos {
    BestEffort,
    #[default]
    Burstable,
    Guaranteed,
}

/// The room that the scheduler charges for the pod.
pub(crate) fn of(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let containers = peak(spec, |container| {
        let wanted = requested(container.resources.as_ref());
        let Some(state) = status.and_then(|status| status_of(status, container)) else {
            return wanted;
        };
        // A resize in progress holds the greatest of what is wanted, granted and in force.
        let held =
            amounts(state.allocated_resources.as_ref()).max(requested(state.resources.as_ref()));
        let refused = state.resources.is_some() && status.is_some_and(resize_is_infeasible);
        if refused { held } else { held.max(wanted) }
    });
    let containers = containers.max(status.map(reported_by_kubelet).unwrap_or_default());

    let pod_level = spec
        .resources
        .as_ref()
        .and_then(|resources| resources.requests.as_ref());
    let overhead = amounts(spec.overhead.as_ref());
    // The same goes for the pod's own requests, whose status includes the overhead.
    let resized = status.filter(|status| status.resources.is_some());
    let held = resized.map_or(Resources::default(), |status| {
        amounts(status.allocated_resources.as_ref()).max(requested(status.resources.as_ref()))
            - overhead
    });
    let whole = match resized.is_some_and(resize_is_infeasible) {
        true => held,
        false => held.max(amounts(pod_level)),
    };
    let own = Resources {
        cpu: cpu(pod_level).map_or(containers.cpu, |_| whole.cpu),
        memory: memory(pod_level).map_or(containers.memory, |_| whole.memory),
    };
    own + overhead
}

/// What kubelet reports for the pod as a whole. From Kubernetes 1.37 this counts for every pod.
///
/// `allocatedResources` includes CPU and memory from DRA claims, and `resources` is read back from
/// the pod's cgroup. The second counts only beside the first.
fn reported_by_kubelet(status: &PodStatus) -> Resources {
    let Some(allocated) = &status.allocated_resources else {
        return Resources::default();
    };
    let in_force = status
        .resources
        .as_ref()
        .and_then(|resources| resources.requests.as_ref());
    amounts(Some(allocated)).max(amounts(in_force))
}

/// What the containers request, with sidecars counted beside the largest init container.
pub fn of_containers(spec: &PodSpec) -> Resources {
    let request = |container: &Container| requested(container.resources.as_ref());
    let (sidecars, inits): (Vec<_>, Vec<_>) = spec
        .init_containers
        .iter()
        .flatten()
        .partition(|container| is_sidecar(container));

    let running: Resources = spec.containers.iter().map(request).sum();
    let peak = inits.into_iter().map(request).fold(running, Resources::max);
    peak + sidecars.into_iter().map(request).sum()
}

/// The room that the pod takes of each resource but CPU and memory.
pub fn others(spec: &PodSpec) -> BTreeMap<String, u64> {
    let written = |container: &'_ Container| {
        let lists = container
            .resources
            .clone()
            .into_iter()
            .flat_map(|each| [each.limits, each.requests]);
        lists.flatten().flatten().collect::<Quantities>()
    };
    let names = containers(spec).flat_map(|container| written(container).into_keys());
    let amounts = names
        .filter(|name| name != "cpu" && name != "memory")
        .map(|name| {
            let count =
                |container: &Container| quantity::count(&written(container).get(&name)?.0).ok();
            // Any count adds up as bytes do.
            let most = peak(spec, |each| Resources {
                memory: Bytes(count(each).unwrap_or(0)),
                ..Resources::default()
            });
            (name, most.memory.0)
        });
    // The pod's own huge pages stand for its containers'.
    let lists = spec
        .resources
        .iter()
        .flat_map(|own| [&own.limits, &own.requests])
        .flatten()
        .flatten();
    let own = lists.filter(|(name, _)| name.starts_with("hugepages-"));
    amounts
        .chain(
            own.filter_map(|(name, amount)| Some((name.clone(), quantity::count(&amount.0).ok()?))),
        )
        .collect()
}

/// The most that the pod's containers hold at one time. Init containers run one by one, each
/// beside the sidecars that started before it.
pub(crate) fn peak(spec: &PodSpec, amount: impl Fn(&Container) -> Resources) -> Resources {
    let (mut sidecars, mut starting) = (Resources::default(), Resources::default());
    for container in spec.init_containers.iter().flatten() {
        starting = starting.max(sidecars + amount(container));
        if is_sidecar(container) {
            sidecars = sidecars + amount(container);
        }
    }
    starting.max(sidecars + spec.containers.iter().map(amount).sum())
}

pub(crate) fn qos(spec: &PodSpec, status: Option<&PodStatus>) -> Qos {
    match status.and_then(|status| status.qos_class.as_deref()) {
        Some("Guaranteed") => return Qos::Guaranteed,
        Some("Burstable") => return Qos::Burstable,
        Some("BestEffort") => return Qos::BestEffort,
        _ => {}
    }
    // A manifest that never met the API server has no class yet.
    let all: Vec<_> = match &spec.resources {
        Some(pod_level) => vec![Some(pod_level)],
        None => containers(spec)
            .map(|container| container.resources.as_ref())
            .collect(),
    };
    let fixed = |resources: &Option<&ResourceRequirements>| {
        let limits = amounts(resources.and_then(|resources| resources.limits.as_ref()));
        limits.cpu.0 > 0 && limits.memory.0 > 0 && limits == requested(*resources)
    };
    if all
        .iter()
        .all(|resources| requested(*resources) == Resources::default())
    {
        Qos::BestEffort
    } else if all.iter().all(fixed) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}

/// Whether a container, a sidecar or the pod as a whole requests a whole number of cores. An init
/// container's cores do not last, so they do not count.
pub(crate) fn has_whole_cores(spec: &PodSpec) -> bool {
    let sidecars = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|container| is_sidecar(container));
    let lasting = sidecars
        .chain(&spec.containers)
        .flat_map(|container| &container.resources);
    lasting.chain(&spec.resources).any(|resources| {
        let Millicores(millis) = requested(Some(resources)).cpu;
        millis > 0 && millis % 1000 == 0
    })
}

/// Whether an init container keeps running beside the others.
pub(crate) fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers
        .iter()
        .flatten()
        .chain(&spec.containers)
}

pub(crate) fn status_of<'a>(
    status: &'a PodStatus,
    container: &Container,
) -> Option<&'a ContainerStatus> {
    let all = status
        .container_statuses
        .iter()
        .chain(&status.init_container_statuses);
    all.flatten().find(|state| state.name == container.name)
}

fn resize_is_infeasible(status: &PodStatus) -> bool {
    status.conditions.iter().flatten().any(|condition| {
        condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
    })
}

/// A limit with no request is the request, as the API server would fill it in.
fn requested(resources: Option<&ResourceRequirements>) -> Resources {
    let requests = resources.and_then(|resources| resources.requests.as_ref());
    let limits = resources.and_then(|resources| resources.limits.as_ref());
    Resources {
        cpu: cpu(requests).or(cpu(limits)).unwrap_or_default(),
        memory: memory(requests).or(memory(limits)).unwrap_or_default(),
    }
}

fn amounts(list: Option<&Quantities>) -> Resources {
    Resources {
        cpu: cpu(list).unwrap_or_default(),
        memory: memory(list).unwrap_or_default(),
    }
}

fn cpu(list: Option<&Quantities>) -> Option<Millicores> {
    quantity::cpu(text_of(list, "cpu")?).ok()
}

fn memory(list: Option<&Quantities>) -> Option<Bytes> {
    quantity::memory(text_of(list, "memory")?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn millis(spec: Value, status: Value) -> u64 {
        of(
            &from_value(spec).unwrap(),
            Some(&from_value(status).unwrap()),
        )
        .cpu
        .0
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        let mut sidecar = container("proxy", "300m");
        sidecar["restartPolicy"] = "Always".into();
        let (init, app) = (container("init", "1"), container("app", "500m"));
        let with = |inits: Value| {
            millis(
                json!({"initContainers": inits, "containers": [app]}),
                json!({}),
            )
        };
        assert_eq!(with(json!([sidecar, init])), 1300);
        assert_eq!(with(json!([init, sidecar])), 1000);
        assert_eq!(with(json!([sidecar])), 800);
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_adds() {
        let spec = json!({
            "containers": [container("app", "500m")],
            "resources": {"requests": {"cpu": "2"}},
            "overhead": {"cpu": "250m"},
        });
        assert_eq!(millis(spec, json!({})), 2250);
    }

    #[test]
    fn a_resize_holds_the_greater_side_unless_it_is_infeasible() {
        let spec = |cpu| json!({"containers": [container("app", cpu)]});
        let mut status = json!({"containerStatuses": [container("app", "1")]});
        assert_eq!(millis(spec("500m"), status.clone()), 1000);
        assert_eq!(millis(spec("64"), status.clone()), 64_000);
        status["conditions"] =
            json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
        assert_eq!(millis(spec("64"), status), 1000);
    }

    #[test]
    fn a_pod_level_shrink_holds_its_old_room_until_it_is_done() {
        let spec = json!({
            "containers": [container("app", "500m")],
            "resources": {"requests": {"cpu": "1"}},
            "overhead": {"cpu": "250m"},
        });
        let status = |in_force: &str, granted: &str| json!({"resources": {"requests": {"cpu": in_force}}, "allocatedResources": {"cpu": granted}});
        assert_eq!(millis(spec.clone(), status("4250m", "1250m")), 4250);
        assert_eq!(millis(spec.clone(), status("1250m", "3250m")), 3250);
        assert_eq!(millis(spec, status("1250m", "1250m")), 1250);
    }

    #[test]
    fn what_kubelet_reports_for_the_whole_pod_counts_for_every_pod() {
        let spec = json!({"containers": [container("app", "0")]});
        let weight = json!({"requests": {"cpu": "4"}});
        let batch = json!({"kubernetes.io/batch-cpu": "4000"});
        assert_eq!(
            millis(
                spec.clone(),
                json!({"resources": weight, "allocatedResources": batch})
            ),
            4000
        );
        assert_eq!(millis(spec.clone(), json!({"resources": weight})), 0);

        let with_claim = json!({"allocatedResources": {"cpu": "8"}});
        assert_eq!(millis(spec, with_claim), 8000);
    }

    #[test]
    fn whole_cores_are_found_in_sidecars_and_pod_level_pools() {
        let has_whole = |field: &str, value: Value| {
            let spec = json!({"containers": [container("app", "500m")], field: value});
            has_whole_cores(&from_value(spec).unwrap())
        };
        let mut sidecar = container("proxy", "2");
        sidecar["restartPolicy"] = "Always".into();

        assert!(has_whole("initContainers", json!([sidecar])));
        assert!(has_whole("resources", json!({"requests": {"cpu": "4"}})));
        assert!(!has_whole(
            "resources",
            json!({"requests": {"cpu": "1500m"}})
        ));
        assert!(!has_whole(
            "initContainers",
            json!([container("init", "2")])
        ));
    }

    #[test]
    fn a_manifest_gets_the_class_that_the_api_server_would_give() {
        let class = |resources: Value| {
            let spec = json!({"containers": [{"name": "app", "resources": resources}]});
            qos(&from_value(spec).unwrap(), None)
        };
        assert_eq!(
            class(json!({"limits": {"cpu": "1", "memory": "1Gi"}})),
            Qos::Guaranteed
        );
        assert_eq!(class(json!({"limits": {"cpu": "1"}})), Qos::Burstable);
        assert_eq!(
            class(json!({"limits": {"kubernetes.io/batch-cpu": "1k"}})),
            Qos::BestEffort
        );
    }
}
