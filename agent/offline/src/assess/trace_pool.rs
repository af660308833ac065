//! Builds a pool from a usage trace, for `plimsoll assess --trace`.
//!
//! A trace has pods but no nodes. The pool gets as many nodes of the user's size as the trace's
//! requests need, and that count stands for the nodes of today.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_core::model::{NodeSize, Pod, PodUid, Qos, Resources};
use plimsoll_scheduler::{PodInfo, ResourceList, ResourceName};

use super::history::{Confinement, PoolHistory, PoolNode, ReplicaHistory};
use crate::{
    plan::{PackingGroup, nodes_needed},
    replay::{self, TracedWorkload, UsageTrace},
};

/// A workload that has no rows for up to this many steps, an hour, counts as running unmeasured.
/// After a longer gap it counts as having been stopped.
const MAX_UNMEASURED_STEPS: usize = 12;
/// A trace is doubtful if its workloads count as stopped for more than this much of their time.
const MAX_STOPPED_PERCENT: usize = 10;

impl PoolHistory {
    /// Makes a pool of the trace's workloads, on nodes with this `allocatable` and pod limit.
    pub fn from_trace(trace: UsageTrace, allocatable: Resources, max_pods: u64) -> Self {
        let mut pool = Self {
            name: "trace".into(),
            steps: trace.steps,
            start: trace.start,
            doubts: trace.warnings,
            ..Self::default()
        };

        for workload in trace.workloads {
            pool.add_traced_workload(workload, allocatable);
        }
        if let Some(doubt) = doubt_about_stopped_workloads(&pool.replicas) {
            pool.doubts.push(doubt);
        }

        let node = PoolNode {
            size: NodeSize {
                capacity: allocatable,
                allocatable,
            },
            max_pods,
            ..PoolNode::default()
        };
        let node_count = nodes_for_peak_requests(&pool, &ResourceList::new(allocatable, max_pods));
        pool.nodes = vec![node; node_count.max(1)];
        pool
    }

    fn add_traced_workload(&mut self, workload: TracedWorkload, allocatable: Resources) {
        let TracedWorkload { name, mut timeline } = workload;

        for change in &mut timeline.request_changes {
            if !change.requests.fits_within(allocatable) {
                change.requests = change.requests.min(allocatable);
                self.caveats.add(
                    &name,
                    "requests more than --node has, and counts as one whole node's worth of it",
                );
            }
        }
        timeline.bridge_absences(MAX_UNMEASURED_STEPS);

        let pod = Pod {
            uid: PodUid(self.replicas.len().to_string()),
            qos: Qos::Burstable,
            // A trace does not say whether a pod has other replicas. The report does, if it matters.
            declared_evictable: true,
            ..replay::traced_pod(&name)
        };
        self.replicas.push(ReplicaHistory {
            scheduling: PodInfo::unconstrained(pod.requests),
            pod: Arc::new(pod),
            timeline,
            confinement: Confinement::None,
            is_movable: true,
            has_guessed_requests: false,
        });
    }
}

fn doubt_about_stopped_workloads(replicas: &[ReplicaHistory]) -> Option<String> {
    let mut all_steps = 0;
    let mut stopped_steps = 0;
    for ReplicaHistory { timeline, .. } in replicas {
        all_steps += timeline.steps().len();
        stopped_steps += timeline.steps().len() - timeline.sample_count();
    }

    if 100 * stopped_steps <= MAX_STOPPED_PERCENT * all_steps {
        return None;
    }
    let percent = 100 * stopped_steps / all_steps;
    Some(format!(
        "workloads have no rows for {percent}% of the time between their first and last, and \
         count as stopped then; give each a row for every step in which it ran"
    ))
}

/// Returns how many nodes the pods need at the worst of three steps: those with the most CPU
/// requested, the most memory requested, and the most pods.
fn nodes_for_peak_requests(pool: &PoolHistory, node_size: &ResourceList) -> usize {
    let totals = total_requests_by_step(pool);

    let peak_steps = [ResourceName::Cpu, ResourceName::Memory, ResourceName::Pods]
        .into_iter()
        .filter_map(|resource| (0..pool.steps).max_by_key(|step| totals[*step].get(resource)));
    let node_counts = peak_steps.map(|step| nodes_at_step(pool, step, node_size));
    node_counts.max().unwrap_or(0) as usize
}

fn total_requests_by_step(pool: &PoolHistory) -> Vec<ResourceList> {
    let mut requests = vec![Resources::default(); pool.steps];
    let mut pods = vec![0; pool.steps];
    for ReplicaHistory { timeline, .. } in &pool.replicas {
        for (step, _) in timeline.samples() {
            requests[step] = requests[step] + timeline.requests_at(step);
            pods[step] += 1;
        }
    }

    (0..pool.steps)
        .map(|step| ResourceList::new(requests[step], pods[step]))
        .collect()
}

/// Packs the pods that run at `step`, and returns the number of nodes that they take.
fn nodes_at_step(pool: &PoolHistory, step: usize, node_size: &ResourceList) -> u64 {
    let mut pods_by_size = BTreeMap::<ResourceList, u64>::new();
    for ReplicaHistory { timeline, .. } in &pool.replicas {
        if timeline.at(step).is_some() {
            let size = ResourceList::for_pod(timeline.requests_at(step));
            *pods_by_size.entry(size).or_default() += 1;
        }
    }

    // A trace's pods have no anti-affinity, so the groups need no ids.
    let groups = pods_by_size.iter().map(|(size, count)| PackingGroup {
        id: 0,
        conflicts: &[],
        requests: size,
        replicas: *count,
    });
    nodes_needed(groups.collect(), node_size)
}
