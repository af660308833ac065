//! What a trial may do before it fails, and what comes of it.

use plimsoll_core::model::{PerResource, Resource};

/// What keeps a pool from being smaller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bottleneck {
    /// Selectors, taints, anti-affinity or host ports.
    Placement,
    PodLimit,
    ExtendedResource(String),
    /// The nodes are amplified as far as the policy allows.
    RatioCap(Resource),
    /// What the pods use, or are predicted to use.
    Usage(Resource),
}

/// The limits past which a trial fails.
#[derive(Clone, Copy)]
pub(crate) struct TrialLimits {
    /// The share of node-time in which demand may exceed a node's real size.
    pub(crate) overloaded: PerResource<f64>,
    pub(crate) evictions_per_pod_day: f64,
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
        growth: 1.0,
        forces_placement: false,
    };

    /// Every pod must be scheduled, and nodes may be overloaded for this share of the time.
    pub(crate) fn at_risk(share: f64) -> Self {
        Self {
            overloaded: PerResource::from_fn(|_| share),
            ..Self::SCHEDULABLE
        }
    }
}

/// The result of a trial that stayed within its limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TrialOutcome {
    /// The share of node-time in which CPU or memory was short.
    pub(crate) overloaded: f64,
    /// The share of node-time in which memory was short.
    pub(crate) out_of_memory: f64,
    pub(crate) evictions: usize,
    /// How many pods were put on a node that they did not fit.
    pub(crate) forced: usize,
    /// The most that was requested of any node, as a multiple of its real size.
    pub(crate) ratio: PerResource<f64>,
}
