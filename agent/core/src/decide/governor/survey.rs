//! What to read of a node, and how the readings become a snapshot or a look at memory.

use std::{sync::Arc, time::Duration};

use super::{
    messages::{Clock, NodeWant, Want},
    review::Reviewer,
};
use crate::{
    decide::{
        cpu::{late::LateRuntime, steal::Steal},
        input::{
            CYCLE, News, NodeReading, PodList, PodUsage, PodsMemory, Runtimes, Snapshot, Usage,
            View, pressed,
        },
        pressure::rule::OptionalReading,
    },
    model::{Millicores, Moment, Pod, Resources},
    policy::NodePolicy,
};

/// Reviews fall on ticks, which drift a little.
const LEEWAY: Duration = Duration::from_millis(500);
/// How many pods are asked whether they have exclusive cores. Their cpusets tell, so that kubelet's
/// folder and its secrets need not be mounted.
const PINNING_SAMPLE: usize = 4;

/// The earlier readings that rates are taken from.
#[derive(Default)]
pub(super) struct Survey {
    tick: Option<Runtimes>,
    cycle: Option<(Moment, Option<Runtimes>)>,
    busy: Option<(Moment, Duration)>,
    /// CPU during the last tick, and memory at the last cycle.
    pub usage: Usage,
    /// The online pods' mean wait during the last tick.
    pub delay: Option<Duration>,
    pub steal: Steal,
    pub late: LateRuntime,
    pub sched_ext: bool,
    /// As of the last cycle.
    pub memory_is_protected: bool,
}

impl Survey {
    pub(crate) fn end_tick(&mut self, runtimes: Option<Runtimes>, delay: Option<Duration>) {
        let cpu = Runtimes::usage(std::mem::replace(&mut self.tick, runtimes), runtimes);
        (self.usage, self.delay) = (with_memory(cpu, self.usage), delay);
    }

    /// Takes the rest of a tick's readings.
    pub(crate) fn observe_host(&mut self, news: &News) {
        if let Some(runtimes) = news.runtimes {
            self.late.observe(runtimes.at, news.late_online);
        }
        if let Some(host) = news.host {
            self.steal.observe(host.cpu_times, news.runtimes);
            self.sched_ext = host.sched_ext;
        }
    }

    pub(crate) fn cycle_is_over(&self, now: Moment) -> bool {
        self.cycle
            .is_none_or(|(at, _)| now.since(at) + LEEWAY >= CYCLE)
    }

    /// The pods' use during the cycle, and the whole node's CPU use. Both include stolen time.
    pub(crate) fn end_cycle(
        &mut self,
        now: Moment,
        read: &NodeReading,
    ) -> (Usage, Option<Millicores>) {
        let earlier = self.cycle.replace((now, self.tick)).and_then(|last| last.1);
        self.usage = with_memory(self.usage, read.memory);
        let before = std::mem::replace(&mut self.busy, read.busy.map(|busy| (now, busy)));
        let node_cpu = before.and_then(|(at, before)| {
            Millicores::from_runtime(read.busy?.checked_sub(before)?, now.since(at))
        });
        self.memory_is_protected = read.memory_is_protected;
        let cpu = self.steal.add_to(Runtimes::usage(earlier, self.tick));
        (with_memory(cpu, read.memory), node_cpu)
    }
}

fn with_memory(
    cpu: Usage,
    Usage {
        online_memory,
        best_effort_memory,
        ..
    }: Usage,
) -> Usage {
    Usage {
        online_memory,
        best_effort_memory,
        ..cpu
    }
}

pub(super) fn want_of_node(
    view: &View,
    policy: &NodePolicy,
    reviewer: &Reviewer,
    ends_cycle: bool,
) -> Want {
    let need = |need| reviewer.rules.need(need, policy);
    let whole_cores = view
        .pods
        .watched()
        .iter()
        .filter(|pod| pod.wants_whole_cores);
    Want::Node(NodeWant {
        ends_cycle,
        cpu: ends_cycle && need(OptionalReading::NodeCpu),
        swap: policy.amplification.is_some() || policy.batch.is_some(),
        numa: need(OptionalReading::NumaNodes) || need(OptionalReading::PodMemory),
        pinned: whole_cores.take(PINNING_SAMPLE).cloned().collect(),
        pods: (view.pods == PodList::FromCgroups)
            .then_some(ends_cycle && policy.amplification.is_some()),
    })
}

/// With no reading of any pod yet.
pub(super) fn snapshot(
    Clock { now, wall }: Clock,
    view: &View,

    (usage, node_cpu): (Usage, Option<Millicores>),
    read: NodeReading,
) -> Snapshot {
    let NodeReading {
        numa,
        swapped,
        confinements,
        pinned,
        pods,
        ..
    } = read;
    let pods = view
        .pods
        .watched()
        .iter()
        .cloned()
        .chain(pods)
        .map(PodUsage::unread)
        .collect();
    let (node, nominated) = (view.node.clone(), view.nominated);
    let mut snapshot = Snapshot {
        now,
        wall,
        node,
        pods,
        nominated,
        usage,
        numa,
        swapped,
        memory_is_protected: read.memory_is_protected,
        confinements,
        rejection: view.rejection.clone(),
        ..Snapshot::default()
    };
    (snapshot.node_cpu, snapshot.load_average) = (node_cpu, node_cpu.and(read.load_average));
    // A young pod may have nothing but its sandbox yet.
    let is_shared = pinned.iter().any(|(pod, _)| !snapshot.is_young(pod));
    snapshot.static_cpu_manager =
        pinned.iter().any(|each| each.1) || (view.node.has_static_cpu_manager() && !is_shared);
    snapshot
}

/// A pod's memory is costly to read, so it is asked for only where a decision may need it.
pub(super) fn want_of_pods(snapshot: &Snapshot, policy: &NodePolicy, reviewer: &Reviewer) -> Want {
    let amplified = policy.amplification.is_some();
    let all = reviewer.rules.need(OptionalReading::PodMemory, policy)
        || reviewer.balancer.moves.needs_pod_memory()
        || (amplified && reviewer.predictor.needs_pod_memory(snapshot));
    let is_set_apart = |pod: &Pod| {
        pod.requests != Resources::default()
            && (snapshot.is_young(pod) || snapshot.is_exclusive(pod))
    };
    let marked = |pod: &Arc<Pod>| (pod.clone(), all || (amplified && is_set_apart(pod)));
    Want::Pods {
        pods: snapshot.pods.iter().map(|each| marked(&each.pod)).collect(),
        by_numa: !pressed(&snapshot.numa, &snapshot.confinements).is_empty(),
    }
}

pub(super) fn with_requests(mut pods: PodsMemory, view: &View) -> PodsMemory {
    // A pod that the watch has yet to show may well be warming up, so its growth is no trend.
    if view.pods != PodList::FromCgroups {
        pods.values_mut().for_each(|pod| pod.request = pod.held);
    }
    for pod in view.pods.watched() {
        if let Some(memory) = pods.get_mut(&pod.cgroup_uid) {
            memory.request = pod.memory_request();
        }
    }
    pods
}
