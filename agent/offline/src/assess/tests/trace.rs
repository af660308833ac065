//! Tests of assessing a trace.

use jiff::Timestamp;
use plimsoll_core::{
    decide::SLOTS_PER_DAY as DAY,
    model::{Ratio, Resources, Survive},
};
use plimsoll_policy::{PolicySet, PolicySettings, Target, files};

use super::{assert_warns, assess, assess_pool, assess_with, pool_of, resources, used, workload};
use crate::{
    assess::{
        Assessor, PoolHistory, SmtYield,
        model::{Layout, PoolModel},
        page,
        policies::PolicyCandidate,
        trial::{NodeSupply, PoolMemory, Sizing, Trial, TrialLimits, TrialOutcome, TrialSetup},
    },
    replay::TracedWorkload,
};

/// Each workload's requests. The 24 of a pool fill six nodes.
const REQUESTS: Resources = resources(2000, 1024);
const IDLE: u64 = 100;

/// Makes 24 workloads whose CPU use is `millicores(workload, step)`. `None` is a missing row. Their
/// names hold HTML.
fn workloads(days: usize, millicores: impl Fn(usize, usize) -> Option<u64>) -> Vec<TracedWorkload> {
    let make = |index| {
        let usage = |step| Some(used(millicores(index, step)?, 100));
        workload(&format!("<b>{index}"), REQUESTS, days * DAY, usage)
    };
    (0..24).map(make).collect()
}

fn steady_pool(days: usize, millicores: u64) -> PoolHistory {
    pool_of(workloads(days, |_, _| Some(millicores)))
}

/// Makes an idle week, in which all pods use 1200m for `length` steps from `start`.
fn pool_with_surge(start: usize, length: usize) -> PoolHistory {
    pool_of(workloads(7, |_, step| {
        let is_surge = (start..start + length).contains(&step);
        Some(if is_surge { 1200 } else { IDLE })
    }))
}

#[test]
fn idle_pods_are_limited_by_the_cap_on_the_ratio() {
    let result = assess_pool(steady_pool(7, IDLE));

    assert_eq!(
        result.headline(),
        "Pool trace: 6 nodes could be 2, which is 66% fewer."
    );
    assert_eq!(result.bottleneck.unwrap(), "the cap on the CPU ratio");
    assert_eq!(result.overloaded_share, 0.0);
    assert_eq!(
        result.policy.ratio.memory,
        Ratio::ONE,
        "memory is amplified for nothing"
    );
    assert!(!result.policy.rebalance, "pods are moved for nothing");
}

#[test]
fn busy_pods_are_limited_by_their_use_and_the_reserve() {
    // 24 cores are 75% of four nodes, and a pool of four keeps under 71% to survive the loss of one.
    let with_reserve = assess_pool(steady_pool(1, 1000));
    let without = assess_with(vec![steady_pool(1, 1000)], |assessor| Assessor {
        survive: Survive::None,
        ..assessor
    });

    assert_eq!(with_reserve.nodes_needed, 5);
    assert_eq!(with_reserve.reserve.unwrap().max_cpu_target.0, 0.76);
    assert_eq!(without.pools[0].nodes_needed, 4);
}

#[test]
fn hardware_threads_need_more_nodes_than_whole_cores() {
    let nodes_needed = |smt_yield| {
        let assessment = assess_with(vec![steady_pool(1, 800)], |assessor| Assessor {
            survive: Survive::None,
            smt_yield: Some(smt_yield),
            ..assessor
        });
        assessment.pools[0].nodes_needed
    };

    // The work of 19.2 cores, and a tenth more, fits three nodes of 8 cores or five of 5.
    assert_eq!(nodes_needed(SmtYield::WHOLE_CORES), 3);
    assert_eq!(nodes_needed(SmtYield::TYPICAL), 5);
}

#[test]
fn pods_that_use_their_requests_show_no_saving_and_no_fault() {
    let result = assess_pool(steady_pool(7, REQUESTS.cpu.0));

    assert_eq!(
        result.headline(),
        "Pool trace: no saving is shown on its 6 nodes."
    );
    assert_eq!(result.warnings, [""; 0]);
}

#[test]
fn pods_that_overload_todays_nodes_give_no_confident_result() {
    let result = assess_pool(steady_pool(7, 3000));

    assert!(!result.confident);
    assert_eq!(result.overloaded_share, 1.0);
    assert!(result.best_static.is_none());
}

#[test]
fn a_peak_counts_on_any_day_and_however_short() {
    // 28.8 cores need four nodes, and five with the reserve.
    for (start, length) in [(100, 96), (DAY + 100, 96), (100, 1)] {
        let result = assess_pool(pool_with_surge(start, length));

        assert!((4..=5).contains(&result.nodes_needed), "{start} {length}");
        assert!(result.confident);
    }
}

#[test]
fn a_load_that_grows_in_the_later_half_gets_its_nodes_and_no_headline() {
    let late_step = workloads(7, |_, step| Some(if step < 5 * DAY { IDLE } else { 1300 }));

    let result = assess_pool(pool_of(late_step));

    assert_eq!(result.nodes_needed, 6);
    assert!(
        result
            .headline()
            .contains("cannot be judged yet: the load has grown")
    );
}

#[test]
fn pods_that_run_on_one_day_only_must_fit_too() {
    for day in [0, 1] {
        let pool = pool_of(workloads(2, |workload, step| {
            (workload < 6 || step / DAY == day).then_some(IDLE)
        }));

        assert!(assess_pool(pool).nodes_needed >= 2, "{day}");
    }
}

