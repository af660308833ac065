//! Gives every pod of the history a workload and a pool.
//!
//! The API server's word counts first, then that of kube-state-metrics, and the pod's name only
//! where both are silent. No pod is dropped for lack of a workload.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use plimsoll_core::model::Workload;

use super::{
    listed_pod::ListedPod,
    nodes::NodeInventory,
    owners::WorkloadsByPodName,
    usage::{RecordedPod, RecordedUsage},
};
use crate::replay::UsageSample;

/// The pods that the API server lists, by namespace and then by name.
pub(super) type ListedPods = BTreeMap<String, BTreeMap<String, ListedPod>>;

/// A pod of the history, with all that is known of it.
pub(super) struct AttributedPod<'a> {
    pub(super) workload: Workload,
    pub(super) listed: Option<&'a ListedPod>,
    pub(super) recorded: RecordedPod,
}

/// The pods of the history, sorted into pools.
#[derive(Default)]
pub(super) struct Attribution<'a> {
    /// Each pool's pods, by the pool's index.
    pub(super) by_pool: Vec<Vec<AttributedPod<'a>>>,
    /// The pool of each node that is gone, by what its series call it.
    pub(super) pool_of_gone_node: BTreeMap<String, usize>,
    /// The use, at each step, of the pods that nothing ties to a pool. They count in the largest.
    pub(super) of_unknown_pool: Vec<UsageSample>,
}

/// How many pods are in each pool, where `None` is no pool.
#[derive(Default)]
struct Votes(BTreeMap<Option<usize>, usize>);

impl Votes {
    fn add(&mut self, pool: Option<usize>) {
        *self.0.entry(pool).or_default() += 1;
    }

    fn winner(&self) -> Option<usize> {
        self.0
            .iter()
            .max_by_key(|(_, count)| **count)
            .and_then(|(pool, _)| *pool)
    }
}

impl<'a> Attribution<'a> {
    /// Takes the pods out of `usage`.
    pub(super) fn of(
        usage: &mut RecordedUsage,
        listed_pods: &'a ListedPods,
        nodes: &NodeInventory,
    ) -> Self {
        let pods = with_workloads(usage, listed_pods, nodes);
        let listed_node = |pod: &AttributedPod| nodes.find(pod.recorded.node.as_ref()?);

        // A node that is gone was in the pool in which its pods' workloads are.
        let mut by_workload = BTreeMap::<Workload, Votes>::new();
        for pod in &pods {
            if let Some(node) = listed_node(pod) {
                by_workload
                    .entry(pod.workload.clone())
                    .or_default()
                    .add(node.pool);
            }
        }
        let mut by_gone_node = BTreeMap::<String, Votes>::new();
        for pod in pods.iter().filter(|pod| listed_node(pod).is_none()) {
            if let Some(node) = &pod.recorded.node
                && let Some(votes) = by_workload.get(&pod.workload)
                && !pod.workload.kind.ends_with("DaemonSet")
            {
                by_gone_node
                    .entry(node.clone())
                    .or_default()
                    .add(votes.winner());
            }
        }

        let pools = nodes.pools.iter().enumerate();
        let largest = pools
            .max_by_key(|(_, pool)| pool.history.total_allocatable().cpu)
            .map(|(index, _)| index);
        let mut attribution = Self {
            by_pool: nodes.pools.iter().map(|_| Vec::new()).collect(),
            of_unknown_pool: vec![UsageSample::default(); usage.steps],
            ..Self::default()
        };

        for pod in pods {
            let gone_node = pod
                .recorded
                .node
                .as_ref()
                .filter(|_| listed_node(&pod).is_none());
            let votes = gone_node
                .and_then(|node| by_gone_node.get(node))
                .or_else(|| by_workload.get(&pod.workload));
            let pool = match (listed_node(&pod), votes) {
                (Some(node), _) => node.pool,
                (None, Some(votes)) => votes.winner(),
                (None, None) => {
                    for (step, sample) in pod.recorded.timeline.samples() {
                        attribution.of_unknown_pool[step] += sample.or(UsageSample::default());
                    }
                    largest
                }
            };

            if let Some(pool) = pool {
                if let Some(node) = gone_node {
                    attribution
                        .pool_of_gone_node
                        .entry(node.clone())
                        .or_insert(pool);
                }
                attribution.by_pool[pool].push(pod);
            }
        }
        attribution
    }
}

/// Joins the listed and the recorded pods, and gives each its workload and the best name of its node.
fn with_workloads<'a>(
    usage: &mut RecordedUsage,
    listed_pods: &'a ListedPods,
    nodes: &NodeInventory,
) -> Vec<AttributedPod<'a>> {
    let names_nodes = names_real_nodes(usage, listed_pods, nodes);
    let mut recorded_pods = mem::take(&mut usage.pods);
    let mut pods = Vec::new();

    for (namespace, listed_in_namespace) in listed_pods {
        for (name, listed) in listed_in_namespace {
            let recorded = recorded_pods
                .get_mut(namespace)
                .and_then(|pods| pods.remove(name));
            pods.push(AttributedPod {
                workload: listed.pod.workload.clone(),
                listed: Some(listed),
                recorded: RecordedPod {
                    node: Some(listed.node_name.clone()),
                    ..recorded.unwrap_or_default()
                },
            });
        }
    }

    for (namespace, gone_pods) in recorded_pods {
        let listed = listed_pods
            .get(&namespace)
            .into_iter()
            .flat_map(BTreeMap::values);
        let workloads: BTreeSet<&Workload> = listed.map(|listed| &listed.pod.workload).collect();
        let by_name = WorkloadsByPodName::new(workloads.into_iter());

        for (name, mut recorded) in gone_pods {
            if !names_nodes {
                recorded.node = None;
            }
            let workload = recorded
                .workload
                .take()
                .or_else(|| by_name.find(&name).cloned());
            pods.push(AttributedPod {
                workload: workload.unwrap_or_else(|| Workload::of_bare_pod(&namespace, &name)),
                listed: None,
                recorded,
            });
        }
    }
    pods
}

/// Whether the series of today's pods name their nodes. Some setups give them only the address of
/// a proxy, and every node would then seem to be gone.
pub(super) fn names_real_nodes(
    usage: &RecordedUsage,
    listed_pods: &ListedPods,
    nodes: &NodeInventory,
) -> bool {
    let mut matching = 0;
    let mut differing = 0;
    for (namespace, listed_in_namespace) in listed_pods {
        for name in listed_in_namespace.keys() {
            let Some(recorded) = usage.pods.get(namespace).and_then(|pods| pods.get(name)) else {
                continue;
            };
            match recorded.node.as_ref().and_then(|node| nodes.find(node)) {
                Some(_) => matching += 1,
                None => differing += 1,
            }
        }
    }
    matching > differing
}
