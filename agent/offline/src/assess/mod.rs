//! Estimates how many nodes each pool would need under Plimsoll, for `plimsoll assess`.
//!
//! A pool's past load is replayed on fewer and fewer nodes, through the agent's own decision code
//! and a model of the scheduler. Time moves in *steps* of five minutes. This module does no I/O:
//! the command brings the Kubernetes objects and the usage history.
//!
//! 1. `inventory` builds a [`PoolHistory`] for each pool of a cluster, and `trace_pool` builds one
//!    from a trace file.
//! 2. `search` looks for the fewest nodes. Each `trial` replays part of the history on a given
//!    number of nodes, under one of the `policies`.
//! 3. `assessor` turns the results into an [`Assessment`], which `wording` puts into sentences and
//!    [`page`] into HTML.

mod assessment;
mod assessor;
mod inventory;
mod loads;
pub mod page;
mod policies;
mod pool;
mod prices;
mod search;
#[cfg(test)]
mod tests;
mod trace_pool;
mod trial;
mod wording;

pub use assessment::{Assessment, IdleWorkload, PoolAssessment};
pub use assessor::Assessor;
pub use inventory::{ClusterInventory, InventoryOptions, TimelinesByPod};
pub use pool::PoolHistory;
pub use prices::{MissingPrice, NodePrices};
pub use wording::SummaryItem;
