//! Sums up an autoscaled pool: its mean size with and without Plimsoll, and the settings that its
//! autoscaler needs.

use plimsoll_core::model::{Autoscaler, Resources};

use super::{
    assessment::AutoscaledPool, model::PoolModel, search::SearchResult,
    trial::UTILIZATION_THRESHOLD,
};

/// A machine's memory for each core may fall this far short of what the pods need.
const SHAPE_TOLERANCE: f64 = 1.15;

pub(super) fn summary(
    name: Autoscaler,
    model: &PoolModel,
    result: &SearchResult,
) -> AutoscaledPool {
    let mean_nodes_now = result.today.mean_nodes() * real_share_of_model(model, result);

    let mut settings = vec![match name {
        Autoscaler::ClusterAutoscaler => {
            format!("--scale-down-utilization-threshold={UTILIZATION_THRESHOLD}")
        }
        Autoscaler::Karpenter => {
            "consolidationPolicy: WhenEmptyOrUnderutilized, and consolidateAfter: 5m".into()
        }
    }];
    if let Some(gib) = better_gib_per_core(model, result) {
        settings.push(format!(
            "for a further saving, machines with {gib:.1} GiB for each core"
        ));
    }

    AutoscaledPool {
        name,
        mean_nodes_now,
        mean_nodes_needed: result.verdict().mean_nodes().min(mean_nodes_now),
        settings,
    }
}

/// The nodes that the pool really had, as a share of those that the model gives it without Plimsoll.
///
/// The share is at most 1, since nodes that the autoscaler could have removed anyway are no saving
/// of Plimsoll's.
pub(super) fn real_share_of_model(model: &PoolModel, result: &SearchResult) -> f64 {
    let pool = &model.pool;
    if pool.autoscaler.is_none() {
        return 1.0;
    }

    let share = if let Some(mean) = pool.mean_past_nodes {
        mean / result.today.mean_nodes()
    } else {
        let at_the_end = result.today.nodes_by_step().last().unwrap_or(1);
        pool.nodes.len() as f64 / at_the_end as f64
    };
    share.min(1.0)
}

/// The memory for each core at which CPU and memory would fill together, if the machines have much
/// less.
fn better_gib_per_core(model: &PoolModel, result: &SearchResult) -> Option<f64> {
    let gib_per_core = |amount: Resources| amount.memory.gib() / amount.cpu.cores().max(1e-3);
    let requests = result.choice.layout.later_demand.requests;
    let ratio = result.choice.settings.ratio;

    // CPU fills when its use reaches the target, if that comes before the cap.
    let target = f64::from(result.choice.settings.target_percent.cpu) / 100.0;
    let used = result
        .choice
        .layout
        .later_demand
        .usage
        .to_resources()
        .cpu
        .cores();
    let cpu_ratio = ratio
        .cpu
        .0
        .min(target * requests.cpu.cores() / used.max(1e-3));

    let needed = gib_per_core(requests) * cpu_ratio / ratio.memory.0;
    let offered = gib_per_core(model.pool.total_allocatable());
    (cpu_ratio > 1.0 && needed > offered * SHAPE_TOLERANCE).then_some(needed)
}
