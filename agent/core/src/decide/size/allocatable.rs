//! Decides which amplified allocatable to publish in this cycle.
//!
//! The ratio gives a goal that moves with every reading. Publishing each move would keep the node
//! tainted, so this module ignores small moves and spaces rises out. It never goes below the restart
//! floor, and makes each change by the sequence in [`super::resize`].

use std::time::Duration;

use super::{
    breakdown::SizeBreakdown,
    desired::{AmplifiedSize, DesiredSize},
    pace::{Pace, PoolPacer},
    resize::{CutState, Delay, Resize, WriteProgress},
    restart_floor::RestartFloor,
    window::SlidingWindow,
};
use crate::{
    decide::{
        input::Snapshot,
        reason::{Derivation, Derivations, Event, EventReason, ResizeReason, Severity},
    },
    model::{Moment, Node, NodeSize, PerResource, Resource, Resources},
    policy::{Amplification, Sourced},
};

/// A dynamic size moves only by this share of the real size or more.
const DEADBAND: f64 = 0.05;
/// A rise goes only to what the load has allowed for this long, so that noise causes no cuts.
const STABILIZATION_WINDOW: Duration = Duration::from_secs(180);
/// The least time from any change to the next rise.
const RISE_INTERVAL: Duration = Duration::from_secs(60);
/// For this long after the policy changes, rises come sooner so that the change takes effect.
const RAMP_UP_TIME: Duration = Duration::from_secs(60);
/// The least time between two rises while ramping up. The node is schedulable in between.
const RAMP_UP_RISE_INTERVAL: Duration = Duration::from_secs(14);

/// What one cycle decides about the amplified size.
#[derive(Default)]
pub(super) struct SizeDecision {
    pub(super) size: DesiredSize,
    /// Why the node must take no new pods, if it must not.
    pub(super) taint_reason: Option<ResizeReason>,
}

/// The size that was last asked for.
#[derive(Clone, Copy)]
struct SizeRequest {
    at: Moment,
    size: NodeSize,
}

/// Moves a Node's published allocatable toward the goal that its ratio gives.
#[derive(Default)]
pub(super) struct AllocatablePublisher {
    floor: RestartFloor,
    recent_goals: SlidingWindow,
    /// The lowest goal in the stabilization window, which is as far as a rise may go.
    stable_goal: Resources,
    policy: Option<Sourced<Amplification>>,
    policy_changed_at: Moment,
    last_request: Option<SizeRequest>,
    pacer: PoolPacer,
    resize: Resize,
    /// How each ratio and each allocatable came about.
    pub(super) derivations: Derivations,
}

