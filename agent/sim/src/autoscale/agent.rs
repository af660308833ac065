//! The agent of one simulated node: the real review, and its Node as the API server holds it.
//!
//! A real agent reviews its node every 5 s, which a thousand runs of several days cannot afford. This
//! one does so only while something is under way, and otherwise when its inputs change.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use plimsoll_core::{
    decide::{
        CYCLE, Clock, Decisions, DesiredSize, HistorySlot, Permissions, PodUsage, Reviewer,
        Snapshot, Usage,
    },
    model::{
        Amount, Bytes, Millicores, Moment, Node, Pod, PodUid, PoolState, Qos, Resources, Taint,
        Workload,
    },
    policy::NodePolicy,
};

use super::{setup::DAEMON_SET_REQUESTS, workloads::Workloads};
use crate::autoscalers::ModelNode;

/// What the DaemonSets use on each node.
pub(super) const DAEMON_SET_USE: Resources = Resources {
    cpu: Millicores(100),
    memory: Bytes(500 << 20),
};
/// The load at which the guards of a node with no policy begin to matter.
const GUARDED_LOAD: f64 = 0.7;
/// A smaller change of a cool node's load, as a share of its size, calls for no review.
const NOTABLE_CHANGE: f64 = 0.05;
/// How long the longest window of any rule takes to fill.
const SETTLING_TIME: Duration = Duration::from_secs(65);
/// How long a resize takes, or the restart floor to follow a pod that has left.
const RESIZE_TIME: Duration = Duration::from_secs(35);
/// How long the averages of a new node take to reach its load.
const NEW_NODE_TIME: Duration = Duration::from_mins(15);
/// How often a tainted node is reviewed at least, so that its taint ends on time.
const TAINTED_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct SimAgent {
    pub(super) reviewer: Reviewer,
    /// The last review's input. Its `node` is the Node itself.
    pub(super) snapshot: Snapshot,
    /// When the agent starts, if it ever does.
    pub(super) starts_at: Option<Moment>,
    /// What the node's pods requested at the last review.
    requests: Resources,
    /// The allocatable that the last review aimed at.
    goal: Resources,
    /// The CPU load at which the last review's rules begin to act.
    hot_load: f64,
    reviewed_at: Option<Moment>,
    /// The node is reviewed in every cycle until this time.
    active_until: Moment,
}

impl SimAgent {
    pub(super) fn new(node: Node, starts_at: Option<Moment>) -> Self {
        Self {
            reviewer: Reviewer::default(),
            goal: node.status.allocatable,
            snapshot: Snapshot {
                node,
                ..Snapshot::default()
            },
            starts_at,
            requests: Resources::default(),
            hot_load: 0.0,
            reviewed_at: None,
            active_until: Moment::default(),
        }
    }

    pub(super) fn node(&self) -> &Node {
        &self.snapshot.node
    }

    pub(super) fn is_running(&self, now: Moment) -> bool {
        self.starts_at.is_some_and(|start| start <= now)
    }

    pub(super) fn is_new(&self, now: Moment) -> bool {
        self.starts_at
            .is_some_and(|start| now.since(start) < NEW_NODE_TIME)
    }

    /// Has the node reviewed in the next cycle.
    pub(super) fn wake(&mut self) {
        self.reviewed_at = None;
    }

