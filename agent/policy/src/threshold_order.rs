//! Checks that the thresholds on a node of an `OvercommitPolicy` come in the right order.
//!
//! As its load grows, a node should reach its target, then be avoided, then take no new pods, and
//! only then evict. The policy derives its thresholds in that order, but another kind can replace one.
//! A node that is merely as full as intended would then be tainted, or lose pods.

use plimsoll_core::{
    model::{Resource, Share},
    policy::{NodePolicy, Source},
};

use crate::{resolution::WarningReason, schema::overcommit::COOL_SHARE};

/// One load at which something happens.
struct Threshold<'a> {
    name: &'static str,
    source: &'a Source,
    share: Share,
}

/// Returns a warning for each threshold that is too low for the one before it.
pub(crate) fn check(policy: &NodePolicy) -> Vec<WarningReason> {
    let mut warnings = Vec::new();

    for resource in Resource::ALL {
        let thresholds = thresholds_in_order(policy, resource);

        for (index, [lower, higher]) in thresholds.array_windows().enumerate() {
            let is_target = index == 0;
            let is_in_order = if is_target {
                lower.share.0 <= COOL_SHARE * higher.share.0 + 1e-9
            } else {
                lower.share < higher.share
            };

            if !is_in_order && lower.source != higher.source {
                warnings.push(WarningReason::ThresholdTooLow {
                    threshold: describe(higher, resource),
                    previous: describe(lower, resource),
                });
            }
        }
    }
    warnings
}

fn thresholds_in_order(policy: &NodePolicy, resource: Resource) -> Vec<Threshold<'_>> {
    let mut thresholds = Vec::new();
    let mut add = |name, source, share| {
        if let Some(share) = share {
            thresholds.push(Threshold {
                name,
                source,
                share,
            });
        }
    };

    if let Some(amplification) = &policy.amplification {
        let target = amplification.rule.target_load[resource];
        add("target", &amplification.source, target);
    }
    if let Some(balance) = &policy.balance {
        let threshold = Some(balance.rule.threshold[resource]);
        add("steering threshold", &balance.source, threshold);
    }
    if let Some(stop_line) = &policy.stop_line {
        add(
            "scheduling threshold",
            &stop_line.source,
            stop_line.rule.threshold[resource],
        );
    }
    if let Some(pressure) = &policy.cpu_pressure
        && resource == Resource::Cpu
    {
        let threshold = Some(pressure.rule.upper_bound);
        add("eviction threshold", &pressure.source, threshold);
    }
    thresholds
}

fn describe(threshold: &Threshold, resource: Resource) -> String {
    let Threshold {
        name,
        source,
        share,
    } = threshold;
    format!("the {resource} {name} of {share} from {source}")
}
