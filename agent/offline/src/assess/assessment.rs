//! The result of `plimsoll assess`. These types are also its JSON output.

use plimsoll_core::model::{PerResource, Ratio, Resources};
use serde::Serialize;

use super::{loads::RequestsAndUsage, policies::PolicyCandidate, search::CurvePoint};

/// The result for a whole cluster or trace.
#[derive(Serialize)]
pub struct Assessment {
    pub pools: Vec<PoolAssessment>,
    /// The recommended policies as YAML, in observe mode.
    pub policies: String,
    /// The warnings that are about no single pool.
    pub warnings: Vec<String>,
}

/// The result for one pool: how many nodes it needs, under which policy, and at what risk.
///
/// The policy and the nodes are chosen on the earlier half of the history, and the risk is that of
/// the later half. A node is *overloaded* while its pods want more CPU or memory than it really
/// has.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolAssessment {
    pub(super) name: String,
    pub(super) nodes_now: usize,
    pub(super) nodes_needed: usize,
    /// The nodes that a Karpenter pool would need. Such a pool is not amplified by default, so its
    /// `nodes_needed` shows no saving.
    pub(super) nodes_if_amplified: Option<usize>,
    /// The nodes that the requests need with no amplification.
    pub(super) nodes_by_requests: usize,
    /// The share of node-time that is overloaded.
    pub(super) overloaded_share: f64,
    /// The share of node-time in which memory runs out.
    pub(super) out_of_memory_share: f64,
    pub(super) evictions: usize,
    /// Whether the history is long and complete enough to trust.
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
    /// `None` if a static ratio has more risk even on today's nodes.
    pub(super) best_static: Option<BestStaticRatio>,
    pub(super) monthly_cost: Option<MonthlyCost>,
    /// The pool's requests at the last step that has a reading.
    pub(super) requests: Resources,
    /// The pool's use at that step.
    pub(super) usage: Resources,
    /// The real allocatable of all of today's nodes.
    pub(super) allocatable: Resources,
    /// The workloads with the most unused requests, worst first.
    pub idlest: Vec<IdleWorkload>,
    /// The risk at several numbers of nodes.
    pub(super) curve: Vec<CurvePoint>,
    pub warnings: Vec<String>,
    /// The pool's load at each step, for the charts.
    #[serde(skip)]
    pub(super) totals: Vec<Option<RequestsAndUsage>>,
    /// The first step of the later half.
    #[serde(skip)]
    pub(super) reported_from: usize,
}

/// The baseline to compare with: the fixed amplification ratio that needs the fewest nodes at no
/// more risk, chosen with hindsight.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BestStaticRatio {
    pub(super) nodes: usize,
    pub(super) ratio: PerResource<Ratio>,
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
