//! Takes the slots of the eviction budget that one eviction needs.
//!
//! An eviction needs up to three slots: one of the nodes', one of its workload's, and for a move
//! the workload's slot for moves. A slot is never given back. So all are found first, then the
//! eviction is tried as a dry run, and only then are they written.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::{
    grant::{Grant, WaitReason},
    search::{HeldSlot, MAX_PROBES, SlotAvailability, SlotSearch},
    slot::{BudgetLimits, SlotRequest, slot_count, slots_open_to_moves},
    store::{BudgetStore, ClusterReading, DryRunEvictor, DryRunResult, SlotWrite, WriteResult},
};
use crate::{
    decide::pressure::{eviction::EvictionOrder, victim::MoveLimit},
    model::Pod,
};

/// An index that no slot has.
const NO_SLOT: usize = usize::MAX;

/// A node's access to the eviction budget, in any store. Its methods may run concurrently.
pub struct BudgetClient {
    node: String,
    limits: BudgetLimits,
    /// The index of the nodes' slot that this node last found available, or is queued for. A search
    /// begins there.
    own_slot: AtomicUsize,
}

impl BudgetClient {
    pub fn new(node: &str, limits: BudgetLimits) -> Self {
        Self {
            node: node.into(),
            limits,
            own_slot: AtomicUsize::new(NO_SLOT),
        }
    }

    /// Takes the slots for the first of the order's candidates that may be evicted.
    pub async fn reserve<S: BudgetStore>(
        &self,
        order: &EvictionOrder,
        store: &mut S,
        evictor: &mut impl DryRunEvictor,
        rng: &mut Rng,
    ) -> Result<Grant, S::Error> {
        let cluster = store.read_cluster().await?;
        let request = self.request(cluster);
        let mut search = SlotSearch {
            store,
            rng,
            request,
        };

        let Some(slots) = self.node_slot_count(cluster) else {
            return self.reserve_pod(&mut search, order, None, evictor).await;
        };

        let is_move = order.cause.is_move();
        let open_slots = if is_move {
            slots_open_to_moves(slots)
        } else {
            slots
        };
        match self.find_node_slot(&mut search, open_slots).await? {
            SlotAvailability::Available(write) => {
                self.reserve_pod(&mut search, order, Some(write), evictor)
                    .await
            }
            SlotAvailability::Exhausted(held) => {
                if !is_move {
                    self.join_queue(&mut search, &held).await?;
                }
                let window = self.limits.window;
                let why = WaitReason::TooManyNodes { slots, window };
                Ok(Grant::wait(why, search.rng))
            }
        }
    }

