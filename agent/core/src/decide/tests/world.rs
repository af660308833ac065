//! A model of one node for the tests of the review, and the values that they share.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    decide::{CYCLE, Decisions, Event, Permissions, PodUsage, Reviewer, Snapshot, Usage},
    model::{Bytes, Millicores, Moment, Node, NodeSize, Pod, PodUid, Resources, Share, Taint},
    policy::{NodePolicy, Source, Sourced, Throttling, enforced_rule},
};

pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;

pub(super) fn resources(millicores: u64, gib: u64) -> Resources {
    Resources {
        cpu: Millicores(millicores),
        memory: Bytes(gib * GIB),
    }
}

/// Wraps a rule as one that a policy enforces.
pub(super) fn enforced<T>(rule: T) -> Option<Sourced<T>> {
    Some(Sourced {
        source: Source::Flag("test".into()),
        observe: false,
        rule,
    })
}

/// A pod that started long ago. Its UID is its name.
pub(super) fn pod(name: &str, requests: Resources) -> Pod {
    Pod {
        uid: PodUid(name.into()),
        name: name.into(),
        requests,
        started: Some(Timestamp::UNIX_EPOCH),
        ..Pod::default()
    }
}

/// A throttling rule with a budget of 80%, the idle class and the latency guard.
pub(super) fn throttling() -> Throttling {
    Throttling {
        threshold: Some(Share(0.8)),
        jitter: Share(0.01),
        recovery: Share(0.1),
        floor: None,
        idle_class: true,
        delay_target: Some(Duration::from_millis(2)),
        idle_class_is_explicit: false,
        long_slice: true,
        budget_is_default: false,
    }
}

/// A node of ten allocatable cores and 40 GiB, with a virtual clock and an API server that does at
/// once what it is told.
pub(super) struct World {
    pub(super) reviewer: Reviewer,
    pub(super) snapshot: Snapshot,
    pub(super) policy: NodePolicy,
    /// Whether the API server accepts evictions.
    pub(super) evicts: bool,
    /// The names of the evicted pods, in order.
    pub(super) evicted: Vec<String>,
    /// How many requests have changed the Node.
    pub(super) writes: usize,
    pub(super) events: Vec<Event>,
}

impl World {
    pub(super) fn new(policy: NodePolicy) -> Self {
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

        Self {
            reviewer: Reviewer::default(),
            snapshot,
            policy,
            evicts: true,
            evicted: Vec::new(),
            writes: 0,
            events: Vec::new(),
        }
    }

    /// Binds a pod that uses `used`. The node's total use is set apart, by [`Self::set_use`].
    pub(super) fn add(&mut self, pod: Pod, used: Resources) {
        self.snapshot.pods.push(PodUsage {
            cpu: Some(used.cpu),
            memory: Some(used.memory),
            ..PodUsage::unread(Arc::new(pod))
        });
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.snapshot.pods.retain(|usage| usage.pod.name != name);
    }

    /// Sets what the online pods use together. Best-effort pods use nothing.
    pub(super) fn set_use(&mut self, online: Resources) {
        self.snapshot.usage = Usage {
            online_cpu: Some(online.cpu),
            online_memory: Some(online.memory),
            best_effort_cpu: Some(Millicores(0)),
            best_effort_memory: Some(Bytes(0)),
        };
    }

    /// Forgets all that the agent knew, as a restart with no state folder does.
    pub(super) fn restart_agent(&mut self) {
        self.reviewer = Reviewer::default();
    }

    /// Advances the clock by one cycle, reviews the node, and carries the decisions out.
    pub(super) fn cycle(&mut self) -> Decisions {
        self.snapshot.now = self.snapshot.now + CYCLE;
        self.snapshot.wall += CYCLE;
        self.snapshot.best_effort_is_held_back = enforced_rule(&self.policy.throttling).is_some();

        let decisions = self
            .reviewer
            .review(&self.snapshot, &self.policy, Permissions::default());

        self.write_node(&decisions);
        self.evict(&decisions);
        self.events.extend(decisions.events.clone());
        decisions
    }

    pub(super) fn run(&mut self, cycles: usize) {
        for _ in 0..cycles {
            self.cycle();
        }
    }

    pub(super) fn allocatable(&self) -> Resources {
        self.snapshot.node.status.allocatable
    }

    pub(super) fn has(&self, taint: Taint) -> bool {
        self.snapshot.node.taints.contains(&taint)
    }

    fn write_node(&mut self, decisions: &Decisions) {
        let node = &mut self.snapshot.node;
        let before = node.clone();

        // The writer clears only the taints that the agent has claimed.
        let foreign_taints = &before.taints - self.reviewer.taints.claimed();
        decisions.node.apply_to(node);
        node.taints.extend(foreign_taints);

        // Taints are in the spec and sizes in the status, so each takes a request of its own.
        if node.taints != before.taints {
            self.writes += 1;
        }
        if node.amplified != before.amplified || node.batch != before.batch {
            self.writes += 1;
        }
    }

    fn evict(&mut self, decisions: &Decisions) {
        let Some(order) = &decisions.eviction else {
            return;
        };
        if !self.evicts {
            return;
        }

        let name = order.candidates[0].pod.name.clone();
        self.remove(&name);
        self.evicted.push(name);
        self.reviewer
            .record_eviction(order.cause, self.snapshot.now);
    }
}
