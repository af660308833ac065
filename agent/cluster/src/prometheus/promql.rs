//! The PromQL by which the use, the owners and the requests of pods and nodes are read.
//!
//! Each function takes label matchers to add to its selectors, of which each begins with a comma.
//! CPU comes in millicores, and memory in bytes.

use std::time::Duration;

use plimsoll_core::model::{PodNames, Resource, Workload};

/// The labels that may name a series' node, the most reliable first.
pub const NODE_LABELS: [&str; 4] = [
    "node",
    "kubernetes_io_hostname",
    "kubernetes_node",
    "instance",
];
/// The labels that name a pod's namespace and the pod. Prometheus puts `exported_` before those of
/// kube-state-metrics, unless it is told to honour them.
pub const NAMESPACE_LABELS: [&str; 2] = ["exported_namespace", "namespace"];
pub const POD_LABELS: [&str; 2] = ["exported_pod", "pod"];

pub const CPU_METRIC: &str = "container_cpu_usage_seconds_total";
pub const MEMORY_METRIC: &str = "container_memory_working_set_bytes";

/// This leaves out a pod's own cgroup and its pause container.
const CONTAINERS: &str = r#"namespace!="",pod!="",container!="",container!="POD""#;
const STATE_LABELS: &str = "namespace, pod, exported_namespace, exported_pod";

/// A kind of series that gives a whole node's use.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeSeries {
    /// cAdvisor's series of the cgroup that holds all pods.
    Kubepods,
    /// cAdvisor's series of the whole machine.
    RootCgroup,
    NodeExporter,
}

impl NodeSeries {
    /// All kinds, the most exact first.
    pub const ALL: [Self; 3] = [Self::Kubepods, Self::RootCgroup, Self::NodeExporter];

    /// Each node's use.
    pub fn usage(self, resource: Resource, window: Duration, matchers: &str) -> String {
        let by = NODE_LABELS.join(", ");
        let cgroups = match (self, resource) {
            (Self::Kubepods, _) => r#"id=~"/kubepods|/kubepods.slice""#,
            (Self::RootCgroup, _) => r#"id="/""#,
            (Self::NodeExporter, Resource::Cpu) => {
                let busy =
                    format!(r#"node_cpu_seconds_total{{mode!~"idle|iowait|steal"{matchers}}}"#);
                let rate = format!("rate({busy}[{}s])", window.as_secs());
                return format!("1000 * sum by ({by}) (max by ({by}, cpu, mode) ({rate}))");
            }
            (Self::NodeExporter, Resource::Memory) => {
                let bytes = |name| format!(r#"node_memory_{name}_bytes{{job!=""{matchers}}}"#);
                return format!(
                    "max by ({by}) ({} - {})",
                    bytes("MemTotal"),
                    bytes("MemAvailable")
                );
            }
        };
        let used = cgroup_usage(resource, window, &format!("{cgroups}{matchers}"));
        format!("max by ({by}) ({used})")
    }
}

/// The use of each cgroup that `selector` picks, over the `window` before each point.
fn cgroup_usage(resource: Resource, window: Duration, selector: &str) -> String {
    let range = format!("{{{selector}}}[{}s]", window.as_secs());
    match resource {
        // On cgroup v1, a cAdvisor of its own has one series for each core.
        Resource::Cpu => format!("1000 * sum without (cpu) (rate({CPU_METRIC}{range}))"),
        Resource::Memory => format!("max_over_time({MEMORY_METRIC}{range})"),
    }
}

/// Each pod's use, with the labels `by`.
fn usage_by(by: &str, resource: Resource, window: Duration, matchers: &str) -> String {
    let used = cgroup_usage(resource, window, &format!("{CONTAINERS}{matchers}"));

    // The `max` counts a container only once if it is scraped twice.
    format!("sum by ({by}) (max by ({by}, container) ({used}))")
}

/// Each pod's use, with the labels that name its node and its cluster.
pub fn pod_usage(resource: Resource, window: Duration, matchers: &str) -> String {
    let by = format!("namespace, pod, cluster, {}", NODE_LABELS.join(", "));
    usage_by(&by, resource, window, matchers)
}

/// How many samples a container that has run throughout has in `window`, for each cluster.
pub fn usual_sample_count(window: Duration, matchers: &str) -> String {
    format!(
        "quantile by (cluster) (0.9, {})",
        sample_count(window, matchers)
    )
}

/// How many samples each pod has in `window`, if that is under `limit`.
pub fn low_sample_counts(window: Duration, limit: f64, matchers: &str) -> String {
    format!(
        "max by (namespace, pod) ({}) < {limit}",
        sample_count(window, matchers)
    )
}

fn sample_count(window: Duration, matchers: &str) -> String {
    format!(
        "count_over_time({MEMORY_METRIC}{{{CONTAINERS}{matchers}}}[{}s])",
        window.as_secs()
    )
}

/// The controller of each pod that kube-state-metrics has seen in `window`.
pub fn pod_owners(window: Duration, matchers: &str) -> String {
    let owners = last_value(
        "kube_pod_owner",
        r#"owner_is_controller!="false""#,
        window,
        matchers,
    );
    format!("max by ({STATE_LABELS}, owner_kind, owner_name) ({owners})")
}

/// The node of each such pod.
pub fn pod_nodes(window: Duration, matchers: &str) -> String {
    let info = last_value("kube_pod_info", r#"node!="""#, window, matchers);
    format!("max by ({STATE_LABELS}, node, exported_node) ({info})")
}

/// The requests of each such pod, by resource.
pub fn pod_requests(window: Duration, matchers: &str) -> String {
    let metric = "kube_pod_container_resource_requests";
    let requests = last_value(metric, r#"resource!="""#, window, matchers);
    let by = format!("{STATE_LABELS}, resource");
    format!("sum by ({by}) (max by ({by}, container, exported_container) ({requests}))")
}

fn last_value(metric: &str, selector: &str, window: Duration, matchers: &str) -> String {
    format!(
        "last_over_time({metric}{{{selector}{matchers}}}[{}s])",
        window.as_secs()
    )
}

/// The mean use of a workload's pods, or `None` for a pod with no controller.
///
/// A pod belongs to the workload if kube-state-metrics says so, or else if its name does.
pub(super) fn workload_usage(
    workload: &Workload,
    resource: Resource,
    window: Duration,
    matchers: &str,
) -> Option<String> {
    let names = PodNames::of(workload)?;
    let in_namespace = format!(r#"namespace="{}"{matchers}"#, workload.namespace);
    let usage_of = |pods: &str| {
        usage_by(
            "namespace, pod",
            resource,
            window,
            &format!(",{in_namespace},pod=~`{pods}`"),
        )
    };

    // A pod's name begins with its workload's, which keeps the server from reading all the others.
    let with_prefix = format!("{}.*", names.prefix_regex());
    let (kind, controllers) = PodNames::controllers(workload);
    let any_owner = format!("kube_pod_owner{{{in_namespace},pod=~`{with_prefix}`}}");
    let own = format!(
        r#"kube_pod_owner{{{in_namespace},owner_kind="{kind}",owner_name=~`{controllers}`}}"#
    );

    let by_owner = format!("{} and on (pod) {own}", usage_of(&with_prefix));
    let by_name = format!(
        "{} unless on (pod) {any_owner}",
        usage_of(&names.to_regex())
    );
    Some(format!("avg(({by_owner}) or ({by_name}))"))
}
