//! Once a cycle: take a snapshot, decide, and hand the decisions on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    View,
    control::{Control, live},
    links::Intended,
    view::PodList,
};
use crate::{
    act::Topic,
    decide::{
        Action, CYCLE, Cause, Circumstances, Decider, Decisions, EvictionOrder, History, Note,
        PodUse, Predictor, Snapshot, Taints, Trial, Usage, pressed,
    },
    model::Pod,
    sense::{self, Runtimes},
    store::State,
    units::{Bytes, Millicores, Moment, PodUid, Resources},
};

/// Reviews fall on ticks, which drift a little.
const LEEWAY: Duration = Duration::from_millis(500);
/// A crash costs this much history, which is filled as any gap is.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1800);
/// How many pods are asked whether they have exclusive cores.
const PINNING_SAMPLE: usize = 4;

#[derive(Default)]
pub struct Reviewer {
    pub decider: Decider,
    last: Option<(Moment, Option<Runtimes>)>,
    last_busy: Option<(Moment, Duration)>,
    checkpoint: Moment,
    /// As of the last checkpoint.
    pub trial: Trial,
    pub decisions: Decisions,
    /// False until `decisions` are those of a review.
    has_decided: bool,
    evicted: BTreeMap<Cause, Timestamp>,
    /// The rules that evict no more because it did not help, and since when.
    pub halted: BTreeMap<Cause, Timestamp>,
    /// The order that has no outcome yet.
    pending: Option<(Cause, Timestamp)>,
    /// The pods that have been told that their batch CPU is read as cores.
    told_of_units: BTreeSet<PodUid>,
}

impl Reviewer {
    pub fn new(state: &State, history: History) -> Self {
        let mut decider = Decider::default();
        (decider.predictor, decider.trial) = (Predictor::new(history), state.trial);
        let own = state.taints.clone();
        decider.taints =
            Taints::resuming(own.unwrap_or_else(|| Taints::governed_by(&state.policy).collect()));
        let ago = |time| Timestamp::now().duration_since(time).try_into().unwrap_or_default();
        for (cause, time) in &state.evicted {
            decider.cool_down(*cause, Moment(sense::now().0.saturating_sub(ago(*time))));
        }
        for (cause, time) in &state.halted {
            decider.halt(*cause, sense::now(), ago(*time));
        }
        Self {
            decider,
            evicted: state.evicted.clone(),
            halted: state.halted.clone(),
            trial: state.trial,
            checkpoint: sense::now(),
            ..Self::default()
        }
    }

    /// When each cause last evicted. A pending order counts, in case the agent dies before its outcome.
    pub fn eviction_times(&self) -> BTreeMap<Cause, Timestamp> {
        self.evicted.clone().into_iter().chain(self.pending).collect()
    }

    pub fn is_due(&self, now: Moment) -> bool {
        self.last.is_none_or(|(at, _)| now.since(at) + LEEWAY >= CYCLE)
    }

    pub fn forget_readings(&mut self) {
        self.last = None;
    }
}

impl Control {
    pub(super) fn review(&mut self, runtimes: Option<Runtimes>, now: Moment) {
        let earlier = self.reviewer.last.replace((now, runtimes)).and_then(|last| last.1);
        self.sensor.measure_pods();
        let usage = self.sensor.with_memory(Runtimes::usage(earlier, runtimes));
        (self.usage.online_memory, self.usage.best_effort_memory) =
            (usage.online_memory, usage.best_effort_memory);
        let stand_ins = self.view.as_ref().is_some_and(|view| view.pods == PodList::FromCgroups);
        if stand_ins && self.policy.amplification.is_some() {
            self.sensor.weigh_pods();
        }
        let Some((view, mut snapshot)) = self.snapshot(usage, now) else { return };
        snapshot.node_cpu = self.node_cpu(now);
        snapshot.load_average = snapshot.node_cpu.and_then(|_| sense::load_average());
        self.decide(&view, &snapshot);
        self.tell_of_units(&view);
        if let Ok((workload, series)) = self.links.histories.try_recv() {
            self.reviewer.decider.predictor.learn(&workload, &series);
        }
        if now.since(self.reviewer.checkpoint) >= CHECKPOINT_INTERVAL {
            self.checkpoint();
        }
    }

