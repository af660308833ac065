//! Finds the namespaces in which no pod may be converted, and why single pods were not.
//!
//! A converted pod requests batch resources in place of CPU and memory. A namespace is left out if
//! something there would refuse such a pod, or would lose its hold on it. The policy's status gives
//! each reason.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::api::{
    autoscaling::v2::{HorizontalPodAutoscaler, MetricSpec},
    core::v1 as api,
};
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use plimsoll_cluster::{self as cluster, ReflectorCache};
use plimsoll_core::model::names;
use plimsoll_policy::{Conversion, Obstacle};
use serde::de::DeserializeOwned;

/// Something in a namespace that rules out conversion there.
#[derive(Clone, Copy, Debug, PartialEq)]
enum NamespaceBlocker {
    Plimsoll,
    LimitRange,
    ResourceQuota,
    HorizontalPodAutoscaler,
}

/// The text completes "pods keep their requests, since ...".
impl fmt::Display for NamespaceBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plimsoll => "Plimsoll runs there",
            Self::LimitRange => {
                "a LimitRange there has a min or a ratio for cpu or memory, and would refuse them"
            }
            Self::ResourceQuota => {
                "a ResourceQuota there counts cpu, memory or pods by their QoS class"
            }
            Self::HorizontalPodAutoscaler => {
                "a HorizontalPodAutoscaler there scales on utilisation, which needs requests"
            }
        })
    }
}

/// A pod that admission did not convert, and labelled with the reason.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct DeclinedPod {
    namespace: String,
    obstacle: Obstacle,
}

impl DeclinedPod {
    fn from_metadata(pod: PartialObjectMeta<api::Pod>) -> Option<Self> {
        let label = pod.labels().get(names::NOT_CONVERTED)?;
        Some(Self {
            obstacle: Obstacle::from_label(label)?,
            namespace: pod.namespace()?,
        })
    }
}

/// Everything in the cluster that stands in the way of conversion.
pub(crate) struct Exclusions {
    blocked_namespaces: BTreeMap<String, NamespaceBlocker>,
    /// The set has one pod for each namespace and reason.
    declined_pods: BTreeSet<DeclinedPod>,
}

impl Exclusions {
    /// Removes the blocked namespaces from the conversion. Returns a message for each reason that
    /// some of its pods keep their requests.
    pub(crate) fn apply(&self, conversion: &mut Conversion) -> Vec<String> {
        let namespaces = &mut conversion.pods.namespaces;
        let mut messages = Vec::new();

        for (namespace, blocker) in &self.blocked_namespaces {
            let was_selected = namespaces.remove(namespace);
            if was_selected {
                messages.push(format!(
                    "pods in {namespace} keep their requests, since {blocker}"
                ));
            }
        }

        for DeclinedPod {
            namespace,
            obstacle,
        } in &self.declined_pods
        {
            if namespaces.contains(namespace) {
                let label = format!("{}={}", names::NOT_CONVERTED, obstacle.label());
                messages.push(format!(
                    "pods in {namespace} labelled {label} keep their requests, since {obstacle}"
                ));
            }
        }
        messages
    }
}

/// Watches the objects from which the [`Exclusions`] are worked out.
pub(crate) struct ExclusionWatch {
    own_namespace: String,
    /// If a namespace has several blockers, the first in this list is reported.
    blockers: [BlockerWatch; 3],
    declined_pods: ReflectorCache<DeclinedPod>,
}

impl ExclusionWatch {
    pub(crate) fn start(client: &Client, own_namespace: &str) -> Self {
        let blockers = [
            BlockerWatch::start(client, NamespaceBlocker::LimitRange, refuses_zero_requests),
            BlockerWatch::start(client, NamespaceBlocker::ResourceQuota, depends_on_requests),
            BlockerWatch::start(
                client,
                NamespaceBlocker::HorizontalPodAutoscaler,
                scales_on_utilization,
            ),
        ];
        let declined_pods = cluster::reflect(
            Api::all(client.clone()),
            cluster::watch_from_cache().labels(names::NOT_CONVERTED),
            DeclinedPod::from_metadata,
        );

        Self {
            own_namespace: own_namespace.into(),
            blockers,
            declined_pods,
        }
    }

