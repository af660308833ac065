//! How much `batch-cpu` and `batch-memory` to advertise.

use std::time::Duration;

use super::{Action, CYCLE, Note, Snapshot, amplify::load_factor, approach};
use crate::{
    policy::{Batch, Governed},
    units::{Moment, PerResource, Resource, Resources},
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
}

impl Advertiser {
    pub fn step(
        &mut self,
        snapshot: &Snapshot,
        policy: Option<&Governed<Batch>>,
        notes: &mut Vec<Note>,
    ) -> Option<Offer> {
        let node = &snapshot.node;
        let held: Resources =
            snapshot.pods.iter().filter_map(|each| Some(each.pod.batch.as_ref()?.held)).sum();
        let before = self.offered.map(|offered| offered.1).or(node.batch).unwrap_or_default();
        let due = self.offered.is_none_or(|(at, _)| snapshot.now.since(at) >= INTERVAL);
        let mut reasons = Vec::new();

        let offer = PerResource::from_fn(|each| {
            let (real, before) =
                (node.real.allocatable.get(each), before[each].map(|amount| amount as f64));
            // A pod that skipped the scheduler cannot make the node offer more than it has.
            let held = held.get(each).min(before.unwrap_or(0.0).max(real));
            let Some(share) = policy.and_then(|policy| policy.rule.share[each]) else {
                // Kubelet refuses pods whose resource has shrunk, so what they hold stays.
                self.smoothed[each] = None;
                return before.and((held > 0.0).then_some(held as u64));
            };
            let goal = unused(snapshot, each).map(|unused| {
                reasons.push(format!("{share} of {} unused", each.show(unused)));
                self.smooth(each, share.0 * unused)
            });
            let moved = goal.filter(|goal| {
                before.is_none_or(|before| {
                    due && (goal - before).abs() >= DEADBAND * real
                        && (*goal < before || !node.paused())
                })
            });
            moved.or(before).map(|amount| amount.max(held) as u64)
        });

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
        match policy {
            Some(policy) if policy.observe => node.batch,
            _ => Some(offer).filter(|offer| *offer != Offer::default()),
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
fn unused(snapshot: &Snapshot, resource: Resource) -> Option<f64> {
    let online = snapshot.usage.online()[resource]?;
    let (real, requests) =
        (snapshot.node.real.allocatable.get(resource), snapshot.requests().get(resource));
    let amplified_room = snapshot.node.published().allocatable.get(resource) - real.max(requests);
    let promised = amplified_room.max(0.0) * load_factor(resource, online, requests).unwrap_or(1.0);
    Some((real - online - promised).max(0.0))
}
