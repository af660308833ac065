//! Every decision, as a pure function of time, observations and policy.
//!
//! [`Throttle`] is the fast loop, run on each wake-up. [`Decider`] reviews everything else once a
//! cycle. Neither reads a clock or a file, so the agent, `explain` and the simulations share them.

mod amplify;
mod batch;
mod circumstances;
mod cpu_pressure;
mod demand;
pub mod drain;
mod eviction;
mod floor;
mod futility;
mod gate;
mod guard;
mod history;
mod ledger;
mod machine;
mod memory_pressure;
mod memory_room;
mod note;
mod numa_pressure;
mod predict;
mod publish;
mod snapshot;
mod stop_line;
mod taints;
#[cfg(test)]
mod tests;
mod throttle;
mod trial;
mod victim;
mod watermarks;

use std::{collections::BTreeSet, time::Duration};

pub use amplify::{Formula, Workings};
pub use eviction::{Cause, EvictionOrder};
pub use history::{DAY, History, MAX_WORKLOADS, Series, Slot, WEEK};
pub use memory_pressure::{Concern, MemorySignal};
pub use note::{Action, Note};
pub use numa_pressure::NumaNode;
pub use predict::{Prediction, Predictor};
pub use publish::{Amplified, SizeIntent};
pub use snapshot::{PodUse, Snapshot, Usage};
pub use throttle::{CpuSignal, Quota, QuotaDecision, Throttle, budget, budget_reason};
pub use trial::Trial;
pub use victim::Candidate;

pub(crate) use self::{
    circumstances::Circumstances,
    machine::Machine,
    memory_pressure::Look,
    memory_room::{NodeMemory, PodMemory, PodsMemory},
    numa_pressure::{Confinements, pressed},
    taints::Taints,
};
use self::{
    eviction::{Alarm, Evictions},
    taints::Call,
};
use crate::{
    model::Node,
    names::Taint,
    policy::{Governed, MemoryPressure, NodePolicy},
    units::{Amount, Bytes, Moment, PerResource},
};

/// How often [`Decider::review`] runs. Windows of samples are counted in it.
pub const CYCLE: Duration = Duration::from_secs(5);

/// What the Node should look like.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeIntent {
    pub size: SizeIntent,
    pub taints: BTreeSet<Taint>,
    /// The batch resources to advertise; absent to advertise none.
    pub batch: Option<PerResource<Option<u64>>>,
    pub static_cpu_manager: bool,
}

