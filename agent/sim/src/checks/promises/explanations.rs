//! Promise 6: every action is explained, and every explanation adds up.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    decide::{DesiredSize, Event, EventReason, Explanations, NodeUpdate},
    model::{Amount, Taint},
};

use super::sums::check_derivation;
use crate::{
    checks::{Checks, WorldView},
    hardware::MIB,
};

/// How long after the agent begins to work its quota and its explanation must agree.
const QUOTA_GRACE_SECONDS: f64 = 2.0;

/// What a reader of the agent's Events believes about the Node.
#[derive(Default)]
pub(crate) struct Journal {
    taints: BTreeSet<Taint>,
    /// The latest messages about the size and about the batch resources.
    size_message: String,
    batch_message: String,
}

impl Journal {
    /// Checks the arithmetic in an Event, and records what the Event announces.
    pub(crate) fn record(&mut self, event: &Event) -> Result<()> {
        let calculation = event.calculation.as_deref().unwrap_or_default();
        for sentence in calculation.split(". ") {
            check_derivation(sentence).context("promise 6")?;
        }
        if event.observed {
            return Ok(());
        }

        let first_word = event.message.split([':', ' ']).next();
        match (event.reason, first_word.and_then(Taint::from_key)) {
            (EventReason::Taint, Some(taint)) => {
                self.taints.insert(taint);
            }
            (EventReason::Untaint, Some(taint)) => {
                self.taints.remove(&taint);
            }
            (EventReason::Amplify, _) => self.size_message = event.message.clone(),
            (EventReason::AdvertiseBatch, _) => self.batch_message = event.message.clone(),
            _ => {}
        }
        Ok(())
    }

    /// Every change that the update makes to the Node has been announced.
    pub(crate) fn check_explains(&self, update: &NodeUpdate) -> Result<()> {
        let NodeUpdate {
            node,
            intent: desired,
            claimed,
        } = update;

        for taint in &desired.taints {
            ensure!(
                self.taints.contains(taint),
                "promise 6: {taint:?} is set with no note"
            );
        }
        for taint in node.taints.intersection(claimed) {
            let is_cleared = !desired.taints.contains(taint);
            ensure!(
                !is_cleared || !self.taints.contains(taint),
                "promise 6: a taint is cleared with no note"
            );
        }

        if let DesiredSize::Amplified(amplified) = &desired.size {
            let size = amplified.size.allocatable.to_string();
            ensure!(
                self.size_message.contains(&size),
                "promise 6: the size becomes {size} with no note"
            );
        }

        if let Some(offer) = desired.batch
            && desired.batch != node.batch
        {
            let cpu = offer.cpu.map(|millicores| format!("cpu {millicores}m"));
            let memory = offer
                .memory
                .map(|bytes| format!("memory {}Mi", (bytes as f64 / MIB).floor()));
            for phrase in [cpu, memory].into_iter().flatten() {
                ensure!(
                    self.batch_message.contains(&phrase),
                    "promise 6: {offer:?} is offered with no note"
                );
            }
        }
        Ok(())
    }
}

impl Checks {
    /// Checks what `plimsoll explain` would print.
    pub(crate) fn check_explanations(
        &self,
        world: WorldView,
        explanations: &Explanations,
    ) -> Result<()> {
        for text in explanations.size.iter().chain(&explanations.batch) {
            check_derivation(text).context("promise 6")?;
        }
        let explained_quota = match &explanations.quota {
            Some(text) => check_derivation(text).context("promise 6")?,
            None => None,
        };

        let has_policy = self.known_plan.enforced().colocation.is_some();
        if has_policy && self.seconds_working(world.time) > QUOTA_GRACE_SECONDS {
            let quota = world.kernel.quota;
            ensure!(
                explained_quota == quota.map(Amount::as_f64),
                "promise 6: the quota is {quota:?}, and explained as {:?}",
                explanations.quota
            );
        }
        Ok(())
    }
}