    /// Saves what changes in every cycle.
    pub(super) fn checkpoint(&mut self) {
        let reviewer = &mut self.reviewer;
        (reviewer.checkpoint, reviewer.trial) = (sense::now(), reviewer.decider.trial);
        if !self.displaced {
            self.recorder.save_history(reviewer.decider.predictor.history());
        }
    }

    /// Answers sudden memory pressure without waiting for the next review.
    pub(super) fn react(&mut self, now: Moment) {
        let Some((view, snapshot)) = self.snapshot(self.usage, now) else { return };
        if !self.reviewer.has_decided {
            return self.decide(&view, &snapshot);
        }
        self.reviewer.decider.react(&snapshot, &self.policy, &mut self.reviewer.decisions);
        self.hand_on(&view, now);
    }

    fn decide(&mut self, view: &View, snapshot: &Snapshot) {
        let (released, tree) = (view.node.released(), self.sensor.tree());
        let offers_room = self.policy.amplification.is_some() || self.policy.batch.is_some();
        let circumstances = Circumstances {
            hands_off: (self.options.dry_run && !released) || self.rival.is_some(),
            owns_all_taints: released && self.rival.is_none(),
            swapped: if offers_room { tree.mounts.swapped(&tree.kubepods) } else { Bytes(0) },
            confinements: self.sensor.confinements(&snapshot.numa),
            rejection: view.rejection.clone(),
        };
        let reviewer = &mut self.reviewer;
        reviewer.decisions = reviewer.decider.review_in(&circumstances, snapshot, &self.policy);
        reviewer.has_decided = true;
        self.hand_on(view, snapshot.now);
    }

    /// Absent while the pods are unknown.
    fn snapshot(&mut self, usage: Usage, now: Moment) -> Option<(Arc<View>, Snapshot)> {
        let view = self.view.clone().filter(|view| view.pods != PodList::Unknown)?;
        let watches_numa =
            self.policy.numa_pressure.is_some() || self.reviewer.decider.needs_pod_memory();
        let mut snapshot = Snapshot {
            now,
            wall: Timestamp::now(),
            node: view.node.clone(),
            nominated: view.nominated,
            usage,
            numa: if watches_numa { sense::numa_nodes() } else { Vec::new() },
            ..Snapshot::default()
        };
        let pods = self.pods();
        snapshot.static_cpu_manager = self.has_static_cpu_manager(&pods, &snapshot);
        let by_numa =
            !pressed(&snapshot.numa, &self.sensor.confinements(&snapshot.numa)).is_empty();
        snapshot.pods = pods.into_iter().map(|pod| self.use_of(pod, &snapshot, by_numa)).collect();
        Some((view, snapshot))
    }

    fn hand_on(&mut self, view: &View, now: Moment) {
        if let Some(order) = self.reviewer.decisions.eviction.take() {
            self.order(order, now);
        }
        let Reviewer { decider, decisions, halted, .. } = &mut self.reviewer;
        let since = |cause| (cause, halted.get(&cause).copied().unwrap_or_else(Timestamp::now));
        *halted = decider.halted(now).map(since).collect();
        self.links.intents.send_replace((!self.displaced).then(|| Intended {
            node: view.node.clone(),
            intent: decisions.node.clone(),
            claimed: decider.taints.claimed().clone(),
        }));
        for note in self.reviewer.decisions.notes.drain(..) {
            self.recorder.note(note, Topic::Node);
        }
    }

    /// The node's pods. With no cluster they are made up from their cgroups.
    pub(super) fn pods(&self) -> Vec<Arc<Pod>> {
        match self.view.as_ref().map(|view| &view.pods) {
            Some(PodList::FromCgroups) => {
                self.sensor.pods().map(|totals| totals.stand_in.clone()).collect()
            }
            Some(PodList::Watched(pods)) => pods.clone(),
            Some(PodList::Unknown) | None => Vec::new(),
        }
    }

