//! The result of `plimsoll assess`. These types are also its JSON output.

use jiff::Timestamp;
use plimsoll_core::model::{Autoscaler, PerResource, Ratio, Reserve, Resources};
use serde::Serialize;

use super::{
    history::PoolSelector, model::RequestsAndUsage, policies::PolicyCandidate, search::CurvePoint,
};

/// The result for a whole cluster or trace.
#[derive(Serialize)]
pub struct Assessment {
    /// Where the history came from, in a sentence.
    pub source: String,
    pub pools: Vec<PoolAssessment>,
    /// The recommended policies as YAML, in observe mode.
    pub policies: String,
    /// The warnings that are about no single pool.
    pub warnings: Vec<String>,
}

/// The result for one pool: how many nodes it needs, under which policy, and at what risk.
///
/// The nodes hold the whole history, and the risk is that of its later half. A node is *overloaded*
/// while its pods want more CPU or memory than it really has.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolAssessment {
    pub(super) name: String,
    pub(super) nodes_now: usize,
    /// The nodes at the history's peak.
    pub(super) nodes_needed: usize,
    /// The same for an autoscaled pool, and `None` for a fixed one.
    pub(super) nodes_if_amplified: Option<usize>,
    /// The nodes that the requests need with no amplification.
    pub(super) nodes_by_requests: usize,
    /// How many of the nodes needed are each for one large pod.
    pub(super) dedicated_nodes: usize,
    pub(super) autoscaler: Option<AutoscaledPool>,
    /// The share of node-time that is overloaded.
    pub(super) overloaded_share: f64,
    /// The share of node-time in which memory runs out.
    pub(super) out_of_memory_share: f64,
    pub(super) evictions: usize,
    /// The pods that rebalancing moves.
    pub(super) moves: usize,
    /// Whether the result can be trusted. If not, the first of the warnings say why.
    pub(super) confident: bool,
    /// The length of the history, counting only steps that have a reading.
    pub(super) days: f64,
    /// The length of the later half, counted likewise.
    pub(super) days_reported: f64,
    /// The share of the readings that are missing.
    pub(super) missing_share: f64,
    /// What keeps the pool from being smaller, in words.
    #[serde(rename = "binds")]
    pub(super) bottleneck: Option<String>,
    #[serde(rename = "settings")]
    pub(super) policy: PolicyCandidate,
    pub(super) reserve: Option<Reserve>,
    /// The work of two busy vCPUs, as a multiple of that of one. It is 2 for whole cores.
    pub(super) smt_yield: f32,
    /// `None` if a static ratio has more risk even on today's nodes.
    pub(super) best_static: Option<BestStaticRatio>,
    /// `None` if the rightsized pods fit on no number of nodes that was tried.
    pub(super) rightsizer: Option<Rightsizer>,
    pub(super) monthly_cost: Option<MonthlyCost>,
    /// The pool's requests at the last step that has a reading.
    pub(super) requests: Resources,
    /// The pool's use at that step.
    pub(super) usage: Resources,
    /// The most of each resource that the pool used in any step.
    pub(super) peak_usage: Resources,
    /// The real allocatable of all of today's nodes.
    pub(super) allocatable: Resources,
    /// The real allocatable of the nodes needed.
    pub(super) allocatable_needed: Resources,
    /// The workloads with the most unused requests, worst first.
    pub idlest: Vec<IdleWorkload>,
    /// The risk at several numbers of nodes. It is empty for an autoscaled pool.
    pub(super) curve: Vec<CurvePoint>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(super) selector: PoolSelector,
    #[serde(skip)]
    pub(super) timeline: PoolTimeline,
}

/// What an autoscaler makes of the pool over the whole history.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AutoscaledPool {
    pub(super) name: Autoscaler,
    /// The mean number of nodes without Plimsoll, and with it.
    pub(super) mean_nodes_now: f64,
    pub(super) mean_nodes_needed: f64,
    /// What the autoscaler must be set to, for the saving to be taken.
    pub(super) settings: Vec<String>,
}

/// A pool's figures at each step, for the charts. A step with no reading is `None`.
#[derive(Default)]
pub(super) struct PoolTimeline {
    pub(super) start: Option<Timestamp>,
    pub(super) totals: Vec<Option<RequestsAndUsage>>,
    /// The first step of the later half.
    pub(super) reported_from: usize,
    /// An autoscaled pool's nodes without Plimsoll, and with it.
    pub(super) nodes_now: Vec<Option<usize>>,
    pub(super) nodes_needed: Vec<Option<usize>>,
}

/// The fixed amplification ratio that needs the fewest nodes within the same risk and reserve.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BestStaticRatio {
    pub(super) nodes: usize,
    pub(super) ratio: PerResource<Ratio>,
    pub(super) overloaded_share: f64,
}

/// The pool under a model of a rightsizer, which lowers each workload's requests to its own peak.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rightsizer {
    pub(super) nodes: usize,
    pub(super) overloaded_share: f64,
}

/// The cost a month of today's nodes and of the nodes needed.
#[derive(Serialize)]
pub(super) struct MonthlyCost {
    pub(super) now: f64,
    pub(super) needed: f64,
}

/// A workload that requests more than it uses. The amounts are for all its pods together, as means
/// over the history.
#[derive(Serialize)]
pub struct IdleWorkload {
    pub(super) workload: String,
    pub(super) requests: Resources,
    pub(super) usage: Resources,
}
