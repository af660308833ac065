//! Counts the nodes of one size that a set of pods needs, by first-fit-decreasing bin packing.
//!
//! Each node is filled with the largest pods that still fit, by the scheduler's resource filter.
//! Identical pods are handled as a group, and identical nodes are counted at once, so the work does
//! not grow with the number of replicas.

use std::{cmp::Reverse, ops::Range};

use plimsoll_scheduler::{NodeResources, ResourceList};

/// A number of identical pods that are to be packed.
pub(crate) struct PackingGroup<'a> {
    /// The small number by which `conflicts` refers to this group.
    pub id: usize,
    /// The groups that cannot share a node with this one. With its own id, one replica fits a node.
    pub conflicts: &'a [usize],
    pub requests: &'a ResourceList,
    pub replicas: u64,
}

/// Counts the nodes that the groups need. Each pod must fit `allocatable` by itself.
pub(crate) fn nodes_needed(mut groups: Vec<PackingGroup>, allocatable: &ResourceList) -> u64 {
    groups.retain(|group| group.replicas > 0);
    // The bits of a float that is not negative sort as the float does.
    groups
        .sort_by_cached_key(|group| Reverse(dominant_share(group.requests, allocatable).to_bits()));

    let id_count = groups.iter().map(|group| group.id + 1).max().unwrap_or(0);
    let mut unplaced = UnplacedGroups::new(&groups);
    let mut nodes = 0_u64;
    loop {
        let node = fill_node(&groups, &unplaced, allocatable, id_count);

        // Repeat that node until one of its groups has too few replicas left.
        let copies = node
            .iter()
            .map(|placed| groups[placed.group].replicas / placed.replicas)
            .min();
        let Some(copies) = copies else {
            return nodes;
        };

        for placed in node {
            let group = &mut groups[placed.group];
            group.replicas -= copies * placed.replicas;
            if group.replicas == 0 {
                unplaced.remove(placed.group);
            }
        }
        nodes = nodes.saturating_add(copies);
    }
}

/// The largest share of the node that a pod takes of any resource. It is the pod's size for
/// sorting.
fn dominant_share(requests: &ResourceList, allocatable: &ResourceList) -> f64 {
    requests
        .names()
        .map(|resource| requests.get(resource) as f64 / allocatable.get(resource).max(1) as f64)
        .fold(0.0, f64::max)
}

/// The replicas of one group that were put on a node.
struct PlacedReplicas {
    /// The group's index among the sorted groups.
    group: usize,
    replicas: u64,
}

/// Fills one empty node, taking from each group in turn as many replicas as fit. Every group's id
/// is below `id_count`.
fn fill_node(
    groups: &[PackingGroup],
    unplaced: &UnplacedGroups,
    allocatable: &ResourceList,
    id_count: usize,
) -> Vec<PlacedReplicas> {
    let mut is_on_node = vec![false; id_count];
    let mut node = NodeResources::empty(allocatable.clone());
    let mut placed = Vec::new();

    let mut next_index = 0;
    while let Some(index) = unplaced.first_that_fits(&node, next_index) {
        next_index = index + 1;
        let group = &groups[index];
        if group
            .conflicts
            .iter()
            .any(|id| is_on_node.get(*id) == Some(&true))
        {
            continue;
        }

        let mut replicas = group.replicas.min(node.max_replicas(group.requests));
        if group.conflicts.contains(&group.id) {
            replicas = 1;
        }

        node.requested.add_multiple(group.requests, replicas);
        is_on_node[group.id] = true;
        placed.push(PlacedReplicas {
            group: index,
            replicas,
        });
    }
    placed
}

/// An index of the groups that have replicas left, which finds the next one that fits a node.
///
/// The index is a segment tree. Its leaves are the groups' requests, and each entry above holds the
/// smallest request for each resource among the leaves below it. If even that does not fit, the
/// search skips all those groups.
struct UnplacedGroups {
    /// The root is at position 1, and the children of position `p` are at `2p` and `2p + 1`. An
    /// entry is `None` when no group below it has replicas left.
    smallest_requests: Vec<Option<ResourceList>>,
    /// The number of leaves, a power of two. It is also the position of the first leaf.
    leaves: usize,
}

impl UnplacedGroups {
    const ROOT: usize = 1;

    fn new(groups: &[PackingGroup]) -> Self {
        let leaves = groups.len().next_power_of_two();
        let mut tree = Self {
            smallest_requests: vec![None; 2 * leaves],
            leaves,
        };

        for (index, group) in groups.iter().enumerate() {
            tree.smallest_requests[leaves + index] = Some(group.requests.clone());
        }
        for position in (Self::ROOT..leaves).rev() {
            tree.update_from_children(position);
        }
        tree
    }

    fn remove(&mut self, group: usize) {
        let mut position = self.leaves + group;
        self.smallest_requests[position] = None;

        while position > Self::ROOT {
            position /= 2;
            self.update_from_children(position);
        }
    }

    fn update_from_children(&mut self, position: usize) {
        let left = &self.smallest_requests[2 * position];
        let right = &self.smallest_requests[2 * position + 1];

        self.smallest_requests[position] = match (left, right) {
            (Some(left), Some(right)) => Some(left.min_by_resource(right)),
            (Some(only), None) | (None, Some(only)) => Some(only.clone()),
            (None, None) => None,
        };
    }

    /// Finds the first group, from the index `from` on, of which one replica fits the node.
    fn first_that_fits(&self, node: &NodeResources, from: usize) -> Option<usize> {
        self.search(node, from, Self::ROOT, 0..self.leaves)
    }

    /// Searches the subtree at `position`, whose leaves are the groups in `span`.
    fn search(
        &self,
        node: &NodeResources,
        from: usize,
        position: usize,
        span: Range<usize>,
    ) -> Option<usize> {
        let smallest = self.smallest_requests[position].as_ref()?;
        if span.end <= from || node.filter(smallest).is_err() {
            return None;
        }
        if span.len() == 1 {
            return Some(span.start);
        }

        let middle = span.start.midpoint(span.end);
        self.search(node, from, 2 * position, span.start..middle)
            .or_else(|| self.search(node, from, 2 * position + 1, middle..span.end))
    }
}
