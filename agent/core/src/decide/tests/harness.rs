//! Runs a real Governor in virtual time, and records everything that it asks its driver to do.
//!
//! Each test brings its own [`Sensors`]. The cgroups take every write, and the API server applies
//! each update of the Node at once.

use std::{sync::Arc, time::Duration};

use super::World;
use crate::{
    decide::{
        Action, AgentMode, BurstOutcome, Bursts, CgroupLookup, Clock, ClusterView, Driver, Event,
        EventSubject, EvictionOrder, Governor, Grant, History, LockOutcome, MachineProfile,
        NoSensors, OpenedCgroups, PodList, QueueFull, ResolvedRules, RootSettings, SavedState,
        Sensors,
    },
    model::{Moment, Pod},
    policy::NodePolicy,
};

/// A call from the Governor to its driver.
pub(super) enum DriverCall {
    Throttle(RootSettings),
    Reservation,
    Eviction(EvictionOrder),
    Save(Box<SavedState>),
    Event(Event),
    Action(Action),
}

/// A Governor on a node of ten allocatable cores and 40 GiB.
pub(super) struct Harness {
    pub(super) governor: Governor,
    pub(super) clock: Clock,
    /// The view that the Governor gets before each turn.
    pub(super) view: ClusterView,
    pub(super) host: FakeHost,
    /// Every request so far, in order.
    pub(super) requests: Vec<DriverCall>,
}

/// The state of the node's cgroups, and of the agent's queues.
pub(super) struct FakeHost {
    pub(super) lock_held_by_other: bool,
    pub(super) can_idle_root: bool,
    /// Every request for a reservation, an eviction or a save is dropped.
    pub(super) queues_are_full: bool,
    in_force: bool,
}

impl Harness {
    /// Starts on a node that has no pods.
    pub(super) fn new(mode: AgentMode, policy: NodePolicy, saved: SavedState) -> Self {
        let snapshot = World::new(NodePolicy::default()).snapshot;
        let clock = Clock {
            now: snapshot.now,
            wall: snapshot.wall,
        };

        Self {
            governor: Governor::new(mode, clock, saved, History::default()),
            clock,
            view: ClusterView {
                node: snapshot.node,
                pods: PodList::Watched(Vec::new()),
                rules: ResolvedRules {
                    policy,
                    ..ResolvedRules::default()
                },
                ..ClusterView::default()
            },
            host: FakeHost {
                lock_held_by_other: false,
                can_idle_root: true,
                queues_are_full: false,
                in_force: false,
            },
            requests: Vec::new(),
        }
    }

    pub(super) fn live(policy: NodePolicy) -> Self {
        Self::new(AgentMode::Live, policy, SavedState::default())
    }

    /// Has the Governor start afresh on the cgroups of this machine.
    pub(super) fn open_cgroups(&mut self, machine: MachineProfile) {
        self.host.can_idle_root = machine.idles_root;
        self.governor.adopt_cgroups(OpenedCgroups {
            machine,
            quota: None,
        });
    }

    pub(super) fn add_pod(&mut self, pod: Pod) {
        let mut pods = self.view.pods.watched().to_vec();
        pods.push(Arc::new(pod));
        self.view.pods = PodList::Watched(pods);
    }

    pub(super) fn pass_a_second(&mut self) {
        let second = Duration::from_secs(1);
        self.clock.now = self.clock.now + second;
        self.clock.wall += second;
    }

    /// Gives the Governor the present view, and runs one turn.
    pub(super) fn run_turn(&mut self, sensors: &mut dyn Sensors) {
        self.governor.set_view(Arc::new(self.view.clone()));
        self.drive(sensors, |governor, driver| {
            governor.run_turn(driver);
        });
    }

    /// Answers the Governor's request for a reservation.
    pub(super) fn grant(&mut self, grant: Grant) {
        self.drive(&mut NoSensors, |governor, driver| {
            governor.on_grant(grant, driver);
        });
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.requests.iter().filter_map(|request| match request {
            DriverCall::Event(event) => Some(event),
            _ => None,
        })
    }

    /// Counts the events whose text contains `part`.
    pub(super) fn count_events(&self, part: &str) -> usize {
        self.events()
            .filter(|event| event.to_string().contains(part))
            .count()
    }

    pub(super) fn orders(&self) -> impl Iterator<Item = &EvictionOrder> {
        self.requests.iter().filter_map(|request| match request {
            DriverCall::Eviction(order) => Some(order),
            _ => None,
        })
    }

    fn drive(
        &mut self,
        sensors: &mut dyn Sensors,
        call: impl FnOnce(&mut Governor, &mut dyn Driver),
    ) {
        let mut driver = RecordingDriver {
            clock: self.clock,
            sensors,
            view: &mut self.view,
            host: &mut self.host,
            requests: &mut self.requests,
        };
        call(&mut self.governor, &mut driver);
    }
}

struct RecordingDriver<'a> {
    clock: Clock,
    sensors: &'a mut dyn Sensors,
    view: &'a mut ClusterView,
    host: &'a mut FakeHost,
    requests: &'a mut Vec<DriverCall>,
}

impl RecordingDriver<'_> {
    fn enqueue(&mut self, request: DriverCall) -> Result<(), QueueFull> {
        if self.host.queues_are_full {
            return Err(QueueFull);
        }
        self.requests.push(request);
        Ok(())
    }
}

impl Driver for RecordingDriver<'_> {
    fn clock(&self) -> Clock {
        self.clock
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        self.sensors
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        CgroupLookup::Unchanged
    }

    fn reconcile_lock(&mut self, wants_lock: bool) -> Option<LockOutcome> {
        Some(LockOutcome {
            held_by_other: wants_lock && self.host.lock_held_by_other,
            can_idle_root: self.host.can_idle_root,
            leftover: None,
        })
    }

    fn throttle(&mut self, settings: RootSettings) -> Option<Moment> {
        self.host.in_force = settings.quota.limit().is_some() || settings.idle == Some(true);
        self.requests.push(DriverCall::Throttle(settings));
        None
    }

    fn is_in_force(&self) -> bool {
        self.host.in_force
    }

    fn set_bursts(&mut self, _bursts: Bursts) -> Option<BurstOutcome> {
        None
    }

    fn request_reservation(&mut self, _order: EvictionOrder) -> Result<(), QueueFull> {
        self.enqueue(DriverCall::Reservation)
    }

    fn request_eviction(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        self.enqueue(DriverCall::Eviction(order))
    }

    fn save_state(&mut self, state: SavedState) -> Result<(), QueueFull> {
        self.enqueue(DriverCall::Save(Box::new(state)))
    }

    fn emit(&mut self, event: Event, _subject: EventSubject) {
        self.requests.push(DriverCall::Event(event));
    }

    fn perform(&mut self, action: Action) {
        if let Action::UpdateNode(update) = &action {
            update.intent.apply_to(&mut self.view.node);
        }
        self.requests.push(DriverCall::Action(action));
    }
}
