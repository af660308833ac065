//! What overcommit saves in one pool: the nodes that its pods' requests would otherwise need.
//!
//! Only a node that is gone is a saving. One that is cordoned or empty is still paid for.

use plimsoll_core::{
    decide::RequestTotals,
    model::{Autoscaler, Resource, Resources},
    text::{abbreviate_list, pluralize},
};
use plimsoll_offline::assess::NodePrices;
use serde::Serialize;

use super::{
    removal::RemovalAdvice,
    row::{NO_VALUE, NodeRow},
};

const MAX_LISTED_NODES: usize = 10;

/// The requests, the use and the saving of one pool.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolSaving {
    /// The requests and the use of the pods on the nodes whose agent has answered.
    requested: Option<Resources>,
    used: Option<Resources>,
    /// The fewest nodes of the pool's mean size that hold those requests at their real size.
    nodes_without_overcommit: Option<usize>,
    nodes_saved: usize,
    /// The saved nodes at the pool's mean price. It needs a price list.
    monthly_saving: Option<f64>,
    /// The nodes that are cordoned, or have no pods but those that every node has.
    unused_nodes: Vec<String>,
    autoscaler: Option<Autoscaler>,
    /// The nodes that can go now. It is given for a pool that is amplified and has no autoscaler.
    pub(super) removable: Option<RemovalAdvice>,
    #[serde(skip)]
    is_amplified: bool,
    /// The mean cost a month of one node, or why it is unknown.
    #[serde(skip)]
    node_price: Option<Result<f64, String>>,
}

impl PoolSaving {
    pub(super) const HEADER: &str = "POOL CORES-REQUESTED CORES-USED GIB-REQUESTED GIB-USED NODES \
                                     WITHOUT-OVERCOMMIT SAVED A-MONTH";

    pub(super) fn new(nodes: &[&NodeRow], prices: Option<&NodePrices>) -> Self {
        let without_overcommit = nodes_without_overcommit(nodes);
        let nodes_saved = without_overcommit.unwrap_or(0).saturating_sub(nodes.len());

        let node_price = prices.map(|prices| mean_price(nodes, prices));
        let monthly_saving = match &node_price {
            Some(Ok(price)) => Some(price * nodes_saved as f64),
            Some(Err(_)) | None => None,
        };

        let requests = nodes.iter().filter_map(|node| node.requests);
        let usage = nodes.iter().filter_map(|node| node.used());
        let unused_nodes = nodes.iter().filter(|node| node.is_unused());
        let mut rules = nodes.iter().filter_map(|node| node.amplification.as_ref());

        Self {
            requested: requests.map(RequestTotals::all).reduce(|a, b| a + b),
            used: usage.reduce(|a, b| a + b),
            nodes_without_overcommit: without_overcommit,
            nodes_saved,
            monthly_saving,
            unused_nodes: unused_nodes.map(|node| node.name.clone()).collect(),
            is_amplified: rules.clone().next().is_some(),
            autoscaler: rules.find_map(|rule| rule.autoscaler),
            removable: None,
            node_price,
        }
    }

    /// Whether it is the operator who has to remove the nodes that overcommit frees.
    pub(super) fn needs_removal_advice(&self) -> bool {
        self.is_amplified && self.autoscaler.is_none()
    }

    pub(super) fn cells(&self, pool: &str, nodes: usize) -> Vec<String> {
        let or_no_value = |cell: Option<String>| cell.unwrap_or_else(|| NO_VALUE.into());
        let cores = |amount: Resources| format!("{:.1}", amount.cpu.cores());
        let gib = |amount: Resources| format!("{:.1}", amount.memory.gib());

        vec![
            pool.into(),
            or_no_value(self.requested.map(cores)),
            or_no_value(self.used.map(cores)),
            or_no_value(self.requested.map(gib)),
            or_no_value(self.used.map(gib)),
            nodes.to_string(),
            or_no_value(self.nodes_without_overcommit.map(|count| count.to_string())),
            self.nodes_saved.to_string(),
            or_no_value(self.monthly_saving.map(|money| format!("{money:.0}"))),
        ]
    }

    /// Says what has been saved, and what to do next. A pool that no policy amplifies gets nothing.
    pub(super) fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.is_amplified && self.nodes_saved == 0 {
            return sentences;
        }

        sentences.push(if self.nodes_saved == 0 {
            "Overcommit has saved no node yet.".into()
        } else {
            let saved = pluralize(self.nodes_saved, "node");
            format!("Overcommit saves {saved}{}.", self.worth(self.nodes_saved))
        });

