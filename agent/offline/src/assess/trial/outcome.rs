//! What a trial may do before it fails, and what comes of it.

use plimsoll_core::model::{PerResource, Resource};

/// What keeps a pool from being smaller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bottleneck {
    /// Selectors, taints, anti-affinity, host ports, zones, or nodes that cannot be removed.
    Placement,
    PodLimit,
    ExtendedResource(String),
    /// The nodes are amplified as far as the policy allows.
    RatioCap(Resource),
    /// What the pods use, or are predicted to use.
    Usage(Resource),
    /// A node has run out of memory.
    OutOfMemory,
    /// The CPU that is kept idle for the loss of a node or a zone.
    Reserve,
}

/// The limits past which a trial fails.
#[derive(Clone, Copy)]
pub(crate) struct TrialLimits {
    /// The share of node-time in which demand may exceed a node's real size.
    pub(crate) overloaded: PerResource<f64>,
    pub(crate) evictions_per_pod_day: f64,
    pub(crate) moves_per_pod_day: f64,
    /// Each pod's use counts as this many times what it was.
    pub(crate) growth: f32,
    /// A pod that fits no node is put on one all the same, and does not fail the trial.
    pub(crate) forces_placement: bool,
}

impl TrialLimits {
    /// No limit on overload or evictions. The trial fails only if a pod cannot be scheduled.
    pub(crate) const SCHEDULABLE: Self = Self {
        overloaded: PerResource {
            cpu: 1.0,
            memory: 1.0,
        },
        evictions_per_pod_day: f64::INFINITY,
        moves_per_pod_day: f64::INFINITY,
        growth: 1.0,
        forces_placement: false,
    };

    /// No limit at all. The trial only measures.
    pub(crate) const NONE: Self = Self {
        forces_placement: true,
        ..Self::SCHEDULABLE
    };
}

/// The result of a trial that stayed within its limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct TrialOutcome {
    /// The share of node-time in which CPU or memory was short.
    pub(crate) overloaded: f64,
    /// The share of node-time in which memory was short.
    pub(crate) out_of_memory: f64,
    pub(crate) evictions: usize,
    /// The pods that rebalancing moved.
    pub(crate) moves: usize,
    /// How many pods were put on a node that they did not fit.
    pub(crate) forced: usize,
    /// The most that was requested of any node, as a multiple of its real size.
    pub(crate) ratio: PerResource<f64>,
    /// The number of nodes in each step that has a reading.
    pub(crate) nodes_by_step: Vec<usize>,
    /// For each of the pool's nodes, the steps that it and its copies were there, added up.
    pub(crate) steps_by_node: Vec<usize>,
}

impl TrialOutcome {
    /// Sums up several draws: their mean risk and disruption, and the nodes of the costliest.
    pub(crate) fn of_draws(draws: Vec<Self>) -> Self {
        let count = draws.len().max(1);
        let mean_share =
            |share: fn(&Self) -> f64| draws.iter().map(share).sum::<f64>() / count as f64;
        let mean_count =
            |figure: fn(&Self) -> usize| draws.iter().map(figure).sum::<usize>().div_ceil(count);
        let costliest = draws
            .iter()
            .max_by_key(|draw| draw.nodes_by_step.iter().sum::<usize>());

        Self {
            overloaded: mean_share(|draw| draw.overloaded),
            out_of_memory: mean_share(|draw| draw.out_of_memory),
            evictions: mean_count(|draw| draw.evictions),
            moves: mean_count(|draw| draw.moves),
            forced: mean_count(|draw| draw.forced),
            ratio: PerResource::from_fn(|resource| {
                draws
                    .iter()
                    .map(|draw| draw.ratio[resource])
                    .fold(0.0, f64::max)
            }),
            ..costliest.cloned().unwrap_or_default()
        }
    }
}
