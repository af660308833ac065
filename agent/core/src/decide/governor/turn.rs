//! One turn of the Governor, step by step.

use std::{
    mem::{replace, take},
    sync::Arc,
    time::Duration,
};

use super::{
    Governor,
    messages::{Clock, NodeUpdate, Output, PodClass, Want},
    permit::{Mode, Permit},
    state::State,
    survey,
};
use crate::{
    decide::{
        budget::ReservationStep,
        cpu::{enforcement::QuotaFailure, throttle::CpuSignal},
        input::{Cache, MemorySample, News, NodeReading, PodList, PodTimes, PodsMemory, Snapshot},
        pressure::{eviction::EvictionOrder, rule::OptionalReading},
        reason::{Event, EventReason, EventSubject},
    },
    model::{Moment, Pod, Qos},
    policy::enforced_rule,
};

/// How often a quiet node is looked at.
const TICK: Duration = Duration::from_secs(1);
/// Under an alarm every pod's memory is read, which is not done more often than this.
const REACTION_INTERVAL: Duration = Duration::from_millis(900);
/// A crash costs this much history, which is filled as any gap is.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1800);

/// The steps of a turn, the quota first. Each does nothing unless it is due, and has the answers
/// to what the steps before it asked.
const STEPS: [fn(&mut Governor); 18] = [
    Governor::claim,
    Governor::permit,
    Governor::ask_for_cpu,
    Governor::throttle,
    Governor::report_quota_failure,
    Governor::ask_for_memory,
    Governor::ask_what_pods_hold,
    Governor::watch_memory,
    Governor::ask_for_cache,
    Governor::trim_cache,
    Governor::ask_about_node,
    Governor::ask_about_pods,
    Governor::ask_for_times,
    Governor::watch_waits,
    Governor::review,
    Governor::burst,
    Governor::classify,
    Governor::record,
];

/// What is due in this turn, and what has been read in it.
#[derive(Default)]
pub(super) struct Turn {
    pub steps: &'static [fn(&mut Governor)],
    pub ticks: bool,
    pub ends_cycle: bool,
    reacts: bool,
    pub has_new_view: bool,
    /// The node has just been released, or resumed.
    release_turned: bool,
    /// A quota has just begun, or ended.
    quota_turned: bool,
    pub contested: bool,
    pub news: News,
    pub delay: Option<Duration>,
    pub memory: Option<MemorySample>,
    pub held: Option<PodsMemory>,
    pub cache: Option<Cache>,
    pub times: Option<Vec<(Arc<Pod>, PodTimes)>>,
    pub node: NodeReading,
    pub snapshot: Option<Snapshot>,
    pub again_at: Option<Moment>,
}

impl Governor {
    pub(super) fn stop(&mut self) {
        self.turn.steps = &[
            Self::withdraw_bursts,
            Self::lift,
            Self::checkpoint,
            Self::save,
        ];
    }

    pub(super) fn begin(&mut self) {
        let ticks = self.clock.now >= self.next_tick;
        self.turn = Turn {
            steps: &STEPS,
            ticks,
            contested: self.permit.displaced,
            ..Turn::default()
        };
        if ticks {
            self.next_tick = self.clock.now + TICK;
        }
        if let Some(view) = self.next_view.take() {
            let was_released = self
                .view
                .as_ref()
                .is_some_and(|view| view.node.is_released());
            self.turn.release_turned = view.node.is_released() != was_released;
            (self.view, self.turn.has_new_view) = (Some(view), true);
            self.renew_permit();
        }
    }

    fn claim(&mut self) {
        if self.turn.ticks || self.turn.has_new_view {
            self.outputs.push_back(Output::Claim(self.permit.claims));
        }
    }

