//! A pool's row in `plimsoll status`: the sums over its nodes, and the spread of their load.

use std::collections::BTreeMap;

use plimsoll_core::model::{PerResource, Resource, Resources, Taint};
use plimsoll_offline::assess::NodePrices;
use serde::Serialize;

use super::{
    row::{NO_VALUE, NodeRow, Urgency},
    saving::PoolSaving,
};
use crate::output::wrapped;

const PARAGRAPH_INDENT: usize = 2;

/// The summary of one pool of nodes.
#[derive(Serialize)]
pub(super) struct PoolRow {
    /// The pool's name, which is empty for the nodes that are in none.
    pub(super) name: String,
    nodes: usize,
    /// The number of nodes that are broken or under pressure.
    attention: usize,
    /// The number of nodes with the busy taint.
    busy: usize,
    /// The number of nodes where an eviction waits for the budget.
    waiting: usize,
    real: Resources,
    published: Resources,
    load: PerResource<Option<LoadSpread>>,
    #[serde(flatten)]
    pub(super) saving: PoolSaving,
}

impl PoolRow {
    pub(super) const HEADER: &str = "POOL NODES ATTENTION BUSY WAITING CPU CPU-AMPLIFIED GIB \
                                     GIB-AMPLIFIED CPU%(MIN/MEDIAN/MAX) MEMORY%";

    /// Returns a row for each pool that the nodes are in, in the order of the pools' names.
    pub(super) fn group(nodes: &[NodeRow], prices: Option<&NodePrices>) -> Vec<Self> {
        let mut nodes_by_pool: BTreeMap<&str, Vec<&NodeRow>> = BTreeMap::new();
        for node in nodes {
            nodes_by_pool.entry(&node.pool).or_default().push(node);
        }

        nodes_by_pool
            .into_iter()
            .map(|(name, members)| Self::new(name, &members, prices))
            .collect()
    }

    fn new(name: &str, nodes: &[&NodeRow], prices: Option<&NodePrices>) -> Self {
        let count =
            |predicate: fn(&NodeRow) -> bool| nodes.iter().filter(|node| predicate(node)).count();

        Self {
            name: name.into(),
            nodes: nodes.len(),
            attention: count(|node| node.urgency <= Urgency::UnderPressure),
            busy: count(|node| node.taints.contains(&Taint::Busy)),
            waiting: count(|node| node.waiting.is_some()),
            real: nodes.iter().map(|node| node.real).sum(),
            published: nodes.iter().map(|node| node.published).sum(),
            load: PerResource::from_fn(|resource| LoadSpread::of(nodes, resource)),
            saving: PoolSaving::new(nodes, prices),
        }
    }

    fn name_cell(&self) -> &str {
        if self.name.is_empty() {
            NO_VALUE
        } else {
            &self.name
        }
    }

    pub(super) fn saving_cells(&self) -> Vec<String> {
        self.saving.cells(self.name_cell(), self.nodes)
    }

    /// Says in a paragraph what the pool has saved, and what to do next.
    pub(super) fn saving_lines(&self) -> Vec<String> {
        let sentences = self.saving.sentences();
        if sentences.is_empty() {
            return Vec::new();
        }

        let title = if self.name.is_empty() {
            "Nodes in no named pool".into()
        } else {
            format!("Pool {}", self.name)
        };
        wrapped(
            &format!("{title}: {}", sentences.join(" ")),
            PARAGRAPH_INDENT,
        )
    }

    pub(super) fn cells(&self) -> Vec<String> {
        let load_cell = |resource: Resource| match &self.load[resource] {
            Some(spread) => spread.cell(),
            None => NO_VALUE.into(),
        };

        vec![
            self.name_cell().into(),
            self.nodes.to_string(),
            self.attention.to_string(),
            self.busy.to_string(),
            self.waiting.to_string(),
            format!("{:.1}", self.real.cpu.cores()),
            format!("{:.1}", self.published.cpu.cores()),
            format!("{:.1}", self.real.memory.gib()),
            format!("{:.1}", self.published.memory.gib()),
            load_cell(Resource::Cpu),
            load_cell(Resource::Memory),
        ]
    }
}

/// The range of the nodes' loads, each as a share of that node's real size.
#[derive(Serialize)]
struct LoadSpread {
    #[serde(rename = "least")]
    min: f64,
    median: f64,
    #[serde(rename = "most")]
    max: f64,
}

impl LoadSpread {
    /// Returns `None` if no node's load is known.
    fn of(nodes: &[&NodeRow], resource: Resource) -> Option<Self> {
        let mut loads: Vec<f64> = nodes
            .iter()
            .filter_map(|node| node.load[resource])
            .collect();
        loads.sort_by(f64::total_cmp);

        Some(Self {
            min: *loads.first()?,
            median: loads[loads.len() / 2],
            max: *loads.last()?,
        })
    }

    fn cell(&self) -> String {
        let shares = [self.min, self.median, self.max];
        let percentages = shares.map(|share| format!("{:.0}", 100.0 * share));
        percentages.join("/")
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::{
        model::{Millicores, Node},
        report::AgentReport,
    };

    use super::*;
    use crate::fleet::ReportFailure;

    fn two_core_node(answer: Result<AgentReport, ReportFailure>) -> NodeRow {
        let mut node = Node::default();
        node.real.allocatable.cpu = Millicores(2000);
        NodeRow::new(node, "web".into(), Some(answer))
    }

    fn node_using(online_cpu: Millicores) -> NodeRow {
        let mut report = AgentReport::default();
        report.status.usage.online_cpu = Some(online_cpu);
        report.status.usage.best_effort_cpu = Some(Millicores(0));
        two_core_node(Ok(report))
    }

    #[test]
    fn a_pool_shows_the_spread_of_the_nodes_that_answer() {
        let unreachable = two_core_node(Err(anyhow::anyhow!("refused").into()));
        let nodes = [
            node_using(Millicores(1800)),
            unreachable,
            node_using(Millicores(200)),
            node_using(Millicores(600)),
        ];

        let pools = PoolRow::group(&nodes, None);

        assert_eq!(nodes[0].urgency, Urgency::Normal);
        assert_eq!(nodes[1].urgency, Urgency::Broken);
        assert_eq!(
            pools[0].cells().join(" "),
            "web 4 1 0 0 8.0 0.0 0.0 0.0 10/30/90 -"
        );
    }
}