#[test]
fn one_pod_that_nearly_fills_a_node_is_named_and_leaves_the_saving() {
    let hot = workload("giant", resources(8000, 8192), 7 * DAY, |_| {
        Some(used(7900, 4000))
    });
    let swelling = workload("giant", resources(1000, 32 << 10), 7 * DAY, |step| {
        Some(used(100, if step == 600 { 32_000 } else { 4000 }))
    });
    let nightly = workload("giant", resources(100, 32 << 10), 7 * DAY, |step| {
        (step % DAY > 250).then(|| used(100, 30_000))
    });

    for giant in [hot, swelling, nightly] {
        let mut pods = workloads(7, |_, _| Some(IDLE));
        pods.push(giant);

        let result = assess_pool(pool_of(pods));

        assert!(
            (3..=4).contains(&result.nodes_needed),
            "{}",
            result.nodes_needed
        );
        assert_warns(&result, "giant: ");
    }
}

#[test]
fn use_beyond_the_node_is_named_and_doubted() {
    let too_large = workload("huge", resources(8000, 1024), 7 * DAY, |_| {
        Some(used(20_000, 100))
    });

    let result = assess_pool(pool_of(vec![too_large]));

    assert!(!result.confident);
    assert_warns(&result, "huge: uses more than a node has");
}

#[test]
fn a_rightsizer_requests_each_pods_own_peak() {
    // Half of the pods are busy by day and half by night. Each gets 1200m and 15% more, five to a node.
    let in_shifts = workloads(4, |workload, step| {
        let is_busy = (step % DAY < DAY / 2) == (workload % 2 == 0);
        Some(if is_busy { 1200 } else { IDLE })
    });

    let result = assess_pool(pool_of(in_shifts));

    let rightsizer = result.rightsizer.unwrap();
    assert_eq!((rightsizer.nodes, rightsizer.overloaded_share), (5, 0.0));
}

#[test]
fn a_loaded_node_is_relieved_only_if_its_pods_may_go_and_the_policy_says_so() {
    // The pods rest until they have been packed on four nodes. Then six of them heat up.
    let relief = |millicores, is_movable, rebalances| {
        let mut pool = pool_of(workloads(2, |workload, step| {
            let is_hot = workload < 6 && step > DAY + 100;
            Some(if is_hot { millicores } else { IDLE })
        }));
        for replica in &mut pool.replicas {
            replica.is_movable = is_movable;
        }

        let settings = PolicySettings::default();
        let mut candidate = PolicyCandidate::new(settings.caps(), 60, Survive::None);
        candidate.rebalance = rebalances;
        let policy = candidate.resolve(&pool, &settings).unwrap();
        let model = PoolModel::new(pool, SmtYield::WHOLE_CORES);
        let setup = TrialSetup {
            model: &model,
            layout: &Layout::shared(&model),
            sizing: Sizing::Plimsoll(&policy),
            supply: NodeSupply::Fixed(4),
        };

        let run = |draw| {
            let trial = Trial::new(setup, TrialLimits::NONE, draw);
            trial
                .run(model.halves.later.clone(), &mut PoolMemory::default())
                .unwrap()
        };
        let outcome = TrialOutcome::of_draws((0..20).map(run).collect());
        (outcome.evictions > 0, outcome.moves > 0)
    };

    // Three pods of 2600m pass the eviction threshold, and four of 1400m only that of steering.
    assert_eq!(relief(2600, true, false), (true, false));
    assert_eq!(relief(2600, false, true), (false, false));
    assert_eq!(relief(1400, true, true), (false, true));
    assert_eq!(relief(1400, true, false), (false, false));
}

#[test]
fn a_short_or_patchy_history_has_what_is_missing_for_its_headline() {
    let short = steady_pool(2, IDLE);
    let patchy = pool_of(workloads(7, |workload, step| {
        ((workload + step) % 4 > 0).then_some(IDLE)
    }));

    for (pool, reason) in [(short, "too short"), (patchy, "too patchy")] {
        let result = assess_pool(pool);

        assert!(!result.confident, "{reason}");
        assert!(result.headline().contains(reason), "{reason}");
        assert!(!result.headline().contains("fewer"), "{reason}");
    }
}

#[test]
fn the_page_shows_names_as_text_and_days_as_dates() {
    let mut pool = steady_pool(2, IDLE);
    pool.start = Some("2026-03-04T21:00:00Z".parse().unwrap());

    let page = page::draw(&assess(vec![pool])).unwrap();

    assert!(page.contains("&lt;b&gt;0"));
    assert!(!page.contains("<b>"));
    assert!(!page.contains("<script"));
    assert!(page.contains("5 Mar") && !page.contains("day 1"));
}

#[test]
fn the_recommended_policy_is_what_was_simulated_and_only_observes() {
    let assessment = assess(vec![steady_pool(1, IDLE)]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &assessment.policies).unwrap();

    let documents = files::read(&[file.path().into()]).unwrap();
    let mut policies = PolicySet::new(PolicySettings::default());
    policies.load(&documents);
    let policy = policies
        .resolve(&Target::Standalone, Timestamp::UNIX_EPOCH)
        .policy;

    assert_eq!(documents.len(), 1);
    assert_eq!(documents[0].value["kind"], "OvercommitPolicy");
    assert!(!policy.enforces_any_resource_rule());
    assert_eq!(
        policy.amplification.unwrap().rule.static_ratio,
        assessment.pools[0].policy.ratio
    );
}