    fn permit(&mut self) {
        if self.turn.contested != self.permit.displaced {
            self.renew_permit();
        }
        let released = self
            .view
            .as_ref()
            .is_some_and(|view| view.node.is_released());
        if self.turn.release_turned && self.mode != Mode::Agentless {
            self.saved = State::default();
            self.outputs.push_back(Output::KeepFiles(!released));
            let message = match released {
                true => "released: no policy applies, and all is undone",
                false => "resumed: policies apply again",
            };
            self.note(EventReason::Release, message.into());
            // Beside another agent, what the cgroups hold is that one's.
            self.outputs.extend(
                self.permit
                    .permissions
                    .owns_all_taints
                    .then_some(Output::Scrub),
            );
        }
    }

    pub(super) fn renew_permit(&mut self) {
        let Some(view) = &self.view else { return };
        let mut permit = Permit::new(self.mode, view, self.turn.contested, self.machine);
        permit.add_guards(self.mode, view, &mut self.guards, self.clock.now);
        let before = replace(&mut self.permit, permit);

        if self.permit.is_draining && !before.is_draining {
            let message = "no policy amplifies the node any more, and it keeps its guards until \
                           its pods fit its real size";
            self.note(EventReason::Policy, message.into());
        }
        if self.permit.drops_budget && !before.drops_budget {
            let message = "no fixed budget: the best-effort root cannot be in the idle class here, so a quota would \
                           lengthen online pods' waits; to have one all the same, set cpu.fixedBudget";
            self.note(EventReason::Throttle, message.into());
        }
        if let (None, Some(name)) = (before.other_agent, &self.permit.other_agent) {
            let message = format!(
                "{name} also governs this node, so Plimsoll only observes; remove one of them"
            );
            self.note(EventReason::Degraded, message);
        }
    }

    fn ask_for_cpu(&mut self) {
        let target = self
            .permit
            .policy
            .throttling
            .as_ref()
            .and_then(|it| it.rule.delay_target);
        self.ask(Want::Cpu {
            tick: self.turn.ticks.then_some(target),
        });
    }

    fn throttle(&mut self) {
        let (
            now,
            Turn {
                ticks, news, delay, ..
            },
        ) = (self.clock.now, &self.turn);
        // The kernel's totals for cgroups that are gone stand still, which would read as no use.
        let runtimes = news.runtimes.filter(|_| !self.lost);
        if *ticks {
            self.survey.end_tick(runtimes, *delay);
            self.survey.observe_host(&News { runtimes, ..*news });
        }
        if let Some(cpus) = news.host.and_then(|host| host.online_cpus) {
            self.throttle.set_online_cpus(cpus);
        }
        let Some(view) = self.view.as_ref().filter(|_| !self.lost) else {
            return;
        };
        let policy = &self.permit.policy.throttling;
        let signal = CpuSignal {
            now,
            online: runtimes.map(|it| it.prompt_online(news.late_online)),
            late: self.survey.late.rate(),
            stolen: self.survey.steal.uncounted(),
            crossing: news.crossing,
            contention: delay
                .zip(self.survey.usage.best_effort_cpu)
                .filter(|_| *ticks),
        };
        self.throttle.consumed(
            now,
            enforced_rule(policy).and(runtimes).map(|it| it.best_effort),
        );
        let had_quota = self.has_quota();
        self.quota = self
            .throttle
            .step(&signal, view.node.real.allocatable.cpu, policy.as_ref());
        self.turn.quota_turned = self.has_quota() != had_quota;
        self.turn.again_at = self.quota.again_at;
        let idle_root = self
            .permit
            .class
            .map(|class| class.idle && class.root_allowed);
        let action = enforced_rule(policy).map(|_| Output::Throttle(self.quota.quota, idle_root));
        self.outputs.extend([
            action.unwrap_or(Output::Lift(false)),
            Output::Watch(self.quota.band),
        ]);
        self.outputs.extend(
            self.quota
                .note
                .take()
                .map(|note| Output::Event(note, EventSubject::Node)),
        );
    }

    /// Why a live policy's quota does not hold best-effort pods, if that is known.
    pub(super) fn quota_failure(&self) -> Option<QuotaFailure> {
        enforced_rule(&self.permit.policy.throttling)?;
        if self.survey.sched_ext {
            Some(QuotaFailure::SchedExt)
        } else if self.throttle.is_overrun() {
            Some(QuotaFailure::Overrun)
        } else {
            None
        }
    }

