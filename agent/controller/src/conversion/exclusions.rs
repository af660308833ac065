//! The namespaces in which no pod is converted, and the reasons for which single pods were not.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1 as api};
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};

use plimsoll_cluster as cluster;
use plimsoll_cluster::Mirror;
use plimsoll_core::model::names;
use plimsoll_policy::{Conversion, Obstacle};

/// What a namespace has that converted pods would be refused by, or would escape.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Blocker {
    Plimsoll,
    LimitRange,
    ResourceQuota,
    HorizontalPodAutoscaler,
}

/// Completes "pods keep their requests, since ...".
impl fmt::Display for Blocker {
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

/// What stands in the way of conversion, by namespace.
pub(crate) struct Exclusions {
    blockers: BTreeMap<String, Blocker>,
    obstacles: BTreeSet<(String, Obstacle)>,
}

impl Exclusions {
    /// Takes the blocked namespaces out. Returns a line for each reason that pods are left alone.
    pub(crate) fn apply(&self, conversion: &mut Conversion) -> Vec<String> {
        let mut lines = Vec::new();
        for (namespace, blocker) in &self.blockers {
            if conversion.pods.namespaces.remove(namespace) {
                lines.push(format!(
                    "pods in {namespace} keep their requests, since {blocker}"
                ));
            }
        }

        for (namespace, obstacle) in &self.obstacles {
            if conversion.pods.namespaces.contains(namespace) {
                let label = format!("{}={}", names::NOT_CONVERTED, obstacle.label());
                lines.push(format!(
                    "pods in {namespace} labelled {label} keep their requests, since {obstacle}"
                ));
            }
        }
        lines
    }
}

/// Watches the objects that [`Exclusions`] come from.
pub(crate) struct ExclusionWatch {
    own_namespace: String,
    /// Each holds the namespaces of the objects of one kind that block conversion.
    blockers: [(Blocker, Mirror<String>); 3],
    declined_pods: Mirror<(String, Obstacle)>,
}

impl ExclusionWatch {
    pub(crate) fn start(client: &Client, own_namespace: &str) -> Self {
        let declined = |pod: PartialObjectMeta<api::Pod>| {
            let obstacle = Obstacle::from_label(pod.labels().get(names::NOT_CONVERTED)?)?;
            Some((pod.namespace()?, obstacle))
        };
        let labelled = cluster::cached().labels(names::NOT_CONVERTED);
        Self {
            own_namespace: own_namespace.into(),
            blockers: [
                (Blocker::LimitRange, namespaces_where(client, refuses_zero)),
                (
                    Blocker::ResourceQuota,
                    namespaces_where(client, counts_requests),
                ),
                (
                    Blocker::HorizontalPodAutoscaler,
                    namespaces_where(client, needs_requests),
                ),
            ],
            declined_pods: cluster::mirror(Api::all(client.clone()), labelled, declined),
        }
    }

    /// Declined pods come and go with every Job, so they wait for the next routine status.
    pub(crate) fn has_changed(&self) -> bool {
        self.blockers
            .iter()
            .any(|(_, mirror)| mirror.has_changed().unwrap_or(false))
    }

    /// Absent until every kind of blocker has been listed.
    pub(crate) fn current(&mut self) -> Option<Exclusions> {
        let mut blockers = BTreeMap::from([(self.own_namespace.clone(), Blocker::Plimsoll)]);
        for (blocker, mirror) in &mut self.blockers {
            for namespace in mirror.borrow_and_update().as_ref()?.values() {
                blockers.entry(namespace.clone()).or_insert(*blocker);
            }
        }

        let declined = self.declined_pods.borrow();
        let obstacles = declined
            .iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect();
        Some(Exclusions {
            blockers,
            obstacles,
        })
    }
}

fn namespaces_where<K>(client: &Client, blocks: fn(&K) -> bool) -> Mirror<String>
where
    K: kube::Resource<DynamicType = ()> + serde::de::DeserializeOwned,
    K: Clone + fmt::Debug + Send + 'static,
{
    let keep = move |object: K| {
        if blocks(&object) {
            object.namespace()
        } else {
            None
        }
    };
    cluster::mirror(Api::all(client.clone()), Config::default(), keep)
}

fn is_cpu_or_memory(name: &str) -> bool {
    name == "cpu" || name == "memory"
}

fn refuses_zero(range: &api::LimitRange) -> bool {
    let items = range.spec.iter().flat_map(|spec| &spec.limits);
    let bounds = items.flat_map(|item| item.min.iter().chain(&item.max_limit_request_ratio));
    bounds
        .flat_map(BTreeMap::keys)
        .any(|name| is_cpu_or_memory(name))
}

/// A converted pod has no CPU or memory to count, and moves to the scope `BestEffort`.
fn counts_requests(quota: &api::ResourceQuota) -> bool {
    let Some(spec) = &quota.spec else {
        return false;
    };
    let names_requests = spec.hard.iter().flat_map(BTreeMap::keys).any(|name| {
        is_cpu_or_memory(
            name.trim_start_matches("requests.")
                .trim_start_matches("limits."),
        )
    });

    let expressions = spec
        .scope_selector
        .iter()
        .flat_map(|it| it.match_expressions.iter().flatten());
    let mut scopes = spec
        .scopes
        .iter()
        .flatten()
        .chain(expressions.map(|it| &it.scope_name));
    names_requests || scopes.any(|scope| scope == "BestEffort" || scope == "NotBestEffort")
}

/// The API server gives an autoscaler with no metrics a target for CPU utilisation.
fn needs_requests(autoscaler: &HorizontalPodAutoscaler) -> bool {
    autoscaler
        .spec
        .iter()
        .flat_map(|spec| spec.metrics.iter().flatten())
        .any(|metric| {
            let of_pod = metric.resource.iter().map(|source| &source.target);
            let of_container = metric
                .container_resource
                .iter()
                .map(|source| &source.target);
            of_pod
                .chain(of_container)
                .any(|target| target.average_utilization.is_some())
        })
}
