//! Names and functions of the first release that the agent no longer uses.

use super::{
    Circumstances, Decisions, MemorySignal, PodMemory, Prediction, Snapshot,
    cpu::throttle::settled,
    input::{Load, pressed},
    pressure::{memory::Look, memory_room::NodeMemory, rule::Need},
    size::amplify::bounded,
};
pub use super::{
    governor::{observed::ObservedTotals as Trial, review::Reviewer as Decider},
    size::amplify::Breakdown as Workings,
};
use crate::{
    model::{Amount, Bytes, Millicores, PerResource, Resource},
    policy::{Amplification, MemoryPressure, NodePolicy, Throttling},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concern {
    #[default]
    Calm,
    Wary,
    Alarmed,
}

pub fn budget(real: Millicores, online: Millicores, rule: &Throttling) -> Option<Millicores> {
    settled(real, online, rule).map(|quota| Millicores::from_f64(quota.value))
}

pub fn budget_reason(real: Millicores, online: Millicores, rule: &Throttling) -> String {
    settled(real, online, rule).map_or("no fixed budget".into(), |quota| quota.to_string())
}

#[doc(hidden)]
impl Decider {
    pub fn review(&mut self, snapshot: &Snapshot, policy: &NodePolicy) -> Decisions {
        self.review_in(&Circumstances::default(), snapshot, policy)
    }

    pub fn watch_memory(
        &mut self,
        signal: Option<MemorySignal>,
        real: Bytes,
        rule: &MemoryPressure,
    ) -> Concern {
        let pod =
            |(uid, (held, limit))| (uid, PodMemory { held, request: Bytes(0), limit: Some(limit) });
        let look = signal.map(|mut signal| Look {
            pods: signal.limited.take().map(|pods| pods.into_iter().map(pod).collect()),
            node: NodeMemory { allocatable: real, ..NodeMemory::default() },
            pressed: pressed(&signal.numa, &Default::default()),
            signal,
        });
        self.rules.memory.observe(look, rule);
        self.concern()
    }

    pub fn concern(&self) -> Concern {
        match (self.rules.memory.alarmed, self.rules.memory.growing) {
            (true, _) => Concern::Alarmed,
            (_, true) => Concern::Wary,
            _ => Concern::Calm,
        }
    }

    pub fn needs_pod_memory(&self) -> bool {
        self.rules.need(Need::PodMemory, None)
    }
}

#[doc(hidden)]
impl Workings {
    pub fn settled(snapshot: &Snapshot, load: Load, rule: &Amplification) -> Self {
        Self::work_out(snapshot, (load, Bytes(0)), PerResource::default(), rule).0
    }

    #[must_use]
    pub fn bounded_by(self, predicted: PerResource<Option<Prediction>>) -> Self {
        let ratio = PerResource::from_fn(|each| bounded(self.ratio[each], predicted[each]));
        Self { predicted, ratio, ..self }
    }

    pub fn reason(&self, each: Resource) -> String {
        let realtime = self.realtime[each].map_or(String::new(), |it| format!(", real-time {it}"));
        let predicted =
            self.predicted[each].map_or(String::new(), |it| format!(", predicted {it}"));
        let (ratio, cap) = (self.ratio[each], self.static_ratio[each]);
        format!("{each} ratio {ratio} (static {cap}{realtime}{predicted})")
    }
}
