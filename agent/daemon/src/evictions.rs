//! Takes the Governor's eviction orders to the API server, and the outcomes back to the Governor.
//!
//! A routine eviction first reserves its place in the cluster's eviction budget. An emergency does
//! not wait for the budget, and is counted against it afterwards.

use std::sync::Arc;

use plimsoll_cluster::{
    ApiFailureLog,
    write::{Evictor, budget::EvictionBudget},
};
use plimsoll_core::{
    decide::{Event, EventSubject, EvictionOrder},
    model::Pod,
};
use plimsoll_node::state::Recorder;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::links::ControlMessage;

/// What the tasks that reserve and evict share.
pub(crate) struct EvictionDispatcher {
    evictor: Evictor,
    /// An agent that is not told Plimsoll's namespace has no budget.
    budget: Option<EvictionBudget>,
    recorder: Recorder,
    messages: mpsc::Sender<ControlMessage>,
}

impl EvictionDispatcher {
    pub(crate) fn new(
        evictor: Evictor,
        budget: Option<EvictionBudget>,
        recorder: Recorder,
        messages: mpsc::Sender<ControlMessage>,
    ) -> Arc<Self> {
        Arc::new(Self {
            evictor,
            budget,
            recorder,
            messages,
        })
    }

    /// Asks the budget about each order in turn.
    pub(crate) async fn run_reservations(
        self: Arc<Self>,
        mut orders: mpsc::Receiver<EvictionOrder>,
    ) {
        while let Some(order) = orders.recv().await {
            let Some(budget) = &self.budget else {
                return;
            };

            let emit = |event, pod: &Arc<Pod>| self.emit(event, pod);
            let grant = budget.reserve(&order, &self.evictor, emit).await;
            self.send(ControlMessage::Grant(grant)).await;
        }
    }

    /// Gives each order a task of its own, so that an emergency never waits for a slow request.
    pub(crate) async fn run_evictions(self: Arc<Self>, mut orders: mpsc::Receiver<EvictionOrder>) {
        while let Some(order) = orders.recv().await {
            tokio::spawn(self.clone().evict(order));
        }
    }

    async fn evict(self: Arc<Self>, order: EvictionOrder) {
        let is_emergency = order.cause.is_emergency();
        if !is_emergency {
            // The state that holds this order's cooldown must be on disk before the pod goes.
            let recorder = self.recorder.clone();
            let _ = spawn_blocking(move || recorder.flush()).await;
        }

        let emit = |event, pod: &Arc<Pod>| self.emit(event, pod);
        let report = self.evictor.evict(&order, emit).await;
        let finished = ControlMessage::EvictionFinished {
            cause: order.cause,
            outcome: report.outcome,
        };
        self.send(finished).await;

        if is_emergency
            && let Some(budget) = &self.budget
            && let Some(victim) = report.victim
        {
            ApiFailureLog::default()
                .run("count an eviction", budget.count_eviction(&victim))
                .await;
        }
    }

    fn emit(&self, event: Event, pod: &Arc<Pod>) {
        self.recorder.note(event, EventSubject::Pod(pod.clone()));
    }

    async fn send(&self, message: ControlMessage) {
        // Sending fails only once the control thread has stopped.
        let _ = self.messages.send(message).await;
    }
}
