//! The eviction budget, which limits how many nodes evict at once and how many pods one workload
//! loses.
//!
//! The budget is a fixed number of *slots* in a store that all nodes share. A node takes its slots
//! before it evicts, and they stay taken for a *window* of time. No controller takes part. A *move*
//! is an eviction whose purpose is that the pod runs elsewhere; moves have tighter limits.
//!
//! - `slot` has the rules by which one slot is taken, prolonged and waited for.
//! - `client` takes all the slots that an eviction needs, from any [`BudgetStore`]. The agent's
//!   store is made of Leases, and the simulators use an [`InMemoryBudget`].
//! - `reservation` is the Governor's side: when to ask the budget, and how long a [`Grant`] holds.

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
