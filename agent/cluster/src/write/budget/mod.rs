//! The cluster's eviction budget, kept in the API server.
//!
//! The budget is a fixed number of *slots*, which a node takes before it evicts. Core's
//! [`BudgetClient`] has the rules. This module gives it a store in which each slot is a Lease.

mod counts;
mod leases;
mod options;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use kube::Client;
use plimsoll_core::{
    decide::{
        Candidate, Event, EvictionOrder,
        budget::{
            BudgetClient, BudgetLimits, BudgetStore, ClusterReading, DryRunEvictor, DryRunResult,
            Grant, SlotId, SlotWrite, StoredSlot, WaitReason, WriteResult,
        },
    },
    model::Pod,
};

pub use self::{
    leases::{BudgetLeases, HeldSlots},
    options::BudgetOptions,
};
use super::evict::Evictor;
use crate::{error::describe_error, failures::with_timeout};

/// A node's access to the eviction budget in the API server.
pub struct EvictionBudget {
    budget_client: BudgetClient,
    store: ApiServerStore,
}

impl EvictionBudget {
    /// The `namespace` is Plimsoll's own, which has the Leases and the agents' DaemonSet.
    pub fn new(client: &Client, namespace: &str, node: &str, limits: BudgetLimits) -> Self {
        Self {
            budget_client: BudgetClient::new(node, limits),
            store: ApiServerStore {
                client: client.clone(),
                namespace: namespace.into(),
                leases: BudgetLeases::new(client, namespace),
            },
        }
    }

    /// Takes the slots for the first candidate that may be evicted. `emit` gets an Event for each
    /// candidate whose dry run fails. A node that cannot use the budget has to wait.
    pub async fn reserve(
        &self,
        order: &EvictionOrder,
        evictor: &Evictor,
        emit: impl FnMut(Event, &Arc<Pod>),
    ) -> Grant {
        let mut store = self.store.clone();
        let mut rng = Rng::new();
        let mut dry_runs = OrderDryRuns {
            order,
            evictor,
            emit,
        };

        let reservation = self
            .budget_client
            .reserve(order, &mut store, &mut dry_runs, &mut rng);
        match with_timeout(reservation).await {
            Ok(grant) => grant,
            Err(error) => Grant::wait(WaitReason::Unavailable(describe_error(&error)), &mut rng),
        }
    }

    /// Counts an eviction that did not wait for the budget.
    pub async fn count_eviction(&self, pod: &Pod) -> Result<()> {
        let mut store = self.store.clone();
        self.budget_client
            .count_eviction(pod, &mut store, &mut Rng::new())
            .await
    }
}

/// The API server as the budget's store.
#[derive(Clone)]
struct ApiServerStore {
    client: Client,
    namespace: String,
    leases: BudgetLeases,
}

impl BudgetStore for ApiServerStore {
    type Error = anyhow::Error;

    async fn read_cluster(&mut self) -> Result<ClusterReading> {
        counts::read_cluster(&self.client, &self.namespace).await
    }

    async fn count_replicas(&mut self, pod: &Pod) -> Result<usize> {
        counts::count_replicas(&self.client, pod).await
    }

    async fn read_slot(&mut self, id: &SlotId) -> Result<StoredSlot> {
        self.leases.read(id).await
    }

    async fn write_slot(&mut self, write: SlotWrite) -> Result<WriteResult> {
        self.leases.write(write).await
    }
}

/// Makes the dry runs for one order through the Eviction API.
struct OrderDryRuns<'a, F> {
    order: &'a EvictionOrder,
    evictor: &'a Evictor,
    emit: F,
}

impl<F: FnMut(Event, &Arc<Pod>)> DryRunEvictor for OrderDryRuns<'_, F> {
    async fn dry_run(&mut self, candidate: &Candidate) -> DryRunResult {
        self.evictor
            .dry_run(self.order, candidate, &mut self.emit)
            .await
    }
}
