//! Builds each pool's history from a live cluster: its Nodes, its pods, and their past use.
//!
//! The API server knows only today's pods, and Prometheus the use of all that have run.
//! `attribution` gives each of those a workload and a pool, and `replicas` joins the ones that
//! replaced one another. `gaps` then adds what the nodes used beyond them, so that all use counts.

mod attribution;
mod gaps;
mod listed_pod;
mod nodes;
mod owners;
mod past_nodes;
mod replicas;
mod succession;
mod usage;

use std::mem;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{Autoscaler, Resource, Workload, is_cluster_autoscaler};

use self::{
    attribution::{Attribution, ListedPods},
    listed_pod::ListedPod,
    nodes::{ListedPool, NodeInventory},
    past_nodes::NodeLifetimes,
    replicas::ReplicaBuilder,
};
pub use self::{
    nodes::InventoryOptions,
    usage::{RecordedPod, RecordedUsage},
};
use super::history::PoolHistory;
use crate::plan::Caveats;

/// A pod that has run for this many steps, and still does, should be among the cluster's.
const MIN_STEPS_OF_SETTLED_POD: usize = 12;
/// If more than this share of the present use is by such pods that are not, they are elsewhere.
const MAX_FOREIGN_SHARE: f64 = 0.1;

/// A builder of [`PoolHistory`] values for a cluster.
///
/// Create it from the Nodes, call [`add_pod`](Self::add_pod) for every pod, and then
/// [`finish`](Self::finish).
pub struct ClusterInventory {
    nodes: NodeInventory,
    listed_pods: ListedPods,
    /// Whether Cluster Autoscaler runs, or `None` if that is not known.
    pub cluster_autoscaler_runs: Option<bool>,
    /// The caveats that are about no single pool.
    caveats: Caveats,
}

impl ClusterInventory {
    /// Sorts the cluster's Nodes into pools.
    pub fn new(nodes: &[api::Node], options: &InventoryOptions) -> Self {
        let mut caveats = Caveats::default();
        Self {
            nodes: NodeInventory::new(nodes, options, &mut caveats),
            listed_pods: ListedPods::new(),
            cluster_autoscaler_runs: None,
            caveats,
        }
    }

    /// Whether there is no pool to assess.
    pub fn is_empty(&self) -> bool {
        !self.nodes.pools.iter().any(is_assessed)
    }

    /// Adds a pod from the API server, which may have finished.
    pub fn add_pod(&mut self, object: api::Pod) {
        let workload = Workload::of(&object);
        let mut containers = object.spec.iter().flat_map(|spec| &spec.containers);
        let is_autoscaler = containers.any(is_cluster_autoscaler);

        let Some(listed) = ListedPod::new(object, |name| self.nodes.find(name)) else {
            let caveat = "has pods that are on no node, which are not counted";
            self.caveats.add(workload.to_string(), caveat);
            return;
        };
        if is_autoscaler && listed.is_running() {
            self.cluster_autoscaler_runs = Some(true);
        }
        if let Some(pool) = self
            .nodes
            .find(&listed.node_name)
            .and_then(|node| node.pool)
        {
            listed.remark_on_assumptions(&mut self.nodes.pools[pool].history);
        }

        let pods = self.listed_pods.entry(workload.namespace).or_default();
        pods.insert(listed.pod.name.clone(), listed);
    }

    /// Counts the pods in the whole cluster.
    pub fn pod_count(&self) -> usize {
        self.listed_pods.values().map(|pods| pods.len()).sum()
    }

    /// Whether the use on a node, by any name or address, may be needed. That of one which is gone
    /// is, since its pool is not known yet.
    pub fn needs_use_on(&self, node: &str) -> bool {
        let is_selected = |pool: usize| self.nodes.pools[pool].is_selected;
        self.nodes
            .find(node)
            .is_none_or(|node| node.pool.is_some_and(is_selected))
    }

