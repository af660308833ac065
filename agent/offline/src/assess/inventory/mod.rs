//! Builds each pool's history from a live cluster: its Nodes, its pods, and their past use.
//!
//! The API server knows only today's pods, while Prometheus has the use of past pods under nothing
//! but their names. So `owners` matches each past pod to a workload by its name, and the pod counts
//! with the requests that the workload has today. `succession` then joins pods that replaced one
//! another into replicas.

mod listed_pod;
mod nodes;
mod owners;
mod succession;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::{decide::HistorySlot, model::Pod};

use super::pool::{PoolHistory, ReplicaHistory};
use crate::{plan::Caveats, replay::PodTimeline};
use listed_pod::ListedPod;
pub use nodes::InventoryOptions;
use nodes::NodeIndex;
use owners::WorkloadsByPodName;
use succession::Succession;

/// Past pods that match no workload get a warning from this share of all CPU use.
const MIN_UNMATCHED_SHARE_SHOWN: f64 = 0.01;
/// Above this share, they make every pool's result doubtful.
const MAX_UNMATCHED_SHARE: f64 = 0.1;

/// The use of one namespace's pods, past and present, by pod name.
pub type TimelinesByPod = HashMap<String, PodTimeline>;

/// A builder of [`PoolHistory`] values for a cluster.
///
/// Create it from the Nodes, call [`add_pod`](Self::add_pod) for every pod, then
/// [`add_usage`](Self::add_usage) for every namespace, and then [`finish`](Self::finish).
pub struct ClusterInventory {
    pools: Vec<PoolHistory>,
    /// The nodes of those pools, by name.
    nodes: HashMap<String, NodeIndex>,
    /// The pods whose use has not been added yet, by namespace and then by workload.
    listed_pods: BTreeMap<String, BTreeMap<String, Vec<ListedPod>>>,
    /// The CPU use of all pods so far, in millicores times steps.
    total_cpu_use: f64,
    /// The part of that use by pods whose workload is gone.
    unmatched_cpu_use: f64,
    /// The caveats that are about no single pool.
    caveats: Caveats,
}

impl ClusterInventory {
    /// Sorts the cluster's Nodes into pools.
    pub fn new(nodes: &[api::Node], options: &InventoryOptions) -> Self {
        let mut caveats = Caveats::default();
        let pools = nodes::group_into_pools(nodes, options, &mut caveats);

        Self {
            nodes: nodes::index_by_name(&pools),
            pools,
            listed_pods: BTreeMap::new(),
            total_cpu_use: 0.0,
            unmatched_cpu_use: 0.0,
            caveats,
        }
    }

    /// Whether there is no pool to assess.
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Adds a pod from the API server, which may have finished.
    pub fn add_pod(&mut self, mut object: api::Pod) {
        // `Pod::from_api` rejects a finished pod by its phase, but here its past use counts.
        let status = object.status.as_mut();
        let phase = status.and_then(|status| status.phase.take());
        let (Some(pod), Some(spec)) = (Pod::from_api(&object), &object.spec) else {
            return;
        };

        let workload = pod.workload.to_string();
        let Some(node_name) = &spec.node_name else {
            let caveat = "has pods that are on no node, which are not counted";
            self.caveats.add(workload, caveat);
            return;
        };

        let node = self.nodes.get(node_name).copied();
        let listed = ListedPod::new(pod, &object, spec, phase.as_deref(), node);
        if let Some(pool) = listed.pool {
            listed.remark_on_unmodelled_needs(spec, &mut self.pools[pool]);
        }

        let namespace = listed.replica.pod.namespace.clone();
        let workloads = self.listed_pods.entry(namespace).or_default();
        workloads.entry(workload).or_default().push(listed);
    }

    /// Returns the namespaces that have a pod in an assessed pool, each with the number of all its
    /// pods.
    pub fn namespaces(&self) -> Vec<(String, usize)> {
        let mut namespaces = Vec::new();
        for (name, workloads) in &self.listed_pods {
            let pods = || workloads.values().flatten();
            if pods().any(|pod| pod.pool.is_some()) {
                namespaces.push((name.clone(), pods().count()));
            }
        }
        namespaces
    }

