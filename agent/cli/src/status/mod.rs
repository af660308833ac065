//! `plimsoll status`

mod pools;
mod row;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use self::{pools::Pool, row::Row};
use super::{
    nodes::{Fleet, Patience, Selection},
    output::{Output, table},
};
use plimsoll_cluster::Access;
use plimsoll_core::{
    model::{Bytes, Node, Resources},
    text::{abbreviate_list, pluralize},
};

/// How many silent nodes the text names at its end. Each has its row too.
const NAMED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// The label that names a node's pool [default: the first well-known one that it has]
    #[arg(long, value_name = "KEY")]
    pool_label: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// What observing policies would have done on all the nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    nodes: usize,
    longest_seconds: f64,
    mean_gain: Resources,
    evictions: u64,
    tainted_seconds: f64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let (deadline, client) = (options.patience.deadline(), options.access.connect().await?);
    let Fleet {
        nodes, mut reports, ..
    } = Fleet::read(&client, &options.selection, &options.access, deadline).await?;
    let silent: Vec<_> = reports
        .iter()
        .filter(|it| it.1.is_err())
        .map(|it| it.0.clone())
        .collect();
    let row = |node: Node| {
        let pool = node
            .pool_label(options.pool_label.as_deref())
            .map(|it| it.1.to_owned())
            .unwrap_or_default();
        Row::new(reports.remove(&node.name), node, pool)
    };
    let rows: Vec<_> = nodes.iter().filter_map(Node::from_api).map(row).collect();
    let (outcome, pools) = (Outcome::of(&rows), Pool::all(&rows));

    // The JSON keeps the order of the names.
    let mut by_need: Vec<_> = rows.iter().collect();
    by_need.sort_by_key(|row| row.need);
    let mut lines = table(Row::HEADER, by_need.into_iter().map(Row::cells));
    lines.push(String::new());
    lines.extend(table(Pool::HEADER, pools.iter().map(Pool::cells)));
    let gained: Resources = rows.iter().map(|row| row.published - row.real).sum();
    lines.extend([
        String::new(),
        format!("Amplification adds {}.", in_words(gained)),
    ]);
    lines.extend(outcome.as_ref().map(Outcome::line));
    if !silent.is_empty() {
        let (count, names) = (
            pluralize(silent.len(), "node"),
            abbreviate_list(&silent, NAMED),
        );
        lines.push(format!(
            "No answer from {count}: {names}. See `plimsoll doctor`, or raise --timeout."
        ));
    }
    let all = json!({"nodes": rows, "pools": pools, "silent": silent, "gained": gained, "trial": outcome});
    options.output.print(&all, &lines)
}

impl Outcome {
    fn of(rows: &[Row]) -> Option<Self> {
        let totals = || rows.iter().filter_map(|row| row.observed);
        Some(Self {
            nodes: totals().count(),
            longest_seconds: totals().map(|it| it.seconds).reduce(f64::max)?,
            mean_gain: totals().map(|it| it.mean_gain()).sum(),
            evictions: totals().map(|it| it.evictions).sum(),
            tainted_seconds: totals().map(|it| it.tainted_seconds).sum(),
        })
    }

    fn line(&self) -> String {
        format!(
            "Observed on {} for up to {:.1} hours, the policies would have added {} on average, \
             evicted {}, and tainted nodes for {:.0} minutes in all.",
            pluralize(self.nodes, "node"),
            self.longest_seconds / 3600.0,
            in_words(self.mean_gain),
            pluralize(self.evictions as usize, "pod"),
            self.tainted_seconds / 60.0
        )
    }
}

fn in_words(Resources { cpu, memory }: Resources) -> String {
    format!("{:.1} cores and {:.1} GiB", cpu.cores(), Bytes::gib(memory))
}
