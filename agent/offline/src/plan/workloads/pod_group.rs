//! Groups of identical pods, which are the units that a plan places and packs.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use plimsoll_scheduler::{PodConstraints, PodInfo};

const MAX_GROUPS: usize = 2000;

/// A number of pods that the scheduler would treat alike.
#[derive(Clone, Debug)]
pub(in crate::plan) struct PodGroup {
    /// The namespace and name of the first workload in the group.
    pub name: String,
    pub pod: PodInfo,
    /// The number of pods, or `None` for a DaemonSet, which has one on each node.
    pub replicas: Option<u64>,
    /// The indexes of the groups that cannot share a node with this one, which may include its own.
    pub conflicts: Vec<usize>,
}

impl PodGroup {
    pub(in crate::plan) fn is_daemon_set(&self) -> bool {
        self.replicas.is_none()
    }
}

/// Merges the groups whose pods are alike, and records which of the merged groups conflict.
pub(super) fn merge_and_find_conflicts(groups: Vec<PodGroup>) -> Result<Vec<PodGroup>> {
    let groups = merge_alike(groups, PodConstraints::clone);

    let excluding_pods: Vec<_> = groups
        .iter()
        .map(|group| group.pod.constraints.clone())
        .filter(|constraints| constraints.can_exclude_pods())
        .collect();
    check_group_count(excluding_pods.len())?;

    // A pod's namespace and labels matter only if some pod's anti-affinity selects it. Without
    // them, the pods of different workloads can merge.
    let mut groups = merge_alike(groups, |constraints| {
        let is_excluded = |other: &PodConstraints| other.filter_neighbour(constraints).is_err();
        if constraints.can_exclude_pods() || excluding_pods.iter().any(|other| is_excluded(other)) {
            constraints.clone()
        } else {
            constraints.on_nodes_only()
        }
    });
    check_group_count(groups.len())?;

    record_conflicts(&mut groups);
    Ok(groups)
}

fn check_group_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_GROUPS,
        "the pods have more than the limit of {MAX_GROUPS} different sizes; \
         plan one pool's at a time"
    );
    Ok(())
}

/// Merges the groups that have the same requests and the same `relevant_constraints`. DaemonSets
/// are never merged.
fn merge_alike(
    groups: Vec<PodGroup>,
    relevant_constraints: impl Fn(&PodConstraints) -> PodConstraints,
) -> Vec<PodGroup> {
    let mut merged: Vec<PodGroup> = Vec::new();
    let mut index_by_key: HashMap<String, usize> = HashMap::new();

    for group in groups {
        let Some(replicas) = group.replicas else {
            merged.push(group);
            continue;
        };

        // Constraints can be neither hashed nor ordered, but their debug text can.
        let constraints = relevant_constraints(&group.pod.constraints);
        let key = format!("{:?}{constraints:?}", group.pod.requests);
        if let Some(&index) = index_by_key.get(&key) {
            let alike = &mut merged[index];
            alike.replicas = alike.replicas.map(|count| count.saturating_add(replicas));
        } else {
            index_by_key.insert(key, merged.len());
            merged.push(group);
        }
    }
    merged
}

/// Runs the scheduler's filters between pods once for each pair, so that packing need not repeat
/// them.
fn record_conflicts(groups: &mut [PodGroup]) {
    for index in 0..groups.len() {
        let constraints = groups[index].pod.constraints.clone();
        if !constraints.can_exclude_pods() {
            continue;
        }

        for other in 0..groups.len() {
            if constraints
                .filter_neighbour(&groups[other].pod.constraints)
                .is_err()
            {
                groups[index].conflicts.push(other);
                groups[other].conflicts.push(index);
            }
        }
    }
}
