//! What a pod asks for in `kubernetes.io/batch-cpu` and `batch-memory`.

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};

use super::{Bytes, Millicores, Quantities, Resources, names::BATCH, quantity, requests, text_of};

/// No cgroup can hold a container under 10 millicores, so a smaller limit must mean cores.
pub const LEAST_BATCH_LIMIT: u64 = 10;

/// What to enforce on one cgroup. An absent limit is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchSpec {
    pub cpu_request: Millicores,
    pub cpu_limit: Option<Millicores>,
    pub memory_limit: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchContainer {
    /// The runtime's id, which names the container's cgroup.
    pub id: String,
    pub spec: BatchSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchPod {
    /// What the scheduler charges against the node's batch resources.
    pub held: Resources,
    pub whole: BatchSpec,
    /// Those containers that the runtime has created.
    pub containers: Vec<BatchContainer>,
    /// Every container that may yet start or start again, with its latest id if it has had one.
    pub startable: Vec<(Option<String>, BatchSpec)>,
    /// A CPU limit was too small for millicores, and is enforced as cores.
    pub read_as_cores: bool,
}

impl BatchPod {
    /// Absent for a pod that names no batch resource.
    pub fn from_api(spec: &PodSpec, status: Option<&PodStatus>) -> Option<Self> {
        let held = requests::peak(spec, |container| Resources {
            cpu: Millicores(count(request(container, BATCH.cpu)).unwrap_or(0)),
            memory: Bytes(count(request(container, BATCH.memory)).unwrap_or(0)),
        });
        let all = || requests::containers(spec);
        if held == Resources::default() && all().all(|each| spec_of(each) == BatchSpec::default()) {
            return None;
        }
        let requested = requests::peak(spec, |container| Resources {
            cpu: spec_of(container).cpu_request,
            memory: Bytes(0),
        });
        let limits = requests::peak(spec, |container| Resources {
            cpu: spec_of(container).cpu_limit.unwrap_or_default(),
            memory: spec_of(container).memory_limit.unwrap_or_default(),
        });
        // One container without a limit leaves the pod without one.
        let whole = BatchSpec {
            cpu_request: requested.cpu,
            cpu_limit: all()
                .all(|each| spec_of(each).cpu_limit.is_some())
                .then_some(limits.cpu),
            memory_limit: (all().all(|each| spec_of(each).memory_limit.is_some()))
                .then_some(limits.memory),
        };
        let id_of = |container| {
            let id = requests::status_of(status?, container)?
                .container_id
                .as_ref()?;
            Some(id.split_once("://")?.1.to_owned())
        };
        let created = |container| {
            Some(BatchContainer {
                id: id_of(container)?,
                spec: spec_of(container),
            })
        };
        let startable = all().filter(|container| !has_completed(spec, status, container));
        Some(Self {
            held,
            whole,
            containers: all().filter_map(created).collect(),
            startable: startable
                .map(|container| (id_of(container), spec_of(container)))
                .collect(),
            read_as_cores: all().any(means_cores),
        })
    }

    /// The limits for a container whose id kubelet has not reported yet.
    ///
    /// It may be any container that has no cgroup, so it gets the greatest of their limits: one
    /// that is too low could kill it.
    pub fn limits_of_newcomer(&self, has_cgroup: impl Fn(&str) -> bool) -> Option<BatchSpec> {
        let absent = self
            .startable
            .iter()
            .filter(|(id, _)| !id.as_deref().is_some_and(&has_cgroup));
        absent.map(|(_, spec)| *spec).reduce(|a, b| BatchSpec {
            cpu_request: a.cpu_request.max(b.cpu_request),
            cpu_limit: a.cpu_limit.zip(b.cpu_limit).map(|(a, b)| a.max(b)),
            memory_limit: a.memory_limit.zip(b.memory_limit).map(|(a, b)| a.max(b)),
        })
    }
}

/// Whether this is an init container that has done its work.
fn has_completed(spec: &PodSpec, status: Option<&PodStatus>, container: &Container) -> bool {
    let is_init = spec
        .init_containers
        .iter()
        .flatten()
        .any(|init| init.name == container.name);
    let state = status.and_then(|status| requests::status_of(status, container)?.state.as_ref());
    let ended = state.and_then(|state| state.terminated.as_ref());
    is_init && !requests::is_sidecar(container) && ended.is_some_and(|end| end.exit_code == 0)
}

fn spec_of(container: &Container) -> BatchSpec {
    let cpu = |text: Option<&String>| match means_cores(container) {
        true => quantity::cpu(text?).ok(),
        false => count(text).map(Millicores),
    };
    BatchSpec {
        cpu_request: cpu(request(container, BATCH.cpu)).unwrap_or_default(),
        cpu_limit: cpu(limit(container, BATCH.cpu)).filter(|limit| limit.0 > 0),
        memory_limit: count(limit(container, BATCH.memory))
            .filter(|bytes| *bytes > 0)
            .map(Bytes),
    }
}

/// Whether the container's `batch-cpu` is written in cores.
pub fn means_cores(container: &Container) -> bool {
    count(limit(container, BATCH.cpu)).is_some_and(|limit| (1..LEAST_BATCH_LIMIT).contains(&limit))
}

fn request<'a>(container: &'a Container, name: &str) -> Option<&'a String> {
    let requests: Option<&Quantities> = container.resources.as_ref()?.requests.as_ref();
    text_of(requests, name).or(limit(container, name))
}

