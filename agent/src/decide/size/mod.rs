//! The node's size: its amplified allocatable, and the batch resources that it offers.

pub mod amplify;
mod batch;
mod floor;
pub mod formula;
mod gate;
pub mod history;
pub mod intent;
pub mod predict;
mod publish;
mod sum;

use std::time::Duration;

use self::{
    amplify::{Amplifier, Breakdown},
    batch::Advertiser,
    intent::NodeIntent,
    predict::Predictor,
    publish::Publisher,
};
use super::{
    input::{Circumstances, Snapshot},
    reason::{Figures, Note},
    taints::Call,
};
use crate::{
    model::Rejection,
    policy::{NodePolicy, live},
};

/// How long a node takes no pods after kubelet has had no cores for one. It is short, since a pod
/// that no node can hold closes one node after another.
const REJECTION_HOLD: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Sizer {
    amplifier: Amplifier,
    pub publisher: Publisher,
    pub batch: Advertiser,
}

impl Sizer {
    /// The intent but for its taints, how the ratios came about, and the calls for the load taint.
    pub fn step(
        &mut self,
        (snapshot, circumstances): (&Snapshot, &Circumstances),
        policy: &NodePolicy,
        predictor: &mut Predictor,
        notes: &mut Vec<Note>,
    ) -> (NodeIntent, Option<Breakdown>, Vec<Call>) {
        let (node, amplification, swapped) =
            (&snapshot.node, policy.amplification.as_ref(), circumstances.swapped);
        let throttled = live(&policy.throttling).is_some();
        self.publisher.figures = Figures::default();
        let breakdown = amplification.map(|it| {
            predictor.observe(snapshot);
            let predicted = predictor.predict(snapshot, throttled, &it.rule);
            let load = (snapshot.usage.load(throttled), swapped);
            let mut found = Breakdown::work_out(snapshot, load, predicted, &it.rule);
            self.amplifier.smooth(snapshot, &it.rule, &mut found);
            self.publisher.figures.add("ratio", found.1);
            found.0
        });
        if breakdown.is_none() {
            self.amplifier = Amplifier::default();
        }
        let goal = breakdown.clone().unwrap_or(Breakdown::none(node.real));
        let (size, size_moves) = self.publisher.step(snapshot, amplification, &goal, notes);
        let (batch, batch_moves) = self.batch.step(snapshot, swapped, policy.batch.as_ref(), notes);

        if circumstances.hands_off {
            // What it would have done with no policy is still to be done, and told, afterwards.
            notes.retain(|note| note.observed);
            amplification.is_none().then(|| self.publisher = Publisher::default());
            policy.batch.is_none().then(|| self.batch = Advertiser::default());
            let (batch, static_cpu_manager) = (node.batch, node.static_cpu_manager());
            let intent = NodeIntent { batch, static_cpu_manager, ..NodeIntent::default() };
            return (intent, breakdown, Vec::new());
        }
        let static_cpu_manager = snapshot.static_cpu_manager && !node.released();
        let batch_source = policy.batch.as_ref().map(|it| &it.source);
        let calls = [
            size_moves.map(|why| Call::hold(why, amplification.map(|it| &it.source))),
            batch_moves.then(|| Call::hold("its batch resources are changing", batch_source)),
            live(&policy.amplification).and_then(|_| lacks_cores(snapshot, circumstances)),
        ];
        let intent = NodeIntent { size, batch, static_cpu_manager, ..NodeIntent::default() };
        (intent, breakdown, calls.into_iter().flatten().collect())
    }
}

/// Amplified room draws pods that want whole cores, and their owners make one after another.
fn lacks_cores(snapshot: &Snapshot, circumstances: &Circumstances) -> Option<Call> {
    let (node, Rejection { pod, at }) = (&snapshot.node, circumstances.rejection.as_ref()?);
    let age = snapshot.wall.duration_since(*at).unsigned_abs();
    let amplified = node.status.allocatable.cpu > node.real.allocatable.cpu;
    let reason = || format!("kubelet had no whole cores for {pod}, which amplified room drew here");
    (amplified && node.computed_for.is_some() && age < REJECTION_HOLD)
        .then(|| Call::hold(reason(), None))
}
