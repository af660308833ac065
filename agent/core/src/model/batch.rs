//! A pod's requests and limits in the batch resources, `kubernetes.io/batch-cpu` and
//! `batch-memory`.
//!
//! A node offers its unused capacity in these two extended resources, with CPU in millicores. The
//! scheduler counts them, but kubelet does not enforce them, so the agent writes the cgroups
//! itself.

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};

use super::{
    Bytes, Millicores, Resources,
    containers::{container_status, containers, init_containers, is_sidecar, limit_list, peak},
    metadata::StringMap,
    names::{self, BATCH},
    quantity::{self, quantity_text},
    requests::{request_text, requested_count},
};

/// The smallest `batch-cpu` limit that is read as millicores. No cgroup can hold a container under
/// 10 millicores, so a smaller limit must mean cores.
pub const MIN_BATCH_CPU_LIMIT: u64 = 10;

/// The values to enforce on one cgroup. A limit of `None` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchSpec {
    pub cpu_request: Millicores,
    pub cpu_limit: Option<Millicores>,
    pub memory_limit: Option<Bytes>,
}

/// A container that the runtime has created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchContainer {
    /// The runtime's id, which names the container's cgroup.
    pub id: String,
    pub spec: BatchSpec,
}

/// A container that may yet start, or start again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartableContainer {
    /// The id of its latest instance, if it has had one.
    pub last_id: Option<String>,
    pub spec: BatchSpec,
}

/// The batch resources of one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchPod {
    /// What the scheduler charges against the node's batch resources.
    pub requests: Resources,
    /// The values for the pod's own cgroup.
    pub whole: BatchSpec,
    pub containers: Vec<BatchContainer>,
    pub startable: Vec<StartableContainer>,
    /// A CPU limit was too small for millicores, and is enforced as cores.
    pub cpu_is_in_cores: bool,
}

/// The outcome of a policy that turns a new pod's ordinary requests into batch resources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchConversion {
    Applied,
    /// The policy would have converted the pod, but only observes.
    Observed,
}

impl BatchConversion {
    /// Reads the outcome that admission recorded on the pod, if any.
    pub(super) fn from_annotations(annotations: &StringMap) -> Option<Self> {
        if annotations.contains_key(names::CONVERTED_BY) {
            Some(Self::Applied)
        } else if annotations.contains_key(names::WOULD_CONVERT) {
            Some(Self::Observed)
        } else {
            None
        }
    }
}

impl BatchSpec {
    fn of_container(container: &Container) -> Self {
        let in_cores = batch_cpu_is_in_cores(container);
        let parse_cpu = |text: &String| {
            if in_cores {
                quantity::cpu(text).ok()
            } else {
                quantity::count(text).ok().map(Millicores)
            }
        };

        let cpu_request = request_text(container, BATCH.cpu).and_then(parse_cpu);
        let cpu_limit = limit_text(container, BATCH.cpu).and_then(parse_cpu);
        let memory_limit = limit_count(container, BATCH.memory).map(Bytes);

        // A limit of zero is no limit.
        Self {
            cpu_request: cpu_request.unwrap_or_default(),
            cpu_limit: cpu_limit.filter(|limit| *limit > Millicores(0)),
            memory_limit: memory_limit.filter(|limit| *limit > Bytes(0)),
        }
    }

    /// Returns the values for the pod's cgroup, which holds all containers that run at one time.
    fn of_pod(spec: &PodSpec) -> Self {
        let requests = peak(spec, |container| Resources {
            cpu: Self::of_container(container).cpu_request,
            memory: Bytes(0),
        });
        let limits = peak(spec, |container| {
            let own = Self::of_container(container);
            Resources {
                cpu: own.cpu_limit.unwrap_or_default(),
                memory: own.memory_limit.unwrap_or_default(),
            }
        });

        // A single container without a limit leaves the pod without one.
        let container_specs = || containers(spec).map(Self::of_container);
        let cpu_is_limited = container_specs().all(|own| own.cpu_limit.is_some());
        let memory_is_limited = container_specs().all(|own| own.memory_limit.is_some());

        Self {
            cpu_request: requests.cpu,
            cpu_limit: cpu_is_limited.then_some(limits.cpu),
            memory_limit: memory_is_limited.then_some(limits.memory),
        }
    }

