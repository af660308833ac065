//! Describes the protection rules, which act on single pods, for `plimsoll explain`.

use plimsoll_core::{
    decide::PodsStatus,
    policy::{
        PodProtection,
        protection::{SlowPodSettings, StarvationSettings},
    },
    text::{abbreviate_list, pluralize},
};

/// The number of pods or namespaces that a line lists.
const MAX_LISTED_NAMES: usize = 5;

/// One protection rule, in words.
pub(super) struct RuleDescription {
    pub title: &'static str,
    /// The setting that the policy asks for, if it has this rule.
    pub setting: Option<String>,
    /// The present effect of the rule, if the agent reports any.
    pub effect: Option<String>,
}

/// Describes every rule. Without the agent's `status`, only the settings show.
pub(super) fn describe_rules(
    policy: Option<&PodProtection>,
    status: Option<&PodsStatus>,
) -> [RuleDescription; 5] {
    let no_protection = PodProtection::default();
    let policy = policy.unwrap_or(&no_protection);
    let burst = policy.burst.as_ref();

    [
        RuleDescription {
            title: "CPU burst",
            setting: burst.map(|burst| format!("up to {} of a container's limit", burst.max_share)),
            effect: status.and_then(burst_effect),
        },
        RuleDescription {
            title: "Cache goes first",
            setting: policy
                .cache_first
                .map(|reclaim| format!("up to {} a second", reclaim.bytes_per_second)),
            effect: status.and_then(|status| status.cache.clone()),
        },
        RuleDescription {
            title: "Batch conversion",
            setting: conversion_setting(policy),
            effect: status.and_then(conversion_effect),
        },
        RuleDescription {
            title: "Starvation",
            setting: policy.starvation.map(starvation_setting),
            effect: status.and_then(|status| labelled_list("starving", &status.starving)),
        },
        RuleDescription {
            title: "Slow pods",
            setting: policy.slow_pods.map(slow_pod_setting),
            effect: status.and_then(|status| labelled_list("see `plimsoll why` for", &status.slow)),
        },
    ]
}

fn burst_effect(status: &PodsStatus) -> Option<String> {
    if status.burst_asked == 0 {
        return None;
    }

    let asking = pluralize(status.burst_asked, "pod");
    let given = format!("given to {} of {asking} that ask", status.bursting);
    match &status.burst_withheld {
        Some(reason) => Some(format!("{given}, since {reason}")),
        None => Some(given),
    }
}

fn conversion_setting(policy: &PodProtection) -> Option<String> {
    let selection = policy.conversion.as_ref()?;
    let namespaces = Vec::from_iter(selection.namespaces.clone());
    labelled_list("new pods in", &namespaces)
}

fn conversion_effect(status: &PodsStatus) -> Option<String> {
    if status.converted == 0 && status.conversion_observed == 0 {
        return None;
    }

    Some(format!(
        "{} here converted, and {} only observed",
        pluralize(status.converted, "pod"),
        status.conversion_observed
    ))
}

fn starvation_setting(settings: StarvationSettings) -> String {
    let threshold = settings.below;
    let seconds = settings.after.as_secs();
    let consequence = if settings.evict {
        "reported and evicted"
    } else {
        "reported"
    };
    format!("a pod under {threshold} of its batch request for {seconds} s is {consequence}")
}

fn slow_pod_setting(settings: SlowPodSettings) -> String {
    let seconds = settings.after.as_secs();
    match settings.mean_wait {
        Some(wait) => format!("a pod that waits {wait:?} at a time for {seconds} s gets an Event"),
        None => "no pod gets an Event".into(),
    }
}

/// Returns `label: a, b`, or `None` if there are no names.
fn labelled_list(label: &str, names: &[String]) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    let names = abbreviate_list(names, MAX_LISTED_NAMES);
    Some(format!("{label}: {names}"))
}
