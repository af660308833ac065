//! Fills an imaginary node with random workloads from a trace.

use std::ops::Range;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::workload::Workload;

/// The number of pods that are on a node at any time.
pub(super) const PODS_PER_NODE: usize = 20;

/// The share of a node's pods that are replaced in the course of the trace.
#[derive(Clone, Copy)]
pub(super) enum Turnover {
    None,
    /// Half of the pods are each replaced at a random step, by a workload that is new to the node.
    Half,
}

/// A workload that has been placed on a node.
pub(super) struct Pod<'a> {
    pub workload: &'a Workload,
    /// The steps of the trace during which the pod is on the node.
    pub lifetime: Range<usize>,
}

/// Returns every pod that is ever on a random node. No workload is chosen twice.
pub(super) fn random_pods<'a>(
    workloads: &[&'a Workload],
    turnover: Turnover,
    rng: &mut SmallRng,
) -> Vec<Pod<'a>> {
    let step_count = workloads[0].step_count();
    let replacements = match turnover {
        Turnover::None => 0,
        Turnover::Half => PODS_PER_NODE / 2,
    };

    let mut pods: Vec<Pod> = workloads
        .choose_multiple(rng, PODS_PER_NODE + replacements)
        .map(|workload| Pod {
            workload,
            lifetime: 0..step_count,
        })
        .collect();

    // The extra pods at the end of the list take over from the first ones.
    for leaving in 0..replacements {
        let arriving = PODS_PER_NODE + leaving;
        let handover = rng.random_range(1..step_count);
        pods[leaving].lifetime.end = handover;
        pods[arriving].lifetime.start = handover;
    }
    pods
}