    /// Returns the more generous of each value.
    fn max(self, other: Self) -> Self {
        Self {
            cpu_request: self.cpu_request.max(other.cpu_request),
            cpu_limit: higher_limit(self.cpu_limit, other.cpu_limit),
            memory_limit: higher_limit(self.memory_limit, other.memory_limit),
        }
    }
}

/// Returns the higher of two limits, where `None` is unlimited.
fn higher_limit<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    Some(first?.max(second?))
}

impl BatchPod {
    /// Returns `None` for a pod that names no batch resource.
    pub fn from_api(spec: &PodSpec, status: Option<&PodStatus>) -> Option<Self> {
        // The scheduler takes the numbers as written, even those that are enforced as cores.
        let requests = peak(spec, |container| Resources {
            cpu: Millicores(requested_count(container, BATCH.cpu).unwrap_or(0)),
            memory: Bytes(requested_count(container, BATCH.memory).unwrap_or(0)),
        });
        let nothing_to_enforce = containers(spec)
            .all(|container| BatchSpec::of_container(container) == BatchSpec::default());
        if requests == Resources::default() && nothing_to_enforce {
            return None;
        }

        let mut created = Vec::new();
        let mut startable = Vec::new();
        for container in containers(spec) {
            let id = status.and_then(|status| container_id(status, container));
            let container_spec = BatchSpec::of_container(container);

            if let Some(id) = id {
                created.push(BatchContainer {
                    id: id.to_owned(),
                    spec: container_spec,
                });
            }
            if !status.is_some_and(|status| is_completed_init_container(spec, status, container)) {
                startable.push(StartableContainer {
                    last_id: id.map(str::to_owned),
                    spec: container_spec,
                });
            }
        }

        Some(Self {
            requests,
            whole: BatchSpec::of_pod(spec),
            containers: created,
            startable,
            cpu_is_in_cores: containers(spec).any(batch_cpu_is_in_cores),
        })
    }

    /// Returns the limits for a container cgroup whose id kubelet has not reported yet.
    /// `has_cgroup` says whether the container with a known id still has its cgroup.
    ///
    /// The new cgroup may belong to any container that has none, so it gets the greatest of their
    /// limits: one that is too low could kill it.
    pub fn limits_for_unreported_container(
        &self,
        has_cgroup: impl Fn(&str) -> bool,
    ) -> Option<BatchSpec> {
        self.startable
            .iter()
            .filter(|container| !container.last_id.as_deref().is_some_and(&has_cgroup))
            .map(|container| container.spec)
            .reduce(BatchSpec::max)
    }
}

/// Whether the container's `batch-cpu` is written in cores: see [`MIN_BATCH_CPU_LIMIT`].
pub fn batch_cpu_is_in_cores(container: &Container) -> bool {
    limit_count(container, BATCH.cpu).is_some_and(|limit| (1..MIN_BATCH_CPU_LIMIT).contains(&limit))
}

/// Returns the runtime's id for the container, without a prefix such as `containerd://`.
fn container_id<'a>(status: &'a PodStatus, container: &Container) -> Option<&'a str> {
    let prefixed_id = container_status(status, container)?.container_id.as_ref()?;
    let (_runtime, id) = prefixed_id.split_once("://")?;
    Some(id)
}

/// Whether this is an init container that has done its work.
fn is_completed_init_container(spec: &PodSpec, status: &PodStatus, container: &Container) -> bool {
    let is_init = init_containers(spec).any(|init| init.name == container.name);
    is_init && !is_sidecar(container) && exit_code(status, container) == Some(0)
}

