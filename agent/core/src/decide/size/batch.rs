//! Decides how much `batch-cpu` and `batch-memory` to advertise.
//!
//! These extended resources offer to best-effort pods a share of what online pods leave unused. The
//! offer follows the load slowly, never drops below what batch pods already request, and changes by
//! the sequence in [`super::resize`].

use std::time::Duration;

use super::{
    batch_damping::IdleOfferDamping,
    formula::load_factor,
    resize::{Delay, Resize, WriteProgress},
    smoothing::exponential_approach,
};
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        reason::{Derivation, Derivations, Event, EventReason, Expression},
    },
    model::{Amount, Millicores, Moment, PerResource, Resource, Resources, Share},
    policy::{Amplification, Batch, Sourced},
};

const RISE_TIME_CONSTANT: Duration = Duration::from_secs(60);
const FALL_TIME_CONSTANT: Duration = Duration::from_secs(15);
/// The offer moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// The least time between two changes, unless pods request more than is on offer.
const CHANGE_INTERVAL: Duration = Duration::from_secs(60);
/// The step of a derivation that keeps the offer at what is already requested.
const REQUESTS_STEP: &str = "batch pods' requests";

/// Millicores and bytes to advertise. A resource that is `None` is not advertised at all.
type BatchOffer = PerResource<Option<u64>>;

/// What one cycle decides about the batch resources.
pub(super) struct BatchDecision {
    /// What the Node should advertise, or `None` for nothing.
    pub(super) offer: Option<BatchOffer>,
    /// The offer is changing, so the node must take no new pods.
    pub(super) needs_taint: bool,
}

#[derive(Clone, Copy)]
struct LastChange {
    at: Moment,
    offer: BatchOffer,
}

/// Moves a Node's batch resources toward a share of its unused CPU and memory.
#[derive(Default)]
pub(super) struct BatchAdvertiser {
    smoothed_goal: PerResource<Option<f64>>,
    last_change: Option<LastChange>,
    resize: Resize,
    damping: IdleOfferDamping,
    /// How the offer came about.
    pub(super) derivations: Derivations,
}

impl BatchAdvertiser {
    /// Runs one cycle. With no policy, the offer shrinks to what batch pods request.
    pub(super) fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        policy: Option<&Sourced<Batch>>,
        events: &mut Vec<Event>,
    ) -> BatchDecision {
        let node = &snapshot.node;
        let now = snapshot.now;
        let rule = policy.map(|policy| &policy.rule);
        let only_observes = policy.is_some_and(|policy| policy.observe);

        let requested = batch_requests(snapshot);
        self.resize.observe_taint(node, now);
        self.damping.observe(now, requested, rule);

        let advertised = node.batch.unwrap_or_default();
        let previous = self.last_change.map_or(advertised, |last| last.offer);
        let wanted = PerResource::from_fn(|resource| {
            let share = rule.and_then(|rule| rule.share[resource]);
            let previous = previous[resource].map(|amount| amount as f64);
            self.wanted_amount(snapshot, resource, share, previous, requested)
        });
        let mut offer = PerResource::from_fn(|resource| {
            wanted[resource].as_ref().map(|amount| amount.value as u64)
        });

        let is_backing_off = !only_observes && self.resize.is_backing_off(now);
        let is_smaller = offer.cpu < previous.cpu || offer.memory < previous.memory;
        let wants_cut = is_smaller && !only_observes && !is_backing_off;
        let cut = self.resize.advance_cut(wants_cut, node, now);

        let mut delay = None;
        if is_backing_off {
            offer = advertised;
            delay = Some(Delay::Backoff);
        } else if cut.is_waiting() {
            offer = previous;
            delay = Some(if node.is_paused() {
                Delay::Paused
            } else {
                Delay::BindsInFlight
            });
        }
        self.derivations = explain(&wanted, offer, delay);

        let progress = if only_observes || offer == advertised {
            WriteProgress::Shown
        } else {
            WriteProgress::Unwritten
        };
        self.resize.advance_write(progress, now);

        if offer != previous {
            self.last_change = Some(LastChange { at: now, offer });
            events.push(self.change_event().under(policy));
        }

        if only_observes {
            return BatchDecision {
                offer: node.batch,
                needs_taint: false,
            };
        }
        BatchDecision {
            offer: (offer != BatchOffer::default()).then_some(offer),
            needs_taint: cut.is_waiting() || self.resize.write_is_in_flight(now),
        }
    }

    /// Returns how much of one resource to offer before any delay, or `None` to offer none.
    ///
    /// `share` is the policy's share of what is unused, and `previous` is the last offer.
    fn wanted_amount(
        &mut self,
        snapshot: &Snapshot,
        resource: Resource,
        share: Option<Share>,
        previous: Option<f64>,
        requested: Resources,
    ) -> Option<Derivation> {
        // A pod that skipped the scheduler cannot make the node offer more than it has.
        let real = snapshot.node.real.allocatable.get(resource);
        let most = previous.unwrap_or(0.0).max(real);
        let requested = requested.get(resource).min(most);

        let Some(share) = share else {
            self.smoothed_goal[resource] = None;

            // Kubelet refuses pods whose resource has shrunk, so what they request stays on offer.
            let is_still_needed = previous.is_some() && requested > 0.0;
            if !is_still_needed {
                return None;
            }
            return Some(Derivation::new(resource, REQUESTS_STEP, requested.into()));
        };

        // A paused node may not be tainted, and no offer is written without the taint.
        if previous.is_none() && snapshot.node.is_paused() {
            return None;
        }

        let Some(unused) = unused_amount(snapshot, resource) else {
            let step = "last amount, for lack of a reading";
            let last_offer = Derivation::new(resource, step, previous?.into());
            return Some(last_offer.at_least(REQUESTS_STEP, requested));
        };

        let goal = Derivation::new(
            resource,
            "unused allocatable",
            unused * Expression::Share(share),
        );
        let smoothed = self.smooth(resource, goal.value.max(0.0));

        let mut amount = smoothed;
        if let Some(previous) = previous
            && !self.should_move(snapshot, resource, share, previous, smoothed)
        {
            amount = previous;
        }

        let derivation = goal
            .held_at("smoothing", smoothed)
            .held_at("wait between changes", amount)
            .at_least(REQUESTS_STEP, requested);
        Some(derivation)
    }

    /// Whether the offer of one resource should move from `previous` to `goal` in this cycle.
    fn should_move(
        &mut self,
        snapshot: &Snapshot,
        resource: Resource,
        share: Share,
        previous: f64,
        goal: f64,
    ) -> bool {
        let now = snapshot.now;
        let drift = (goal - previous) / snapshot.node.real.allocatable.get(resource);

        // Memory cannot be throttled, so more of it than is unused is never left on offer.
        let is_oversold = resource == Resource::Memory && goal < previous * share.0;
        let is_damped = self.damping.keeps_offer(resource, drift, now) && !is_oversold;
        let is_worthwhile = drift.abs() >= DEADBAND && !is_damped;

        let is_due = self
            .last_change
            .is_none_or(|last| now.since(last.at) >= CHANGE_INTERVAL);
        if !is_due {
            return false;
        }

        if goal < previous {
            // A cut that the node has already been tainted for is seen through.
            is_worthwhile || self.resize.cut_is_waiting()
        } else {
            is_worthwhile && !snapshot.node.is_paused()
        }
    }

    fn smooth(&mut self, resource: Resource, goal: f64) -> f64 {
        let previous = self.smoothed_goal[resource].unwrap_or(goal);
        let time_constant = if goal > previous {
            RISE_TIME_CONSTANT
        } else {
            FALL_TIME_CONSTANT
        };

        let smoothed = exponential_approach(previous, goal, CYCLE, time_constant);
        self.smoothed_goal[resource] = Some(smoothed);
        smoothed
    }

    fn change_event(&self) -> Event {
        let amounts = self.derivations.values();
        let message = if amounts.is_empty() {
            "the node no longer has batch resources".to_owned()
        } else {
            format!("batch pods may now request {}", amounts.join(" and "))
        };
        Event::new(EventReason::AdvertiseBatch, message)
            .with_calculation(self.derivations.lines().join(". "))
    }
}

