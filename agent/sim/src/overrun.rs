//! Judges a record of evictions by the default budget, with none of the budget's own code.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use plimsoll_core::model::Workload;

pub(crate) struct Eviction {
    pub at: Timestamp,
    pub node: String,
    pub workload: Workload,
}

/// Takes them oldest first. Gives the most nodes that evicted in any window.
pub(crate) fn check(
    evictions: &[Eviction],
    window: Duration,
    nodes: usize,
    sizes: &BTreeMap<Workload, usize>,
) -> Result<usize> {
    let mut most = 0;
    for (index, Eviction { at, workload, .. }) in evictions.iter().enumerate() {
        let within = evictions[index..]
            .iter()
            .take_while(|it| it.at <= *at + window);
        let count = within
            .clone()
            .map(|it| &it.node)
            .collect::<BTreeSet<_>>()
            .len();
        ensure!(
            count <= (nodes / 10).max(1),
            "{count} of {nodes} nodes evict from {at} on"
        );
        let (lost, size) = (
            within.filter(|it| it.workload == *workload).count(),
            sizes[workload],
        );
        ensure!(
            lost <= (size / 4).max(1),
            "{workload} loses {lost} of {size} pods from {at} on"
        );
        most = most.max(count);
    }
    Ok(most)
}
