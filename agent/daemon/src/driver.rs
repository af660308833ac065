//! Carries out the Governor's decisions on a real node.
//!
//! Cgroups are written at once, on the control thread. Whatever goes to the API server or the disk
//! is queued for another thread.

use anyhow::Result;
use plimsoll_core::{
    decide::{
        Action, BurstOutcome, Bursts, CgroupLookup, Clock, Driver, Event, EventReason,
        EventSubject, EvictionOrder, LockOutcome, OpenedCgroups, QueueFull, RootSettings,
        SavedState, Sensors,
    },
    model::{Moment, PodUid},
};
use plimsoll_node::{
    enforce::{Enforcer, IdleLevel, Reclaimer, burst::BurstWriter},
    sense::{self, Sensor},
    state::Recorder,
};
use plimsoll_runtime::clock;
use tracing::{info, warn};

use crate::{host::HostPaths, links::ControlEnds, resident};

/// How to find, read and write the cgroups.
pub(crate) struct CgroupOptions {
    pub(crate) host: HostPaths,
    pub(crate) source: sense::SensorSource,
    /// Where the idle class goes. Only a standalone agent is told.
    pub(crate) idle_level: Option<IdleLevel>,
}

/// The reader and the writers of one kubepods tree. They are replaced together when kubelet makes
/// the tree again.
pub(crate) struct CgroupHandles {
    pub(crate) sensor: Sensor,
    pub(crate) enforcer: Enforcer,
    pub(crate) bursts: BurstWriter,
}

impl CgroupHandles {
    /// Finds the tree and opens it. `was_in_force` says that any throttling there is Plimsoll's.
    fn open(
        options: &CgroupOptions,
        was_in_force: bool,
        recorder: &Recorder,
    ) -> Result<(Self, OpenedCgroups)> {
        let tree = options.host.find_tree()?;
        info!("governing {tree}");

        let mut enforcer = Enforcer::new(tree.clone(), options.idle_level)?;
        if was_in_force {
            enforcer.assume_in_force();
        }
        // No policy is known here, so the lock is taken only if something is left to lift.
        let wants_to_act = false;
        enforcer.reconcile_lock(wants_to_act);

        let present_quota = tree.mounts.quota(&tree.best_effort)?;
        let own_quota = if enforcer.is_in_force() {
            present_quota
        } else {
            None
        };

        let runs_in_cluster = options.idle_level.is_none();
        let bursts = BurstWriter::new(tree.clone(), runs_in_cluster)?;

        let mut sensor = Sensor::open(tree, options.source)?;
        if let Some(why) = &sensor.degraded {
            let message = format!("eBPF is not available, so cgroup files are read instead: {why}");
            let event = Event::new(EventReason::Degraded, message);
            recorder.note(event, EventSubject::Node);
        }

        let long_slice = enforcer.enable_long_slice(sensor.take_unsliced_threads());
        let opened = OpenedCgroups {
            machine: sense::machine_profile(enforcer.can_idle_root(), long_slice),
            quota: own_quota,
        };
        let handles = Self {
            sensor,
            enforcer,
            bursts,
        };
        Ok((handles, opened))
    }
}

/// The [`Driver`] of the running agent.
pub(crate) struct NodeDriver {
    options: CgroupOptions,
    pub(crate) cgroups: CgroupHandles,
    pub(crate) reclaimer: Reclaimer,
    pub(crate) recorder: Recorder,
    pub(crate) links: ControlEnds,
}

impl NodeDriver {
    /// Opens the cgroups, and returns the driver with what it found in them.
    pub(crate) fn open(
        options: CgroupOptions,
        was_in_force: bool,
        recorder: Recorder,
        links: ControlEnds,
    ) -> Result<(Self, OpenedCgroups)> {
        let (cgroups, opened) = CgroupHandles::open(&options, was_in_force, &recorder)?;
        let driver = Self {
            options,
            cgroups,
            reclaimer: Reclaimer::default(),
            recorder,
            links,
        };
        Ok((driver, opened))
    }
}

