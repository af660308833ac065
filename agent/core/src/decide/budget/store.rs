//! What the eviction budget needs from the cluster, as traits.
//!
//! The agent implements them with requests to the API server, and the simulators in memory.

use jiff::Timestamp;

use super::slot::{BudgetSlot, SlotId};
use crate::{decide::pressure::victim::Candidate, model::Pod};

/// The place where all nodes keep the budget's slots, and which counts what they are a share of.
pub trait BudgetStore {
    type Error;

    fn read_cluster(&mut self) -> impl Future<Output = Result<ClusterReading, Self::Error>>;

    /// Counts the pods of this pod's workload. The count may be too low, but never too high.
    fn count_replicas(&mut self, pod: &Pod) -> impl Future<Output = Result<usize, Self::Error>>;

    /// Reads a slot. The result may be out of date, and a write that relies on it then fails.
    fn read_slot(&mut self, id: &SlotId) -> impl Future<Output = Result<StoredSlot, Self::Error>>;

    /// Writes a slot, unless its version has changed since it was read.
    fn write_slot(
        &mut self,
        write: SlotWrite,
    ) -> impl Future<Output = Result<WriteResult, Self::Error>>;
}

/// The store's clock, and the size of the cluster.
#[derive(Clone, Copy, Debug)]
pub struct ClusterReading {
    pub now: Timestamp,
    /// The number of nodes that have an agent.
    pub nodes: usize,
}

/// What a [`BudgetStore`] holds at a slot's address.
#[derive(Clone, Debug, Default)]
pub struct StoredSlot {
    /// The version of the stored object, if there is one.
    pub version: Option<String>,
    /// The slot's contents. An object that is damaged has none.
    pub slot: Option<BudgetSlot>,
}

/// A conditional write of one slot.
#[derive(Clone, Debug)]
pub struct SlotWrite {
    pub id: SlotId,
    /// The version that the write replaces, or `None` if it creates the object.
    pub replaces_version: Option<String>,
    pub slot: BudgetSlot,
}

/// The result of a [`SlotWrite`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteResult {
    Written,
    /// Someone else has written or deleted the slot since it was read.
    Conflict,
}

/// Finds out whether a pod could be evicted, without evicting it.
pub trait DryRunEvictor {
    fn dry_run(&mut self, candidate: &Candidate) -> impl Future<Output = DryRunResult>;
}

/// What a dry run says of a pod's eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRunResult {
    Allowed,
    /// A disruption budget or a webhook protects this pod, so the next candidate is worth a try.
    Denied,
    /// The pod has gone or the API server does not answer, so no further candidate is tried.
    Inconclusive,
}
