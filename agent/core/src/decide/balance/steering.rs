//! Steering: a node is busy from when its load passes the line until it is cool again.

use super::heat::{Heat, smooth, whole};
use crate::{
    decide::{input::Load, pressure::rule::Facts},
    model::{Moment, Resources, Taint},
    policy::{Balance, Sourced},
};

#[derive(Default)]
pub(super) struct Steering {
    at: Option<Moment>,
    load: Load,
    above_since: Option<Moment>,
    /// The figures that made it busy.
    pub busy: Option<String>,
}

impl Steering {
    /// With no reading it stays as it is, and has no heat to report.
    pub(crate) fn step(&mut self, facts: &Facts, balance: &Sourced<Balance>) -> Option<Heat> {
        let (node, now) = (&facts.snapshot.node, facts.snapshot.now);
        let before = self.at.replace(now);
        // A restarted agent must not draw pods for a moment.
        if before.is_none() && node.taints.contains(&Taint::Busy) {
            self.busy = Some("it was there before the agent started".into());
        }
        self.load = smooth(self.load, facts.load, now.since(before.unwrap_or(now)));
        let above_since = self.above_since.take();
        let mut heat = Heat {
            policy: balance.source.clone(),
            observe: balance.observe,
            line: balance.rule.threshold,
            real: node.real.allocatable,
            load: whole(facts.load).and(whole(self.load))?,
            busy: false,
            above_seconds: 0,
            due: false,
            movable: Vec::new(),
        };
        if heat.short().is_some() {
            let since = *self.above_since.insert(above_since.unwrap_or(now));
            heat.above_seconds = now.since(since).as_secs();
            self.busy = Some(format!(
                "its load is {}",
                heat.describe(Resources::default())
            ));
        } else if heat.is_cool_with(Resources::default()) {
            self.busy = None;
        }
        heat.busy = self.busy.is_some();
        Some(heat)
    }
}
