//! The control thread: wait for the kernel, decide the quota, write it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::info;

use super::{
    Options, Report, View, links::Inner, memory::MemoryWatch, review::Reviewer, view::PodList,
};
use crate::{
    act::{Enforcer, IdleLevel, Leftover, PodClass, Recorder, Topic},
    decide::{Action, CpuSignal, History, Note, QuotaDecision, Throttle, Usage},
    model::Qos,
    policy::{Governed, NodePolicy},
    sense::{self, News, Runtimes, Sensor},
    store::State,
    units::Moment,
};

/// How often a quiet node is looked at.
const TICK: Duration = Duration::from_secs(1);

pub struct Control {
    pub(super) options: Options,
    pub(super) links: Inner,
    pub(super) recorder: Recorder,
    pub(super) sensor: Sensor,
    pub(super) enforcer: Enforcer,
    pub(super) view: Option<Arc<View>>,
    /// The view's policy, turned to observing where the agent may not act.
    pub(super) policy: NodePolicy,
    pub(super) rival: Option<String>,
    /// Another Plimsoll agent governs the tree, and with it the Node and the state folder.
    pub(super) displaced: bool,
    /// The tree has been removed, and there is no new one yet.
    pub(super) lost: bool,
    pub(super) leftover: Option<Leftover>,
    pub(super) reviewer: Reviewer,
    pub(super) memory: MemoryWatch,
    throttle: Throttle,
    pub(super) quota: QuotaDecision,
    /// The use and the online pods' wait during the last tick.
    pub(super) usage: Usage,
    pub(super) delay: Option<Duration>,
    pub(super) wakeups: u64,
    last_tick: Option<Runtimes>,
    next_tick: Moment,
    pub(super) saved: State,
}

impl Control {
    pub fn new(
        options: Options,
        state: State,
        history: History,
        recorder: Recorder,
        links: Inner,
    ) -> Result<Self> {
        let (sensor, enforcer, throttle) = open(&options, &recorder, state.in_force)?;
        Ok(Self {
            reviewer: Reviewer::new(&state, history),
            options,
            links,
            recorder,
            sensor,
            enforcer,
            view: None,
            policy: NodePolicy::default(),
            rival: None,
            displaced: false,
            lost: false,
            leftover: None,
            memory: MemoryWatch::default(),
            throttle,
            quota: QuotaDecision::default(),
            usage: Usage::default(),
            delay: None,
            wakeups: 0,
            last_tick: None,
            next_tick: sense::now(),
            saved: state,
        })
    }