    /// Returns the pools with their histories, and the warnings about the whole cluster.
    pub fn finish(mut self, mut usage: RecordedUsage) -> Result<(Vec<PoolHistory>, Vec<String>)> {
        usage.trim_start();
        self.check_origin(&mut usage)?;
        let has_reading = usage.steps_with_readings();
        let knows_past_nodes =
            attribution::names_real_nodes(&usage, &self.listed_pods, &self.nodes);
        let mut attribution = Attribution::of(&mut usage, &self.listed_pods, &self.nodes);

        let mut pools = Vec::new();
        for index in 0..self.nodes.pools.len() {
            if !is_assessed(&self.nodes.pools[index]) {
                continue;
            }
            let mut pool = mem::take(&mut self.nodes.pools[index].history);
            pool.start = Some(usage.start.start());
            pool.steps = usage.steps;
            pool.doubts.clone_from(&usage.doubts);

            let pods = mem::take(&mut attribution.by_pool[index]);
            let lifetimes = NodeLifetimes::of(index, &pods, &self.nodes, &usage);
            pool.mean_past_nodes = knows_past_nodes.then(|| lifetimes.mean_count());
            self.find_autoscaler(&mut pool, self.nodes.pools[index].is_managed, &lifetimes);

            let builder = ReplicaBuilder {
                nodes: &self.nodes,
                usage: &usage,
                has_reading: &has_reading,
            };
            let used_by_daemons = builder.add_pods(&mut pool, pods);
            gaps::guess_requests(&mut pool);

            if !usage.nodes.is_empty() {
                let used_by_nodes = past_nodes::used_by_nodes(
                    index,
                    &self.nodes,
                    &attribution.pool_of_gone_node,
                    &usage,
                );
                gaps::reconcile(&mut pool, &used_by_nodes, &used_by_daemons);
            }
            if self.nodes.pools.len() > 1 {
                let what =
                    "by pods that are gone and whose pool is not known, and count in the largest";
                let fix = "give cAdvisor's series the label `node`, or let Prometheus scrape kube-state-metrics";
                gaps::remark_on(&mut pool, &attribution.of_unknown_pool, what, fix);
            }
            pools.push(pool);
        }

        Ok((pools, self.caveats.into_lines().collect()))
    }

    /// Checks that the recorded pods are this cluster's.
    fn check_origin(&self, usage: &mut RecordedUsage) -> Result<()> {
        let mut listed_pods = 0;
        let mut present_use = 0.0;
        let mut foreign_use = 0.0;

        for (namespace, pods) in &usage.pods {
            for (name, pod) in pods {
                let is_listed = self
                    .listed_pods
                    .get(namespace)
                    .is_some_and(|pods| pods.contains_key(name));
                listed_pods += usize::from(is_listed);

                let last = pod.timeline.at(usage.steps - 1);
                let used = last.map_or(0.0, |sample| sample.get(Resource::Memory).max(0.0));
                present_use += used;

                // A pod that has only just been replaced was on a node that the cluster has.
                let is_on_own_node = pod
                    .node
                    .as_ref()
                    .is_some_and(|node| self.nodes.find(node).is_some());
                if !is_listed
                    && !is_on_own_node
                    && pod.timeline.sample_count() >= MIN_STEPS_OF_SETTLED_POD
                {
                    foreign_use += used;
                }
            }
        }

        ensure!(
            listed_pods > 0,
            "none of the series of cAdvisor belongs to a pod of this cluster; check that the \
             Prometheus and any --prometheus-label are this cluster's"
        );
        if foreign_use > MAX_FOREIGN_SHARE * present_use {
            usage.doubts.push(format!(
                "{:.0}% of the present use is by pods that this cluster does not have, so Prometheus \
                 may hold several clusters; name this one with --prometheus-label",
                100.0 * foreign_use / present_use
            ));
        }
        Ok(())
    }

    /// Decides whether Cluster Autoscaler scales a pool that is not Karpenter's.
    fn find_autoscaler(&self, pool: &mut PoolHistory, is_managed: bool, lifetimes: &NodeLifetimes) {
        if pool.autoscaler.is_some() {
            return;
        }

        match self.cluster_autoscaler_runs {
            Some(true) => pool.autoscaler = Some(Autoscaler::ClusterAutoscaler),
            None if lifetimes.suggest_autoscaler() => {
                pool.autoscaler = Some(Autoscaler::ClusterAutoscaler);
                let note = "its nodes come and go, so it counts as scaled by Cluster Autoscaler; if \
                            it is not, add --autoscaler none";
                pool.autoscaler_note = Some(note);
            }
            None if is_managed => {
                let note = "whether an autoscaler runs could not be checked, so it counts as fixed; \
                            if one does, add --autoscaler cluster-autoscaler";
                pool.autoscaler_note = Some(note);
            }
            Some(false) | None => {}
        }
    }
}

fn is_assessed(pool: &ListedPool) -> bool {
    pool.is_selected && !pool.history.nodes.is_empty()
}
