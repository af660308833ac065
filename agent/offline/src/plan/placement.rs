//! Assigns each workload to a NodePool, and counts the nodes of one offering that a pool's pods
//! need.
//!
//! The scheduler model's filters decide whether a pod can run on a *candidate*, a node that a pool
//! could launch. Every node first gets one pod of each DaemonSet that would run on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    caveats::Caveats,
    known_labels::{KnownLabels, is_provider_label},
    node_pool::NodePool,
    packing::{self, PackingGroup},
    workloads::PodGroup,
};
use plimsoll_policy::{NodeRequirement, karpenter::Labels};
use plimsoll_scheduler::{NodeResources, ResourceList, ResourceName, Unschedulable};

/// A node that a pool could launch from one offering.
pub(super) struct CandidateNode<'a> {
    pub pool_index: usize,
    pub labels: &'a Labels,
    pub real_allocatable: ResourceList,
    pub amplified_allocatable: ResourceList,
}

/// How many nodes of one kind a pool's pods need.
pub(super) struct NodeCounts {
    pub real: u64,
    pub amplified: u64,
}

/// The reason why nodes of one kind cannot host their pool's pods.
pub(super) enum HostingObstacle<'a> {
    NoPodsInPool,
    SelectsOtherNodes {
        pod: &'a str,
    },
    UntoleratedTaint {
        pod: &'a str,
        key: &'a str,
    },
    Insufficient {
        pod: &'a str,
        resource: ResourceName<'a>,
    },
    ConflictsWithDaemonSet {
        pod: &'a str,
        daemon_set: &'a str,
    },
}

impl fmt::Display for HostingObstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPodsInPool => f.write_str("no pod goes to this pool"),
            Self::SelectsOtherNodes { pod } => write!(f, "{pod} selects other nodes"),
            Self::UntoleratedTaint { pod, key } => {
                write!(f, "{pod} does not tolerate the taint {key}")
            }
            Self::Insufficient { pod, resource } => write!(f, "too little {resource} for {pod}"),
            Self::ConflictsWithDaemonSet { pod, daemon_set } => {
                write!(f, "{pod} cannot share a node with {daemon_set}")
            }
        }
    }
}

/// The assignment of workloads to pools.
pub(super) struct Placement<'a> {
    groups: &'a [PodGroup],
    pools: &'a [NodePool],
    known_labels: &'a KnownLabels<'a>,
    /// The label keys by which any workload other than a DaemonSet selects nodes.
    keys_selected_by_workloads: BTreeSet<&'a str>,
    /// The indexes of the groups that go to each pool, without the DaemonSets.
    groups_by_pool: Vec<Vec<usize>>,
    /// The results of packing for each pool, by the node's free resources. Many offerings have the
    /// same size.
    packed_by_pool: Vec<BTreeMap<ResourceList, u64>>,
}

impl<'a> Placement<'a> {
    /// Assigns the groups to pools. The candidates must be in the order of their pools.
    pub(super) fn new(
        groups: &'a [PodGroup],
        pools: &'a [NodePool],
        known_labels: &'a KnownLabels<'a>,
        candidates: &[CandidateNode],
        caveats: &mut Caveats,
    ) -> Self {
        let keys_selected_by_workloads = groups
            .iter()
            .filter(|group| !group.is_daemon_set())
            .flat_map(|group| group.pod.constraints.node_affinity.requirements())
            .map(NodeRequirement::key)
            .collect();

        let mut placement = Self {
            groups,
            pools,
            known_labels,
            keys_selected_by_workloads,
            groups_by_pool: vec![Vec::new(); pools.len()],
            packed_by_pool: vec![BTreeMap::new(); pools.len()],
        };
        placement.assign_to_pools(candidates, caveats);
        placement
    }

