//! Runs the search for the fewest nodes on each pool, and turns the results into an
//! [`Assessment`] with costs and warnings.

use anyhow::Result;
use plimsoll_core::model::{PerResource, Ratio, Resource, Resources, Survive};
use plimsoll_policy::PolicySettings;

use super::{
    assessment::{
        Assessment, BestStaticRatio, IdleWorkload, MonthlyCost, PoolAssessment, PoolTimeline,
        Rightsizer,
    },
    autoscaled, findings,
    history::PoolHistory,
    model::{Layout, PoolModel, SmtYield},
    policies,
    prices::{MissingPrice, NodePrices},
    search::{Fit, Judge, Search, SearchResult, Verdict},
    wording::describe_bottleneck,
};

const MAX_IDLE_WORKLOADS: usize = 10;

/// The entry point of an assessment, holding the inputs that all pools share.
pub struct Assessor<'a> {
    pub settings: &'a PolicySettings,
    /// The share of node-time that may be overloaded.
    pub risk: f64,
    /// The loss for which each pool keeps a reserve.
    pub survive: Survive,
    /// The yield of every pool's vCPUs, or `None` to go by each pool's machines.
    pub smt_yield: Option<SmtYield>,
    pub prices: Option<&'a NodePrices>,
    /// A callback that gets the pool's name, and the share of its assessment that is done.
    pub progress: &'a (dyn Fn(&str, f64) + Sync),
}

impl Assessor<'_> {
    /// Assesses each of `pools`. The `source` of their history and the `warnings` about the whole
    /// cluster are passed through.
    pub fn assess(
        &self,
        pools: Vec<PoolHistory>,
        source: String,
        warnings: Vec<String>,
    ) -> Result<Assessment> {
        let mut results = Vec::new();
        for pool in pools {
            results.push(self.assess_pool(pool)?);
        }

        Ok(Assessment {
            source,
            policies: policies::recommended_yaml(&results, self.settings)?,
            pools: results,
            warnings,
        })
    }

    fn assess_pool(&self, pool: PoolHistory) -> Result<PoolAssessment> {
        let name = pool.name.clone();
        let progress = |done| (self.progress)(&name, done);
        progress(0.0);

        let by_machines = if pool.has_smt {
            SmtYield::TYPICAL
        } else {
            SmtYield::WHOLE_CORES
        };
        let model = PoolModel::new(pool, self.smt_yield.unwrap_or(by_machines));
        let shared = Layout::shared(&model);
        let dedicated = Layout::with_dedicated_nodes(&model);

        let search = Search {
            judge: Judge {
                model: &model,
                risk: self.risk,
                survive: self.survive,
            },
            settings: self.settings,
            shared: &shared,
            dedicated: &dedicated,
            progress: &progress,
        };
        let result = search.run()?;
        Ok(self.report(&search, &result))
    }

    fn report(&self, search: &Search, result: &SearchResult) -> PoolAssessment {
        let model = search.judge.model;
        let pool = &model.pool;
        let nodes_now = pool.nodes.len();

        let verdict = result.verdict();
        let nodes_needed = result.nodes_needed();
        let layout = result.choice.layout;
        let most_nodes = nodes_now.max(result.nodes_today);
        let alternatives = search.alternatives(most_nodes);

        let mut warnings = findings::doubts(search, result);
        let confident = warnings.is_empty();
        warnings.extend(findings::remarks(search, result));

        let autoscaler = pool
            .autoscaler
            .map(|name| autoscaled::summary(name, model, result));
        let cost = self.monthly_cost(model, result);
        if let Err(reason) = &cost {
            warnings.push(format!("there is no cost, since {reason}"));
        }

        let totals = &model.totals.by_step;
        let latest = totals
            .iter()
            .rev()
            .find_map(|total| *total)
            .unwrap_or_default();
        let usage = totals.iter().flatten().map(|total| total.usage);
        let kept_nodes = layout
            .kept_nodes(nodes_needed)
            .map(|node| &pool.nodes[node]);

        PoolAssessment {
            name: pool.name.clone(),
            nodes_now,
            nodes_needed,
            nodes_if_amplified: pool.autoscaler.and(Some(nodes_needed)),
            nodes_by_requests: alternatives.by_requests.map_or(most_nodes, |fit| fit.nodes),
            dedicated_nodes: layout.dedicated.len(),
            autoscaler,
            overloaded_share: verdict.later.overloaded,
            out_of_memory_share: verdict.later.out_of_memory,
            evictions: verdict.later.evictions,
            moves: verdict.later.moves,
            confident,
            days: findings::days_with_readings(totals),
            days_reported: findings::days_with_readings(&totals[model.halves.later.clone()]),
            missing_share: model.totals.missing_share,
            bottleneck: result.bottleneck.as_ref().map(describe_bottleneck),
            policy: result.choice.settings,
            reserve: search.reserve(&result.choice, nodes_needed),
            smt_yield: model.smt.0,
            best_static: alternatives.best_static.as_ref().map(static_ratio),
            rightsizer: alternatives.rightsizer.map(|fit| Rightsizer {
                nodes: fit.nodes,
                overloaded_share: fit.verdict.later.overloaded,
            }),
            monthly_cost: cost.ok().flatten(),
            requests: latest.requests,
            usage: latest.usage,
            peak_usage: usage.fold(Resources::default(), Resources::max),
            allocatable: pool.total_allocatable(),
            allocatable_needed: kept_nodes.map(|node| node.size.allocatable).sum(),
            idlest: idlest_workloads(model),
            curve: search.curve(&result.choice, nodes_needed),
            warnings,
            selector: pool.selector.clone(),
            timeline: timeline(model, result),
        }
    }

    /// Returns the pool's cost over the whole history, or `None` if the user gave no price list.
    fn monthly_cost(
        &self,
        model: &PoolModel,
        result: &SearchResult,
    ) -> Result<Option<MonthlyCost>, MissingPrice> {
        let Some(prices) = self.prices else {
            return Ok(None);
        };
        let nodes = model.pool.nodes.iter();
        let cost_by_node =
            prices.monthly_costs(nodes.map(|node| (node.name.as_str(), &node.labels)))?;

        let cost_of = |verdict: &Verdict| {
            let mut cost = 0.0;
            for half in [&verdict.earlier, &verdict.later] {
                for (steps, node_cost) in half.steps_by_node.iter().zip(&cost_by_node) {
                    cost += *steps as f64 * node_cost;
                }
            }
            cost / verdict.nodes_by_step().count().max(1) as f64
        };

        let now = cost_of(&result.today) * autoscaled::real_share_of_model(model, result);
        Ok(Some(MonthlyCost {
            now,
            needed: cost_of(result.verdict()).min(now),
        }))
    }
}

