//! Each pool's sums, and the spread of its load.

use std::collections::BTreeMap;

use serde::Serialize;

use super::row::{Need, Row};
use plimsoll_core::model::{PerResource, Resource, Resources, Taint};

#[derive(Serialize)]
pub(super) struct Pool {
    /// Empty for the nodes that have none.
    name: String,
    nodes: usize,
    /// The nodes that are broken or under pressure.
    attention: usize,
    busy: usize,
    waiting: usize,
    real: Resources,
    published: Resources,
    load: PerResource<Option<Spread>>,
}

/// In shares of each node's real size.
#[derive(Serialize)]
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

impl Pool {
    pub(super) const HEADER: &str = "POOL NODES ATTENTION BUSY WAITING CORES AMPLIFIED GIB AMPLIFIED CPU%(MIN/MEDIAN/MAX) MEMORY%";

    pub(super) fn all(rows: &[Row]) -> Vec<Self> {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        rows.iter()
            .for_each(|row| pools.entry(&row.pool).or_default().push(row));
        pools
            .into_iter()
            .map(|(name, rows)| Self::of(name, &rows))
            .collect()
    }

    fn of(name: &str, rows: &[&Row]) -> Self {
        let count = |holds: fn(&Row) -> bool| rows.iter().filter(|row| holds(row)).count();
        let spread = |each| {
            let mut loads: Vec<_> = rows.iter().filter_map(|row| row.load[each]).collect();
            loads.sort_by(f64::total_cmp);
            Some(Spread {
                least: *loads.first()?,
                median: loads[loads.len() / 2],
                most: *loads.last()?,
            })
        };
        Self {
            name: name.into(),
            nodes: rows.len(),
            attention: count(|row| row.need <= Need::Pressed),
            busy: count(|row| row.taints.contains(&Taint::Busy)),
            waiting: count(|row| row.waiting.is_some()),
            real: rows.iter().map(|row| row.real).sum(),
            published: rows.iter().map(|row| row.published).sum(),
            load: PerResource::from_fn(spread),
        }
    }

    pub(super) fn cells(&self) -> Vec<String> {
        let (real, published) = (self.real, self.published);
        let sizes = [
            real.cpu.cores(),
            published.cpu.cores(),
            real.memory.gib(),
            published.memory.gib(),
        ];
        let spread = |each| match &self.load[each] {
            Some(it) => [it.least, it.median, it.most]
                .map(|it| format!("{:.0}", 100.0 * it))
                .join("/"),
            None => "-".into(),
        };
        let mut cells = vec![if self.name.is_empty() {
            "-".into()
        } else {
            self.name.clone()
        }];
        cells
            .extend([self.nodes, self.attention, self.busy, self.waiting].map(|it| it.to_string()));
        cells.extend(sizes.map(|size| format!("{size:.1}")));
        cells.extend(Resource::ALL.map(spread));
        cells
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_core::{
        model::{Millicores, Node, NodeSize},
        report::AgentReport,
    };

    #[test]
    fn a_pool_shows_the_spread_of_the_nodes_that_answer() {
        let row = |used: Option<u64>| {
            let allocatable = Resources {
                cpu: Millicores(2000),
                ..Resources::default()
            };
            let node = Node {
                real: NodeSize {
                    allocatable,
                    ..NodeSize::default()
                },
                ..Node::default()
            };
            let mut report = AgentReport::default();
            report.status.usage.online_cpu = used.map(Millicores);
            report.status.usage.best_effort_cpu = Some(Millicores(0));
            Row::new(
                Some(
                    used.map(|_| report)
                        .ok_or_else(crate::nodes::AskFailure::default),
                ),
                node,
                "web".into(),
            )
        };
        let rows = [Some(1800), None, Some(200), Some(600)].map(row);
        assert_eq!(
            rows.each_ref().map(|it| it.need)[..2],
            [Need::None, Need::Broken]
        );
        assert_eq!(
            Pool::all(&rows)[0].cells().join(" "),
            "web 4 1 0 0 8.0 0.0 0.0 0.0 10/30/90 -"
        );
    }
}