    fn assign_to_pools(&mut self, candidates: &[CandidateNode], caveats: &mut Caveats) {
        let Some(first_candidate) = candidates.first() else {
            return;
        };
        // An entry is `None` if the candidate is too small even for its DaemonSets.
        let fresh_nodes: Vec<_> = candidates
            .iter()
            .map(|candidate| {
                self.with_daemon_sets(candidate, &candidate.real_allocatable)
                    .ok()
            })
            .collect();

        for (index, group) in self.groups.iter().enumerate() {
            self.warn_of_unknown_labels(group, first_candidate, caveats);
            if group.is_daemon_set() {
                continue;
            }

            match self.choose_pool(group, candidates, &fresh_nodes) {
                Some(pool_index) => self.groups_by_pool[pool_index].push(index),
                // The group goes to the only pool anyway, so that each offering gives its reason.
                None if self.pools.len() == 1 => self.groups_by_pool[0].push(index),
                None => caveats.add(
                    &group.name,
                    "no pool has a type that it selects and whose taints it tolerates, \
                     so it is not counted",
                ),
            }
        }
    }

    /// Picks the first pool with a candidate that can run the pod. If none is large enough, it
    /// picks the first pool with a candidate that meets the pod's constraints.
    fn choose_pool(
        &self,
        group: &'a PodGroup,
        candidates: &[CandidateNode],
        fresh_nodes: &[Option<NodeResources>],
    ) -> Option<usize> {
        let mut fallback = None;
        for (candidate, fresh_node) in candidates.iter().zip(fresh_nodes) {
            if self.filter_constraints(group, candidate).is_err() {
                continue;
            }
            if let Some(node) = fresh_node
                && node.filter(&group.pod.requests).is_ok()
            {
                return Some(candidate.pool_index);
            }
            fallback.get_or_insert(candidate.pool_index);
        }
        fallback
    }

    fn warn_of_unknown_labels(
        &self,
        group: &PodGroup,
        candidate: &CandidateNode,
        caveats: &mut Caveats,
    ) {
        let pool = &self.pools[candidate.pool_index];
        for requirement in group.pod.constraints.node_affinity.requirements() {
            if self
                .known_labels
                .node_meets(requirement, pool, candidate.labels)
                .is_some()
            {
                continue;
            }

            let key = requirement.key();
            let matched = if self.is_assumed_met(requirement, group) {
                "every"
            } else {
                "no"
            };
            caveats.add(
                &group.name,
                format!(
                    "selects by {key}, which cannot be judged, and is taken to match \
                     {matched} type; give it with --label or a NodePool"
                ),
            );
        }
    }

    /// Decides what to assume of a requirement that cannot be evaluated.
    ///
    /// It counts as met, with one exception. A DaemonSet that needs a custom label is meant for
    /// some other nodes, unless a workload selects by that label too.
    fn is_assumed_met(&self, requirement: &NodeRequirement, group: &PodGroup) -> bool {
        let key = requirement.key();
        let needs_custom_label = !is_provider_label(key) && !requirement.allows(None);

        let is_for_other_nodes = group.is_daemon_set()
            && needs_custom_label
            && !self.keys_selected_by_workloads.contains(key);
        !is_for_other_nodes
    }

    /// Checks the pod's node selector, node affinity and tolerations against the candidate.
    fn filter_constraints(
        &self,
        group: &'a PodGroup,
        candidate: &CandidateNode,
    ) -> Result<(), HostingObstacle<'a>> {
        let pod = &group.name;
        let constraints = &group.pod.constraints;
        let pool = &self.pools[candidate.pool_index];

        let is_met = |requirement: &NodeRequirement| {
            self.known_labels
                .node_meets(requirement, pool, candidate.labels)
                .unwrap_or_else(|| self.is_assumed_met(requirement, group))
        };
        if constraints.node_affinity.filter_by(is_met).is_err() {
            return Err(HostingObstacle::SelectsOtherNodes { pod });
        }

