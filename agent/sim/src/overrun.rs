//! Checks a record of evictions against the default eviction budget.
//!
//! It uses none of the budget's own code, so that it can find a fault in that code.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_core::model::Workload;

/// An eviction that has happened somewhere in a cluster.
pub(crate) struct Eviction {
    pub at: Timestamp,
    pub node: String,
    pub workload: Workload,
}

/// Checks that in no window more than a tenth of the nodes evict, or a workload loses more than a
/// quarter of its `replicas`. The evictions must be sorted, oldest first.
///
/// Returns the most nodes that evicted in any window.
pub(crate) fn check(
    evictions: &[Eviction],
    window: Duration,
    nodes: usize,
    replicas: &BTreeMap<Workload, usize>,
) -> Result<usize> {
    let mut most_nodes = 0;
    for (index, Eviction { at, workload, .. }) in evictions.iter().enumerate() {
        let from_here = &evictions[index..];
        let length = from_here.partition_point(|later| later.at <= *at + window);
        let in_window = &from_here[..length];

        let evicting_nodes: BTreeSet<_> = in_window.iter().map(|eviction| &eviction.node).collect();
        let count = evicting_nodes.len();
        ensure!(
            count <= (nodes / 10).max(1),
            "{count} of {nodes} nodes evict from {at} on"
        );
        most_nodes = most_nodes.max(count);

        let size = replicas[workload];
        let lost = in_window
            .iter()
            .filter(|eviction| eviction.workload == *workload)
            .count();
        ensure!(
            lost <= (size / 4).max(1),
            "{workload} loses {lost} of {size} pods from {at} on"
        );
    }
    Ok(most_nodes)
}