    /// Whether the blockers have changed since the last call of [`Self::current`].
    ///
    /// Declined pods come and go with every Job, so they wait for the next periodic status.
    pub(crate) fn has_changed(&self) -> bool {
        self.blockers
            .iter()
            .any(|watch| watch.namespaces.has_changed().unwrap_or(false))
    }

    /// Returns `None` until every kind of blocker has been listed.
    pub(crate) fn current(&mut self) -> Option<Exclusions> {
        let mut blocked_namespaces = BTreeMap::new();
        blocked_namespaces.insert(self.own_namespace.clone(), NamespaceBlocker::Plimsoll);
        for watch in &mut self.blockers {
            for namespace in watch.namespaces.borrow_and_update().as_ref()?.values() {
                blocked_namespaces
                    .entry(namespace.clone())
                    .or_insert(watch.blocker);
            }
        }

        let declined_pods = match self.declined_pods.borrow().as_ref() {
            Some(pods) => pods.values().cloned().collect(),
            None => BTreeSet::new(),
        };
        Some(Exclusions {
            blocked_namespaces,
            declined_pods,
        })
    }
}

/// A watch of one kind of object that can block conversion.
struct BlockerWatch {
    blocker: NamespaceBlocker,
    /// The namespace of each object that does block it.
    namespaces: ReflectorCache<String>,
}

impl BlockerWatch {
    fn start<K>(client: &Client, blocker: NamespaceBlocker, blocks: fn(&K) -> bool) -> Self
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
        K: Clone + fmt::Debug + Send + 'static,
    {
        let blocked_namespace = move |object: K| {
            if blocks(&object) {
                object.namespace()
            } else {
                None
            }
        };
        let objects = Api::all(client.clone());

        Self {
            blocker,
            namespaces: cluster::reflect(objects, Config::default(), blocked_namespace),
        }
    }
}

fn is_cpu_or_memory(resource: &str) -> bool {
    resource == "cpu" || resource == "memory"
}

/// Whether the LimitRange has a minimum, or a maximum ratio of limit to request, for CPU or memory.
fn refuses_zero_requests(range: &api::LimitRange) -> bool {
    let Some(spec) = &range.spec else {
        return false;
    };

    spec.limits
        .iter()
        .flat_map(|item| [&item.min, &item.max_limit_request_ratio])
        .flatten()
        .any(|bounds| bounds.keys().any(|resource| is_cpu_or_memory(resource)))
}

/// Whether conversion changes how the quota counts a pod. A converted pod has no CPU or memory to
/// count, and moves to the scope `BestEffort`.
fn depends_on_requests(quota: &api::ResourceQuota) -> bool {
    let Some(spec) = &quota.spec else {
        return false;
    };

    let counts_cpu_or_memory = spec.hard.iter().flat_map(BTreeMap::keys).any(|name| {
        let resource = name
            .trim_start_matches("requests.")
            .trim_start_matches("limits.");
        is_cpu_or_memory(resource)
    });

    let mut scopes: Vec<&String> = spec.scopes.iter().flatten().collect();
    if let Some(selector) = &spec.scope_selector {
        let expressions = selector.match_expressions.iter().flatten();
        scopes.extend(expressions.map(|expression| &expression.scope_name));
    }
    let is_scoped_by_qos = scopes
        .into_iter()
        .any(|scope| scope == "BestEffort" || scope == "NotBestEffort");

    counts_cpu_or_memory || is_scoped_by_qos
}

/// Whether the autoscaler has a target that is a percentage of requests.
///
/// An autoscaler with no metrics needs no case of its own: the API server gives it a target for CPU
/// utilisation.
fn scales_on_utilization(autoscaler: &HorizontalPodAutoscaler) -> bool {
    let Some(spec) = &autoscaler.spec else {
        return false;
    };
    spec.metrics.iter().flatten().any(targets_utilization)
}

fn targets_utilization(metric: &MetricSpec) -> bool {
    let pod_target = metric.resource.as_ref().map(|source| &source.target);
    let container_target = metric
        .container_resource
        .as_ref()
        .map(|source| &source.target);

    [pod_target, container_target]
        .into_iter()
        .flatten()
        .any(|target| target.average_utilization.is_some())
}
