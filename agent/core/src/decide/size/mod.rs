//! The node's size: its amplified allocatable, and the batch resources that it offers.

pub(crate) mod amplify;
mod batch;
mod batch_rest;
mod floor;
pub(crate) mod formula;
mod gate;
pub(crate) mod history;
pub(crate) mod intent;
pub(crate) mod predict;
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
    input::{Permissions, Snapshot},
    reason::{Figures, Note},
    taints::Call,
};
use crate::{
    model::CoreRejection,
    policy::{NodePolicy, Sourced},
};

/// How long a node takes no pods after kubelet has had no cores for one. It is short, since a pod
/// that no node can hold closes one node after another.
const REJECTION_HOLD: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Sizer {
    amplifier: Amplifier,
    publisher: Publisher,
    batch: Advertiser,
    /// These work out what a policy that only observes would do. Meanwhile the two above run with
    /// no policy, so that what Plimsoll published earlier comes down.
    observed_size: Option<Publisher>,
    observed_batch: Option<Advertiser>,
}

impl Sizer {
    /// The intent but for its taints, how the ratios came about, and the calls for the load taint.
    pub(crate) fn step(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        permissions: Permissions,
        predictor: &mut Predictor,
        notes: &mut Vec<Note>,
    ) -> (NodeIntent, Option<Breakdown>, Vec<Call>) {
        let node = &snapshot.node;
        let swapped = snapshot.swapped;
        let (live_size, observed_size) = split_by_mode(&policy.amplification);
        let (live_batch, observed_batch) = split_by_mode(&policy.batch);

        let mut ratios = Figures::default();
        let breakdown = policy.amplification.as_ref().map(|it| {
            predictor.observe(snapshot);
            let predicted =
                predictor.predict(snapshot, snapshot.best_effort_is_held_back, &it.rule);
            let load = (snapshot.load(), swapped);
            let mut found = Breakdown::work_out(snapshot, load, predicted, &it.rule);
            self.amplifier.smooth(snapshot, &it.rule, &mut found);
            if snapshot.memory_is_protected {
                self.amplifier.hold_memory_at_real_size(&mut found);
            }
            ratios.add("ratio", found.1);
            found.0
        });
        if breakdown.is_none() {
            self.amplifier = Amplifier::default();
        }

        let mut goal = Breakdown::none(node.real);
        self.publisher.figures = Figures::default();
        match &breakdown {
            Some(breakdown) if observed_size.is_some() => {
                let observer = self.observed_size.get_or_insert_default();
                observer.figures = ratios;
                observer.step(snapshot, observed_size, breakdown, notes);
            }
            Some(breakdown) => {
                self.observed_size = None;
                self.publisher.figures = ratios;
                goal = breakdown.clone();
            }
            None => self.observed_size = None,
        }
        if observed_batch.is_some() {
            let observer = self.observed_batch.get_or_insert_default();
            observer.step(snapshot, swapped, observed_batch, notes);
        } else {
            self.observed_batch = None;
        }

        let static_cpu_manager = if permissions.hands_off {
            node.has_static_cpu_manager()
        } else {
            snapshot.static_cpu_manager && !node.is_released()
        };
        if permissions.size_is_contested {
            // The way down begins afresh, with its notes, once the size is Plimsoll's alone again.
            self.publisher = Publisher::default();
            self.batch = Advertiser::default();
            let intent = NodeIntent {
                batch: node.batch,
                static_cpu_manager,
                ..Default::default()
            };
            return (intent, breakdown, Vec::new());
        }

        let (size, size_moves) = self.publisher.step(snapshot, live_size, &goal, notes);
        let (batch, batch_moves) = self.batch.step(snapshot, swapped, live_batch, notes);
        let batch_source = live_batch.map(|it| &it.source);
        let calls = [
            size_moves.map(|why| Call::hold(why, live_size.map(|it| &it.source))),
            batch_moves.then(|| Call::hold("its batch resources are changing", batch_source)),
            live_size.and_then(|_| lacks_cores(snapshot)),
        ];
        let intent = NodeIntent {
            size,
            batch,
            static_cpu_manager,
            ..NodeIntent::default()
        };
        (intent, breakdown, calls.into_iter().flatten().collect())
    }

    /// How the size came about, also where it is only observed.
    pub(crate) fn size_figures(&self) -> &Figures {
        &self
            .observed_size
            .as_ref()
            .unwrap_or(&self.publisher)
            .figures
    }

    /// How the batch resources came about, also where they are only observed.
    pub(crate) fn batch_figures(&self) -> &Figures {
        &self.observed_batch.as_ref().unwrap_or(&self.batch).figures
    }
}

/// The rule if it is live, and the rule if it is only observed.
fn split_by_mode<R>(rule: &Option<Sourced<R>>) -> (Option<&Sourced<R>>, Option<&Sourced<R>>) {
    match rule {
        Some(rule) if rule.observe => (None, Some(rule)),
        rule => (rule.as_ref(), None),
    }
}

/// Amplified room draws pods that want whole cores, and their owners make one after another.
fn lacks_cores(snapshot: &Snapshot) -> Option<Call> {
    let (node, CoreRejection { pod, at }) = (&snapshot.node, snapshot.rejection.as_ref()?);
    let age = snapshot.wall.duration_since(*at).unsigned_abs();
    let amplified = node.status.allocatable.cpu > node.real.allocatable.cpu;
    let reason = || format!("kubelet had no whole cores for {pod}, which amplified room drew here");
    (amplified && node.computed_for.is_some() && age < REJECTION_HOLD)
        .then(|| Call::hold(reason(), None))
}
