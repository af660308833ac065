//! The decision code against a simulated node with a virtual clock.

mod amplification;
mod balance;
mod batch;
mod big_nodes;
mod budget;
mod governor;
mod growth;
mod guards;
mod host;
mod leaks;
mod memory;
mod prediction;
mod pressure;
mod quota;
mod taints;
mod victims;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{taints::Taints, *};
use crate::{
    model::{
        Amount, Bytes, Millicores, Moment, Node, NodeSize, PerResource, Pod, PodUid, Resources,
        Taint,
    },
    policy::{NodePolicy, Source, Sourced, enforced_rule},
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn resources(millis: u64, gib: u64) -> Resources {
    Resources {
        cpu: Millicores(millis),
        memory: Bytes(gib * GIB),
    }
}

fn governed<T>(rule: T) -> Option<Sourced<T>> {
    Some(Sourced {
        source: Source::Flag("test".into()),
        observe: false,
        rule,
    })
}

fn pod(name: &str, requests: Resources) -> Pod {
    let started = Some(Timestamp::UNIX_EPOCH);
    Pod {
        uid: PodUid(name.into()),
        name: name.into(),
        requests,
        started,
        ..Pod::default()
    }
}

/// A node of ten allocatable cores and 40 GiB, whose API server does at once what it is told.
struct World {
    reviewer: Reviewer,

    snapshot: Snapshot,
    policy: NodePolicy,
    /// Whether the API server accepts evictions.
    evicts: bool,
    evicted: Vec<String>,
    /// Requests that change the Node.
    writes: usize,
    notes: Vec<Note>,
}

impl World {
    fn new(policy: NodePolicy) -> Self {
        let real = NodeSize {
            capacity: resources(12_000, 48),
            allocatable: resources(10_000, 40),
        };
        let snapshot = Snapshot {
            now: Moment(Duration::from_secs(1000)),
            wall: Timestamp::UNIX_EPOCH + Duration::from_secs(1_000_000),
            node: Node {
                real,
                status: real,
                ..Node::default()
            },
            ..Snapshot::default()
        };
        let reviewer = Reviewer::default();
        Self {
            reviewer,

            snapshot,
            policy,
            evicts: true,
            evicted: Vec::new(),
            writes: 0,
            notes: Vec::new(),
        }
    }

    fn add(&mut self, pod: Pod, used: Resources) {
        self.snapshot.pods.push(PodUse {
            cpu: Some(used.cpu),
            memory: Some(used.memory),
            ..PodUse::unread(Arc::new(pod))
        });
    }

    fn remove(&mut self, name: &str) {
        self.snapshot.pods.retain(|each| each.pod.name != name);
    }

    fn set_use(&mut self, online: Resources) {
        self.snapshot.usage = Usage {
            online_cpu: Some(online.cpu),
            online_memory: Some(online.memory),
            best_effort_cpu: Some(Millicores(0)),
            best_effort_memory: Some(Bytes(0)),
        };
    }

    fn cycle(&mut self) -> Decisions {
        self.snapshot.now = self.snapshot.now + CYCLE;
        self.snapshot.wall += CYCLE;
        self.snapshot.best_effort_is_held_back = enforced_rule(&self.policy.throttling).is_some();
        let decisions = self
            .reviewer
            .review(&self.snapshot, &self.policy, Permissions::default());
        let before = self.snapshot.node.clone();
        decisions.node.imagine(&mut self.snapshot.node);
        self.snapshot
            .node
            .taints
            .extend(&before.taints - self.reviewer.taints.claimed());
        let after = &self.snapshot.node;
        self.writes += usize::from(before.taints != after.taints);
        self.writes +=
            usize::from((before.amplified, before.batch) != (after.amplified, after.batch));
        if let Some(order) = decisions.eviction.as_ref().filter(|_| self.evicts) {
            let name = order.candidates[0].pod.name.clone();
            self.remove(&name);
            self.evicted.push(name);
            self.reviewer.evicted(order.cause, self.snapshot.now);
        }
        self.notes.extend(decisions.notes.clone());
        decisions
    }

    fn run(&mut self, cycles: usize) {
        for _ in 0..cycles {
            self.cycle();
        }
    }

    fn allocatable(&self) -> Resources {
        self.snapshot.node.status.allocatable
    }

    fn has(&self, taint: Taint) -> bool {
        self.snapshot.node.taints.contains(&taint)
    }
}

fn throttling() -> crate::policy::Throttling {
    use crate::model::Share;
    crate::policy::Throttling {
        threshold: Some(Share(0.8)),
        jitter: Share(0.01),
        recovery: Share(0.1),
        floor: None,
        idle_class: true,
        delay_target: Some(Duration::from_millis(2)),
        defaulted: Default::default(),
    }
}

fn settled_quota(
    real: Millicores,
    online: Millicores,
    rule: &crate::policy::Throttling,
) -> Option<Millicores> {
    cpu::throttle::settled(real, online, rule).map(|quota| Millicores::from_f64(quota.value))
}
