//! When and how the amplified size changes.
//!
//! A rise is written seldom, under the load taint. For a cut the node is tainted first, binds in
//! flight get a cycle to land, and the taint stays for a cycle afterwards.

use std::time::Duration;

use super::{
    amplify::Breakdown,
    floor::{Floor, Recent},
    gate::{Gate, IN_FLIGHT, RESTING, SETTLE},
    intent::{Amplified, SizeIntent, resized},
};
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        reason::{Action, Figure, Figures, Note},
    },
    model::{Moment, NodeSize, PerResource, Resources},
    policy::{Amplification, Sourced},
};

/// A dynamic size moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// A rise goes only to what the load has allowed for this long, so that noise causes no cuts.
const SUSTAINED: Duration = Duration::from_secs(180);
/// The least time from one change to a rise, except in as long a time after a change of policy.
const RISE_INTERVAL: Duration = Duration::from_secs(60);
/// The least time between two rises in that time, so that the node is open in between.
const EARLY_RISE_INTERVAL: Duration = Duration::from_secs(14);

#[derive(Default)]
pub(crate) struct Publisher {
    floor: Floor,
    goals: Recent,
    /// The lowest recent goal.
    sustained: Resources,
    policy: Option<Sourced<Amplification>>,
    policy_changed_at: Moment,
    /// The last size asked for, and when.
    asked: Option<(Moment, NodeSize)>,
    gate: Gate,
    cut_at: Option<Moment>,
    /// How each ratio and each allocatable came about.
    pub figures: Figures,
}

impl Publisher {
    /// The size, and why the node must take no new pods.
    pub(crate) fn step(
        &mut self,
        snapshot: &Snapshot,
        policy: Option<&Sourced<Amplification>>,
        breakdown: &Breakdown,
        notes: &mut Vec<Note>,
    ) -> (SizeIntent, Option<&'static str>) {
        let (node, now, wanted) = (&snapshot.node, snapshot.now, breakdown.size().allocatable);
        let floor = self.floor.step(snapshot);
        let settled = self.gate.is_settled(snapshot);
        if self.policy.as_ref() != policy {
            (self.policy, self.policy_changed_at) = (policy.cloned(), now);
        }
        let ours = node.computed_for.is_some();
        let dynamic = policy.is_some_and(|it| it.rule.target_load != PerResource::default());
        let early = now.since(self.policy_changed_at) < RISE_INTERVAL;
        let span = if dynamic && !early {
            SUSTAINED
        } else {
            Duration::ZERO
        };
        self.sustained = self.goals.with(now, wanted, span, Resources::min);

        if policy.is_some_and(|policy| policy.observe) {
            let shown = self.asked.map_or(node.published(), |asked| asked.1);
            let next = self.next(now, shown.allocatable, Resources::default(), breakdown);
            let size = self.adopt(shown, next, breakdown);
            self.ask(now, size, breakdown, notes);
            return Default::default();
        } else if !ours && (policy.is_none() || (node.is_paused() && node.amplified.is_none())) {
            return Default::default();
        }

        let published = node.published();
        let mut next = self.next(now, published.allocatable, floor, breakdown);
        let cutting = !published
            .allocatable
            .fits_within(Resources::from_fn(|each| next[each].value));
        let waiting = node.is_paused()
            || if cutting {
                !settled
            } else {
                self.gate.is_resting(now)
            };
        if waiting {
            let wait = if cutting { IN_FLIGHT } else { RESTING };
            let step = if node.is_paused() { "pause" } else { wait };
            let held = published.allocatable.max(floor);
            next = PerResource::from_fn(|each| next[each].clone().held_at(step, held.get(each)));
        } else if cutting {
            self.cut_at = Some(now);
        }
        // Values computed for another real size hold admission back until they are replaced.
        let outdated = node.computed_for != Some(node.real.allocatable) && !(ours && waiting);
        // Their capacity is worked out anew, or the size could one day look like an echo.
        let from = if ours && outdated {
            NodeSize::default()
        } else {
            published
        };
        let size = self.adopt(from, next, breakdown);
        let just_cut = self.cut_at.is_some_and(|at| now.since(at) < SETTLE + CYCLE);
        let asks_for_more = !size.allocatable.fits_within(published.allocatable);
        let rising = self
            .gate
            .holds(asks_for_more, node.status_is_in_sync(), now);
        let holds_pods_off = [
            (
                !floor.fits_within(wanted),
                "its pods request more than its policy allows",
            ),
            (cutting || just_cut, "its size is being cut"),
            (
                rising,
                "its size is rising, which kubelet must see before any new pod",
            ),
        ]
        .into_iter()
        .find_map(|(holds, reason)| (holds && !node.is_paused()).then_some(reason));

        let back_to_real = [size, published]
            .iter()
            .all(|each| each.allocatable == node.real.allocatable);
        let intent = if policy.is_none() && back_to_real && !just_cut {
            SizeIntent::Real
        } else if size != published || outdated {
            SizeIntent::Amplified(Box::new(Amplified {
                size,
                breakdown: breakdown.clone(),
            }))
        } else {
            return (SizeIntent::Keep, holds_pods_off);
        };
        self.ask(now, size, breakdown, notes);
        (intent, holds_pods_off)
    }

    /// The allocatable to move to from `published`.
    fn next(
        &self,
        now: Moment,
        published: Resources,
        floor: Resources,
        breakdown: &Breakdown,
    ) -> PerResource<Figure> {
        let real = breakdown.real.allocatable;
        let ceiling = breakdown
            .size_at(breakdown.static_ratio)
            .allocatable
            .max(floor);
        let early = now.since(self.policy_changed_at) < RISE_INTERVAL;
        let interval = if early {
            EARLY_RISE_INTERVAL
        } else {
            RISE_INTERVAL
        };
        let may_rise = self.asked.is_none_or(|(at, asked)| {
            let is_lost = !asked.allocatable.fits_within(published);
            now.since(at) >= interval || (early && (is_lost || at < self.policy_changed_at))
        });
        PerResource::from_fn(|each| {
            let (from, goal) = (published.get(each), breakdown.goal(each, floor));
            let to = goal.value.min(from.max(self.sustained.get(each)));
            let goal = goal.held_at("load of the last minutes", to);
            let large = (to - from).abs() >= DEADBAND * real.get(each);
            let worth_it = large || (to > from && to == ceiling.get(each));
            if from > ceiling.get(each) || (worth_it && (to < from || may_rise)) {
                return goal;
            }
            let step = if worth_it {
                "wait between rises"
            } else {
                "last size, since the move is small"
            };
            let held = goal.held_at(step, from.max(real.get(each)));
            let least = held.value.max(floor.get(each));
            held.held_at("restart floor", least)
        })
    }

    fn adopt(
        &mut self,
        from: NodeSize,
        next: PerResource<Figure>,
        breakdown: &Breakdown,
    ) -> NodeSize {
        let size = resized(from, Resources::from_fn(|each| next[each].value), breakdown);
        self.figures.add("allocatable", next);
        size
    }

    fn ask(&mut self, now: Moment, size: NodeSize, breakdown: &Breakdown, notes: &mut Vec<Note>) {
        if self.asked.is_some_and(|asked| asked.1 == size) {
            return;
        }
        self.asked = Some((now, size));
        let (real, reasons) = (breakdown.real.allocatable, self.figures.lines().join(". "));
        let message = format!(
            "allocatable {} for a real {real}. {reasons}",
            size.allocatable
        );
        notes.push(Note::new(Action::Amplify, message).under(self.policy.as_ref()));
    }
}