        if !self.unused_nodes.is_empty() {
            let names = abbreviate_list(&self.unused_nodes, MAX_LISTED_NODES);
            sentences.push(format!(
                "Empty or cordoned, and not a saving until removed: {names}."
            ));
        }
        if let Some(autoscaler) = self.autoscaler {
            sentences.push(format!(
                "{autoscaler} removes the nodes that are freed, and `plimsoll doctor` names what \
                 holds it back."
            ));
        }
        if let Some(advice) = &self.removable {
            sentences.extend(advice.sentences(&self.worth(advice.nodes.len())));
        }
        if let Some(Err(why)) = &self.node_price {
            sentences.push(format!("There is no price, since {why}."));
        }
        sentences
    }

    /// Words the cost of this many nodes, to follow their number. It is empty without a price.
    fn worth(&self, nodes: usize) -> String {
        match &self.node_price {
            Some(Ok(price)) => format!(", or {:.0} a month", price * nodes as f64),
            Some(Err(_)) | None => String::new(),
        }
    }
}

/// Counts the nodes that the pool's requests would fill if nothing were wasted, so the true number is
/// at least this. A node whose agent has not answered counts as needed either way.
fn nodes_without_overcommit(nodes: &[&NodeRow]) -> Option<usize> {
    let mut known = 0;
    let mut requested = Resources::default();
    let mut space = Resources::default();
    for node in nodes {
        if let Some(requests) = node.requests {
            known += 1;
            requested = requested + requests.workloads;
            space = space + (node.real - requests.per_node);
        }
    }
    if known == 0 {
        return None;
    }

    let needed_for = |resource| {
        let space_of_one = space.get(resource).max(1.0) / known as f64;
        // The allowance keeps an error in the last digit from adding a whole node.
        (requested.get(resource) / space_of_one - 1e-9).ceil() as usize
    };
    let needed = needed_for(Resource::Cpu).max(needed_for(Resource::Memory));
    Some(needed.saturating_add(nodes.len() - known))
}

fn mean_price(nodes: &[&NodeRow], prices: &NodePrices) -> Result<f64, String> {
    let labelled = nodes.iter().map(|node| (node.name.as_str(), &node.labels));
    let costs = prices
        .monthly_costs(labelled)
        .map_err(|missing| missing.to_string())?;
    Ok(costs.iter().sum::<f64>() / costs.len().max(1) as f64)
}

#[cfg(test)]
mod tests {
    use plimsoll_core::{
        model::{Millicores, Node},
        report::AgentReport,
    };

    use super::*;

    fn cores(millicores: u64) -> Resources {
        Resources {
            cpu: Millicores(millicores),
            ..Resources::default()
        }
    }

    /// A node of 4 cores, of which DaemonSets request one. `None` is for a node with no agent.
    fn node(name: &str, workload_millicores: Option<u64>) -> NodeRow {
        let mut node = Node {
            name: name.into(),
            ..Node::default()
        };
        node.real.allocatable = cores(4000);

        let answer = workload_millicores.map(|millicores| {
            let mut report = AgentReport::default();
            report.status.requests = Some(RequestTotals {
                workloads: cores(millicores),
                per_node: cores(1000),
                workload_pods: usize::from(millicores > 0),
            });
            Ok(report)
        });
        NodeRow::new(node, "web".into(), answer)
    }

    fn saving_of(nodes: &[NodeRow]) -> PoolSaving {
        PoolSaving::new(&Vec::from_iter(nodes), None)
    }

    #[test]
    fn an_empty_node_is_no_saving_until_it_is_gone() {
        let nodes = [
            node("a", Some(4500)),
            node("b", Some(4500)),
            node("c", Some(0)),
        ];

        let before = saving_of(&nodes);
        assert_eq!(before.nodes_without_overcommit, Some(3));
        assert_eq!(before.nodes_saved, 0);
        assert_eq!(before.unused_nodes, ["c"]);

        let after = saving_of(&nodes[..2]);
        assert_eq!(after.nodes_saved, 1);
        assert_eq!(after.sentences(), ["Overcommit saves 1 node."]);
    }

    #[test]
    fn a_node_that_does_not_answer_adds_nothing_to_the_saving_and_takes_nothing_from_it() {
        let saving = saving_of(&[node("a", Some(6000)), node("b", None)]);

        assert_eq!(saving.nodes_without_overcommit, Some(3));
        assert_eq!(saving.nodes_saved, 1);
        assert!(saving.unused_nodes.is_empty());
    }
}
