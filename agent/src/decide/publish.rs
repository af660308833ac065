//! When and how the amplified size changes.
//!
//! A rise is written seldom, under the load taint. For a cut the node is tainted first, binds in
//! flight get a cycle to land, and the taint stays for a cycle afterwards.

use std::time::Duration;

use super::{
    Action, CYCLE, Note, Snapshot, Workings,
    floor::{Floor, Recent},
    gate::{Gate, SETTLE},
};
use crate::{
    model::Size,
    policy::{Amplification, Governed},
    units::{Moment, PerResource, Ratio, Resource, Resources},
};

/// A dynamic size moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// A rise goes only to what the load has allowed for this long, so that noise causes no cuts.
const SUSTAINED: Duration = Duration::from_secs(180);
/// The least time from one change to a rise, except in as long a time after a change of policy.
const RISE_INTERVAL: Duration = Duration::from_secs(60);
/// The least time between two rises in that time, so that the node is open in between.
const EARLY_RISE_INTERVAL: Duration = Duration::from_secs(14);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum SizeIntent {
    #[default]
    Keep,
    /// Restore kubelet's figures, and remove every annotation of amplification.
    Real,
    Amplified(Box<Amplified>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Amplified {
    pub size: Size,
    pub workings: Workings,
}

#[derive(Default)]
pub struct Publication {
    pub size: SizeIntent,
    /// Why the node must take no new pods.
    pub holds_pods_off: Option<&'static str>,
}

#[derive(Default)]
pub struct Publisher {
    floor: Floor,
    goals: Recent,
    /// The lowest recent goal.
    sustained: Resources,
    policy: Option<Governed<Amplification>>,
    policy_changed_at: Moment,
    /// The last size asked for, and when.
    asked: Option<(Moment, Size)>,
    gate: Gate,
    cut_at: Option<Moment>,
}

impl Publisher {
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        goal: Option<(&Governed<Amplification>, &Workings)>,
        notes: &mut Vec<Note>,
    ) -> Publication {
        let (node, now) = (&snapshot.node, snapshot.now);
        let floor = self.floor.step(snapshot);
        let settled = self.gate.is_settled(snapshot);
        let policy = goal.map(|goal| goal.0);
        if self.policy.as_ref() != policy {
            // What was only observed has yet to be asked for.
            self.asked.take_if(|_| self.policy.as_ref().is_some_and(|before| before.observe));
            (self.policy, self.policy_changed_at) = (policy.cloned(), now);
        }
        let workings = goal.map_or(Workings::none(node.real), |goal| goal.1.clone());
        let ours = node.computed_for.is_some();
        let dynamic =
            policy.is_some_and(|policy| policy.rule.target_load != PerResource::default());
        let span = if dynamic && now.since(self.policy_changed_at) >= RISE_INTERVAL {
            SUSTAINED
        } else {
            Duration::ZERO
        };
        self.sustained = self.goals.with(now, workings.size().allocatable, span, Resources::min);

        if policy.is_some_and(|policy| policy.observe) {
            let shown = self.asked.map_or(node.published(), |asked| asked.1);
            let size = self.next(now, shown, Resources::default(), &workings);
            self.ask(now, size, floor, &workings, notes);
            return Publication::default();
        } else if !ours && (policy.is_none() || (node.paused() && node.amplified.is_none())) {
            return Publication::default();
        }

        let published = node.published();
        let mut size = self.next(now, published, floor, &workings);
        let cutting = !published.allocatable.fits(size.allocatable);
        let waiting = node.paused() || (cutting && !settled);
        if waiting {
            size = resized(published, published.allocatable.max(floor), &workings);
        } else if cutting {
            self.cut_at = Some(now);
        }
        let overfull = !floor.fits(workings.size().allocatable);
        let just_cut = self.cut_at.is_some_and(|at| now.since(at) < SETTLE + CYCLE);
        let asks_for_more = !size.allocatable.fits(published.allocatable);
        let rising = self.gate.holds(asks_for_more, node.is_as_published(), now);
        let holds_pods_off = [
            (overfull, "its pods request more than its policy allows"),
            (cutting || just_cut, "its size is being cut"),
            (rising, "its size is rising, which kubelet must see before any new pod"),
        ]
        .into_iter()
        .find_map(|(holds, reason)| (holds && !node.paused()).then_some(reason));

        // Values computed for another real size hold admission back until they are replaced.
        let outdated = node.computed_for != Some(node.real.allocatable) && !(ours && waiting);
        let back_to_real =
            [size, published].iter().all(|each| each.allocatable == node.real.allocatable);
        let intent = if policy.is_none() && back_to_real && !just_cut {
            SizeIntent::Real
        } else if size != published || outdated {
            SizeIntent::Amplified(Box::new(Amplified { size, workings: workings.clone() }))
        } else {
            return Publication { size: SizeIntent::Keep, holds_pods_off };
        };
        self.ask(now, size, floor, &workings, notes);
        Publication { size: intent, holds_pods_off }
    }

    /// The size to move to from `published`.
    fn next(&self, now: Moment, published: Size, floor: Resources, workings: &Workings) -> Size {
        let goal = workings.size().allocatable.max(floor);
        let ceiling = workings.size_at(workings.static_ratio).allocatable.max(floor);
        let least = workings.real.allocatable.max(floor);
        let early = now.since(self.policy_changed_at) < RISE_INTERVAL;
        let interval = if early { EARLY_RISE_INTERVAL } else { RISE_INTERVAL };
        let may_rise = self.asked.is_none_or(|(at, asked)| {
            let is_lost = !asked.allocatable.fits(published.allocatable);
            now.since(at) >= interval || (early && (is_lost || at < self.policy_changed_at))
        });
        let allocatable = Resources::from_fn(|each| {
            let from = published.allocatable.get(each);
            let to = goal.get(each).min(from.max(self.sustained.get(each)));
            let large = (to - from).abs() >= DEADBAND * workings.real.allocatable.get(each);
            let at_ceiling = to == ceiling.get(each);
            if from > ceiling.get(each)
                || (to < from && large)
                || (to > from && may_rise && (large || at_ceiling))
            {
                to
            } else {
                from.max(least.get(each))
            }
        });
        resized(published, allocatable, workings)
    }

    fn ask(
        &mut self,
        now: Moment,
        size: Size,
        floor: Resources,
        workings: &Workings,
        notes: &mut Vec<Note>,
    ) {
        if self.asked.is_some_and(|asked| asked.1 == size) {
            return;
        }
        self.asked = Some((now, size));
        let reason = |each: Resource| {
            let held = floor.get(each) > workings.size().allocatable.get(each);
            workings.reason(each) + if held { ", held up by the pods' requests" } else { "" }
        };
        let reasons = Resource::ALL.map(reason).join("; ");
        let message = format!(
            "allocatable {} for a real {}: {reasons}",
            size.allocatable, workings.real.allocatable
        );
        let note = Note::new(Action::Amplify, message);
        notes.push(match &self.policy {
            Some(policy) => note.by(&policy.source, policy.observe),
            None => note,
        });
    }
}

impl Amplified {
    /// The same, with room for at least these requests.
    #[must_use]
    pub fn at_least(&self, requests: Resources) -> Self {
        let size = resized(self.size, self.size.allocatable.max(requests), &self.workings);
        Self { size, workings: self.workings.clone() }
    }
}

/// Gives `size` another allocatable, and the capacity of the same ratio.
fn resized(size: Size, allocatable: Resources, workings: &Workings) -> Size {
    let goal = workings.size();
    let ratio: PerResource<Ratio> = workings.ratio_for(allocatable);
    let derived = workings.size_at(ratio).capacity;
    let capacity = Resources::from_fn(|each| {
        let same = [size, goal]
            .into_iter()
            .find(|known| known.allocatable.get(each) == allocatable.get(each));
        same.map_or(derived, |same| same.capacity).get(each)
    });
    Size { capacity: capacity.max(allocatable), allocatable }
}
