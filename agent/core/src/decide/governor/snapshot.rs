//! Takes the readings for a review, and puts them together as a [`Snapshot`].
//!
//! The node is read first and its pods second, since what to read of each pod depends on the node.

use super::{
    driver::{Clock, Driver},
    policy_tracker::PolicyTracker,
    review::Reviewer,
    sampler::{CycleUsage, UsageSampler},
    sensors::{NodeQuery, PodListing, PodQuery, PodUsageQuery, Sensors},
};
use crate::{
    decide::{
        input::{
            ClusterView, NodeReading, PodList, PodPinning, PodUsage, Snapshot, nodes_under_pressure,
        },
        pressure::rule::OptionalReading,
    },
    model::{Pod, Resources},
    policy::NodePolicy,
};

/// How many pods are checked for exclusive cores. Their cpusets tell, so that kubelet's folder and
/// its secrets need not be mounted.
const PINNING_SAMPLE_SIZE: usize = 4;

/// Why a review takes place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReviewKind {
    /// A cycle is over, and everything is decided.
    EndOfCycle,
    /// A memory rule has raised an alarm within a cycle, and only memory pressure is decided.
    MemoryAlarm,
}

/// Reads the node as a whole, and returns a snapshot in which no pod has been read yet.
///
/// While the node's pods are unknown, this returns `None`. A cycle still ends, so that the rates in
/// `sampler` stay fresh.
pub(super) fn read_node(
    kind: ReviewKind,
    policy: &PolicyTracker,
    reviewer: &Reviewer,
    sampler: &mut UsageSampler,
    driver: &mut dyn Driver,
) -> Option<Snapshot> {
    let pods = policy.view().map_or(&PodList::Unknown, |view| &view.pods);
    let query = node_query(kind, pods, &policy.effective().rules, reviewer);
    let reading = driver.sensors().node(query);

    let clock = driver.clock();
    let usage = match kind {
        ReviewKind::EndOfCycle => sampler.end_cycle(&reading, clock.now),
        ReviewKind::MemoryAlarm => CycleUsage {
            pods: sampler.usage,
            node_cpu: None,
        },
    };

    if *pods == PodList::Unknown {
        return None;
    }
    Some(assemble(policy.view()?, reading, &usage, clock))
}

fn node_query(
    kind: ReviewKind,
    pods: &PodList,
    rules: &NodePolicy,
    reviewer: &Reviewer,
) -> NodeQuery {
    let ends_cycle = kind == ReviewKind::EndOfCycle;
    let is_needed = |reading| reviewer.rules.need(reading, rules);

    let may_be_pinned = pods.watched().iter().filter(|pod| pod.wants_whole_cores);
    let list_pods = if *pods != PodList::FromCgroups {
        PodListing::Skip
    } else if ends_cycle && rules.amplification.is_some() {
        PodListing::ListWithRequests
    } else {
        PodListing::List
    };

    NodeQuery {
        ends_cycle,
        cpu: ends_cycle && is_needed(OptionalReading::NodeCpu),
        swap: rules.amplification.is_some() || rules.batch.is_some(),
        numa: is_needed(OptionalReading::NumaNodes) || is_needed(OptionalReading::PodMemory),
        check_pinning: may_be_pinned.take(PINNING_SAMPLE_SIZE).cloned().collect(),
        list_pods,
    }
}

fn assemble(
    view: &ClusterView,
    reading: NodeReading,
    usage: &CycleUsage,
    clock: Clock,
) -> Snapshot {
    // The pods come from the watch or from the cgroups, and the other list is empty.
    let pods = view.pods.watched().iter().cloned().chain(reading.pods);

    let mut snapshot = Snapshot {
        now: clock.now,
        wall: clock.wall,
        node: view.node.clone(),
        pool: view.pool.clone(),
        pods: pods.map(PodUsage::unread).collect(),
        nominated: view.nominated,
        usage: usage.pods,
        node_cpu: usage.node_cpu,
        numa: reading.numa,
        swapped: reading.swapped,
        memory_is_protected: reading.memory_is_protected,
        cpuset_mems: reading.cpuset_mems,
        rejection: view.rejection.clone(),
        ..Snapshot::default()
    };
    if snapshot.node_cpu.is_some() {
        snapshot.load_average = reading.load_average;
    }
    snapshot.static_cpu_manager = has_static_cpu_manager(&snapshot, &reading.pinning);
    snapshot
}

/// Works out whether kubelet gives pods exclusive cores. The Node's annotation decides only where
/// the pods' cpusets do not.
fn has_static_cpu_manager(snapshot: &Snapshot, checked: &[PodPinning]) -> bool {
    if checked.iter().any(|pinning| pinning.is_pinned) {
        return true;
    }

    // A young pod proves nothing, since it may have only its sandbox yet.
    let old_pod_shares_cores = checked
        .iter()
        .any(|pinning| !snapshot.is_young(&pinning.pod));
    snapshot.node.has_static_cpu_manager() && !old_pod_shares_cores
}

/// Reads what each of the snapshot's pods uses. A pod's memory is costly to read, so it is asked
/// for only where a decision may need it.
pub(super) fn read_pods(
    snapshot: &mut Snapshot,
    rules: &NodePolicy,
    reviewer: &Reviewer,
    sensors: &mut dyn Sensors,
) {
    let is_amplified = rules.amplification.is_some();
    let needs_all_memory = reviewer.rules.need(OptionalReading::PodMemory, rules)
        || reviewer.balancer.moves.needs_pod_memory()
        || (is_amplified && reviewer.predictor.needs_pod_memory(snapshot));

    let pods = snapshot.pods.iter().map(|usage| PodQuery {
        pod: usage.pod.clone(),
        with_memory: needs_all_memory || (is_amplified && is_sized_apart(&usage.pod, snapshot)),
    });
    let query = PodUsageQuery {
        pods: pods.collect(),
        by_numa_node: !nodes_under_pressure(&snapshot.numa, &snapshot.cpuset_mems).is_empty(),
    };

    if let Some(pods) = sensors.pod_usage(query) {
        snapshot.pods = pods;
    }
}

/// Whether amplification counts this pod's use apart from that of the other pods.
fn is_sized_apart(pod: &Pod, snapshot: &Snapshot) -> bool {
    let has_requests = pod.requests != Resources::default();
    has_requests && (pod.reserved || snapshot.is_young(pod) || snapshot.is_exclusive(pod))
}
