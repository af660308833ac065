//! What a pool's nodes did in the past: how many there were, and what they used.

use std::{collections::BTreeMap, ops::Range};

use super::{attribution::AttributedPod, nodes::NodeInventory, usage::RecordedUsage};
use crate::replay::UsageSample;

/// An autoscaler is at work on a pool in which this many nodes have come and gone again.
const MIN_SHORT_LIVED_NODES: usize = 3;

/// The steps in which each of a pool's nodes existed.
pub(super) struct NodeLifetimes {
    steps: usize,
    of_listed_nodes: Vec<Range<usize>>,
    /// A node that is gone existed from its first pod's first reading to its last pod's last.
    of_gone_nodes: Vec<Range<usize>>,
}

impl NodeLifetimes {
    pub(super) fn of(
        pool: usize,
        pods: &[AttributedPod],
        nodes: &NodeInventory,
        usage: &RecordedUsage,
    ) -> Self {
        let mut gone = BTreeMap::<&str, Range<usize>>::new();
        for pod in pods {
            let steps = pod.recorded.timeline.steps();
            if let Some(node) = &pod.recorded.node
                && nodes.find(node).is_none()
                && !steps.is_empty()
            {
                let span = gone.entry(node).or_insert(steps.clone());
                *span = span.start.min(steps.start)..span.end.max(steps.end);
            }
        }

        let listed = nodes.nodes.iter().filter(|node| node.pool == Some(pool));
        let first_steps = listed.map(|node| node.created.map_or(0, |time| usage.step_of(time)));
        Self {
            steps: usage.steps,
            of_listed_nodes: first_steps.map(|first| first..usage.steps).collect(),
            of_gone_nodes: gone.into_values().collect(),
        }
    }

    pub(super) fn mean_count(&self) -> f64 {
        let spans = self.of_listed_nodes.iter().chain(&self.of_gone_nodes);
        spans.map(Range::len).sum::<usize>() as f64 / self.steps as f64
    }

    pub(super) fn suggest_autoscaler(&self) -> bool {
        let short_lived = self.of_gone_nodes.iter().filter(|span| span.start > 0);
        short_lived.count() >= MIN_SHORT_LIVED_NODES
    }
}

/// Adds up, at each step, what the nodes of one pool used of their allocatable.
pub(super) fn used_by_nodes(
    pool: usize,
    nodes: &NodeInventory,
    pool_of_gone_node: &BTreeMap<String, usize>,
    usage: &RecordedUsage,
) -> Vec<UsageSample> {
    // A node that is scraped under two names counts once.
    let mut by_node = BTreeMap::new();
    for (alias, timeline) in &usage.nodes {
        match nodes.find(alias) {
            Some(node) if node.pool == Some(pool) => {
                by_node.insert(&node.name, (timeline, node.reserved));
            }
            None if pool_of_gone_node.get(alias) == Some(&pool) => {
                let sibling = nodes.nodes.iter().find(|node| node.pool == Some(pool));
                by_node.insert(
                    alias,
                    (
                        timeline,
                        sibling.map(|node| node.reserved).unwrap_or_default(),
                    ),
                );
            }
            Some(_) | None => {}
        }
    }

    let mut totals = vec![UsageSample::default(); usage.steps];
    for (timeline, reserved) in by_node.into_values() {
        let mut of_system = UsageSample::default();
        if usage.nodes_include_system {
            of_system = UsageSample::from_resources(reserved);
        }
        for (step, sample) in timeline.samples() {
            // `max` also turns a missing reading into zero.
            totals[step] += (sample - of_system).max(UsageSample::default());
        }
    }
    totals
}