    fn report_quota_failure(&mut self) {
        if let Some(failure) = self
            .quota_failures
            .observe(self.quota_failure(), self.clock.now)
        {
            self.note(EventReason::Degraded, failure.to_string());
        }
    }

    fn has_quota(&self) -> bool {
        self.quota.quota.limit().is_some()
    }

    pub(super) fn leaves_best_effort_out_of_load(&self) -> bool {
        // Ending a policy lifts the quota, and the rules that are kept must not evict for that.
        self.holds_best_effort_back() || self.permit.keeps_ended_rules
    }

    /// Whether something really makes best-effort pods give way: a quota, an idle root, or a latency
    /// guard that has readings to act on. A policy alone does not.
    fn holds_best_effort_back(&self) -> bool {
        let Some(rule) = enforced_rule(&self.permit.policy.throttling) else {
            return false;
        };
        let wants_idle_root = self
            .permit
            .class
            .is_some_and(|class| class.idle && class.root_allowed);
        let has_idle_root = wants_idle_root && self.machine.idles_root;
        let is_enforced = self.state.in_force && (self.has_quota() || has_idle_root);
        let guard_is_armed = rule.delay_target.is_some() && self.survey.delay.is_some();
        !self.lost && (is_enforced || guard_is_armed) && self.quota_failure().is_none()
    }

    fn looks_at_memory(&self) -> bool {
        let policy = &self.permit.policy;
        let is_watched = policy.memory_pressure.is_some() || policy.default_memory_taint.is_some();
        is_watched && (self.turn.ticks || self.turn.news.reclaim)
    }

    fn ask_for_memory(&mut self) {
        if self.looks_at_memory() {
            let was_locked = replace(&mut self.memory_is_locked, true);
            self.outputs
                .extend((!was_locked).then_some(Output::LockMemory));
            self.ask(Want::Memory);
        }
    }

    fn ask_what_pods_hold(&mut self) {
        let policy = &self.permit.policy;
        let follows_growth = self.looks_at_memory() || policy.numa_pressure.is_some();
        let sample_is_due = self.reviewer.growth.is_due(self.clock.now)
            || (self.reviewer.rules.need(OptionalReading::PodGrowth, policy)
                && self.survey.cycle_is_over(self.clock.now));

        let watchers = self.reviewer.rules.memory_watchers(policy);
        let sample = self.turn.memory.as_ref();
        let is_wanted = sample.is_some_and(|sample| {
            watchers
                .iter()
                .any(|(it, rule)| it.wants_pods(sample, rule))
        });

        if is_wanted || (self.turn.ticks && follows_growth && sample_is_due) {
            self.ask(Want::Held);
        }
    }

    fn watch_memory(&mut self) {
        if !self.looks_at_memory() {
            return;
        }
        let by_pod = self.turn.held.take();
        let sample = self
            .turn
            .memory
            .take()
            .map(|sample| MemorySample { by_pod, ..sample });

        let mut is_alarmed = false;
        for (watcher, rule) in self.reviewer.rules.memory_watchers(&self.permit.policy) {
            watcher.observe(sample.clone(), rule);
            is_alarmed |= watcher.is_alarmed();
        }

        let now = self.clock.now;
        if is_alarmed && now.since(self.reacted_at) >= REACTION_INTERVAL {
            self.reacted_at = now;
            self.turn.reacts = true;
        }
    }

    fn ask_about_node(&mut self) {
        self.turn.ends_cycle = self.turn.ticks && self.survey.cycle_is_over(self.clock.now);
        let Turn {
            ends_cycle, reacts, ..
        } = self.turn;
        let view = self.view.clone().filter(|_| ends_cycle || reacts);
        if let Some(view) = view.or_else(|| ends_cycle.then(Arc::default)) {
            self.ask(survey::want_of_node(
                &view,
                &self.permit.policy,
                &self.reviewer,
                ends_cycle,
            ));
        }
    }

