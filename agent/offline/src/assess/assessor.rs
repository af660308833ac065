//! Runs the search for the fewest nodes on each pool, and turns the results into an
//! [`Assessment`] with costs and warnings.

use anyhow::Result;
use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::{PerResource, Ratio, Resource, Resources, Workload},
    text::pluralize,
};
use plimsoll_policy::PolicySettings;

use super::{
    assessment::{Assessment, BestStaticRatio, IdleWorkload, MonthlyCost, PoolAssessment},
    loads::{PoolLoads, RequestsAndUsage},
    policies,
    pool::PoolHistory,
    prices::{MissingPrice, NodePrices},
    search::{Search, SearchResult},
    trial::TrialOutcome,
    wording::{describe_bottleneck, describe_days, describe_share},
};
use crate::replay::TRACED;

/// A confident result needs this many days of history.
const MIN_DAYS: f64 = 7.0;
/// The history may be this much shorter, since a week of steps may lack one at either end.
const DAYS_TOLERANCE: f64 = 0.01;
/// A confident result has no more than this share of its readings missing.
const MAX_MISSING_SHARE: f64 = 0.1;
const MAX_IDLE_WORKLOADS: usize = 10;

/// The entry point of an assessment, holding the inputs that all pools share.
pub struct Assessor<'a> {
    pub settings: &'a PolicySettings,
    /// The share of node-time that may be overloaded.
    pub risk: f64,
    pub prices: Option<&'a NodePrices>,
    /// A callback that gets the pool's name and the number of nodes before each trial.
    pub progress: &'a dyn Fn(&str, usize),
}

impl Assessor<'_> {
    /// Assesses each of `pools`. The `warnings` about the whole cluster are passed through.
    pub fn assess(&self, pools: &[PoolHistory], warnings: Vec<String>) -> Result<Assessment> {
        let mut results = Vec::new();
        let mut chosen_policies = Vec::new();
        for pool in pools {
            let result = self.assess_pool(pool)?;
            if !pool.is_autoscaled {
                chosen_policies.push((pool, result.policy));
            }
            results.push(result);
        }

        Ok(Assessment {
            pools: results,
            policies: policies::recommended_yaml(&chosen_policies, self.settings)?,
            warnings,
        })
    }

    fn assess_pool(&self, pool: &PoolHistory) -> Result<PoolAssessment> {
        let loads = PoolLoads::of(pool);
        let search = Search {
            pool,
            loads: &loads,
            settings: self.settings,
            risk: self.risk,
            progress: &|nodes| (self.progress)(&pool.name, nodes),
        };
        let best = search.run()?;

        let nodes_now = pool.nodes.len();
        let nodes_needed = if pool.is_autoscaled {
            nodes_now
        } else {
            best.nodes
        };

        let days = days_with_readings(&loads.totals);
        let mut warnings = doubts_about_history(pool, days, loads.missing_share);
        let confident = warnings.is_empty();
        warnings.extend(self.warnings_about_result(pool, &best));

        let monthly_cost = match self.monthly_cost(pool, nodes_needed) {
            Ok(cost) => cost,
            Err(reason) => {
                warnings.push(format!("there is no cost, since {reason}"));
                None
            }
        };
        warnings.extend(pool.caveats.clone().into_lines());

        let later_half = loads.halves().later;
        let latest = loads.totals.iter().rev().find_map(|total| *total);
        let latest = latest.unwrap_or_default();
        let allocatable = pool.total_allocatable();
        let best_static = best
            .best_static
            .map(|fit| static_ratio(fit.nodes, &fit.outcome));

        Ok(PoolAssessment {
            name: pool.name.clone(),
            nodes_now,
            nodes_needed,
            nodes_if_amplified: pool.is_autoscaled.then_some(best.nodes),
            nodes_by_requests: best.by_requests,
            overloaded_share: best.outcome.overloaded,
            out_of_memory_share: best.outcome.out_of_memory,
            evictions: best.outcome.evictions,
            confident,
            days,
            days_reported: days_with_readings(&loads.totals[later_half.clone()]),
            missing_share: loads.missing_share,
            bottleneck: best.bottleneck.as_ref().map(describe_bottleneck),
            policy: best.choice,
            best_static,
            monthly_cost,
            requests: latest.requests,
            usage: latest.usage,
            allocatable,
            idlest: idlest_workloads(&loads, allocatable),
            curve: best.curve,
            warnings,
            totals: loads.totals,
            reported_from: later_half.start,
        })
    }

    /// Returns the pool's cost, or `None` if the user gave no price list.
    fn monthly_cost(
        &self,
        pool: &PoolHistory,
        nodes_needed: usize,
    ) -> Result<Option<MonthlyCost>, MissingPrice> {
        let Some(prices) = self.prices else {
            return Ok(None);
        };

        let cost_by_node = prices.monthly_costs(
            pool.nodes
                .iter()
                .map(|node| (node.name.as_str(), &node.labels)),
        )?;
        Ok(Some(MonthlyCost {
            now: cost_by_node.iter().sum(),
            needed: cost_by_node[..nodes_needed].iter().sum(),
        }))
    }

    fn warnings_about_result(&self, pool: &PoolHistory, best: &SearchResult) -> Vec<String> {
        let outcome = &best.outcome;
        let mut warnings = Vec::new();

        if outcome.overloaded > self.risk {
            warnings.push(format!(
                "the later part is overloaded for more than the {} that the earlier part allowed \
                 for; keep more nodes",
                describe_share(self.risk)
            ));
        }
        if outcome.out_of_memory > 0.0 {
            warnings.push(format!(
                "memory runs out for {} of the time, which ends in evictions that are not counted \
                 here",
                describe_share(outcome.out_of_memory)
            ));
        }
        if outcome.forced > 0 {
            warnings.push(format!(
                "even today's nodes had no room for {} of the history, so no saving is shown",
                pluralize(outcome.forced, "pod")
            ));
        }
        if pool.is_autoscaled {
            warnings.push(format!(
                "Karpenter sizes this pool by real requests, so it is not amplified by default; \
                 amplified, with the annotation plimsoll.dev/amplify-autoscaled, it would need {} \
                 at the risk shown",
                pluralize(best.nodes, "node")
            ));
        }
        warnings
    }
}