    /// Returns the number of pods in the assessed pools.
    pub fn pod_count(&self) -> usize {
        let workloads = self.listed_pods.values().flat_map(BTreeMap::values);
        workloads.flatten().filter(|pod| pod.pool.is_some()).count()
    }

    /// Adds the use of one namespace's pods during `slots`. The first slot is the timelines'
    /// step 0.
    pub fn add_usage(
        &mut self,
        namespace: &str,
        timelines: TimelinesByPod,
        slots: &Range<HistorySlot>,
    ) {
        let pods_by_workload = self.listed_pods.remove(namespace).unwrap_or_default();
        let workloads: Vec<Vec<ListedPod>> = pods_by_workload.into_values().collect();
        let timelines_by_workload = self.match_to_workloads(timelines, &workloads);

        let steps = (slots.end.0 - slots.start.0) as usize;
        for (listed_pods, timelines) in workloads.iter().zip(timelines_by_workload) {
            let successions = succession::of_workload(listed_pods, timelines, slots);
            for (index, succession) in successions.into_iter().enumerate() {
                // Replicas whose pods are all gone copy today's pods in turn.
                let fallback = &listed_pods[index % listed_pods.len()];
                self.add_replica(succession, fallback, steps);
            }
        }
    }

    /// Returns the pools, with histories of that many `steps`, and the warnings about the whole
    /// cluster.
    pub fn finish(mut self, steps: usize) -> (Vec<PoolHistory>, Vec<String>) {
        for pool in &mut self.pools {
            pool.steps = steps;
        }

        let mut warnings: Vec<String> = self.caveats.into_lines().collect();
        let unmatched_share = self.unmatched_cpu_use / self.total_cpu_use.max(1.0);
        let unmatched_warning = format!(
            "{:.0}% of past CPU use was by workloads that are gone, and is not counted",
            100.0 * unmatched_share
        );
        if unmatched_share > MAX_UNMATCHED_SHARE {
            for pool in &mut self.pools {
                pool.doubts.push(unmatched_warning.clone());
            }
        } else if unmatched_share >= MIN_UNMATCHED_SHARE_SHOWN {
            warnings.push(unmatched_warning);
        }

        (self.pools, warnings)
    }

    /// Sorts `timelines` into one map for each of `workloads`, and tallies the use that is left
    /// over.
    fn match_to_workloads(
        &mut self,
        timelines: TimelinesByPod,
        workloads: &[Vec<ListedPod>],
    ) -> Vec<BTreeMap<String, PodTimeline>> {
        let owners = WorkloadsByPodName::new(workloads);

        let mut by_workload = vec![BTreeMap::new(); workloads.len()];
        for (pod_name, timeline) in timelines {
            // `max` turns the NaN of a pod with no reading into 0.
            let mean_millicores = f64::from(timeline.mean().millicores.max(0.0));
            let cpu_use = mean_millicores * timeline.steps().len() as f64;
            self.total_cpu_use += cpu_use;

            if let Some(workload) = owners.find(&pod_name) {
                by_workload[workload].insert(pod_name, timeline);
            } else {
                self.unmatched_cpu_use += cpu_use;
            }
        }
        by_workload
    }

    /// Adds a replica to its pool. If none of its pods is listed, it is modelled on `fallback`.
    fn add_replica(&mut self, succession: Succession, fallback: &ListedPod, steps: usize) {
        let model = succession.listed_pod.unwrap_or(fallback);
        let Some(pool) = model.pool else {
            return;
        };

        let mut timeline = succession.timeline;
        if model.replica.pinned_node.is_some() {
            // Today's nodes count as there throughout, and so do their daemons. The daemons of
            // nodes that are gone do not count.
            if !succession.listed_pod.is_some_and(ListedPod::is_running) {
                return;
            }
            timeline.fill_absences(0..steps, timeline.mean());
        }
        timeline.request_changes.clear();
        timeline.set_requests(0, model.replica.pod.requests);

        self.pools[pool].replicas.push(ReplicaHistory {
            timeline,
            ..model.replica.clone()
        });
    }
}
