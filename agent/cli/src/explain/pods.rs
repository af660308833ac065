//! What is done for single pods.

use plimsoll_core::{
    decide::PodsStatus,
    policy::{
        PodProtection, RuleOrigin, Sourced,
        protection::{SlowPodSettings, StarvationSettings},
    },
    text::{abbreviate_list, pluralize},
};

const NAMED: usize = 5;

/// Each rule's title, its origin and its lines. Without the agent's `status`, only the policy shows.
pub(super) fn sections<'a>(
    policy: Option<&'a Sourced<PodProtection>>,
    status: Option<&PodsStatus>,
) -> Vec<(&'static str, Option<RuleOrigin<'a>>, Vec<String>)> {
    let none = PodProtection::default();
    let rule = policy.map_or(&none, |it| &it.rule);
    let section = |title, asked: Option<String>, now: Option<String>| {
        let origin = asked.as_ref().and(policy).map(Sourced::origin);
        (title, origin, asked.into_iter().chain(now).collect())
    };
    let named = |what: &str, pods: &[String]| {
        (!pods.is_empty()).then(|| format!("{what}: {}", abbreviate_list(pods, NAMED)))
    };
    let burst = status.filter(|it| it.burst_asked > 0).map(|it| {
        let why = it
            .burst_withheld
            .as_ref()
            .map(|why| format!(", since {why}"))
            .unwrap_or_default();
        format!(
            "given to {} of {} that ask{why}",
            it.bursting,
            pluralize(it.burst_asked, "pod")
        )
    });
    let converted = status
        .filter(|it| it.converted + it.conversion_observed > 0)
        .map(|it| {
            format!(
                "{} here converted, and {} only observed",
                pluralize(it.converted, "pod"),
                it.conversion_observed
            )
        });
    let starves = |StarvationSettings {
                       below,
                       after,
                       evict,
                   }| {
        let fate = if evict {
            "reported and evicted"
        } else {
            "reported"
        };
        format!(
            "a pod under {below} of its batch request for {} s is {fate}",
            after.as_secs()
        )
    };
    let is_slow = |SlowPodSettings { mean_wait, after }| match mean_wait {
        Some(wait) => {
            format!(
                "a pod that waits {wait:?} at a time for {} s gets an Event",
                after.as_secs()
            )
        }
        None => "no pod gets an Event".into(),
    };
    vec![
        section(
            "CPU burst",
            rule.burst
                .as_ref()
                .map(|it| format!("up to {} of a container's limit", it.max_share)),
            burst,
        ),
        section(
            "Cache goes first",
            rule.cache_first
                .map(|it| format!("up to {} a second", it.bytes_per_second)),
            status.and_then(|it| it.cache.clone()),
        ),
        section(
            "Batch conversion",
            rule.conversion
                .as_ref()
                .and_then(|it| named("new pods in", &Vec::from_iter(it.namespaces.clone()))),
            converted,
        ),
        section(
            "Starvation",
            rule.starvation.map(starves),
            status.and_then(|it| named("starving", &it.starving)),
        ),
        section(
            "Slow pods",
            rule.slow_pods.map(is_slow),
            status.and_then(|it| named("see `plimsoll why` for", &it.slow)),
        ),
    ]
}
