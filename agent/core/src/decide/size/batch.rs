//! How much `batch-cpu` and `batch-memory` to advertise.

use std::time::Duration;

use super::{
    amplify::approach,
    batch_rest::Rest,
    formula::load_factor,
    gate::{Gate, IN_FLIGHT, RESTING},
};
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        reason::{Action, Figure, Figures, Note, Term},
    },
    model::{Amount, Bytes, Millicores, Moment, PerResource, Resource, Resources},
    policy::{Batch, Sourced},
};

const RISE_TIME: Duration = Duration::from_secs(60);
const FALL_TIME: Duration = Duration::from_secs(15);
/// The offer moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// The least time between two changes, unless pods hold more than is on offer.
const INTERVAL: Duration = Duration::from_secs(60);
const HELD: &str = "batch pods' requests";

type Offer = PerResource<Option<u64>>;

#[derive(Default)]
pub(crate) struct Advertiser {
    smoothed: PerResource<Option<f64>>,
    /// The last offer decided on, and when.
    offered: Option<(Moment, Offer)>,
    gate: Gate,
    /// A cut waits for the binds in flight.
    cutting: bool,
    rest: Rest,
    /// How the offer came about.
    pub figures: Figures,
}

impl Advertiser {
    /// The offer, and whether the node must take no new pods while it changes.
    pub(crate) fn step(
        &mut self,
        snapshot: &Snapshot,
        swapped: Bytes,
        policy: Option<&Sourced<Batch>>,
        notes: &mut Vec<Note>,
    ) -> (Option<Offer>, bool) {
        let (node, settled) = (&snapshot.node, self.gate.is_settled(snapshot));
        let observing = policy.is_some_and(|policy| policy.observe);
        let held: Resources = snapshot
            .pods
            .iter()
            .filter_map(|each| Some(each.pod.batch.as_ref()?.requests))
            .sum();
        self.rest
            .observe(snapshot.now, held, policy.map(|policy| &policy.rule));
        let before = self
            .offered
            .map(|offered| offered.1)
            .or(node.batch)
            .unwrap_or_default();
        let due = self
            .offered
            .is_none_or(|(at, _)| snapshot.now.since(at) >= INTERVAL);
        let mut figures = PerResource::from_fn(|each| {
            let (real, before) = (
                node.real.allocatable.get(each),
                before[each].map(|it| it as f64),
            );
            // A pod that skipped the scheduler cannot make the node offer more than it has.
            let held = held.get(each).min(before.unwrap_or(0.0).max(real));
            let Some(share) = policy.and_then(|policy| policy.rule.share[each]) else {
                // Kubelet refuses pods whose resource has shrunk, so what they hold stays.
                self.smoothed[each] = None;
                return before.and((held > 0.0).then(|| Figure::new(each, HELD, held.into())));
            };
            let Some(unused) = unused(snapshot, swapped, each) else {
                let last = Figure::new(each, "last offer, for lack of a reading", before?.into());
                return Some(last.at_least(HELD, held));
            };
            let goal = Figure::new(each, "unused room", unused * Term::Share(share));
            let smoothed = self.smooth(each, goal.value.max(0.0));
            let stays = before.filter(|before| {
                let drift = (smoothed - before) / real;
                // Memory cannot be throttled, so more of it than is unused is never left on offer.
                let is_oversold = each == Resource::Memory && smoothed < before * share.0;
                let rests = self.rest.holds(each, drift, snapshot.now) && !is_oversold;
                let large = drift.abs() >= DEADBAND && !rests;
                let moves = if smoothed < *before {
                    large || self.cutting
                } else {
                    large && !node.is_paused()
                };
                !(due && moves)
            });
            let goal = goal.held_at("smoothing", smoothed);
            let goal = goal.held_at("last offer, which moves seldom", stays.unwrap_or(smoothed));
            Some(goal.at_least(HELD, held))
        });
        let mut offer = PerResource::from_fn(|each| Some(figures[each].as_ref()?.value as u64));

        let is_cut = Resource::ALL
            .iter()
            .any(|each| offer[*each] < before[*each]);
        // A paused node gets no taint, so its cut waits until it goes on.
        self.cutting = is_cut && !observing && (!settled || node.is_paused());
        let mut step = if node.is_paused() { "pause" } else { IN_FLIGHT };
        if self.gate.is_resting(snapshot.now) && !observing {
            (offer, step, self.cutting) = (node.batch.unwrap_or_default(), RESTING, false);
        } else if self.cutting {
            offer = before;
        }
        let explain = |each: Resource| {
            let (figure, offer) = figures[each].take().zip(offer[each])?;
            Some((each, "offer", figure.held_at(step, offer as f64)))
        };
        self.figures = Figures(Resource::ALL.into_iter().filter_map(explain).collect());
        let shows = observing || node.batch.unwrap_or_default() == offer;
        let changing = self.gate.holds(!shows, shows, snapshot.now);

        if offer != before {
            self.offered = Some((snapshot.now, offer));
            let reasons = Some(self.figures.lines().join(". ")).filter(|it| !it.is_empty());
            let message = format!("batch resources: {}", reasons.unwrap_or("none".into()));
            notes.push(Note::new(Action::AdvertiseBatch, message).under(policy));
        }
        let live = (
            Some(offer).filter(|it| *it != Offer::default()),
            self.cutting || changing,
        );
        if observing { (node.batch, false) } else { live }
    }

    fn smooth(&mut self, resource: Resource, goal: f64) -> f64 {
        let before = self.smoothed[resource].unwrap_or(goal);
        let value = approach(
            before,
            goal,
            CYCLE,
            if goal > before { RISE_TIME } else { FALL_TIME },
        );
        *self.smoothed[resource].insert(value)
    }
}

/// What online pods leave, less what amplification has already offered to further online pods.
fn unused(snapshot: &Snapshot, swapped: Bytes, each: Resource) -> Option<Term> {
    let amount = |value, label| Term::Amount(each, value, label);
    let withheld = match each {
        Resource::Cpu => amount(
            idle_exclusive_cores(snapshot).as_f64(),
            "idle but exclusive",
        ),
        Resource::Memory => amount(swapped.as_f64(), "in swap"),
    };
    let (online, requests) = (
        snapshot.usage.online()[each]?,
        snapshot.requests().get(each),
    );
    let real = snapshot.node.real.allocatable.get(each);
    let room = snapshot.node.published().allocatable.get(each) - real.max(requests);
    let load = load_factor(each, online + withheld.value(), requests).unwrap_or(1.0);
    let promised = amount(room.max(0.0), "of amplified room") * load.into();
    Some(
        (amount(real, "") - amount(online, "online"))
            .less(withheld)
            .less(promised),
    )
}

/// No other pod can run on them. Those with no reading count in full.
fn idle_exclusive_cores(snapshot: &Snapshot) -> Millicores {
    let exclusive = snapshot
        .pods
        .iter()
        .filter(|each| snapshot.is_exclusive(&each.pod));
    exclusive
        .map(|each| each.pod.requests.cpu - each.cpu.unwrap_or_default())
        .sum()
}
