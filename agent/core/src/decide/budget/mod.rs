//! The eviction budget, which limits how many nodes evict at once and how many pods one workload
//! loses.
//!
//! Each limit is a *pool* of *slots* in a store that all nodes share. The cluster has one pool,
//! with slots for a share of its nodes, and each workload has one, with slots for a share of its
//! pods. Before it evicts, a node takes a slot in both, and they stay taken for a *window* of time.
//! No controller takes part. A *move* is an eviction whose purpose is that the pod runs elsewhere;
//! moves have tighter limits.
//!
//! PodDisruptionBudgets apply as well. A dry run of the eviction asks them first, so that no slot is
//! spent on a pod that cannot go.
//!
//! - `slot` has the rules by which one slot is taken, prolonged and waited for.
//! - `search` finds a free slot in a pool.
//! - `client` takes all the slots that an eviction needs, from any [`BudgetStore`]. The agent's
//!   store is made of Leases, and the simulators use an [`InMemoryBudget`].
//! - `reservation` is the side of the node's decision loop, the Governor: when to ask the budget,
//!   and how long a [`Grant`] holds.

mod client;
mod grant;
mod in_memory;
mod reservation;
mod search;
mod slot;
mod store;

pub(crate) use self::reservation::{ReservationState, ReservationStep};
pub use self::{
    client::BudgetClient,
    grant::{Grant, WaitReason},
    in_memory::{InMemoryBudget, ModelledCluster},
    reservation::Waiting,
    slot::{
        BudgetLimits, BudgetSlot, EVICTION_MARGIN, SlotId, SlotPool, SlotRequest, slot_count,
        slots_open_to_moves,
    },
    store::{
        BudgetStore, ClusterReading, DryRunEvictor, DryRunResult, SlotWrite, StoredSlot,
        WriteResult,
    },
};