        if let Err(Unschedulable::UntoleratedTaint(taint)) =
            constraints.tolerations.filter(&pool.taints)
        {
            return Err(HostingObstacle::UntoleratedTaint {
                pod,
                key: &taint.key,
            });
        }
        Ok(())
    }

    /// Lists the indexes of the DaemonSets that would run on the candidate.
    fn daemon_sets_on(&self, candidate: &CandidateNode) -> Vec<usize> {
        let mut daemon_sets = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            if group.is_daemon_set() && self.filter_constraints(group, candidate).is_ok() {
                daemon_sets.push(index);
            }
        }
        daemon_sets
    }

    /// Gives the resources of a new node that runs only its DaemonSets' pods.
    fn with_daemon_sets(
        &self,
        candidate: &CandidateNode,
        allocatable: &ResourceList,
    ) -> Result<NodeResources, HostingObstacle<'a>> {
        let mut node = NodeResources::empty(allocatable.clone());
        for index in self.daemon_sets_on(candidate) {
            let daemon_set = &self.groups[index];
            filter_resources(daemon_set, &node)?;
            node.requested.add_multiple(&daemon_set.pod.requests, 1);
        }
        Ok(node)
    }

    /// Counts the nodes that the candidate's pool needs, if all of them are like the candidate.
    pub(super) fn count_nodes(
        &mut self,
        candidate: &CandidateNode,
    ) -> Result<NodeCounts, HostingObstacle<'a>> {
        let groups: Vec<&PodGroup> = self.groups_by_pool[candidate.pool_index]
            .iter()
            .map(|index| &self.groups[*index])
            .collect();
        if groups.is_empty() && !self.groups.iter().all(PodGroup::is_daemon_set) {
            return Err(HostingObstacle::NoPodsInPool);
        }
        for group in &groups {
            self.filter_constraints(group, candidate)?;
        }

        let real_node = self.with_daemon_sets(candidate, &candidate.real_allocatable)?;
        let amplified_node = self.with_daemon_sets(candidate, &candidate.amplified_allocatable)?;
        let daemon_sets = self.daemon_sets_on(candidate);
        for group in &groups {
            // Each pod must fit the real node: amplification allows more pods, but not larger ones.
            filter_resources(group, &real_node)?;

            if let Some(index) = daemon_sets
                .iter()
                .find(|index| group.conflicts.contains(index))
            {
                return Err(HostingObstacle::ConflictsWithDaemonSet {
                    pod: &group.name,
                    daemon_set: &self.groups[*index].name,
                });
            }
        }

        let real = self.pack(candidate.pool_index, real_node.free());
        let amplified = self.pack(candidate.pool_index, amplified_node.free());
        // First fit is a heuristic, and can do worse on larger nodes.
        Ok(NodeCounts {
            real,
            amplified: amplified.min(real),
        })
    }

    /// Packs a pool's groups on nodes that each have `free` resources left for them.
    fn pack(&mut self, pool_index: usize, free: ResourceList) -> u64 {
        if let Some(nodes) = self.packed_by_pool[pool_index].get(&free) {
            return *nodes;
        }

        let packing_groups = self.groups_by_pool[pool_index].iter().map(|&index| {
            let group = &self.groups[index];
            PackingGroup {
                id: index,
                conflicts: &group.conflicts,
                requests: &group.pod.requests,
                replicas: group.replicas.unwrap_or(0),
            }
        });
        let nodes = packing::nodes_needed(packing_groups.collect(), &free);

        self.packed_by_pool[pool_index].insert(free, nodes);
        nodes
    }
}

/// Checks that one pod of the group fits. Of several insufficient resources it names the first in
/// alphabetical order.
fn filter_resources<'a>(
    group: &'a PodGroup,
    node: &NodeResources,
) -> Result<(), HostingObstacle<'a>> {
    let insufficient = node.insufficient(&group.pod.requests);
    match insufficient.min_by_key(|resource| resource.as_str()) {
        Some(resource) => Err(HostingObstacle::Insufficient {
            pod: &group.name,
            resource,
        }),
        None => Ok(()),
    }
}
