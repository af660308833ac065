//! The one door to every decision about a node.

pub(crate) mod decisions;
mod guards;
pub mod messages;
pub(crate) mod observed;
pub(crate) mod permit;
mod protect;
mod rehearse;
pub(crate) mod review;
pub(crate) mod state;
pub(crate) mod status;
mod survey;
mod turn;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem::replace,
    sync::Arc,
};

use jiff::Timestamp;

use self::{
    decisions::Decisions,
    guards::KeptGuards,
    messages::{Clock, Input, Output},
    permit::{Mode, Permit},
    review::Reviewer,
    state::State,
    survey::Survey,
    turn::Turn,
};
use super::{
    budget::ReservationState,
    cpu::{
        enforcement::FailureReports,
        throttle::{QuotaDecision, Throttle},
    },
    input::{Leftover, NodeMemory, View, pressed},
    pods::Protector,
    pressure::eviction::EvictionOutcome,
    reason::{EventReason, EventSubject},
    size::history::History,
};
use crate::{
    model::{Moment, Pod, PodUid},
    policy::EvictionCause,
};

/// It has no clock, socket, file or thread. Give it an [`Input`], and [`poll`](Self::poll) it
/// until it has no [`Output`] left.
#[derive(Default)]
pub struct Governor {
    mode: Mode,
    clock: Clock,
    turn: Turn,
    outputs: VecDeque<Output>,
    next_tick: Moment,
    view: Option<Arc<View>>,
    /// It takes over at the next turn.
    next_view: Option<Arc<View>>,
    permit: Permit,
    guards: KeptGuards,
    /// The cgroups have been removed, and there are no new ones yet.
    lost: bool,
    leftover: Option<Leftover>,
    survey: Survey,
    machine: super::Machine,
    throttle: Throttle,
    quota: QuotaDecision,
    quota_failures: FailureReports,
    reviewer: Reviewer,
    /// Absent until the first review.
    decisions: Option<Decisions>,
    /// As of the last cycle.
    reviewed_pods: Vec<Arc<Pod>>,
    protector: Protector,
    bursts_are_stale: bool,
    memory_is_locked: bool,
    reacted_at: Moment,
    reservation: ReservationState,
    /// When each order that has no outcome yet was given.
    pending: BTreeMap<EvictionCause, Timestamp>,
    /// The pods that have been told that their batch CPU is read as cores.
    reported_batch_pods: BTreeSet<PodUid>,
    state: State,
    saved: State,
    checkpoint: Moment,
}

impl Governor {
    /// Carries on from what an earlier run saved.
    pub fn new(mode: Mode, clock: Clock, saved: State, history: History) -> Self {
        let mut state = saved.clone();
        // A time that a wrong clock put in the future would start its wait anew at every restart.
        let times = state.evicted.values_mut().chain(state.halted.values_mut());
        times.for_each(|time| *time = clock.wall.min(*time));
        let reviewer = state.resume(history, clock.now, clock.wall);
        let guards = KeptGuards::resuming(&state.policy);
        Self {
            mode,
            clock,
            guards,
            reviewer,
            state,
            saved,
            checkpoint: clock.now,
            ..Self::default()
        }
    }

    pub fn handle(&mut self, clock: Clock, input: Input) {
        self.clock = clock;
        match input {
            Input::Wake => self.begin(),
            Input::Stop => self.stop(),
            Input::View(view) => self.next_view = Some(view),
            Input::History(workload, series) => {
                self.reviewer.predictor.backfill(&workload, &series)
            }
            Input::Opened(machine, quota) => {
                self.throttle = Throttle::new(machine, quota);
                self.machine = machine;
                (self.survey, self.lost) = (Survey::default(), false);
            }
            Input::Lost(why) if !self.lost => {
                (self.lost, self.quota, self.throttle.figure) = (true, Default::default(), None);
                let message = format!("the cgroups are gone, so none is governed: {why}");
                self.note(EventReason::Degraded, message);
            }
            Input::Lost(_) => {}
            Input::Claimed {
                contested,
                leftover,
            } => {
                self.turn.contested = contested;
                let is_new = replace(&mut self.leftover, leftover).is_none();
                let is_news = is_new && self.permit.other_agent.is_none();
                if let Some(found) = leftover.filter(|_| is_news) {
                    self.note(
                        EventReason::Degraded,
                        format!("{found}; `plimsoll release` lifts it"),
                    );
                }
            }
            Input::RootIdles(idles) => {
                if replace(&mut self.machine.idles_root, idles) != idles {
                    self.renew_permit();
                }
            }
            Input::Cpu(news, delay) => (self.turn.news, self.turn.delay) = (news, delay),
            Input::Memory(mut sample, confinements) => {
                sample.pressed = pressed(&sample.numa, &confinements);
                sample.node = self.view.as_deref().map(NodeMemory::of).unwrap_or_default();
                self.turn.memory = Some(sample);
            }
            Input::Held(pods) => {
                self.reviewer.growth.observe(&pods, clock.now);
                if let Some(view) = &self.view {
                    self.turn.held = Some(survey::with_requests(pods, view));
                }
            }
            Input::Cache(cache) => self.turn.cache = Some(cache),
            Input::Times(times) => self.turn.times = Some(times),
            Input::Burst(outcome) => {
                self.bursts_are_stale |= self.protector.burst.applied(outcome, clock.now);
            }
            Input::Node(reading) => self.turn.node = reading,
            Input::Pods(pods) => {
                if let Some(snapshot) = &mut self.turn.snapshot {
                    snapshot.pods = pods;
                }
            }
            Input::Enforced(in_force, again_at) => {
                self.state.in_force = in_force;
                self.turn.again_at = self.turn.again_at.into_iter().chain(again_at).min();
            }
            Input::Reserved(grant) => {
                let effect = self.reservation.on_grant(grant, clock.now, clock.wall);
                if effect.move_denied {
                    self.close_move();
                }
                self.outputs.extend(
                    effect
                        .event
                        .map(|event| Output::Event(event, EventSubject::Node)),
                );
            }
            Input::Evicted(cause, outcome) => {
                self.pending.remove(&cause);
                if outcome != EvictionOutcome::Rejected {
                    self.state.evicted.insert(cause, clock.wall);
                }
                self.reviewer.evictions.record(cause, outcome, clock.now);
            }
            Input::NotSaved => self.saved = State::default(),
        }
    }

    pub fn poll(&mut self) -> Option<Output> {
        while self.outputs.is_empty() {
            self.turn.steps.split_off_first()?(self);
        }
        self.outputs.pop_front()
    }

    /// When the next turn is due, if nothing wakes it before.
    pub fn next_wake(&self) -> Moment {
        self.turn
            .again_at
            .map_or(self.next_tick, |at| at.min(self.next_tick))
    }
}