    /// Runs until it is told to stop, then lifts the quota and the idle class.
    pub fn run(mut self) -> Result<()> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.links.stopping() {
            let again_at = self.turn();
            outcome = self.wait(again_at.map_or(self.next_tick, |at| at.min(self.next_tick)));
        }
        if self.enforcer.in_force {
            self.enforcer.lift();
            self.enforcer.finish();
            let message = "the agent is stopping: the quota and the idle class are lifted";
            self.recorder.note(Note::new(Action::Throttle, message.into()), Topic::Node);
        }
        self.checkpoint();
        self.save();
        self.recorder.flush();
        outcome
    }

    fn wait(&mut self, until: Moment) -> Result<()> {
        let sources =
            [Some(self.links.bell()), Some(self.enforcer.change_fd()), self.sensor.alert_fd()];
        let mut sources: Vec<_> = sources
            .into_iter()
            .flatten()
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        match poll(&mut sources, Some(&Timespec::try_from(until.since(sense::now()))?)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if sources.first().is_some_and(|bell| !bell.revents().is_empty()) {
            self.links.silence_bell();
        }
        self.wakeups += 1;
        Ok(())
    }

    /// Does what is due, the quota first. Returns when it wants to run again before the next tick.
    fn turn(&mut self) -> Option<Moment> {
        let viewed = self.links.new_view().map(|view| self.adopt(view)).is_some();
        let ticking = sense::now() >= self.next_tick;
        if ticking {
            self.follow_tree();
        }
        let mut news = self.sensor.news();
        // The kernel's totals for a tree that is gone stand still, which would read as no use.
        news.runtimes.take_if(|_| self.lost);
        let now = sense::now();
        self.take_outcome(now);
        if ticking {
            self.next_tick = now + TICK;
            self.measure(&news);
        }
        let again_at = self.govern_root(&news, ticking, now);

        if ticking || news.reclaim {
            self.watch_memory(now);
        }
        let reviewing = ticking && self.reviewer.is_due(now);
        if viewed || reviewing || news.new_best_effort_cgroup {
            self.govern_pods(now);
        }
        if reviewing {
            self.review(news.runtimes, now);
            self.look_for_leftovers();
        }
        if ticking || viewed {
            self.links.reports.send_replace(Arc::new(Report::of(self, now)));
            self.save();
        }
        again_at
    }

    fn measure(&mut self, news: &News) {
        self.sensor.refresh();
        let cpu =
            Runtimes::usage(std::mem::replace(&mut self.last_tick, news.runtimes), news.runtimes);
        self.usage = Usage {
            online_cpu: cpu.online_cpu,
            best_effort_cpu: cpu.best_effort_cpu,
            ..self.usage
        };
        let target = self.policy.throttling.as_ref().and_then(|each| each.rule.delay_target);
        self.delay = self.sensor.online_delay(target);
    }

    fn govern_root(&mut self, news: &News, ticking: bool, now: Moment) -> Option<Moment> {
        let Some(view) = self.view.as_ref().filter(|_| !self.lost) else {
            self.enforcer.take_changes(now);
            return None;
        };
        let binding = news.runtimes.filter(|_| live(&self.policy.throttling).is_some());
        self.throttle.consumed(now, binding.map(|runtimes| runtimes.best_effort));
        let signal = CpuSignal {
            now,
            online: news.runtimes.map(|runtimes| runtimes.online_reading()),
            crossing: news.crossing,
            contention: self.delay.zip(self.usage.best_effort_cpu).filter(|_| ticking),
        };
        self.quota = self.throttle.step(
            &signal,
            view.node.real.allocatable.cpu,
            self.policy.throttling.as_ref(),
        );
        let repair_at = match live(&self.policy.throttling) {
            Some(_) => {
                let idle = self.pod_class().map(|class| class.idle && class.root_allowed);
                self.enforcer.govern_root(self.quota.quota, idle, now)
            }
            None => {
                self.enforcer.lift();
                self.enforcer.take_changes(now);
                None
            }
        };
        self.sensor.set_band(self.quota.band);
        if let Some(note) = self.quota.note.take() {
            self.recorder.note(note, Topic::Node);
        }
        repair_at.into_iter().chain(self.quota.again_at).min()
    }

    /// Absent while the pods are unknown.
    fn pod_class(&self) -> Option<PodClass> {
        let pods = &self.view.as_ref().filter(|view| view.pods != PodList::Unknown)?.pods;
        Some(PodClass {
            idle: live(&self.policy.throttling).is_some_and(|rule| rule.idle_class),
            root_allowed: !pods
                .watched()
                .iter()
                .any(|pod| pod.qos == Qos::BestEffort && pod.is_system()),
            batch: live(&self.policy.batch).is_some(),
        })
    }

    fn govern_pods(&mut self, now: Moment) {
        let Some(class) =
            self.pod_class().filter(|class| class.batch || self.enforcer.in_force || class.idle)
        else {
            return;
        };
        self.sensor.refresh();
        for pod in self.pods() {
            let place = self.sensor.pod(&pod.cgroup_uid).map(|totals| &totals.place);
            if let Some(place) = place.filter(|place| place.qos == Qos::BestEffort) {
                self.enforcer.govern_pod(&place.cgroup, &pod, class, now);
            }
        }
    }

    /// Kubelet makes the tree again after some changes of its configuration.
    fn follow_tree(&mut self) {
        if !self.sensor.is_current() {
            match open(&self.options, &self.recorder, self.enforcer.in_force) {
                Ok(parts) => {
                    (self.sensor, self.enforcer, self.throttle) = parts;
                    (self.lost, self.last_tick) = (false, None);
                    self.reviewer.forget_readings();
                }
                Err(error) if !self.lost => {
                    (self.lost, self.quota) = (true, QuotaDecision::default());
                    let message = format!("the cgroups are gone, so none is governed: {error:#}");
                    self.recorder.note(Note::new(Action::Degraded, message), Topic::Node);
                }
                Err(_) => {}
            }
        }
        if let Some(view) = self.view.clone() {
            self.take_charge(&view);
        }
    }

    fn look_for_leftovers(&mut self) {
        let known = std::mem::replace(&mut self.leftover, self.enforcer.leftover());
        if let (None, Some(found), None) = (known, self.leftover, &self.rival) {
            let message = format!("{found}; `plimsoll release` lifts it");
            self.recorder.note(Note::new(Action::Degraded, message), Topic::Node);
        }
    }

    fn save(&mut self) {
        let Some(view) = self.view.as_ref().filter(|_| !self.displaced) else { return };
        let state = State {
            policy: self.policy.clone(),
            real: Some(view.node.real),
            last_good: view.rules.last_good.clone(),
            in_force: self.enforcer.in_force,
            evicted: self.reviewer.eviction_times(),
            halted: self.reviewer.halted.clone(),
            taints: Some(self.reviewer.decider.taints.own()),
            trial: self.reviewer.trial,
        };
        if state != self.saved && self.recorder.save(state.clone()) {
            self.saved = state;
        }
    }
}

fn open(
    options: &Options,
    recorder: &Recorder,
    in_force: bool,
) -> Result<(Sensor, Enforcer, Throttle)> {
    let tree = options.host.find_tree()?;
    info!("governing {tree}");
    let level = options.standalone.then(|| options.idle_level.unwrap_or(IdleLevel::Root));
    let mut enforcer = Enforcer::new(tree.clone(), level, in_force)?;
    enforcer.is_contested(false);
    let left = tree.mounts.quota(&tree.best_effort)?.filter(|_| enforcer.in_force);
    let throttle = Throttle::resuming(left).on(sense::machine());
    let sensor = Sensor::open(tree, options.sensor)?;
    if let Some(why) = &sensor.degraded {
        let message = format!("eBPF is not available, so cgroup files are read instead: {why}");
        recorder.note(Note::new(Action::Degraded, message), Topic::Node);
    }
    Ok((sensor, enforcer, throttle))
}

/// The rule, unless it is only observed.
pub(super) fn live<T>(governed: &Option<Governed<T>>) -> Option<&T> {
    governed.as_ref().filter(|each| !each.observe).map(|each| &each.rule)
}
