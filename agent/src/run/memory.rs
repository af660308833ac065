//! The fast path for memory: a look on every tick and on every alert of reclaim.

use std::time::Duration;

use rustix::mm::{MlockAllFlags, mlockall};
use tracing::warn;

use super::{View, control::Control};
use crate::{
    decide::{Concern, Look, NodeMemory, PodsMemory, pressed},
    units::Moment,
};

/// Under an alarm every pod's memory is read, which is not done more often than this.
const REACTION_INTERVAL: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct MemoryWatch {
    reacted_at: Moment,
    locked: bool,
}

impl Control {
    pub(super) fn watch_memory(&mut self, now: Moment) {
        let (Some(view), Some(policy)) = (&self.view, &self.policy.memory_pressure) else { return };
        // A node that is short of memory drops the agent's code, just when it is needed.
        if !std::mem::replace(&mut self.memory.locked, true)
            && let Err(error) = mlockall(MlockAllFlags::CURRENT)
        {
            warn!("cannot lock the agent in memory, so it may be slow under pressure: {error}");
        }
        let real = view.node.real;
        let node = NodeMemory {
            allocatable: real.allocatable.memory,
            capacity: real.capacity.memory,
            huge_pages: view.huge_pages,
        };
        let look = self.sensor.memory_signal().map(|signal| {
            let pressed = pressed(&signal.numa, &self.sensor.confinements(&signal.numa));
            let look = Look { signal, node, pods: None, pressed };
            let wanted = self.reviewer.decider.wants_pods(&look, &policy.rule);
            Look { pods: wanted.then(|| with_requests(self.sensor.pods_memory(), view)), ..look }
        });
        let concern = self.reviewer.decider.look_at_memory(look, &policy.rule);
        if concern == Concern::Alarmed && now.since(self.memory.reacted_at) >= REACTION_INTERVAL {
            self.memory.reacted_at = now;
            self.react(now);
        }
    }
}

fn with_requests(mut pods: PodsMemory, view: &View) -> PodsMemory {
    for pod in view.pods.watched() {
        if let Some(memory) = pods.get_mut(&pod.cgroup_uid) {
            let batch = pod.batch.as_ref().map(|batch| batch.held.memory);
            memory.request = pod.requests.memory.max(batch.unwrap_or_default());
        }
    }
    pods
}