    fn ask_about_pods(&mut self) {
        let usage = match self.turn {
            Turn {
                ends_cycle: true, ..
            } => self.survey.end_cycle(self.clock.now, &self.turn.node),
            Turn { reacts: true, .. } => (self.survey.usage, None),
            _ => return,
        };
        let Some(view) = self.view.as_ref().filter(|it| it.pods != PodList::Unknown) else {
            return;
        };
        let mut snapshot = survey::snapshot(self.clock, view, usage, take(&mut self.turn.node));
        snapshot.best_effort_is_held_back = self.leaves_best_effort_out_of_load();
        self.ask(survey::want_of_pods(
            &snapshot,
            &self.permit.policy,
            &self.reviewer,
        ));
        self.turn.snapshot = Some(snapshot);
    }

    fn review(&mut self) {
        let Some(mut snapshot) = self.turn.snapshot.take() else {
            return;
        };
        self.reviewer
            .growth
            .annotate(&mut snapshot.pods, self.clock.now);
        let (policy, Clock { now, wall }) = (&self.permit.policy, self.clock);
        let mut decisions = match self.decisions.take().filter(|_| !self.turn.ends_cycle) {
            Some(mut last) => {
                self.reviewer.react(&snapshot, policy, &mut last);
                last
            }
            None => self
                .reviewer
                .review(&snapshot, policy, self.permit.permissions),
        };
        let since = |cause| {
            (
                cause,
                self.state.halted.get(&cause).copied().unwrap_or(wall),
            )
        };
        self.state.halted = self
            .reviewer
            .evictions
            .circuit_breaker
            .open_causes(now)
            .map(since)
            .collect();
        self.outputs.extend(
            decisions
                .events
                .drain(..)
                .map(|note| Output::Event(note, EventSubject::Node)),
        );
        let order = decisions
            .eviction
            .take()
            .or_else(|| self.order_for_starvation());
        self.order(order);
        self.report_batch_pods(&snapshot);
        let (intent, claimed) = (
            decisions.node.clone(),
            self.reviewer.taints.claimed().clone(),
        );
        let intended = NodeUpdate {
            node: snapshot.node,
            intent,
            claimed,
        };
        self.outputs.push_back(Output::Update(
            (!self.permit.displaced).then(|| intended.into()),
        ));
        self.decisions = Some(decisions);
        if now.since(self.checkpoint) >= CHECKPOINT_INTERVAL {
            self.checkpoint();
        }
    }

    fn order(&mut self, order: Option<EvictionOrder>) {
        let Some(order) = order else { return };
        let must_wait = if order.cause.is_emergency() {
            self.pending.contains_key(&order.cause)
        } else {
            !self.pending.is_empty()
        };
        if must_wait {
            return;
        }
        let budgeted = self.view.as_ref().is_some_and(|view| view.budgeted);
        let order = match self.mode == Mode::Live && budgeted && !order.cause.is_emergency() {
            false => order,
            true => match self.reservation.on_order(order, self.clock.now) {
                ReservationStep::Evict(order) => order,
                ReservationStep::Ask(order) => {
                    return self.outputs.push_back(Output::Reserve(order));
                }
                ReservationStep::Hold => return,
            },
        };
        if order.cause.is_move() {
            self.close_move();
        }
        if self.mode == Mode::Live {
            // It counts as done until it has an outcome, in case the agent dies before.
            self.pending.insert(order.cause, self.clock.wall);
            self.save();
            self.outputs.push_back(Output::Evict(order));
        } else if let Some(note) = order.dry_run_event() {
            self.outputs
                .push_back(Output::Event(note, EventSubject::Node));
            self.reviewer
                .evictions
                .start_cooldown(order.cause, self.clock.now);
        }
    }

    /// A move has been made or turned down, whether to rebalance or for a pod that starves.
    pub(super) fn close_move(&mut self) {
        self.reviewer.balancer.moves.end_request(self.clock.now);
        self.protector.waits.rest(self.clock.now);
    }

