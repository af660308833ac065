//! Searches a pool of the eviction budget for a slot that this node may take.
//!
//! A search reads only a few slots, so that asking costs the same in a cluster of any size. With
//! nearly all slots taken it may therefore miss a free one.

use fastrand::Rng;

use super::{
    slot::{BudgetSlot, SlotId, SlotPool, SlotRequest, slot_count},
    store::{BudgetStore, SlotWrite},
};
use crate::model::{Pod, Share, Workload};

/// The most slots of one pool that a search reads.
pub(super) const MAX_PROBES: usize = 4;

/// The result of a search in one pool.
pub(super) enum SlotAvailability {
    /// This write would take a slot.
    Available(SlotWrite),
    /// None of these slots may be taken.
    Exhausted(Vec<HeldSlot>),
}

/// A slot that this node may not take, as it was read.
pub(super) struct HeldSlot {
    pub(super) id: SlotId,
    version: Option<String>,
    pub(super) slot: BudgetSlot,
}

impl HeldSlot {
    pub(super) fn replace_with(&self, slot: BudgetSlot) -> SlotWrite {
        SlotWrite {
            id: self.id.clone(),
            replaces_version: self.version.clone(),
            slot,
        }
    }
}

/// Searches a store on behalf of one request. It only reads.
pub(super) struct SlotSearch<'a, S> {
    pub(super) store: &'a mut S,
    pub(super) rng: &'a mut Rng,
    pub(super) request: SlotRequest<'a>,
}

impl<S: BudgetStore> SlotSearch<'_, S> {
    /// Searches the first `slots` of the nodes' pool. It begins with the `preferred` one, if that
    /// is among them.
    pub(super) async fn for_node(
        &mut self,
        slots: usize,
        preferred: usize,
    ) -> Result<SlotAvailability, S::Error> {
        let first = if preferred < slots {
            preferred
        } else {
            self.rng.usize(..slots)
        };

        let mut indices = vec![first];
        indices.extend(self.further_probes(first, slots));
        self.probe(&SlotPool::Nodes, &indices).await
    }

    /// Searches the pool of the pod's workload, which has a slot for this `share` of its replicas.
    pub(super) async fn for_pod(
        &mut self,
        pod: &Pod,
        share: Share,
    ) -> Result<SlotAvailability, S::Error> {
        let pool = SlotPool::Pods(pod.workload.clone());

        // Every workload has the first slot, so the replicas of most need not be counted.
        let first = self.probe(&pool, &[0]).await?;
        if let SlotAvailability::Available(_) = first {
            return Ok(first);
        }

        let replicas = self.store.count_replicas(pod).await?;
        let indices = self.further_probes(0, slot_count(share, replicas));
        match self.probe(&pool, &indices).await? {
            SlotAvailability::Available(write) => Ok(SlotAvailability::Available(write)),
            SlotAvailability::Exhausted(_) => Ok(first),
        }
    }

    pub(super) async fn for_move(
        &mut self,
        workload: &Workload,
    ) -> Result<SlotAvailability, S::Error> {
        let id = SlotId::for_moves(workload);
        self.probe(&id.pool, &[id.index]).await
    }

    /// Chooses the slots to read after the `first`: a few consecutive ones from a random start.
    fn further_probes(&mut self, first: usize, slots: usize) -> Vec<usize> {
        let start = self.rng.usize(..slots);
        (start..slots)
            .chain(0..start)
            .filter(|index| *index != first)
            .take(MAX_PROBES - 1)
            .collect()
    }

    /// Reads these slots in turn, until one is available.
    async fn probe(
        &mut self,
        pool: &SlotPool,
        indices: &[usize],
    ) -> Result<SlotAvailability, S::Error> {
        let mut held = Vec::new();
        for &index in indices {
            let id = SlotId {
                pool: pool.clone(),
                index,
            };
            let stored = self.store.read_slot(&id).await?;

            if let Some(slot) = self.request.take(pool, stored.slot.as_ref()) {
                return Ok(SlotAvailability::Available(SlotWrite {
                    id,
                    replaces_version: stored.version,
                    slot,
                }));
            }
            if let Some(slot) = stored.slot {
                let version = stored.version;
                held.push(HeldSlot { id, version, slot });
            }
        }
        Ok(SlotAvailability::Exhausted(held))
    }
}
