//! The control thread: it carries things between the Governor and the kernel.

use std::sync::Arc;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{info, warn};

use super::{host::HostPaths, links::Inner, resident};
use plimsoll_core::decide::{
    Event, EventReason, EventSubject, EvictionOutcome, Governor, Grant, Input, Output,
};
use plimsoll_node::{
    enforce::{Enforcer, IdleLevel, Reclaimer, burst::BurstWriter},
    sense::{self, Sensor},
    state::Recorder,
};

/// How to find and treat the cgroups.
pub(crate) struct Cgroups {
    pub host: HostPaths,
    pub source: sense::Source,
    /// Only for a standalone agent.
    pub idle_level: Option<IdleLevel>,
}

impl Cgroups {
    fn open(
        &self,
        recorder: &Recorder,
        in_force: bool,
    ) -> Result<(Sensor, Enforcer, BurstWriter, Input)> {
        let tree = self.host.find_tree()?;
        info!("governing {tree}");
        let mut enforcer = Enforcer::new(tree.clone(), self.idle_level)?;
        if in_force {
            enforcer.assume_in_force();
        }
        let wants_to_act = false;
        enforcer.reconcile_lock(wants_to_act);
        let left = tree
            .mounts
            .quota(&tree.best_effort)?
            .filter(|_| enforcer.is_in_force());
        let bursts = BurstWriter::new(tree.clone(), self.idle_level.is_none())?;
        let sensor = Sensor::open(tree, self.source)?;
        if let Some(why) = &sensor.degraded {
            let message = format!("eBPF is not available, so cgroup files are read instead: {why}");
            recorder.note(
                Event::new(EventReason::Degraded, message),
                EventSubject::Node,
            );
        }
        let machine = sense::machine(enforcer.can_idle_root());
        Ok((sensor, enforcer, bursts, Input::Opened(machine, left)))
    }
}

pub(crate) struct Control {
    governor: Governor,
    cgroups: Cgroups,
    sensor: Sensor,
    enforcer: Enforcer,
    bursts: BurstWriter,
    reclaimer: Reclaimer,
    recorder: Recorder,
    links: Inner,
    wakeups: u64,
}

impl Control {
    pub(crate) fn new(
        governor: Governor,
        cgroups: Cgroups,
        in_force: bool,
        recorder: Recorder,
        links: Inner,
    ) -> Result<Self> {
        let (sensor, enforcer, bursts, opened) = cgroups.open(&recorder, in_force)?;
        let (reclaimer, wakeups) = Default::default();
        let mut control = Self {
            governor,
            cgroups,
            sensor,
            enforcer,
            bursts,
            reclaimer,
            recorder,
            links,
            wakeups,
        };
        control.tell(opened);
        Ok(control)
    }

    /// Runs until it is told to stop.
    pub(crate) fn run(mut self) -> Result<()> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.links.stopping() {
            while let Some(input) = self.links.next_input() {
                self.tell(input);
            }
            self.turn(Input::Wake);
            outcome = self.wait();
        }
        self.turn(Input::Stop);
        self.recorder.flush();
        outcome
    }

    fn wait(&mut self) -> Result<()> {
        let own = [self.links.bell(), self.enforcer.change_fd()];
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut sources: Vec<_> = own
            .into_iter()
            .chain(self.sensor.alert_fd())
            .map(readable)
            .collect();
        let timeout = Timespec::try_from(self.governor.next_wake().since(sense::now()))?;
        match poll(&mut sources, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [rang, changed] = [0, 1].map(|index| !sources[index].revents().is_empty());
        rang.then(|| self.links.silence_bell());
        changed.then(|| self.enforcer.handle_changes(sense::now()));
        self.wakeups += 1;
        Ok(())
    }

    fn turn(&mut self, cause: Input) {
        self.tell(cause);
        while let Some(output) = self.governor.poll() {
            self.carry_out(output);
        }
    }

    fn tell(&mut self, input: Input) {
        self.governor.handle(sense::clock(), input);
    }

    fn carry_out(&mut self, output: Output) {
        let (now, mut again_at) = (sense::now(), None);
        match output {
            Output::Read(want) => self
                .sensor
                .read(want)
                .into_iter()
                .for_each(|it| self.tell(it)),
            Output::Claim(wanted) => {
                self.follow_tree();
                self.enforcer.reconcile_lock(wanted);
                let contested = wanted && !self.enforcer.holds_lock();
                self.tell(Input::RootIdles(self.enforcer.can_idle_root()));
                self.tell(Input::Claimed {
                    contested,
                    leftover: self.enforcer.leftover(),
                });
            }
            Output::Throttle(quota, idle) => {
                again_at = self.enforcer.reconcile_root(quota, idle, now)
            }
            Output::Watch(band) => self.sensor.set_band(band),
            Output::Classify(pods, class) => {
                for (cgroup, pod) in self.sensor.best_effort(&pods) {
                    self.enforcer.reconcile_pod(&cgroup, &pod, class, now);
                }
            }
            Output::Burst(wanted) => {
                let cgroup_of = |uid: &_| Some(&self.sensor.pod(uid)?.place.cgroup);
                let outcome = self.bursts.apply(&wanted, cgroup_of, now);
                self.tell(Input::Burst(outcome));
            }
            Output::Reclaim(amount) => self.reclaimer.request(self.sensor.tree(), amount),
            Output::Lift(wait) => {
                self.enforcer.lift();
                wait.then(|| self.enforcer.wait_for_systemd());
            }
            Output::Scrub => self.enforcer.reset_all(),
            Output::LockMemory => resident::lock().unwrap_or_else(|error| {
                warn!("cannot lock the agent in memory, so it may be slow under pressure: {error}");
            }),
            Output::Update(intended) => drop(self.links.intents.send_replace(intended)),
            Output::Reserve(order) => {
                let refused = self.links.reservations.try_send(order).is_err();
                refused.then(|| self.tell(Input::Reserved(Grant::Nothing)));
            }
            Output::Evict(order) => {
                let cause = order.cause;
                if self.links.orders.try_send(order).is_err() {
                    self.tell(Input::Evicted(cause, EvictionOutcome::Rejected));
                }
            }
            Output::Event(note, topic) => self.recorder.note(note, topic),
            Output::Save(state) => {
                if !self.recorder.save_state(*state) {
                    self.tell(Input::NotSaved);
                }
            }
            Output::SaveHistory(history) => self.recorder.save_history(history),
            Output::KeepFiles(keep) => self.recorder.keep_files(keep),
            Output::Report => {
                let parts = (&self.sensor, &self.enforcer, &self.recorder);
                let mut report = crate::report::collect(&self.governor, parts);
                (report.at, report.wakeups) = (now, self.wakeups);
                report.reclaimed_bytes = self.reclaimer.reclaimed();
                report.cgroup_write_failures += self.bursts.write_failures();
                self.links.reports.send_replace(Arc::new(report));
            }
        }
        self.tell(Input::Enforced(self.enforcer.is_in_force(), again_at));
    }

    /// Kubelet makes the tree again after some changes of its configuration.
    fn follow_tree(&mut self) {
        if !self.sensor.is_current() {
            let found = self
                .cgroups
                .open(&self.recorder, self.enforcer.is_in_force())
                .map(|parts| {
                    (self.sensor, self.enforcer, self.bursts) = (parts.0, parts.1, parts.2);
                    parts.3
                });
            self.tell(found.unwrap_or_else(|error| Input::Lost(format!("{error:#}"))));
        }
    }
}
