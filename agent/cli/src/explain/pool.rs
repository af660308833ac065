//! Explains what a node takes from its pool: an autoscaler's ratio, the reserve and reserved pods.

use plimsoll_core::{
    model::{Autoscaler, PoolState, Resource, Share, Survive},
    policy::{Amplification, EvictionScope, NodePolicy},
    text::pluralize,
};

use super::explanation::NodeExplanation;

/// Returns no lines for a node whose amplification knows nothing of pools.
pub(super) fn lines(explanation: &NodeExplanation) -> Vec<String> {
    let policy = &explanation.policy;
    let Some(amplification) = &policy.amplification else {
        return Vec::new();
    };
    let rule = &amplification.rule;
    if !rule.allocatable_only {
        return Vec::new();
    }

    let mut items = vec![sizing_item(rule.autoscaler)];
    match &explanation.pool {
        Some(pool) => items.extend(pool_items(rule, pool)),
        None if rule.depends_on_pool() => items
            .push("the pool's ratio and reserve are not known here, and may lower the size".into()),
        None => {}
    }
    items.extend(threshold_item(policy));
    items.extend(eviction_item(policy));
    if policy.reserved.is_some() {
        let pods = pluralize(explanation.reserved_pods, "pod");
        items.push(format!(
            "reserved: {pods} here, counted as using the whole request and never evicted"
        ));
    }

    let mut lines = vec![format!("Pool: {}", amplification.source)];
    lines.extend(items.iter().map(|item| format!("  {item}")));
    lines
}

fn sizing_item(autoscaler: Option<Autoscaler>) -> String {
    let sizing = match autoscaler {
        None => "no autoscaler: the node's own load sets its size",
        Some(Autoscaler::Karpenter) => {
            "under Karpenter: the node has the pool's ratio, or less if its own peak needs that"
        }
        Some(Autoscaler::ClusterAutoscaler) => {
            "under Cluster Autoscaler: every node has the pool's ratio"
        }
    };
    format!("{sizing}, and its capacity stays real")
}

fn pool_items(rule: &Amplification, pool: &PoolState) -> Vec<String> {
    let mut items = Vec::new();

    if rule.autoscaler.is_some() {
        items.extend(Resource::ALL.map(|resource| ratio_item(pool, resource)));
    }

    items.push(match pool.reserve {
        Some(reserve) => format!(
            "reserve: to survive the loss of a {}, the CPU target is at most {}",
            reserve.domain, reserve.max_cpu_target
        ),
        None if rule.survive == Survive::None => "reserve: none, as the policy asks".into(),
        None => "reserve: none, since the pool has too few nodes".into(),
    });
    items
}

fn ratio_item(pool: &PoolState, resource: Resource) -> String {
    let ratio = pool.ratio[resource];
    let limit = ratio.limit.description();

    let mut item = format!("{resource}: ratio {}, limited by the {limit}", ratio.value);
    if let Some(load_factor) = pool.load_factor[resource] {
        let share = Share(load_factor);
        item.push_str(&format!(
            "; at the peak pods used {share} of their requests"
        ));
    }
    item
}

fn threshold_item(policy: &NodePolicy) -> Option<String> {
    let steering = policy.balance.as_ref()?.rule.threshold.cpu;
    let stop_line = policy.stop_line.as_ref()?.rule.threshold.cpu?;
    let eviction = policy.cpu_pressure.as_ref()?.rule.upper_bound;

    Some(format!(
        "cpu: new pods avoid the node above {steering}, stop at {stop_line}, and a pod may be \
         evicted at {eviction}"
    ))
}

fn eviction_item(policy: &NodePolicy) -> Option<String> {
    let pods = match policy.cpu_pressure.as_ref()?.rule.victims.scope {
        EvictionScope::Replicated => "pods with another ready replica, and batch pods",
        EvictionScope::DeclaredEvictable => "only pods that are annotated as evictable",
        EvictionScope::Nothing => "no pod",
        EvictionScope::All | EvictionScope::VolcanoBestEffort => return None,
    };
    Some(format!("evicts {pods}"))
}
