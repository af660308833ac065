//! Renders a [`NodeExplanation`] as text, with a section for each rule.

use plimsoll_core::{
    decide::{Derivation, NodeLoad, PressureRules},
    model::{PerResource, Resource, Resources},
    policy::{Balance, RuleOrigin, Sourced},
    text::pluralize,
};

use super::{decisions, explanation::NodeExplanation, pods, pool};
use crate::output::join_paragraphs;

/// The key to the calculation of a ratio that follows the load.
const DYNAMIC_RATIO_FORMULA: &str =
    "the load allows (requests + (real × target − use) / share of requests in use) / real";

pub(super) fn lines(explanation: &NodeExplanation) -> Vec<String> {
    let policy = &explanation.policy;
    let journal = match &explanation.decisions {
        Some(journal) => decisions::lines(journal),
        None => Vec::new(),
    };

    join_paragraphs([
        journal,
        vec![format!("Node {}", explanation.node)],
        section(
            "Amplification",
            policy.amplification.as_ref(),
            &size_items(explanation),
        ),
        pool::lines(explanation),
        section(
            "Best-effort quota",
            policy.throttling.as_ref(),
            quota_item(explanation).as_slice(),
        ),
        section(
            "Batch resources",
            policy.batch.as_ref(),
            &explanation.reasons.batch,
        ),
        section(
            "Balance",
            explanation.balance.as_ref(),
            &balance_items(explanation),
        ),
        protection_lines(explanation),
        pressure_lines(explanation),
        remark_lines(&explanation.remarks),
    ])
}

/// Words a rule's title, with the policy that the rule comes from.
fn heading(title: &str, origin: Option<RuleOrigin>) -> String {
    match origin {
        None => format!("{title}: no policy"),
        Some(origin) if origin.observe => format!("{title}: {}, observed only", origin.source),
        Some(origin) => format!("{title}: {}", origin.source),
    }
}

/// Lays out a rule's heading and its items, with a line for each step of an item.
fn section<T>(title: &str, rule: Option<&Sourced<T>>, items: &[String]) -> Vec<String> {
    let mut lines = vec![heading(title, rule.map(Sourced::origin))];

    // An item begins with the step that decided its value. The other steps go under that one.
    for item in items {
        for (index, step) in item.split(Derivation::STEP_SEPARATOR).enumerate() {
            let indent = if index == 0 { "  " } else { "      " };
            lines.push(format!("{indent}{step}"));
        }
    }
    lines
}

fn size_items(explanation: &NodeExplanation) -> Vec<String> {
    let mut items = Vec::new();

    for resource in Resource::ALL {
        let amount_of = |resources: Resources| resource.format_amount(resources.get(resource));
        items.push(format!(
            "{resource}: allocatable {}, real {}, requested {}",
            amount_of(explanation.allocatable),
            amount_of(explanation.breakdown.real.allocatable),
            amount_of(explanation.requests)
        ));
    }

    if let Some(max_pods) = explanation.max_pods {
        items.push(pod_limit_item(explanation, max_pods));
    }

    let rule = explanation.policy.amplification.as_ref();
    if rule.is_some_and(|rule| rule.observe) {
        items.push("if the policy were live, the sizes would be as follows".into());
    }

    let ratio_follows_load = explanation.breakdown.realtime != PerResource::default();
    if ratio_follows_load {
        items.push(DYNAMIC_RATIO_FORMULA.into());
    }

    items.extend_from_slice(&explanation.reasons.size);
    items
}

/// Counts the pods, and warns if more like them would reach `max_pods` before they fill the node.
fn pod_limit_item(explanation: &NodeExplanation, max_pods: u64) -> String {
    let pods = explanation.pod_count;
    let requested_share = |resource: Resource| {
        explanation.requests.get(resource) / explanation.allocatable.get(resource).max(1.0)
    };
    let fullest_share = requested_share(Resource::Cpu).max(requested_share(Resource::Memory));

    let is_at_limit = pods as u64 >= max_pods;
    let limit_fills_faster = pods > 0 && fullest_share * (max_pods as f64) < pods as f64;

    let mut item = format!("pods: {pods} of at most {max_pods}");
    if is_at_limit || limit_fills_faster {
        item.push_str(Derivation::STEP_SEPARATOR);
        item.push_str(
            "with pods like these the pod limit comes first, so raise kubelet's maxPods to use \
             the rest of the allocatable",
        );
    }
    item
}

fn quota_item(explanation: &NodeExplanation) -> Option<String> {
    let throttling = explanation.policy.throttling.as_ref()?;

    let item = match &explanation.reasons.quota {
        Some(reason) => reason.as_str(),
        None if throttling.rule.threshold.is_some() => "unknown, for lack of a reading of use",
        None => "no quota: no fixed budget",
    };
    Some(item.into())
}

fn balance_items(explanation: &NodeExplanation) -> Vec<String> {
    let Some(balance) = &explanation.balance else {
        return Vec::new();
    };
    let Balance {
        threshold,
        rebalance_after,
    } = &balance.rule;

    let load_item = match &explanation.load {
        Some(load) => {
            let state = if load.busy { "busy" } else { "cool" };
            format!("{state}: {}", load.summary(Resources::default()))
        }
        None => format!(
            "busy above cpu {} or memory {}",
            threshold.cpu, threshold.memory
        ),
    };
    let move_item = match rebalance_after {
        Some(delay) => format!(
            "pods are moved after {} s above the threshold",
            delay.as_secs()
        ),
        None => "pods are not moved".into(),
    };

    let mut items = vec![load_item, move_item];
    if let Some(load) = &explanation.load
        && load.above_seconds > 0
    {
        items.push(overload_item(load));
    }
    items
}

fn overload_item(load: &NodeLoad) -> String {
    let duration = format!("it has been above for {} s", load.above_seconds);
    if !load.move_is_due {
        return duration;
    }
    let movable = pluralize(load.movable.len(), "pod");
    format!("{duration}, and {movable} may be moved")
}

fn protection_lines(explanation: &NodeExplanation) -> Vec<String> {
    let policy = explanation.protection.as_ref();
    let status = explanation.protection_status.as_ref();

    let mut lines = Vec::new();
    for rule in pods::describe_rules(policy.map(|sourced| &sourced.rule), status) {
        let origin = match rule.setting {
            Some(_) => policy.map(Sourced::origin),
            None => None,
        };
        lines.push(heading(rule.title, origin));

        for item in [rule.setting, rule.effect].into_iter().flatten() {
            lines.push(format!("  {item}"));
        }
    }
    lines
}

fn pressure_lines(explanation: &NodeExplanation) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, origin) in PressureRules::default().origins(&explanation.policy) {
        lines.push(heading(title, origin));
    }

    if let Some(waiting) = &explanation.waiting {
        lines.push(format!(
            "An eviction for {} has waited for the budget since {:.0}: {}",
            waiting.cause.name(),
            waiting.since,
            waiting.why
        ));
    }
    lines
}

fn remark_lines(remarks: &[String]) -> Vec<String> {
    if remarks.is_empty() {
        return Vec::new();
    }

    let mut lines = vec!["Also".to_owned()];
    lines.extend(remarks.iter().map(|remark| format!("  {remark}")));
    lines
}