fn timeline(model: &PoolModel, result: &SearchResult) -> PoolTimeline {
    let totals = &model.totals.by_step;
    let nodes_by_step = |verdict: &Verdict| {
        let mut counts = verdict.nodes_by_step();
        let count_if_read = |total: &Option<_>| total.as_ref().and_then(|_| counts.next());
        totals.iter().map(count_if_read).collect()
    };

    PoolTimeline {
        start: model.pool.start,
        totals: totals.clone(),
        reported_from: model.halves.later.start,
        nodes_now: nodes_by_step(&result.today),
        nodes_needed: nodes_by_step(result.verdict()),
    }
}

/// Reports a static ratio. The ratio shown is the greatest that any node needed, rounded up to two
/// decimals.
fn static_ratio(fit: &Fit) -> BestStaticRatio {
    let Verdict { earlier, later } = &fit.verdict;
    let ratio = PerResource::from_fn(|resource| {
        let needed = earlier.ratio[resource].max(later.ratio[resource]).max(1.0);
        Ratio((needed * 100.0).ceil() / 100.0)
    });

    BestStaticRatio {
        nodes: fit.nodes,
        ratio,
        overloaded_share: later.overloaded,
    }
}

/// Returns the workloads whose unused requests take the greatest share of the pool's allocatable,
/// counting CPU and memory alike.
fn idlest_workloads(model: &PoolModel) -> Vec<IdleWorkload> {
    let allocatable = model.pool.total_allocatable();
    let idle_share = |workload: &IdleWorkload| {
        let unused = workload.requests - workload.usage;
        let share = |resource| unused.get(resource) / allocatable.get(resource).max(1.0);
        share(Resource::Cpu) + share(Resource::Memory)
    };

    let mut workloads = Vec::new();
    for (workload, mean) in &model.totals.mean_by_workload {
        workloads.push(IdleWorkload {
            workload: workload.clone(),
            requests: mean.requests,
            usage: mean.usage,
        });
    }

    workloads.retain(|workload| idle_share(workload) > 0.0);
    workloads.sort_by(|left, right| idle_share(right).total_cmp(&idle_share(left)));
    workloads.truncate(MAX_IDLE_WORKLOADS);
    workloads
}