    /// Counts an eviction that did not wait for the budget, so that it holds up those that follow.
    /// Where no slot is available, it prolongs one that is held.
    pub async fn count_eviction<S: BudgetStore>(
        &self,
        pod: &Pod,
        store: &mut S,
        rng: &mut Rng,
    ) -> Result<(), S::Error> {
        let cluster = store.read_cluster().await?;
        let request = self.request(cluster);
        let mut search = SlotSearch {
            store,
            rng,
            request,
        };

        if let Some(slots) = self.node_slot_count(cluster) {
            for _ in 0..MAX_PROBES {
                let availability = self.find_node_slot(&mut search, slots).await?;
                if take_or_prolong(&mut search, availability).await? == WriteResult::Written {
                    break;
                }
            }
        }

        if self.limits.limits_workload_of(pod) {
            for _ in 0..MAX_PROBES {
                let availability = search.for_pod(pod, self.limits.workload).await?;
                if take_or_prolong(&mut search, availability).await? == WriteResult::Written {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Chooses the candidate, and writes its slots together with the `node_slot`.
    async fn reserve_pod<S: BudgetStore>(
        &self,
        search: &mut SlotSearch<'_, S>,
        order: &EvictionOrder,
        node_slot: Option<SlotWrite>,
        evictor: &mut impl DryRunEvictor,
    ) -> Result<Grant, S::Error> {
        let mut first_over_share: Option<&Pod> = None;
        let mut first_moved_recently: Option<&Pod> = None;

        for candidate in &order.candidates {
            let pod = &*candidate.pod;

            // A pod that waits for its turn does not hand that turn to one that matters more.
            if first_over_share.is_some_and(|waiting| matters_more(pod, waiting)) {
                continue;
            }

            let mut writes = Vec::from_iter(node_slot.clone());
            if candidate.move_limit != MoveLimit::Exempt {
                let availability = search.for_move(&pod.workload).await?;
                let has_moved = matches!(availability, SlotAvailability::Exhausted(_));
                if has_moved && candidate.move_limit == MoveLimit::Enforced {
                    first_moved_recently.get_or_insert(pod);
                    continue;
                }
                writes.extend(write_that_takes_or_prolongs(search.request, availability));
            }
            if self.limits.limits_workload_of(pod) {
                let availability = search.for_pod(pod, self.limits.workload).await?;
                let SlotAvailability::Available(write) = availability else {
                    first_over_share.get_or_insert(pod);
                    continue;
                };
                writes.push(write);
            }

            // No slot is spent on a pod that cannot be evicted.
            match evictor.dry_run(candidate).await {
                DryRunResult::Allowed => {}
                DryRunResult::Denied => continue,
                DryRunResult::Inconclusive => return Ok(Grant::Nothing),
            }

            for write in writes {
                if search.store.write_slot(write).await? == WriteResult::Conflict {
                    return Ok(Grant::Nothing);
                }
            }
            return Ok(Grant::Go(pod.uid.clone()));
        }

        let why = match (first_over_share, first_moved_recently) {
            (Some(pod), _) => WaitReason::TooManyPods {
                workload: pod.workload.clone(),
                window: self.limits.window,
            },
            (None, Some(pod)) => WaitReason::MovedRecently(pod.workload.clone()),
            (None, None) => return Ok(Grant::Nothing),
        };
        Ok(Grant::wait(why, search.rng))
    }

    async fn find_node_slot<S: BudgetStore>(
        &self,
        search: &mut SlotSearch<'_, S>,
        slots: usize,
    ) -> Result<SlotAvailability, S::Error> {
        let availability = search.for_node(slots, self.own_slot.load(Relaxed)).await?;
        if let SlotAvailability::Available(write) = &availability {
            self.own_slot.store(write.id.index, Relaxed);
        }
        Ok(availability)
    }

    /// Becomes next in turn for one of the `held` slots, so that its holder cannot keep it for
    /// good.
    async fn join_queue<S: BudgetStore>(
        &self,
        search: &mut SlotSearch<'_, S>,
        held: &[HeldSlot],
    ) -> Result<(), S::Error> {
        let is_queued_for = |held: &HeldSlot| held.slot.next.as_ref() == Some(&self.node);
        if held.iter().any(is_queued_for) {
            return Ok(());
        }

        let request = search.request;
        let write = held.iter().find_map(|held| {
            let queued = request.queue(&held.slot)?;
            Some(held.replace_with(queued))
        });
        let Some(write) = write else {
            return Ok(());
        };

        let index = write.id.index;
        if search.store.write_slot(write).await? == WriteResult::Written {
            self.own_slot.store(index, Relaxed);
        }
        Ok(())
    }

    fn request(&self, cluster: ClusterReading) -> SlotRequest<'_> {
        SlotRequest {
            node: &self.node,
            now: cluster.now,
            window: self.limits.window,
        }
    }

    /// The number of slots in the nodes' pool. Returns `None` if there would be one for every node,
    /// since the pool then limits nothing.
    fn node_slot_count(&self, cluster: ClusterReading) -> Option<usize> {
        let slots = slot_count(self.limits.nodes, cluster.nodes);
        (slots < cluster.nodes).then_some(slots)
    }
}

/// Takes the slot that is available, or else prolongs the first that was found held.
async fn take_or_prolong<S: BudgetStore>(
    search: &mut SlotSearch<'_, S>,
    availability: SlotAvailability,
) -> Result<WriteResult, S::Error> {
    match write_that_takes_or_prolongs(search.request, availability) {
        Some(write) => search.store.write_slot(write).await,
        // A search reads at least one slot. Were none held, it would have to be repeated.
        None => Ok(WriteResult::Conflict),
    }
}

fn write_that_takes_or_prolongs(
    request: SlotRequest,
    availability: SlotAvailability,
) -> Option<SlotWrite> {
    match availability {
        SlotAvailability::Available(write) => Some(write),
        SlotAvailability::Exhausted(held) => {
            let first = held.first()?;
            Some(first.replace_with(request.prolong(&first.id.pool, &first.slot)))
        }
    }
}

fn matters_more(pod: &Pod, other: &Pod) -> bool {
    pod.qos > other.qos || pod.priority > other.priority
}