fn exit_code(status: &PodStatus, container: &Container) -> Option<i32> {
    let state = container_status(status, container)?.state.as_ref()?;
    Some(state.terminated.as_ref()?.exit_code)
}

fn limit_text<'a>(container: &'a Container, name: &str) -> Option<&'a String> {
    quantity_text(limit_list(container.resources.as_ref()), name)
}

fn limit_count(container: &Container, name: &str) -> Option<u64> {
    quantity::count(limit_text(container, name)?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// Parses a pod that has one container for each of these `resources`.
    fn batch_pod(resources: &[Value]) -> Option<BatchPod> {
        let containers: Vec<_> = resources
            .iter()
            .map(|resources| json!({"name": "app", "resources": resources}))
            .collect();
        let spec = from_value(json!({"containers": containers})).unwrap();
        BatchPod::from_api(&spec, None)
    }

    fn batch_cpu(request: &str, limit: &str) -> Value {
        json!({"requests": {BATCH.cpu: request}, "limits": {BATCH.cpu: limit}})
    }

    #[test]
    fn a_limit_under_ten_means_cores_but_the_scheduler_still_counts_millicores() {
        let cases = [
            ("1", "4", 1000, 4000, 1, true),
            ("200m", "200m", 200, 200, 1, true),
            ("9", "9", 9000, 9000, 9, true),
            ("5", "10", 5, 10, 5, false),
            ("1k", "4k", 1000, 4000, 1000, false),
        ];

        for (request, limit, enforced_request, enforced_limit, charged, in_cores) in cases {
            let pod = batch_pod(&[batch_cpu(request, limit)]).unwrap();

            assert_eq!(
                pod.whole.cpu_request,
                Millicores(enforced_request),
                "{request}"
            );
            assert_eq!(
                pod.whole.cpu_limit,
                Some(Millicores(enforced_limit)),
                "{limit}"
            );
            assert_eq!(pod.requests.cpu, Millicores(charged), "{request}");
            assert_eq!(pod.cpu_is_in_cores, in_cores, "{limit}");
        }
    }

    #[test]
    fn one_unlimited_container_leaves_the_pod_unlimited() {
        let unlimited = json!({"requests": {BATCH.cpu: "500"}});

        let pod = batch_pod(&[batch_cpu("100", "200"), unlimited]).unwrap();

        let expected = BatchSpec {
            cpu_request: Millicores(600),
            cpu_limit: None,
            memory_limit: None,
        };
        assert_eq!(pod.whole, expected);
    }

    #[test]
    fn an_unreported_container_gets_the_greatest_limit_of_those_that_it_could_be() {
        let container = |name, limit| json!({"name": name, "resources": batch_cpu("10", limit)});
        let spec = from_value(json!({
            "initContainers": [container("init", "900")],
            "containers": [container("main", "500"), container("proxy", "100")],
        }))
        .unwrap();
        let cpu_limit = |status: &Value, cgroups: &[&str]| {
            let status = from_value(status.clone()).unwrap();
            let pod = BatchPod::from_api(&spec, Some(&status)).unwrap();
            let limits = pod.limits_for_unreported_container(|id| cgroups.contains(&id));
            limits.unwrap().cpu_limit.unwrap()
        };
        let nothing_started = json!({});
        let main_started = json!({
            "initContainerStatuses": [{"name": "init", "state": {"terminated": {"exitCode": 0}}}],
            "containerStatuses": [{"name": "main", "containerID": "containerd://a"}],
        });

        assert_eq!(cpu_limit(&nothing_started, &[]), Millicores(900));
        assert_eq!(cpu_limit(&main_started, &["a"]), Millicores(100));
        assert_eq!(cpu_limit(&main_started, &[]), Millicores(500));
    }

    #[test]
    fn an_ordinary_pod_is_not_a_batch_pod() {
        assert_eq!(batch_pod(&[json!({"limits": {"cpu": "1"}})]), None);
    }
}