/// Returns the derivation of each resource that is offered, with the delay as its last step.
fn explain(
    wanted: &PerResource<Option<Derivation>>,
    offer: BatchOffer,
    delay: Option<Delay>,
) -> Derivations {
    // With no delay the offer differs from what is wanted only by rounding, which is no step.
    let step = delay.map_or("", Delay::step_name);

    let mut derivations = Derivations::default();
    for resource in Resource::ALL {
        if let (Some(wanted), Some(offered)) = (&wanted[resource], offer[resource]) {
            let derivation = wanted.clone().held_at(step, offered as f64);
            derivations.push(resource, "for batch pods", derivation);
        }
    }
    derivations
}

/// The batch resources that the node's pods request.
fn batch_requests(snapshot: &Snapshot) -> Resources {
    snapshot
        .pods
        .iter()
        .filter_map(|usage| usage.pod.batch.as_ref())
        .map(|batch| batch.requests)
        .sum()
}

/// Returns what online pods leave unused, or `None` if their use is unknown.
///
/// Amplification offers the same headroom to further online pods, so what those would use is left
/// out.
fn unused_amount(snapshot: &Snapshot, resource: Resource) -> Option<Expression> {
    let labelled = |value, label| Expression::labelled(resource, value, label);

    let online = snapshot.usage.online()[resource]?;
    let unavailable = match resource {
        Resource::Cpu => {
            let idle = idle_exclusive_cores(snapshot);
            labelled(idle.as_f64(), "idle but exclusive")
        }
        Resource::Memory => labelled(snapshot.swapped.as_f64(), "in swap"),
    };

    let real = snapshot.node.real.allocatable.get(resource);
    let published = snapshot.node.published().allocatable.get(resource);
    let requests = snapshot.requests().get(resource);
    let unclaimed_amplification = (published - real.max(requests)).max(0.0);
    let min_factor = Amplification::default().min_load_factor[resource];
    let factor = load_factor(online + unavailable.value(), requests, min_factor).unwrap_or(1.0);
    let promised = labelled(
        unclaimed_amplification,
        "added by amplification and not requested",
    ) * Expression::Factor(factor);

    let left_by_online_pods = Expression::amount(resource, real) - labelled(online, "online");
    Some(left_by_online_pods.less(unavailable).less(promised))
}

/// The idle part of exclusive cores, on which no other pod can run. A pod with no reading counts
/// as wholly idle.
fn idle_exclusive_cores(snapshot: &Snapshot) -> Millicores {
    snapshot
        .pods
        .iter()
        .filter(|usage| snapshot.is_exclusive(&usage.pod))
        .map(|usage| usage.pod.requests.cpu - usage.cpu.unwrap_or_default())
        .sum()
}
