//! Tests of assessing a trace.

use jiff::Timestamp;
use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::{Bytes, Millicores, Ratio, Resources},
};
use plimsoll_policy::{PolicySet, PolicySettings, Target, files};

use super::{assess, assess_pool};
use crate::{
    assess::{PoolHistory, page},
    replay::{PodTimeline, TracedWorkload, UsageSample, UsageTrace},
};

use crate::assess::{
    loads::PoolLoads,
    policies::PolicyCandidate,
    trial::{Trial, TrialLimits},
};

const NODE: Resources = Resources {
    cpu: Millicores(8000),
    memory: Bytes(32 << 30),
};
const MAX_PODS: u64 = 110;
const WORKLOADS: usize = 24;
/// Each workload's requests. Together they fill six nodes.
const REQUESTS: Resources = Resources {
    cpu: Millicores(2000),
    memory: Bytes(1 << 30),
};
const IDLE: u64 = 100;

/// Makes a pool in which `millicores(workload, step)` is the CPU use. `None` is a missing row. The
/// workloads' names hold HTML.
fn traced_pool(days: usize, millicores: impl Fn(usize, usize) -> Option<u64>) -> PoolHistory {
    let steps = days * SLOTS_PER_DAY;

    let mut workloads = Vec::new();
    for workload in 0..WORKLOADS {
        let mut timeline = PodTimeline::default();
        timeline.set_requests(0, REQUESTS);
        for step in 0..steps {
            if let Some(used) = millicores(workload, step) {
                let sample = UsageSample {
                    millicores: used as f32,
                    mib: 100.0,
                };
                timeline.add(step, sample);
            }
        }
        let name = format!("<b>{workload}");
        workloads.push(TracedWorkload { name, timeline });
    }

    let trace = UsageTrace {
        workloads,
        steps,
        ..UsageTrace::default()
    };
    PoolHistory::from_trace(trace, NODE, MAX_PODS)
}

fn steady_pool(days: usize, millicores: u64) -> PoolHistory {
    traced_pool(days, |_, _| Some(millicores))
}

/// Makes two idle days, in which all pods use their whole request for ten steps from `start`.
fn pool_with_surge(start: usize) -> PoolHistory {
    traced_pool(2, |_, step| {
        let is_surge = (start..start + 10).contains(&step);
        Some(if is_surge { REQUESTS.cpu.0 } else { IDLE })
    })
}

#[test]
fn idle_pods_are_limited_by_the_cap_on_the_ratio() {
    let result = assess_pool(steady_pool(7, IDLE));

    assert_eq!(result.nodes_now, 6);
    assert_eq!(result.nodes_needed, 2);
    assert_eq!(result.bottleneck.unwrap(), "the cap on the CPU ratio");
    assert!(result.confident);
    assert_eq!(result.overloaded_share, 0.0);
    assert!(!result.policy.evicts_any_pod);
    assert_eq!(
        result.policy.ratio.memory,
        Ratio::ONE,
        "memory is amplified for nothing"
    );
}

#[test]
fn busy_pods_are_limited_by_their_use() {
    let half_busy = assess_pool(steady_pool(2, 1000));
    let busy = assess_pool(steady_pool(2, 1900));

    assert_eq!(half_busy.nodes_now, 6);
    assert_eq!(half_busy.nodes_needed, 4);
    assert_eq!(half_busy.bottleneck.unwrap(), "CPU");
    assert_eq!(busy.nodes_needed, 6);
}

#[test]
fn a_surge_in_the_later_half_is_reported_and_keeps_the_saving() {
    let result = assess_pool(pool_with_surge(SLOTS_PER_DAY + 112));

    assert_eq!(result.nodes_needed, 3);
    assert_eq!(result.overloaded_share, 10.0 / SLOTS_PER_DAY as f64);
    assert!(result.warnings.concat().contains("keep more nodes"));
}

#[test]
fn a_surge_in_the_earlier_half_costs_the_saving() {
    let result = assess_pool(pool_with_surge(112));

    assert_eq!(result.nodes_needed, 6);
}

#[test]
fn pods_that_start_in_the_later_half_must_fit_too() {
    let pool = traced_pool(2, |workload, step| {
        let has_started = workload < 6 || step > 400;
        has_started.then_some(IDLE)
    });

    let result = assess_pool(pool);

    assert_eq!(result.nodes_needed, 2);
    assert_eq!(result.overloaded_share, 0.0);
}

#[test]
fn a_short_or_patchy_history_gives_no_confident_result() {
    let short = steady_pool(2, IDLE);
    let patchy = traced_pool(7, |workload, step| {
        let has_row = (workload + step) % 4 > 0;
        has_row.then_some(IDLE)
    });

    for (pool, reason) in [(short, "short"), (patchy, "patchy")] {
        let result = assess_pool(pool);

        assert!(!result.confident, "{reason}");
        assert!(result.warnings.concat().contains(reason), "{reason}");
        assert!(result.headline().contains("cannot show"), "{reason}");
        assert_eq!(result.nodes_now, 6, "{reason}");
    }
}

#[test]
fn the_page_shows_names_as_text() {
    let assessment = assess(&[steady_pool(1, IDLE)], None);

    let page = page::draw(&assessment).unwrap();

    assert!(page.contains("&lt;b&gt;0"));
    assert!(!page.contains("<b>"));
    assert!(!page.contains("<script"));
}

#[test]
fn the_recommended_policies_load_and_only_observe() {
    let assessment = assess(&[steady_pool(1, IDLE)], None);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &assessment.policies).unwrap();

    let mut policies = PolicySet::new(PolicySettings::default());
    policies.load(&files::read(&[file.path().into()]).unwrap());
    let resolution = policies.resolve(&Target::Standalone, Timestamp::UNIX_EPOCH);

    let policy = resolution.policy;
    assert!(policy.amplification.is_some());
    assert!(policy.stop_line.is_some());
    assert!(policy.cpu_pressure.is_some());
    assert!(!policy.enforces_any_resource_rule());
}

#[test]
fn a_trial_evicts_from_an_overloaded_node_only_if_its_policy_may_evict_the_pods() {
    // The pods rest until they have been packed, and then use their whole requests for a while.
    let pool = pool_with_surge(SLOTS_PER_DAY + 100);
    let loads = PoolLoads::of(&pool);
    let settings = PolicySettings::default();
    let boldest = *PolicyCandidate::most_cautious_first(settings.caps())
        .last()
        .unwrap();

    let evictions = |evicts_any_pod| {
        let candidate = PolicyCandidate {
            evicts_any_pod,
            ..boldest
        };
        let policy = candidate.resolve(&pool, &settings).unwrap();
        let limits = TrialLimits {
            forces_placement: true,
            ..TrialLimits::SCHEDULABLE
        };
        let trial = Trial::new(&pool, &loads, &policy, 4, limits);
        trial.run(SLOTS_PER_DAY..pool.steps).unwrap().evictions
    };

    assert_eq!(evictions(false), 0);
    assert!(evictions(true) > 0);
}
