//! Tests of whole assessments, from a trace and from a cluster's objects.

mod autoscaled;
mod history;
mod nodes;
mod properties;
mod test_cluster;
mod trace;

use std::sync::LazyLock;

use plimsoll_core::model::{Bytes, Millicores, Resources, Survive};
use plimsoll_policy::PolicySettings;

use super::{Assessment, Assessor, PoolAssessment, PoolHistory};
use crate::replay::{PodTimeline, TracedWorkload, UsageSample, UsageTrace};

const NODE: Resources = resources(8000, 32 << 10);
const MAX_PODS: u64 = 110;

const fn resources(millicores: u64, mib: u64) -> Resources {
    Resources {
        cpu: Millicores(millicores),
        memory: Bytes(mib << 20),
    }
}

fn used(millicores: u64, mib: u64) -> UsageSample {
    UsageSample::from_resources(resources(millicores, mib))
}

/// An assessor with the command's defaults.
fn default_assessor() -> Assessor<'static> {
    static SETTINGS: LazyLock<PolicySettings> = LazyLock::new(PolicySettings::default);
    Assessor {
        settings: &SETTINGS,
        risk: 0.001,
        survive: Survive::Auto,
        smt_yield: None,
        prices: None,
        progress: &|_, _| {},
    }
}

/// Assesses with the defaults, and whatever `adjust` changes.
fn assess_with(pools: Vec<PoolHistory>, adjust: impl FnOnce(Assessor) -> Assessor) -> Assessment {
    let assessor = adjust(default_assessor());
    assessor.assess(pools, String::new(), Vec::new()).unwrap()
}

fn assess(pools: Vec<PoolHistory>) -> Assessment {
    assess_with(pools, |assessor| assessor)
}

fn assess_pool(pool: PoolHistory) -> PoolAssessment {
    assess(vec![pool]).pools.remove(0)
}

/// Makes a workload whose use at each of so many steps is `usage`. `None` is a missing row.
fn workload(
    name: &str,
    requests: Resources,
    steps: usize,
    mut usage: impl FnMut(usize) -> Option<UsageSample>,
) -> TracedWorkload {
    let mut timeline = PodTimeline::default();
    timeline.set_requests(0, requests);
    for step in 0..steps {
        if let Some(sample) = usage(step) {
            timeline.add(step, sample);
        }
    }
    TracedWorkload {
        name: name.into(),
        timeline,
    }
}

fn pool_of(workloads: Vec<TracedWorkload>) -> PoolHistory {
    let ends = workloads
        .iter()
        .map(|workload| workload.timeline.steps().end);
    let trace = UsageTrace {
        steps: ends.max().unwrap(),
        workloads,
        ..UsageTrace::default()
    };
    PoolHistory::from_trace(trace, NODE, MAX_PODS)
}

#[track_caller]
fn assert_warns(result: &PoolAssessment, text: &str) {
    assert!(
        result.warnings.concat().contains(text),
        "{:#?}",
        result.warnings
    );
}