fn days_with_readings(totals: &[Option<RequestsAndUsage>]) -> f64 {
    totals.iter().flatten().count() as f64 / SLOTS_PER_DAY as f64
}

/// Returns the reasons that the pool's history cannot give a confident result.
fn doubts_about_history(pool: &PoolHistory, days: f64, missing_share: f64) -> Vec<String> {
    let mut doubts = Vec::new();

    if pool.steps == 1 {
        doubts.push(
            "the history is one moment's use, which says nothing of peaks and proves little".into(),
        );
    }
    if pool.steps > 1 && days < MIN_DAYS - DAYS_TOLERANCE {
        doubts.push(format!(
            "the history is too short: {} may miss the week's peak; give at least {MIN_DAYS} days",
            describe_days(days)
        ));
    }
    if missing_share > MAX_MISSING_SHARE {
        doubts.push(format!(
            "the history is too patchy: {:.0}% of the readings are missing",
            100.0 * missing_share
        ));
    }

    doubts.extend_from_slice(&pool.doubts);
    doubts
}

/// Reports a trial at a static ratio. The ratio shown is the greatest that any node needed, rounded
/// up to two decimals.
fn static_ratio(nodes: usize, outcome: &TrialOutcome) -> BestStaticRatio {
    let ratio = PerResource::from_fn(|resource| {
        let needed = outcome.ratio[resource].max(1.0);
        Ratio((needed * 100.0).ceil() / 100.0)
    });

    BestStaticRatio {
        nodes,
        ratio,
        overloaded_share: outcome.overloaded,
    }
}

/// Returns the workloads whose unused requests take the greatest share of the pool's
/// `allocatable`, counting CPU and memory alike.
fn idlest_workloads(loads: &PoolLoads, allocatable: Resources) -> Vec<IdleWorkload> {
    let idle_share = |workload: &IdleWorkload| {
        let unused = workload.requests - workload.usage;
        let share = |resource| unused.get(resource) / allocatable.get(resource).max(1.0);
        share(Resource::Cpu) + share(Resource::Memory)
    };

    let mut workloads = Vec::new();
    for (workload, mean) in &loads.mean_by_workload {
        workloads.push(IdleWorkload {
            workload: display_name(workload),
            requests: mean.requests,
            usage: mean.usage,
        });
    }

    workloads.retain(|workload| idle_share(workload) > 0.0);
    workloads.sort_by(|left, right| idle_share(right).total_cmp(&idle_share(left)));
    workloads.truncate(MAX_IDLE_WORKLOADS);
    workloads
}

/// Names a workload in full, unless it is from a trace, which has no real namespaces or kinds.
fn display_name(workload: &Workload) -> String {
    if workload.kind == TRACED {
        workload.name.clone()
    } else {
        workload.to_string()
    }
}
