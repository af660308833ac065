//! The eviction budget of a simulated cluster.
//!
//! Each node has the agent's own [`BudgetClient`], but the slots are kept in a map and every call
//! returns at once. No two calls overlap, so no write ever meets a conflict.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    pin::pin,
    task::{Context, Poll, Waker},
};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    client::BudgetClient,
    grant::{Grant, WaitReason},
    slot::{BudgetLimits, BudgetSlot, SlotId},
    store::{
        BudgetStore, ClusterReading, DryRunEvictor, DryRunResult, SlotWrite, StoredSlot,
        WriteResult,
    },
};
use crate::{
    decide::pressure::{eviction::EvictionOrder, victim::Candidate},
    model::{Pod, Workload},
};

/// What the budget needs to know of a simulated cluster at one moment.
#[derive(Clone, Copy)]
pub struct ModelledCluster<'a> {
    pub now: Timestamp,
    /// The number of nodes that have an agent.
    pub nodes: usize,
    /// Returns the number of a workload's pods.
    pub replicas: &'a dyn Fn(&Workload) -> usize,
}

/// The budget that all nodes of a simulated cluster share. The same seed and the same calls give
/// the same answers.
pub struct InMemoryBudget {
    limits: BudgetLimits,
    rng: Rng,
    slots: BTreeMap<SlotId, BudgetSlot>,
    clients_by_node: BTreeMap<String, BudgetClient>,
}

impl InMemoryBudget {
    pub fn new(limits: BudgetLimits, seed: u64) -> Self {
        Self {
            limits,
            rng: Rng::with_seed(seed),
            slots: BTreeMap::new(),
            clients_by_node: BTreeMap::new(),
        }
    }

    /// Runs [`BudgetClient::reserve`] for a node. `dry_run` says whether a pod could be evicted.
    pub fn reserve(
        &mut self,
        node: &str,
        order: &EvictionOrder,
        cluster: ModelledCluster<'_>,
        dry_run: impl FnMut(&Pod) -> DryRunResult,
    ) -> Grant {
        let client = client_of(&mut self.clients_by_node, node, self.limits);
        let slots = &mut self.slots;
        let mut store = InMemoryStore { slots, cluster };
        let mut evictor = ModelledEvictor(dry_run);

        run_to_completion(client.reserve(order, &mut store, &mut evictor, &mut self.rng))
    }

    /// Runs [`BudgetClient::count_eviction`] for a node.
    pub fn count_eviction(&mut self, node: &str, pod: &Pod, cluster: ModelledCluster<'_>) {
        let client = client_of(&mut self.clients_by_node, node, self.limits);
        let slots = &mut self.slots;
        let mut store = InMemoryStore { slots, cluster };

        run_to_completion(client.count_eviction(pod, &mut store, &mut self.rng));
    }

    /// The answer for a node that cannot reach the budget's store.
    pub fn unavailable(&mut self, error: &str) -> Grant {
        Grant::wait(WaitReason::Unavailable(error.into()), &mut self.rng)
    }

    /// Whether the workload's last move still keeps it from moving again.
    pub fn has_moved(&self, workload: &Workload, now: Timestamp) -> bool {
        let slot = self.slots.get(&SlotId::for_moves(workload));
        slot.is_some_and(|slot| now < slot.until)
    }

    /// Every slot that has ever been taken, with its latest contents.
    pub fn slots(&self) -> &BTreeMap<SlotId, BudgetSlot> {
        &self.slots
    }
}

fn client_of<'a>(
    clients_by_node: &'a mut BTreeMap<String, BudgetClient>,
    node: &str,
    limits: BudgetLimits,
) -> &'a BudgetClient {
    clients_by_node
        .entry(node.into())
        .or_insert_with(|| BudgetClient::new(node, limits))
}

/// Runs a future that awaits nothing but this module's store and evictor. They are always ready, so
/// the first poll completes it.
fn run_to_completion<T>(future: impl Future<Output = Result<T, Infallible>>) -> T {
    let mut future = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    loop {
        if let Poll::Ready(Ok(value)) = future.as_mut().poll(&mut context) {
            return value;
        }
    }
}

struct InMemoryStore<'a, 'cluster> {
    slots: &'a mut BTreeMap<SlotId, BudgetSlot>,
    cluster: ModelledCluster<'cluster>,
}

impl BudgetStore for InMemoryStore<'_, '_> {
    type Error = Infallible;

    async fn read_cluster(&mut self) -> Result<ClusterReading, Infallible> {
        Ok(ClusterReading {
            now: self.cluster.now,
            nodes: self.cluster.nodes,
        })
    }

    async fn count_replicas(&mut self, pod: &Pod) -> Result<usize, Infallible> {
        Ok((self.cluster.replicas)(&pod.workload))
    }

    async fn read_slot(&mut self, id: &SlotId) -> Result<StoredSlot, Infallible> {
        Ok(StoredSlot {
            version: None,
            slot: self.slots.get(id).cloned(),
        })
    }

    async fn write_slot(&mut self, write: SlotWrite) -> Result<WriteResult, Infallible> {
        self.slots.insert(write.id, write.slot);
        Ok(WriteResult::Written)
    }
}

/// Answers dry runs by calling a function.
struct ModelledEvictor<F>(F);

impl<F: FnMut(&Pod) -> DryRunResult> DryRunEvictor for ModelledEvictor<F> {
    async fn dry_run(&mut self, candidate: &Candidate) -> DryRunResult {
        let Self(dry_run) = self;
        dry_run(&candidate.pod)
    }
}