    /// Whether a review could decide anything new, given the node's `requests` and its `load`.
    pub(super) fn is_due(&mut self, requests: Resources, load: Resources, clock: Clock) -> bool {
        let Clock { now, wall } = clock;
        let Some(reviewed_at) = self.reviewed_at else {
            return true;
        };
        let node = &self.snapshot.node;
        let real_cpu = node.real.allocatable.cpu.as_f64();

        let last_load = self.snapshot.usage.online_cpu.unwrap_or_default().as_f64();
        let change = (load.cpu.as_f64() - last_load).abs();
        let is_hot = load.cpu.as_f64().max(last_load) >= self.hot_load;
        if is_hot && change > 0.0 {
            self.active_until = self.active_until.max(now + SETTLING_TIME);
        }

        let requests_changed = requests != self.requests;
        if requests_changed && node.taints.contains(&Taint::Load) {
            self.active_until = self.active_until.max(now + RESIZE_TIME);
        }

        let pool = self.snapshot.pool.as_ref();
        let may_resize = (self.is_new(now) || self.goal != node.status.allocatable)
            && now.since(reviewed_at) > CYCLE
            && pool.is_none_or(|pool| pool.turns.is_turn_of(&node.uid, wall));

        now < self.active_until
            || requests_changed
            || may_resize
            || change >= NOTABLE_CHANGE * real_cpu
            || node.taints.contains(&Taint::CpuPressure)
            || (!node.taints.is_empty() && now.since(reviewed_at) >= TAINTED_INTERVAL)
            || HistorySlot::of(wall) != HistorySlot::of(self.snapshot.wall)
    }

    /// Takes the readings for a review.
    pub(super) fn read(
        &mut self,
        node: &ModelNode,
        workloads: &Workloads,
        pool: Option<&PoolState>,
        clock: Clock,
    ) {
        let snapshot = &mut self.snapshot;
        snapshot.now = clock.now;
        snapshot.wall = clock.wall;
        if snapshot.pool.as_ref() != pool {
            snapshot.pool = pool.cloned();
        }

        // The DaemonSets' pod stays from one review to the next.
        snapshot.pods.truncate(1);
        if snapshot.pods.is_empty() {
            snapshot
                .pods
                .push(usage_of(daemon_set_pod().into(), DAEMON_SET_USE));
        }

        let mut total = DAEMON_SET_USE;
        for pod in node.pods() {
            let used = workloads.use_of(pod);
            total = total + used;
            snapshot
                .pods
                .push(usage_of(workloads.record(pod.id).pod.clone(), used));
        }

        snapshot.usage = Usage {
            online_cpu: Some(total.cpu),
            online_memory: Some(total.memory),
            best_effort_cpu: Some(Millicores(0)),
            best_effort_memory: Some(Bytes(0)),
        };
        self.requests = node.requests();
    }

    pub(super) fn review(&mut self, policy: &NodePolicy) -> Decisions {
        let decisions = self
            .reviewer
            .review(&self.snapshot, policy, Permissions::default());
        let real = self.snapshot.node.real.allocatable;

        let breakdown = decisions.amplification.as_ref();
        self.goal = breakdown.map_or(real, |breakdown| breakdown.size().allocatable);
        let formula = breakdown.and_then(|breakdown| breakdown.realtime.cpu);
        self.hot_load =
            real.cpu.as_f64() * formula.map_or(GUARDED_LOAD, |formula| formula.target.0);

        self.reviewed_at = Some(self.snapshot.now);
        decisions
    }

    /// Writes as much of the decisions to the Node as the real writer would. Returns whether that
    /// changed it.
    pub(super) fn write(&mut self, decisions: &Decisions) -> bool {
        let node = &mut self.snapshot.node;
        if decisions.node.size == DesiredSize::Keep && decisions.node.taints == node.taints {
            return false;
        }

        let was_tainted = node.taints.contains(&Taint::Load);
        node.taints.clone_from(&decisions.node.taints);
        let safe = decisions.node.safe_for(node, was_tainted, self.requests);
        safe.apply_to(node);

        self.active_until = self.active_until.max(self.snapshot.now + RESIZE_TIME);
        true
    }
}

fn usage_of(pod: Arc<Pod>, used: Resources) -> PodUsage {
    PodUsage {
        cpu: Some(used.cpu),
        memory: Some(used.memory),
        ..PodUsage::unread(pod)
    }
}

fn daemon_set_pod() -> Pod {
    Pod {
        uid: PodUid("daemons".into()),
        daemon_set: Some("daemons".into()),
        workload: Workload {
            namespace: "kube-system".into(),
            kind: "DaemonSet".into(),
            name: "daemons".into(),
        },
        requests: DAEMON_SET_REQUESTS,
        qos: Qos::Burstable,
        started: Some(Timestamp::UNIX_EPOCH),
        ..Pod::default()
    }
}