    /// The whole node's use since the last review. Only CPU pressure needs it.
    fn node_cpu(&mut self, now: Moment) -> Option<Millicores> {
        let busy = self.policy.cpu_pressure.as_ref().and_then(|_| sense::node_busy_time());
        let (at, before) =
            std::mem::replace(&mut self.reviewer.last_busy, busy.map(|busy| (now, busy)))?;
        Millicores::from_runtime(busy?.checked_sub(before)?, now.since(at))
    }

    fn use_of(&self, pod: Arc<Pod>, snapshot: &Snapshot, by_numa: bool) -> PodUse {
        let Some(totals) = self.sensor.pod(&pod.cgroup_uid) else {
            return PodUse::unread(pod);
        };
        let amplified = self.policy.amplification.is_some() && pod.requests != Resources::default();
        let recorded = self.policy.amplification.is_some()
            && self.reviewer.decider.predictor.needs_pod_memory(snapshot);
        let needed = self.reviewer.decider.needs_pod_memory()
            || recorded
            || (amplified && (snapshot.is_young(&pod) || snapshot.is_exclusive(&pod)));
        let memory = needed.then(|| self.sensor.working_set(&totals.place.cgroup)).flatten();
        let numa = by_numa
            .then(|| self.sensor.tree().mounts.memory_by_numa_node(&totals.place.cgroup).ok());
        PodUse { pod, cpu: totals.rate, memory, numa: numa.flatten().unwrap_or_default() }
    }

    /// Read from the pods' cpusets, so that kubelet's folder and its secrets need not be mounted.
    fn has_static_cpu_manager(&self, pods: &[Arc<Pod>], snapshot: &Snapshot) -> bool {
        let mut verdict = snapshot.node.static_cpu_manager();
        for pod in pods.iter().filter(|pod| pod.wants_whole_cores).take(PINNING_SAMPLE) {
            let cgroup = self.sensor.pod(&pod.cgroup_uid).map(|totals| &totals.place.cgroup);
            match cgroup.and_then(|cgroup| self.sensor.tree().mounts.is_pinned(cgroup)) {
                Some(true) => return true,
                // A young pod may have nothing but its sandbox yet.
                Some(false) if !snapshot.is_young(pod) => verdict = false,
                _ => {}
            }
        }
        verdict
    }

    fn order(&mut self, order: EvictionOrder, now: Moment) {
        if !self.options.standalone && !self.options.no_evictions {
            let asked = (order.cause, Timestamp::now());
            let send = || self.links.orders.try_send(order).ok().map(|()| asked);
            self.reviewer.pending = self.reviewer.pending.or_else(send);
        } else if let Some(first) = order.candidates.first() {
            self.recorder.note(first.would_go(&order.figures, &order.source), Topic::Node);
            self.reviewer.decider.cool_down(order.cause, now);
        }
    }

    pub(super) fn take_outcome(&mut self, now: Moment) {
        let Ok(outcome) = self.links.outcomes.try_recv() else { return };
        self.reviewer.pending = None;
        if let Some(cause) = outcome {
            self.reviewer.decider.evicted(cause, now);
            self.reviewer.evicted.insert(cause, Timestamp::now());
        }
    }

    fn tell_of_units(&mut self, view: &View) {
        let enforced = live(&self.policy.batch).is_some();
        let as_cores = |pod: &&Arc<Pod>| {
            enforced && pod.batch.as_ref().is_some_and(|batch| batch.read_as_cores)
        };
        let told = std::mem::take(&mut self.reviewer.told_of_units);
        for pod in view.pods.watched().iter().filter(as_cores) {
            if !told.contains(&pod.uid) {
                let message = format!(
                    "{} has a kubernetes.io/batch-cpu limit under 10, so its values are enforced as cores, \
                     while the scheduler counts them as millicores; write 4000 for four cores",
                    pod.full_name()
                );
                self.recorder.note(Note::new(Action::BatchUnits, message), Topic::Pod(pod.clone()));
            }
            self.reviewer.told_of_units.insert(pod.uid.clone());
        }
    }
}
