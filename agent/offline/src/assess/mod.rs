//! Estimates how many nodes each pool would need under Plimsoll, for `plimsoll assess`.
//!
//! A pool's past load is replayed on fewer and fewer nodes, through the agent's own formulas and a
//! model of the scheduler. Time moves in *steps* of five minutes. This module does no I/O: the
//! command brings the Kubernetes objects and the usage history.
//!
//! 1. `inventory` builds a [`PoolHistory`] for each pool of a cluster, and `trace_pool` builds one
//!    from a trace file.
//! 2. `model` works out once what all trials share.
//! 3. `search` looks for the fewest nodes. Each `trial` replays part of the history under one of
//!    the `policies`.
//! 4. `assessor` turns the results and their `findings` into an [`Assessment`], which `wording`
//!    puts into sentences and [`page`] into HTML.

mod assessment;
mod assessor;
mod autoscaled;
pub mod example;
mod findings;
mod history;
mod inventory;
mod model;
pub mod page;
mod policies;
mod prices;
mod search;
#[cfg(test)]
mod tests;
mod trace_pool;
mod trial;
mod wording;

pub use assessment::{Assessment, IdleWorkload, PoolAssessment};
pub use assessor::Assessor;
pub use history::PoolHistory;
pub use inventory::{ClusterInventory, InventoryOptions, RecordedPod, RecordedUsage};
pub use model::SmtYield;
pub use prices::{MissingPrice, NodePrices};
pub use wording::SummaryItem;
