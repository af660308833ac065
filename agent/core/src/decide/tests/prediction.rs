//! The usage history, and the peak that is predicted from it.

use std::sync::Arc;

use jiff::Timestamp;

use super::*;
use crate::{
    decide::size::breakdown::ExplainedRatios,
    model::{Autoscaler, PoolState, Ratio, Resource, Share, Workload, names},
    policy::Amplification,
};

const DAY: usize = SLOTS_PER_DAY;

fn workload(kind: &str, name: &str) -> Workload {
    Workload {
        namespace: "team".into(),
        kind: kind.into(),
        name: name.into(),
    }
}

/// A node with a dynamic ratio, and one pod for each of these names.
fn node_with(workloads: &[&str]) -> World {
    let rule = Amplification {
        static_ratio: PerResource {
            cpu: Ratio(3.0),
            memory: Ratio(2.0),
        },
        target_load: PerResource {
            cpu: Some(Share(0.8)),
            memory: Some(Share(0.9)),
        },
        ..Amplification::default()
    };
    let mut world = World::new(NodePolicy {
        amplification: enforced(rule),
        ..NodePolicy::default()
    });
    world.set_use(resources(0, 0));

    for name in workloads {
        add_pod(&mut world, name);
    }
    world
}

/// Adds a pod of the Deployment `name`. It requests 4 cores and 8 GiB, and uses 4 GiB.
fn add_pod(world: &mut World, name: &str) {
    let replica = Pod {
        workload: workload("Deployment", name),
        ..pod(name, resources(4000, 8))
    };
    world.add(replica, resources(0, 4));
}

/// Runs one cycle in each of `slots` slots, and returns the prediction after them.
///
/// `millicores` gives each pod's use, from its name and the slot's index.
fn run_slots(
    world: &mut World,
    slots: usize,
    millicores: impl Fn(&str, usize) -> u64,
) -> PerResource<Prediction> {
    for slot in 0..slots {
        world.snapshot.wall += Duration::from_secs(300) - CYCLE;
        for usage in &mut world.snapshot.pods {
            usage.cpu = Some(Millicores(millicores(&usage.pod.name, slot)));
        }
        world.cycle();
    }
    predict(world)
}

fn predict(world: &mut World) -> PerResource<Prediction> {
    let predicted = world.cycle().amplification.unwrap().predicted;
    PerResource::from_fn(|resource| predicted[resource].unwrap())
}

/// The workload "day" is busy for one half of the day, and any other for the other half.
fn in_shifts(name: &str, slot: usize) -> u64 {
    let is_daytime = slot % DAY < DAY / 2;
    let works_by_day = name == "day";
    if is_daytime == works_by_day {
        3000
    } else {
        1000
    }
}

#[test]
fn under_a_day_a_pod_counts_as_its_request_over_the_static_ratio() {
    let mut world = node_with(&["day", "night", "night"]);

    let cpu = run_slots(&mut world, DAY, in_shifts).cpu;
    assert_eq!(cpu.known_pods, 0);
    assert_eq!(cpu.formula.usage, 4000.0);
    assert_eq!(cpu.ratio().to_string(), "2.40");

    let cpu = run_slots(&mut world, 2, in_shifts).cpu;
    assert_eq!(cpu.known_pods, 3);
}

#[test]
fn the_peak_is_that_of_the_sum_and_bounds_the_ratio_while_the_node_rests() {
    let mut world = node_with(&["day", "night"]);

    let predicted = run_slots(&mut world, 2 * DAY, in_shifts);

    assert_eq!(predicted.cpu.formula.usage, 4000.0);
    assert_eq!(predicted.memory.formula.usage, 1.1 * (8 * GIB) as f64);
    assert_eq!(world.allocatable().cpu, Millicores(16_000));
}

#[test]
fn history_follows_the_workload_as_pods_leave_and_arrive() {
    let mut world = node_with(&["day", "night"]);
    run_slots(&mut world, 2 * DAY, in_shifts);

    world.remove("night");
    assert_eq!(predict(&mut world).cpu.formula.usage, 3000.0);

    for name in ["night", "night", "new"] {
        add_pod(&mut world, name);
    }
    let cpu = predict(&mut world).cpu;
    assert_eq!(cpu.known_pods, 3);
    assert_eq!(cpu.formula.usage.round(), 7000.0 + 1333.0);
}

/// Returns what a new workload adds to a known peak of 4000m, after `slots` slots of this use.
fn added_by_new_workload(slots: usize, millicores: fn(usize) -> u64) -> f64 {
    let mut world = node_with(&["day", "night"]);
    run_slots(&mut world, 2 * DAY, in_shifts);
    add_pod(&mut world, "new");

    let predicted = run_slots(&mut world, slots, |name, slot| match name {
        "new" => millicores(slot),
        _ => 1000,
    });
    (predicted.cpu.formula.usage - 4000.0).round()
}

#[test]
fn partial_history_counts_by_its_peak_its_mean_or_the_time_that_it_lacks() {
    let one_spike = |slot| if slot == 0 { 3600 } else { 10 };
    assert_eq!(added_by_new_workload(12, one_spike), 2400.0);

    assert_eq!(added_by_new_workload(12, |_| 3600), 3600.0);

    let after_half_a_day_at_rest = added_by_new_workload(DAY / 2, |_| 10);
    assert!((660.0..=675.0).contains(&after_half_a_day_at_rest));
}