impl AllocatablePublisher {
    /// Runs one cycle. With no policy, a size that Plimsoll published earlier comes down.
    pub(super) fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        policy: Option<&Sourced<Amplification>>,
        breakdown: &SizeBreakdown,
        events: &mut Vec<Event>,
    ) -> SizeDecision {
        let node = &snapshot.node;
        let now = snapshot.now;

        let floor = self.floor.update(snapshot);
        self.resize.observe_taint(node, now);
        self.observe_goal(policy, breakdown, now);

        if policy.is_some_and(|policy| policy.observe) {
            self.report_without_publishing(snapshot, breakdown, events);
            return SizeDecision::default();
        }

        // Without a policy, a size that another project published is left alone. A pause also keeps
        // a node that is not amplified yet as it is.
        let published_by_plimsoll = node.computed_for.is_some();
        let may_begin = policy.is_some() && !(node.is_paused() && node.amplified.is_none());
        if !published_by_plimsoll && !may_begin {
            return SizeDecision::default();
        }

        self.publish(snapshot, floor, breakdown, events)
    }

    /// Notes a change of policy, and adds this cycle's goal to the stabilization window.
    fn observe_goal(
        &mut self,
        policy: Option<&Sourced<Amplification>>,
        breakdown: &SizeBreakdown,
        now: Moment,
    ) {
        if self.policy.as_ref() != policy {
            self.policy = policy.cloned();
            self.policy_changed_at = now;
        }

        let follows_present_use = policy.is_some_and(|policy| {
            policy.rule.target_load != PerResource::default() && policy.rule.autoscaler.is_none()
        });
        let window = if follows_present_use && !self.is_ramping_up(now) {
            STABILIZATION_WINDOW
        } else {
            Duration::ZERO
        };
        let goal = breakdown.size().allocatable;
        self.recent_goals.push(now, goal, window);
        self.stable_goal = self.recent_goals.min();
    }

    /// Reports the size that an observing policy would publish, as if its last one had been.
    fn report_without_publishing(
        &mut self,
        snapshot: &Snapshot,
        breakdown: &SizeBreakdown,
        events: &mut Vec<Event>,
    ) {
        let last_reported = match self.last_request {
            Some(request) => request.size,
            None => snapshot.node.published(),
        };
        let no_floor = Resources::default();
        let next = self.next_allocatable(snapshot, last_reported.allocatable, no_floor, breakdown);

        let size = breakdown.with_allocatable(last_reported, values_of(&next));
        self.derivations.add("allocatable", next);
        self.record_request(snapshot, size, breakdown, events);
    }

    fn publish(
        &mut self,
        snapshot: &Snapshot,
        floor: Resources,
        breakdown: &SizeBreakdown,
        events: &mut Vec<Event>,
    ) -> SizeDecision {
        let node = &snapshot.node;
        let now = snapshot.now;

        let published = node.published();
        let mut next = self.next_allocatable(snapshot, published.allocatable, floor, breakdown);

        let wants_cut = !published.allocatable.fits_within(values_of(&next));
        let cut = self.resize.advance_cut(wants_cut, node, now);

        // A cut protects the node, so it does not wait for the end of a backoff.
        let delay = if node.is_paused() {
            Some(Delay::Paused)
        } else if cut.is_waiting() {
            Some(Delay::BindsInFlight)
        } else if !wants_cut && self.resize.is_backing_off(now) {
            Some(Delay::Backoff)
        } else {
            None
        };
        if let Some(delay) = delay {
            let unchanged = published.allocatable.max(floor);
            next = PerResource::from_fn(|resource| {
                let derivation = next[resource].clone();
                derivation.held_at(delay.step_name(), unchanged.get(resource))
            });
        }

        // Admission gives a Node no more room while its annotations were computed for another real
        // size, so they are written again even if the allocatable stays.
        let published_by_plimsoll = node.computed_for.is_some();
        let is_outdated = node.computed_for != Some(node.real.allocatable);
        let must_rewrite = is_outdated && !(published_by_plimsoll && delay.is_some());

        // An outdated capacity is not carried over. It could one day equal the real one, which would
        // look as if another webhook had saved the amplified size as kubelet's own.
        let previous = if published_by_plimsoll && must_rewrite {
            NodeSize::default()
        } else {
            published
        };
        let size = breakdown.with_allocatable(previous, values_of(&next));
        self.derivations.add("allocatable", next);

        self.resize.advance_write(rise_progress(size, node), now);
        let taint_reason = if node.is_paused() {
            None
        } else if !floor.fits_within(breakdown.size().allocatable) {
            Some(ResizeReason::RequestsExceedPolicy)
        } else if cut != CutState::Idle {
            Some(ResizeReason::Cutting)
        } else if self.resize.write_is_in_flight(now) {
            Some(ResizeReason::Rising)
        } else {
            None
        };

        let real = node.real.allocatable;
        let is_back_at_real_size =
            size.allocatable == real && published.allocatable == real && cut == CutState::Idle;
        let desired = if self.policy.is_none() && is_back_at_real_size {
            DesiredSize::Real
        } else if size != published || must_rewrite {
            let breakdown = breakdown.clone();
            DesiredSize::Amplified(Box::new(AmplifiedSize { size, breakdown }))
        } else {
            DesiredSize::Keep
        };
        if desired != DesiredSize::Keep {
            self.record_request(snapshot, size, breakdown, events);
        }

        SizeDecision {
            size: desired,
            taint_reason,
        }
    }

    /// Returns the allocatable to move to from `current`, before any wait for the taint.
    fn next_allocatable(
        &self,
        snapshot: &Snapshot,
        current: Resources,
        floor: Resources,
        breakdown: &SizeBreakdown,
    ) -> PerResource<Derivation> {
        let mut ceiling = breakdown.size_at(breakdown.static_ratio).allocatable;
        let mut wait_step = "wait between rises";
        let mut pace = Pace {
            may_cut: true,
            may_rise: self.may_rise(current, snapshot.now),
        };

        if let Some(policy) = &self.policy
            && let Some(pool) = &snapshot.pool
            && let Some(pace_of_pool) = self.pacer.pace(snapshot, &policy.rule)
        {
            ceiling = ceiling.min(pool.allocatable_for(breakdown.real.allocatable));
            wait_step = "wait for the node's turn to resize";
            pace = pace_of_pool;
            pace.may_cut |= self.resize.cut_is_waiting();
        }
        let ceiling = ceiling.max(floor);

        PerResource::from_fn(|resource: Resource| {
            let current = current.get(resource);
            let ceiling = ceiling.get(resource);
            let real = breakdown.real.allocatable.get(resource);

            // A cut goes to the goal at once, and a rise only as far as the stable goal.
            let goal = breakdown.goal(resource, floor);
            let stable_goal = self.stable_goal.get(resource);
            let target = goal.value.min(current.max(stable_goal));
            let goal = goal.held_at("load of the last minutes", target);

            // The last step up to the ceiling is made however small it is.
            let is_large = (target - current).abs() >= DEADBAND * real;
            let reaches_ceiling = target > current && target == ceiling;
            let is_worthwhile = is_large || reaches_ceiling || current > ceiling;
            let is_allowed_now = if target < current {
                pace.may_cut
            } else {
                pace.may_rise
            };
            if is_worthwhile && is_allowed_now {
                return goal;
            }

            let step = if is_worthwhile {
                wait_step
            } else {
                "last size, since the move is small"
            };
            let unchanged = goal.held_at(step, current.max(real));
            let at_least_floor = unchanged.value.max(floor.get(resource));
            unchanged.held_at("pods' requests (restart floor)", at_least_floor)
        })
    }

    /// Whether enough time has passed since the last change for a rise from `current`.
    fn may_rise(&self, current: Resources, now: Moment) -> bool {
        let Some(request) = self.last_request else {
            return true;
        };
        let elapsed = now.since(request.at);
        if !self.is_ramping_up(now) {
            return elapsed >= RISE_INTERVAL;
        }

        let never_arrived = !request.size.allocatable.fits_within(current);
        let predates_policy = request.at < self.policy_changed_at;
        elapsed >= RAMP_UP_RISE_INTERVAL || never_arrived || predates_policy
    }

    fn is_ramping_up(&self, now: Moment) -> bool {
        now.since(self.policy_changed_at) < RAMP_UP_TIME
    }

    /// Remembers the size that is asked for, and emits an Event unless it repeats the last one.
    fn record_request(
        &mut self,
        snapshot: &Snapshot,
        size: NodeSize,
        breakdown: &SizeBreakdown,
        events: &mut Vec<Event>,
    ) {
        if self.last_request.is_some_and(|last| last.size == size) {
            return;
        }

        // A dynamic size changes all day, so only the first under each policy is worth an Event.
        let follows_same_policy = self
            .last_request
            .is_some_and(|last| last.at >= self.policy_changed_at);
        let severity = if follows_same_policy {
            Severity::Routine
        } else {
            Severity::Normal
        };
        self.last_request = Some(SizeRequest {
            at: snapshot.now,
            size,
        });

        // A node's first write may only add its annotations, which must not delay its first rise.
        if size.allocatable != snapshot.node.published().allocatable {
            self.pacer.record_change(snapshot);
        }

        let message = format!(
            "the scheduler may now fill the node up to {}, of a real {}; `plimsoll explain` says why",
            size.allocatable, breakdown.real.allocatable,
        );
        let event = Event::new(EventReason::Amplify, message)
            .with_calculation(self.derivations.lines().join(". "))
            .with_severity(severity);
        events.push(event.under(self.policy.as_ref()));
    }
}

/// Says how far a rise to `size` has come on this Node.
fn rise_progress(size: NodeSize, node: &Node) -> WriteProgress {
    if !size.allocatable.fits_within(node.published().allocatable) {
        WriteProgress::Unwritten
    } else if node.status_is_in_sync() {
        WriteProgress::Shown
    } else {
        WriteProgress::AwaitingAdmission
    }
}

fn values_of(derivations: &PerResource<Derivation>) -> Resources {
    Resources::from_fn(|resource| derivations[resource].value)
}