    /// Gives each batch pod that does not get what it asks for one Event.
    fn report_batch_pods(&mut self, snapshot: &Snapshot) {
        let reported = take(&mut self.reported_batch_pods);
        if enforced_rule(&self.permit.policy.batch).is_none() {
            return;
        }

        for pod in snapshot.pods.iter().map(|each| &each.pod) {
            let Some(note) = batch_warning(pod) else {
                continue;
            };
            if !reported.contains(&pod.uid) {
                self.outputs
                    .push_back(Output::Event(note, EventSubject::Pod(pod.clone())));
            }
            self.reported_batch_pods.insert(pod.uid.clone());
        }
    }

    fn classify(&mut self) {
        let Turn {
            ends_cycle,
            has_new_view,
            quota_turned,
            news,
            ..
        } = self.turn;
        let due = ends_cycle || has_new_view || quota_turned || news.new_best_effort_cgroup;
        let may_idle = !self.permit.idles_only_under_quota || self.has_quota();
        let class = self.permit.class.map(|it| PodClass {
            idle: it.idle && may_idle,
            ..it
        });
        let class = class.filter(|it| due && (it.batch || it.idle || self.state.in_force));
        let both = class.zip(self.view.as_ref());
        self.outputs
            .extend(both.map(|(class, view)| Output::Classify(view.pods.clone(), class)));
    }

    fn record(&mut self) {
        let Turn {
            ticks,
            has_new_view,
            ends_cycle,
            reacts,
            ..
        } = self.turn;
        if has_new_view || ends_cycle || reacts || self.state.in_force != self.saved.in_force {
            self.save();
        }
        self.outputs
            .extend((ticks || has_new_view).then_some(Output::Report));
    }

    fn lift(&mut self) {
        if self.state.in_force {
            self.outputs.push_back(Output::Lift(true));
            let message = "the agent is stopping: the quota and the idle class are lifted";
            self.note(EventReason::Throttle, message.into());
        }
    }

    /// Saves what changes in every cycle.
    fn checkpoint(&mut self) {
        (self.checkpoint, self.state.observed_totals) =
            (self.clock.now, self.reviewer.observed_totals);
        let history =
            Some(self.reviewer.predictor.history().clone()).filter(|_| !self.permit.displaced);
        self.outputs.extend(history.map(Output::SaveHistory));
    }

    fn save(&mut self) {
        let Some(view) = self.view.as_ref().filter(|_| !self.permit.displaced) else {
            return;
        };

        let mut state = State {
            policy: self.permit.policy.stored_part(),
            real: Some(view.node.real),
            last_good: view.rules.last_good.clone(),
            taints: Some(self.reviewer.taints.own()),
            evicted: self.state.evicted.clone(),
            halted: self.state.halted.clone(),
            ..self.state
        };
        state.evicted.extend(&self.pending);
        if state != self.saved {
            self.saved = state.clone();
            self.outputs.push_back(Output::Save(state.into()));
        }
    }

    pub(super) fn ask(&mut self, want: Want) {
        self.outputs.push_back(Output::Read(want));
    }

    pub(super) fn note(&mut self, action: EventReason, message: String) {
        self.outputs.push_back(Output::Event(
            Event::new(action, message),
            EventSubject::Node,
        ));
    }
}

fn batch_warning(pod: &Pod) -> Option<Event> {
    let batch = pod.batch.as_ref()?;
    let name = pod.full_name();
    if pod.qos != Qos::BestEffort {
        let message = format!(
            "{name} has batch resources but is {:?}, so their limits are not enforced and it counts as \
             online; give every container, injected ones too, batch resources in place of cpu and memory",
            pod.qos
        );
        Some(Event::new(EventReason::BatchNotEnforced, message))
    } else if batch.cpu_is_in_cores {
        let message = format!(
            "{name} has a kubernetes.io/batch-cpu limit under 10, so its values are enforced as cores, \
             while the scheduler counts them as millicores; write 4000 for four cores"
        );
        Some(Event::new(EventReason::BatchUnits, message))
    } else {
        None
    }
}
