//! Carries the Governor's orders to the budget and to the Eviction API, and the outcomes back.

use std::sync::Arc;

use tokio::sync::mpsc;

use plimsoll_cluster::FailureLog;
use plimsoll_cluster::write::{EvictionReport, Evictor, budget::EvictionBudget};
use plimsoll_core::{
    decide::{Event, EventSubject, EvictionOrder, Input},
    model::Pod,
};
use plimsoll_node::state::Recorder;

#[derive(Clone)]
pub(crate) struct Evictions {
    pub evictor: Arc<Evictor>,
    pub budget: Option<Arc<EvictionBudget>>,
    pub recorder: Recorder,
    pub inputs: mpsc::Sender<Input>,
}

impl Evictions {
    /// Each order has a task of its own, so that an emergency never waits for a slow request.
    pub(crate) async fn evict(self, mut orders: mpsc::Receiver<EvictionOrder>) {
        while let Some(order) = orders.recv().await {
            tokio::spawn(self.clone().carry_out(order));
        }
    }

    async fn carry_out(self, order: EvictionOrder) {
        let is_emergency = order.cause.is_emergency();
        if !is_emergency {
            // The state that holds this order's cooldown must be on disk before the pod goes.
            let recorder = self.recorder.clone();
            let _ = tokio::task::spawn_blocking(move || recorder.flush()).await;
        }

        let EvictionReport { outcome, victim } = self.evictor.evict(&order, self.tell()).await;
        let _ = self.inputs.send(Input::Evicted(order.cause, outcome)).await;

        if is_emergency && let Some((budget, pod)) = self.budget.as_ref().zip(victim) {
            FailureLog::default()
                .run("count an eviction", budget.count_eviction(&pod))
                .await;
        }
    }

    pub(crate) async fn reserve(self, mut orders: mpsc::Receiver<EvictionOrder>) {
        while let Some((budget, order)) = self.budget.as_ref().zip(orders.recv().await) {
            let grant = budget.reserve(&order, &self.evictor, self.tell()).await;
            let _ = self.inputs.send(Input::Reserved(grant)).await;
        }
    }

    fn tell(&self) -> impl FnMut(Event, &Arc<Pod>) + use<> {
        let recorder = self.recorder.clone();
        move |note, pod| recorder.note(note, EventSubject::Pod(pod.clone()))
    }
}
