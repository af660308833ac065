//! How much `batch-cpu` and `batch-memory` to advertise.

use std::time::Duration;

use super::{Action, CYCLE, Note, Snapshot, amplify::load_factor, approach, gate::Gate};
use crate::{
    policy::{Batch, Governed},
    units::{Bytes, Millicores, Moment, PerResource, Resource, Resources},
};

const RISE_TIME: Duration = Duration::from_secs(60);
const FALL_TIME: Duration = Duration::from_secs(15);
/// The offer moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// The least time between two changes, unless pods hold more than is on offer.
const INTERVAL: Duration = Duration::from_secs(60);

type Offer = PerResource<Option<u64>>;

#[derive(Default)]
pub struct Advertiser {
    smoothed: PerResource<Option<f64>>,
    /// The last offer decided on, and when.
    offered: Option<(Moment, Offer)>,
    gate: Gate,
    /// A cut waits for the binds in flight.
    cutting: bool,
    observing: bool,
}

impl Advertiser {
    /// The offer, and whether the node must take no new pods while it changes.
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        swapped: Bytes,
        policy: Option<&Governed<Batch>>,
        notes: &mut Vec<Note>,
    ) -> (Option<Offer>, bool) {
        let (node, settled) = (&snapshot.node, self.gate.is_settled(snapshot));
        let observing = policy.is_some_and(|policy| policy.observe);
        if std::mem::replace(&mut self.observing, observing) != observing {
            self.offered = None;
        }
        let held: Resources =
            snapshot.pods.iter().filter_map(|each| Some(each.pod.batch.as_ref()?.held)).sum();
        let before = self.offered.map(|offered| offered.1).or(node.batch).unwrap_or_default();
        let due = self.offered.is_none_or(|(at, _)| snapshot.now.since(at) >= INTERVAL);
        let mut reasons = Vec::new();

        let mut offer = PerResource::from_fn(|each| {
            let (real, before) =
                (node.real.allocatable.get(each), before[each].map(|amount| amount as f64));
            // A pod that skipped the scheduler cannot make the node offer more than it has.
            let held = held.get(each).min(before.unwrap_or(0.0).max(real));
            let Some(share) = policy.and_then(|policy| policy.rule.share[each]) else {
                // Kubelet refuses pods whose resource has shrunk, so what they hold stays.
                self.smoothed[each] = None;
                return before.and((held > 0.0).then_some(held as u64));
            };
            let goal = unused(snapshot, swapped, each).map(|unused| {
                reasons.push(format!("{share} of {} unused", each.show(unused)));
                self.smooth(each, share.0 * unused)
            });
            let moved = goal.filter(|goal| {
                before.is_none_or(|before| {
                    let large = (goal - before).abs() >= DEADBAND * real;
                    due && if *goal < before {
                        large || self.cutting
                    } else {
                        large && !node.paused()
                    }
                })
            });
            moved.or(before).map(|amount| amount.max(held) as u64)
        });

        let is_cut = Resource::ALL.iter().any(|each| offer[*each] < before[*each]);
        self.cutting = is_cut && !settled && !observing && !node.paused();
        if self.cutting {
            offer = before;
        }
        let shows = observing || node.batch.unwrap_or_default() == offer;
        let changing = self.gate.holds(!shows, shows, snapshot.now);

        if offer != before {
            self.offered = Some((snapshot.now, offer));
            let show = |each: Resource| {
                offer[each].map_or("none".into(), |amount| each.show(amount as f64))
            };
            let [cpu, memory] = Resource::ALL.map(show);
            reasons.push(format!("pods hold {held}"));
            let message = format!("batch cpu {cpu}, memory {memory}: {}", reasons.join(", "));
            let note = Note::new(Action::AdvertiseBatch, message);
            notes.push(
                policy.iter().fold(note, |note, policy| note.by(&policy.source, policy.observe)),
            );
        }
        match observing {
            true => (node.batch, false),
            false => {
                (Some(offer).filter(|offer| *offer != Offer::default()), self.cutting || changing)
            }
        }
    }

    fn smooth(&mut self, resource: Resource, goal: f64) -> f64 {
        let before = self.smoothed[resource].unwrap_or(goal);
        let value =
            approach(before, goal, CYCLE, if goal > before { RISE_TIME } else { FALL_TIME });
        *self.smoothed[resource].insert(value)
    }
}

/// What online pods leave, less what amplification has already offered to further online pods.
fn unused(snapshot: &Snapshot, swapped: Bytes, resource: Resource) -> Option<f64> {
    let withheld = Resources { cpu: idle_exclusive_cores(snapshot), memory: swapped };
    let online = snapshot.usage.online()[resource]? + withheld.get(resource);
    let (real, requests) =
        (snapshot.node.real.allocatable.get(resource), snapshot.requests().get(resource));
    let amplified_room = snapshot.node.published().allocatable.get(resource) - real.max(requests);
    let promised = amplified_room.max(0.0) * load_factor(resource, online, requests).unwrap_or(1.0);
    Some((real - online - promised).max(0.0))
}

/// No other pod can run on them. Those with no reading count in full.
fn idle_exclusive_cores(snapshot: &Snapshot) -> Millicores {
    let exclusive = snapshot.pods.iter().filter(|each| snapshot.is_exclusive(&each.pod));
    exclusive.map(|each| each.pod.requests.cpu - each.cpu.unwrap_or_default()).sum()
}