impl NodeIntent {
    /// Does to an imagined Node what the API server and admission would.
    pub fn imagine(&self, node: &mut Node) {
        match &self.size {
            SizeIntent::Keep => {}
            SizeIntent::Real => (node.amplified, node.computed_for) = (None, None),
            SizeIntent::Amplified(to) => {
                (node.amplified, node.computed_for) = (Some(to.size), Some(node.real.allocatable));
            }
        }
        node.status = node.amplified.unwrap_or(node.real);
        (node.taints, node.batch) = (self.taints.clone(), self.batch);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Decisions {
    pub node: NodeIntent,
    pub eviction: Option<EvictionOrder>,
    /// How the amplification came about, also where it is only observed.
    pub amplification: Option<Workings>,
    /// The taints that rules in observe mode would have set.
    pub observed_taints: BTreeSet<Taint>,
    /// What changed, and why.
    pub notes: Vec<Note>,
}

#[derive(Default)]
pub struct Decider {
    pub predictor: Predictor,
    pub trial: Trial,
    amplifier: amplify::Amplifier,
    publisher: publish::Publisher,
    stop_line: stop_line::StopLine,
    batch: batch::Advertiser,
    cpu_pressure: cpu_pressure::CpuPressure,
    numa_pressure: numa_pressure::NumaPressure,
    memory_pressure: memory_pressure::MemoryPressure,
    watermarks: watermarks::Watermarks,
    evictions: Evictions,
    pub(crate) taints: Taints,
}

impl Decider {
    pub fn review(&mut self, snapshot: &Snapshot, policy: &NodePolicy) -> Decisions {
        self.review_in(&Circumstances::default(), snapshot, policy)
    }

    pub(crate) fn review_in(
        &mut self,
        circumstances: &Circumstances,
        snapshot: &Snapshot,
        policy: &NodePolicy,
    ) -> Decisions {
        let throttled = policy.throttling.as_ref().is_some_and(|each| !each.observe);
        let (load, confined) = (snapshot.usage.load(throttled), &circumstances.confinements);
        let mut out = Decisions::default();
        self.taints.claim(snapshot, policy, circumstances.owns_all_taints);
        let mut holds = self.size(circumstances, snapshot, policy, throttled, &mut out);

        // Only one pod is evicted at a time, and memory cannot wait.
        let alarms = [
            (
                Taint::MemoryPressure,
                self.memory_pressure.alarm(snapshot.now, policy.memory_pressure.as_ref()),
            ),
            (
                Taint::NumaPressure,
                self.numa_pressure.step(snapshot, confined, policy.numa_pressure.as_ref()),
            ),
            (Taint::Load, self.stop_line.step(snapshot, load, policy.stop_line.as_ref())),
            (
                Taint::CpuPressure,
                self.cpu_pressure.step(snapshot, throttled, policy.cpu_pressure.as_ref()),
            ),
            (
                Taint::OfflineEvicting,
                self.watermarks.step(snapshot, load, policy.watermarks.as_ref()),
            ),
        ];
        for (taint, alarm) in alarms {
            let others = if taint == Taint::Load { std::mem::take(&mut holds) } else { Vec::new() };
            self.raise(taint, alarm, others, snapshot, &mut out);
        }
        self.trial.step(snapshot, policy, &out);
        out
    }

    /// Decides the amplified size and the batch resources, and returns their calls for the load taint.
    fn size(
        &mut self,
        circumstances: &Circumstances,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        throttled: bool,
        out: &mut Decisions,
    ) -> Vec<Call> {
        let (node, amplification) = (&snapshot.node, rule(&policy.amplification));
        let predicted = amplification.map(|rule| {
            self.predictor.observe(snapshot);
            self.predictor.predict(snapshot, throttled, rule)
        });
        let mut load = snapshot.usage.load(throttled);
        load.memory = load.memory.map(|used| used + circumstances.swapped.as_f64());
        out.amplification =
            self.amplifier.step(snapshot, load, predicted.unwrap_or_default(), amplification);
        let goal = policy.amplification.as_ref().zip(out.amplification.as_ref());
        let publication = self.publisher.step(snapshot, goal, &mut out.notes);
        let (batch, batch_moves) =
            self.batch.step(snapshot, circumstances.swapped, policy.batch.as_ref(), &mut out.notes);

        if circumstances.hands_off {
            out.notes.retain(|note| note.observed);
            (out.node.batch, out.node.static_cpu_manager) = (node.batch, node.static_cpu_manager());
            return Vec::new();
        }
        (out.node.size, out.node.batch) = (publication.size, batch);
        out.node.static_cpu_manager = snapshot.static_cpu_manager && !node.released();
        let amplifier = policy.amplification.as_ref();
        let calls = [
            publication.holds_pods_off.map(|why| Call::live(why, amplifier.map(|it| &it.source))),
            batch_moves.then(|| {
                let source = policy.batch.as_ref().map(|it| &it.source);
                Call::live("its batch resources are changing", source)
            }),
            amplifier.filter(|it| !it.observe).and_then(|_| circumstances.lacks_cores(snapshot)),
        ];
        calls.into_iter().flatten().collect()
    }

    /// Takes a look at memory between reviews. Once alarmed, [`Self::react`] is due. It knows less
    /// than the agent's own look: no pod's request, and kubelet's threshold only as its default.
    pub fn watch_memory(
        &mut self,
        signal: Option<MemorySignal>,
        real: Bytes,
        rule: &MemoryPressure,
    ) -> Concern {
        let look = signal.map(|mut signal| {
            let pod = |(uid, (held, limit))| {
                (uid, PodMemory { held, request: Bytes(0), limit: Some(limit) })
            };
            Look {
                pods: signal.limited.take().map(|pods| pods.into_iter().map(pod).collect()),
                node: NodeMemory { allocatable: real, ..NodeMemory::default() },
                pressed: pressed(&signal.numa, &Confinements::new()),
                signal,
            }
        });
        self.look_at_memory(look, rule)
    }

    /// Whether the look should say what each pod holds.
    pub(crate) fn wants_pods(&self, look: &Look, rule: &MemoryPressure) -> bool {
        self.memory_pressure.wants_pods(look, rule)
    }

    pub(crate) fn look_at_memory(&mut self, look: Option<Look>, rule: &MemoryPressure) -> Concern {
        self.memory_pressure.observe(look, rule);
        self.concern()
    }

    /// As of the last look at memory.
    pub fn concern(&self) -> Concern {
        self.memory_pressure.concern
    }

    /// Adds the answer to sudden memory pressure to the last review's decisions.
    pub fn react(&mut self, snapshot: &Snapshot, policy: &NodePolicy, decisions: &mut Decisions) {
        let alarm = self.memory_pressure.alarm(snapshot.now, policy.memory_pressure.as_ref());
        self.raise(Taint::MemoryPressure, alarm, Vec::new(), snapshot, decisions);
        self.trial.count_evictions(decisions);
    }

    /// For an eviction that the API server accepted, or may have: it starts the cooldown, and is
    /// expected to help.
    pub fn evicted(&mut self, cause: Cause, at: Moment) {
        self.cool_down(cause, at);
        self.evictions.futility.evicted(cause);
    }

    /// For an eviction that was only reported, or made before a restart.
    pub(crate) fn cool_down(&mut self, cause: Cause, at: Moment) {
        self.evictions.accepted(cause, at);
    }

    /// The rules that evict no more because it did not help.
    pub(crate) fn halted(&self, now: Moment) -> impl Iterator<Item = Cause> {
        self.evictions.futility.halted(now)
    }

    /// For a rule that was stopped `ago`, before a restart.
    pub(crate) fn halt(&mut self, cause: Cause, now: Moment, ago: Duration) {
        self.evictions.futility.halt(cause, now, ago);
    }

    /// Whether the next review may rank pods by their memory, which is costly to read.
    pub fn needs_pod_memory(&self) -> bool {
        self.watermarks.is_near() || self.concern() == Concern::Alarmed
    }

    fn raise(
        &mut self,
        taint: Taint,
        alarm: Option<Alarm>,
        others: Vec<Call>,
        snapshot: &Snapshot,
        out: &mut Decisions,
    ) {
        let running = !snapshot.node.paused();
        let calls: Vec<_> = alarm.iter().map(Call::of).chain(others).filter(|_| running).collect();
        self.taints.settle(taint, &calls, snapshot.now, out);
        if let Some(alarm) = alarm.filter(|_| running && out.eviction.is_none()) {
            out.eviction = self.evictions.order(snapshot, &alarm, &mut out.notes);
            if let Some(order) = out.eviction.as_ref().filter(|_| taint == Taint::MemoryPressure) {
                self.memory_pressure.ordered(order, snapshot.now);
            }
        }
    }
}

fn rule<T>(governed: &Option<Governed<T>>) -> Option<&T> {
    governed.as_ref().map(|each| &each.rule)
}

/// Moves `value` toward `goal` as a first-order lag would in `elapsed`.
fn approach(value: f64, goal: f64, elapsed: Duration, time_constant: Duration) -> f64 {
    goal + (value - goal) * (-elapsed.div_duration_f64(time_constant)).exp()
}