impl Driver for NodeDriver {
    fn clock(&self) -> Clock {
        clock::read()
    }

    fn sensors(&mut self) -> &mut dyn Sensors {
        &mut self.cgroups.sensor
    }

    fn find_cgroups(&mut self) -> CgroupLookup {
        if self.cgroups.sensor.is_current() {
            return CgroupLookup::Unchanged;
        }

        match CgroupHandles::open(&self.options, self.is_in_force(), &self.recorder) {
            Ok((cgroups, opened)) => {
                self.cgroups = cgroups;
                CgroupLookup::Reopened(opened)
            }
            Err(error) => CgroupLookup::Missing {
                reason: format!("{error:#}"),
            },
        }
    }

    fn reconcile_lock(&mut self, wants_lock: bool) -> Option<LockOutcome> {
        let enforcer = &mut self.cgroups.enforcer;
        enforcer.reconcile_lock(wants_lock);

        Some(LockOutcome {
            held_by_other: wants_lock && !enforcer.holds_lock(),
            can_idle_root: enforcer.can_idle_root(),
            leftover: enforcer.leftover(),
        })
    }

    fn throttle(&mut self, settings: RootSettings) -> Option<Moment> {
        let enforcer = &mut self.cgroups.enforcer;
        enforcer.reconcile_best_effort_root(settings.quota, settings.idle, clock::now())
    }

    fn is_in_force(&self) -> bool {
        self.cgroups.enforcer.is_in_force()
    }

    fn set_bursts(&mut self, bursts: Bursts) -> Option<BurstOutcome> {
        let sensor = &self.cgroups.sensor;
        let cgroup_of = |uid: &PodUid| Some(&sensor.pod(uid)?.place.cgroup);
        Some(self.cgroups.bursts.apply(&bursts, cgroup_of, clock::now()))
    }

    fn request_reservation(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        let sent = self.links.reservations.try_send(order);
        sent.map_err(|_| QueueFull)
    }

    fn request_eviction(&mut self, order: EvictionOrder) -> Result<(), QueueFull> {
        let sent = self.links.evictions.try_send(order);
        sent.map_err(|_| QueueFull)
    }

    fn save_state(&mut self, state: SavedState) -> Result<(), QueueFull> {
        let was_queued = self.recorder.save_state(state);
        if was_queued { Ok(()) } else { Err(QueueFull) }
    }

    fn emit(&mut self, event: Event, subject: EventSubject) {
        self.recorder.note(event, subject);
    }

    fn perform(&mut self, action: Action) {
        let CgroupHandles {
            sensor, enforcer, ..
        } = &mut self.cgroups;

        match action {
            Action::SetWakeUpBand(band) => sensor.set_band(band),
            Action::ClassifyPods { pods, class } => {
                enforcer.reconcile_pods(&sensor.best_effort_pods(&pods), class, clock::now());
            }
            Action::ReclaimCache(amount) => self.reclaimer.request(sensor.tree(), amount),
            Action::LiftThrottling { wait_for_systemd } => {
                enforcer.lift();
                if wait_for_systemd {
                    enforcer.wait_for_systemd();
                }
            }
            Action::ResetCgroups => enforcer.reset_all(),
            Action::LockMemory => {
                if let Err(error) = resident::lock() {
                    warn!(
                        "cannot lock the agent in memory, so it may be slow under pressure: {error}"
                    );
                }
            }
            Action::UpdateNode(update) => {
                self.links.node_updates.send_replace(Some(update));
            }
            Action::CancelNodeUpdate => {
                self.links.node_updates.send_replace(None);
            }
            Action::SaveHistory(history) => self.recorder.save_history(history),
            Action::WipeStateFolder => self.recorder.keep_files(false),
            Action::ResumeSaving => self.recorder.keep_files(true),
        }
    }
}
