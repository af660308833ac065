//! Capacity planning: what a machine leaves for pods, what it really costs, and how many are
//! needed.
//!
//! [`ReservationProfile`] answers `plimsoll plan allocatable`, and [`PlanInput`] answers
//! `plimsoll plan types`. Planning goes by requests and prices, not by usage. It never talks to a
//! cluster: the command line supplies the objects.
//!
//! An *offering* is one way to buy an instance type: on demand or spot, perhaps in one zone or
//! NodePool. A plan ranks offerings.

pub mod catalog;
mod caveats;
mod existing_node;
mod known_labels;
mod kubelet;
mod node_pool;
mod packing;
mod placement;
mod planner;
mod promised_capacity;
mod ranking;
mod reservation;
mod sizing;
#[cfg(test)]
mod tests;
mod workloads;

pub use caveats::Caveats;
pub(crate) use existing_node::ExistingNode;
pub use node_pool::NODE_POOL_KIND;
pub(crate) use packing::{PackingGroup, nodes_needed};
pub use planner::{Plan, PlanInput};
pub use ranking::{FleetCost, Hosting, RankBy, RankedOffering};
pub use reservation::{
    AllocatableBreakdown, DEFAULT_MAX_PODS, MachineSpec, ReservationProfile, ResourceBreakdown,
};
pub use workloads::AutoscaledReplicas;
