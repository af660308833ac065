//! The nodes of one pool, and the pods that they have had.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as api;

use crate::{
    plan::{
        catalog::Labels,
        demand::Amounts,
        packing::{self, Group},
        remarks::Remarks,
    },
    replay::{self, Sample, Trace, Track},
};
use plimsoll_core::model::{NodeSize, Pod, PodUid, Qos, Resource, Resources};
use plimsoll_scheduler::Constraints;

/// In a file, a workload that has no rows for up to this many steps was there, and was not read.
const LONGEST_LAPSE: usize = 12;

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<api::Taint>,
    pub size: NodeSize,
    pub max_pods: u64,
    pub extended: Amounts,
}

/// What the replicas of a workload have in common.
#[derive(Debug, Default)]
pub struct Needs {
    pub constraints: Constraints,
    pub extended: Amounts,
}

/// A pod, and those that took its place.
#[derive(Clone, Debug)]
pub struct Replica {
    pub pod: Arc<Pod>,
    pub needs: Arc<Needs>,
    pub track: Track,
    /// The host that it goes with, as a DaemonSet's pod does.
    pub host: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Pool {
    pub name: String,
    /// The label that names it.
    pub label: Option<String>,
    /// In the order in which they are kept.
    pub hosts: Vec<Host>,
    pub replicas: Vec<Replica>,
    pub steps: usize,
    pub static_cpu_manager: bool,
    /// Karpenter's nodes are not amplified.
    pub is_autoscaled: bool,
    /// Why its history proves little, besides its length and its gaps.
    pub doubts: Vec<String>,
    pub remarks: Remarks,
}

impl Pool {
    /// As many nodes of one size as the trace's requests need.
    pub fn of_trace(trace: Trace, node: Resources, max_pods: u64) -> Self {
        let mut pool = Self {
            name: "trace".into(),
            steps: trace.steps,
            doubts: trace.warnings(),
            ..Self::default()
        };
        let (needs, mut away, mut all) = (Arc::<Needs>::default(), 0, 0);
        for (index, (name, mut track)) in trace.workloads.into_iter().enumerate() {
            for (_, requests) in track
                .requests
                .iter_mut()
                .filter(|it| !it.1.fits_within(node))
            {
                *requests = requests.min(node);
                pool.remarks.add(
                    &name,
                    "requests more than --node has, and counts as one whole node's worth of it",
                );
            }
            track.bridge(LONGEST_LAPSE);
            (away, all) = (
                away + track
                    .steps()
                    .filter(|step| track.at(*step).is_none())
                    .count(),
                all + track.steps().len(),
            );
            let pod = Pod {
                uid: PodUid(index.to_string()),
                qos: Qos::Burstable,
                ..replay::pod(&name)
            };
            pool.replicas.push(Replica {
                pod: pod.into(),
                needs: needs.clone(),
                track,
                host: None,
            });
        }
        if 10 * away > all {
            let percent = 100 * away / all;
            pool.doubts.push(format!("workloads have no rows for {percent}% of the time between their first and last, and count as stopped then"));
        }
        let host = Host {
            size: NodeSize {
                capacity: node,
                allocatable: node,
            },
            max_pods,
            ..Host::default()
        };
        pool.hosts = vec![host; pool.packed(node, max_pods).max(1)];
        pool
    }

    /// When most of either resource is requested, or most pods run.
    fn packed(&self, node: Resources, max_pods: u64) -> usize {
        let mut totals = vec![(Resources::default(), 0); self.steps];
        for Replica { track, .. } in &self.replicas {
            for step in track.steps().filter(|step| track.at(*step).is_some()) {
                totals[step] = (totals[step].0 + track.requests_at(step), totals[step].1 + 1);
            }
        }
        let amounts = |of: Resources, pods| [of.cpu.0, of.memory.0, pods];
        let nodes = |each: usize| {
            let step = (0..self.steps)
                .max_by_key(|step| amounts(totals[*step].0, totals[*step].1)[each])?;
            let mut counts = BTreeMap::<_, u64>::new();
            for it in self
                .replicas
                .iter()
                .filter(|it| it.track.at(step).is_some())
            {
                *counts
                    .entry(amounts(it.track.requests_at(step), 1))
                    .or_default() += 1;
            }
            let groups = counts.iter().map(|(size, count)| Group {
                id: 0,
                clashes: &[],
                size,
                count: *count,
            });
            Some(packing::nodes_for(
                groups.collect(),
                &amounts(node, max_pods),
            ))
        };
        (0..=Resource::ALL.len())
            .filter_map(nodes)
            .max()
            .unwrap_or(0) as usize
    }

    /// No pod can use more than the largest node has.
    pub fn most_use(&self) -> Sample {
        Sample::of(
            self.hosts
                .iter()
                .map(|it| it.size.allocatable)
                .fold(Resources::default(), Resources::max),
        )
    }
}