#[test]
fn a_single_spike_is_discounted_and_forgotten_after_a_week() {
    let mut world = node_with(&["a"]);
    let with_spike = |_: &str, slot| if slot == 2 * DAY + 100 { 4000 } else { 2000 };

    let predicted = run_slots(&mut world, 3 * DAY, with_spike);
    assert_eq!(predicted.cpu.formula.usage, 3400.0);

    let predicted = run_slots(&mut world, 7 * DAY, |_, _| 2000);
    assert_eq!(predicted.cpu.formula.usage, 2000.0);
}

#[test]
fn lost_history_holds_the_last_predicted_ratio_for_a_day() {
    let mut world = node_with(&["a"]);
    let annotations = &mut world.snapshot.node.annotations;
    annotations.insert(names::predicted_ratio(Resource::Cpu), "1.20".into());

    let cpu = run_slots(&mut world, DAY, |_, _| 100).cpu;
    assert_eq!(cpu.ratio(), Ratio(1.2));
    assert!((11_500..=12_000).contains(&world.allocatable().cpu.0));

    let cpu = run_slots(&mut world, 2, |_, _| 100).cpu;
    assert_eq!(cpu.last_ratio, None);
}

#[test]
fn a_clock_that_jumps_and_comes_back_loses_no_history() {
    let mut world = node_with(&["a"]);
    run_slots(&mut world, 2 * DAY, |_, _| 2000);
    let year = Duration::from_secs(365 * 86_400);

    world.snapshot.wall += year;
    assert_eq!(run_slots(&mut world, 3, |_, _| 0).cpu.known_pods, 0);

    world.snapshot.wall -= year;
    assert_eq!(run_slots(&mut world, 3, |_, _| 0).cpu.formula.usage, 2000.0);
}

#[test]
fn a_few_samples_a_day_apart_are_history_only_for_a_job() {
    let mut history = History::default();
    let end = HistorySlot(DAY as i64);

    for (kind, expected_in_gap) in [("Deployment", None), ("CronJob", Some(700.0))] {
        let workload = workload(kind, "a");
        let series = history.series_mut(&workload);
        series.record(Resource::Cpu, HistorySlot(0), 700.0);
        series.record(Resource::Cpu, HistorySlot(1), 500.0);
        series.record(Resource::Cpu, end, 600.0);

        let week = history.week(&workload, Resource::Cpu, end);

        assert_eq!(week.map(|week| week[100]), expected_in_gap);
    }
}

#[test]
fn history_is_bounded_and_keeps_the_workloads_that_are_still_here() {
    let mut history = History::default();
    let steady = workload("Deployment", "steady");
    let last_slot = 4999;

    for slot in 0..=last_slot {
        let job = workload("Job", &slot.to_string());
        for workload in [&steady, &job] {
            let series = history.series_mut(workload);
            series.record(Resource::Cpu, HistorySlot(slot), 1.0);
        }
    }

    let days_ago = |days: i64| {
        let slot = HistorySlot(last_slot - days * DAY as i64);
        history.at(&steady, Resource::Cpu, slot)
    };
    assert_eq!(days_ago(7), Some(1.0));
    assert_eq!(days_ago(8), None);
    assert_eq!(Vec::from(history).len(), MAX_WORKLOADS);
}

/// Holds the formulas that `assess` uses to the result of the Governor's own.
#[test]
fn the_ratio_from_totals_is_the_ratio_from_a_snapshot() {
    let mut random = fastrand::Rng::with_seed(0);
    let autoscalers = [
        None,
        Some(Autoscaler::Karpenter),
        Some(Autoscaler::ClusterAutoscaler),
    ];

    for round in 0..300 {
        let mut world = node_with(&["known", "unknown", "new"]);
        let mut rule = world.policy.amplification.take().unwrap().rule;
        rule.autoscaler = autoscalers[round % 3];
        let mut pool = PoolState::default();
        pool.ratio.cpu.value = Ratio(1.0 + 2.0 * random.f64());
        pool.load_factor.cpu = Some(random.f64());

        let snapshot = &mut world.snapshot;
        snapshot.wall = HistorySlot(SLOTS_PER_WEEK as i64).start();
        snapshot.pool = Some(pool.clone());
        let used = [random.u64(0..5000), random.u64(0..3000), 0];
        for (usage, millicores) in snapshot.pods.iter_mut().zip(used) {
            usage.cpu = Some(Millicores(millicores));
            let is_new = usage.pod.name == "new";
            Arc::make_mut(&mut usage.pod).started = Some(if is_new {
                snapshot.wall
            } else {
                Timestamp::MIN
            });
        }
        snapshot.usage.online_cpu = Some(Millicores(used.iter().sum()));

        let daily: Vec<f64> = (0..7).map(|_| f64::from(random.u32(0..6000))).collect();
        let series = Series::from_fn(SLOTS_PER_WEEK, |_, slot| Some(daily[slot / DAY]));
        let mut peaks = DailyPeaks::default();
        for peak in daily {
            peaks.add_day(peak);
        }

        let mut predictor = Predictor::new(History::from(vec![(
            workload("Deployment", "known"),
            series,
        )]));
        let predictions = predictor.predict(snapshot, false, &rule);
        let expected = ExplainedRatios::compute(
            snapshot,
            snapshot.usage.online(),
            Bytes(0),
            predictions,
            &rule,
        );

        let totals = PodTotals {
            requests: 12_000.0,
            usage: used.iter().sum::<u64>() as f64,
            warming_up: 4000.0,
            peaks: Some(peaks),
            without_history: 8000.0,
        };
        let real = snapshot.node.real.allocatable;
        let found = ratio_from_totals(&rule, &pool, real, Resource::Cpu, &totals).ratio;

        let expected = expected.breakdown.ratio.cpu;
        assert!(
            (found.0 - expected.0).abs() < 1e-9,
            "round {round}: {found} {expected}"
        );
    }
}