fn limit<'a>(container: &'a Container, name: &str) -> Option<&'a String> {
    text_of(container.resources.as_ref()?.limits.as_ref(), name)
}

fn count(text: Option<&String>) -> Option<u64> {
    quantity::count(text?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(resources: &[Value]) -> Option<BatchPod> {
        let containers: Vec<_> = resources
            .iter()
            .map(|each| json!({"name": "app", "resources": each}))
            .collect();
        BatchPod::from_api(
            &from_value(json!({"containers": containers})).unwrap(),
            None,
        )
    }

    fn cpu(request: &str, limit: &str) -> Value {
        json!({"requests": {BATCH.cpu: request}, "limits": {BATCH.cpu: limit}})
    }

    #[test]
    fn a_limit_under_ten_means_cores_but_the_scheduler_still_counts_millicores() {
        for (request, limit, enforced, held, as_cores) in [
            ("1", "4", (1000, 4000), 1, true),
            ("200m", "200m", (200, 200), 1, true),
            ("9", "9", (9000, 9000), 9, true),
            ("5", "10", (5, 10), 5, false),
            ("1k", "4k", (1000, 4000), 1000, false),
        ] {
            let pod = pod(&[cpu(request, limit)]).unwrap();
            let found = (pod.whole.cpu_request.0, pod.whole.cpu_limit.unwrap().0);
            assert_eq!(
                (found, pod.held.cpu.0, pod.read_as_cores),
                (enforced, held, as_cores)
            );
        }
    }

    #[test]
    fn an_absent_limit_stays_unlimited() {
        let open = json!({"requests": {BATCH.cpu: "500"}});
        let whole = pod(&[cpu("100", "200"), open]).unwrap().whole;
        assert_eq!(
            whole,
            BatchSpec {
                cpu_request: Millicores(600),
                ..BatchSpec::default()
            }
        );
    }

    #[test]
    fn a_newcomer_gets_the_greatest_limit_of_the_containers_that_it_could_be() {
        let container = |name, limit| json!({"name": name, "resources": cpu("10", limit)});
        let spec = json!({
            "initContainers": [container("init", "900")],
            "containers": [container("main", "500"), container("proxy", "100")],
        });
        let newcomer = |status: Value, running: &str| {
            let spec = from_value(spec.clone()).unwrap();
            let pod = BatchPod::from_api(&spec, Some(&from_value(status).unwrap())).unwrap();
            pod.limits_of_newcomer(|id| id == running)
                .unwrap()
                .cpu_limit
                .unwrap()
                .0
        };
        let started = json!({
            "initContainerStatuses": [{"name": "init", "state": {"terminated": {"exitCode": 0}}}],
            "containerStatuses": [{"name": "main", "containerID": "containerd://a"}],
        });

        assert_eq!(newcomer(json!({}), ""), 900);
        assert_eq!(newcomer(started.clone(), "a"), 100);
        assert_eq!(newcomer(started, ""), 500);
    }

    #[test]
    fn an_ordinary_pod_is_no_batch_pod() {
        assert_eq!(pod(&[json!({"limits": {"cpu": "1"}})]), None);
    }
}
