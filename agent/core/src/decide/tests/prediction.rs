use super::*;
use crate::{
    model::{Ratio, Resource, Share, Workload, names},
    policy::Amplification,
};

fn workload(kind: &str, name: &str) -> Workload {
    Workload {
        namespace: "team".into(),
        kind: kind.into(),
        name: name.into(),
    }
}

/// Pods of 4 cores and 8 GiB, each named after its workload.
fn world(workloads: &[&str]) -> World {
    let rule = Amplification {
        static_ratio: PerResource {
            cpu: Ratio(3.0),
            memory: Ratio(2.0),
        },
        target_load: PerResource {
            cpu: Some(Share(0.8)),
            memory: Some(Share(0.9)),
        },
    };
    let mut world = World::new(NodePolicy {
        amplification: governed(rule),
        ..NodePolicy::default()
    });
    world.set_use(resources(0, 0));
    workloads.iter().for_each(|name| join(&mut world, name));
    world
}

fn join(world: &mut World, name: &str) {
    world.add(
        Pod {
            workload: workload("Deployment", name),
            ..pod(name, resources(4000, 8))
        },
        resources(0, 4),
    );
}

/// Lives through slots, in which `used` gives each pod's millicores. Returns the last prediction.
fn live(
    world: &mut World,
    slots: usize,
    used: impl Fn(&str, usize) -> u64,
) -> PerResource<Prediction> {
    for slot in 0..slots {
        world.snapshot.wall += Duration::from_secs(300) - CYCLE;
        world
            .snapshot
            .pods
            .iter_mut()
            .for_each(|each| each.cpu = Some(Millicores(used(&each.pod.name, slot))));
        world.cycle();
    }
    let predicted = world.cycle().amplification.unwrap().predicted;
    PerResource::from_fn(|each| predicted[each].unwrap())
}

/// Each is busy for half of the day, while the other rests.
fn shifts(name: &str, slot: usize) -> u64 {
    if (slot % DAY < DAY / 2) == (name == "day") {
        3000
    } else {
        1000
    }
}

#[test]
fn under_a_day_a_pod_counts_as_its_request_over_the_static_ratio() {
    let mut world = world(&["day", "night", "night"]);
    let cpu = live(&mut world, DAY, shifts).cpu;
    assert_eq!(
        (cpu.known_pods, cpu.formula.usage, cpu.ratio().to_string()),
        (0, 4000.0, "2.40".into())
    );
    assert_eq!(live(&mut world, 2, shifts).cpu.known_pods, 3);
}

#[test]
fn the_peak_is_that_of_the_sum_and_bounds_the_ratio_while_the_node_rests() {
    let mut world = world(&["day", "night"]);
    let predicted = live(&mut world, 2 * DAY, shifts);
    assert_eq!(predicted.cpu.formula.usage, 4000.0);
    assert_eq!(predicted.memory.formula.usage, 1.1 * (8 * GIB) as f64);
    assert_eq!(world.allocatable().cpu.0, 16_000);
}

#[test]
fn history_follows_the_workload_as_pods_leave_and_arrive() {
    let mut world = world(&["day", "night"]);
    live(&mut world, 2 * DAY, shifts);
    world.remove("night");
    assert_eq!(live(&mut world, 0, shifts).cpu.formula.usage, 3000.0);
    ["night", "night", "stranger"]
        .into_iter()
        .for_each(|name| join(&mut world, name));
    let cpu = live(&mut world, 0, shifts).cpu;
    assert_eq!(
        (cpu.known_pods, cpu.formula.usage.round()),
        (3, 7000.0 + 1333.0)
    );
}

#[test]
fn a_stranger_counts_by_what_it_has_shown_and_by_what_it_has_not() {
    let added = |slots, stranger: fn(usize) -> u64| {
        let mut world = world(&["day", "night"]);
        live(&mut world, 2 * DAY, shifts);
        join(&mut world, "stranger");
        let used = |name: &str, slot| {
            if name == "stranger" {
                stranger(slot)
            } else {
                1000
            }
        };
        (live(&mut world, slots, used).cpu.formula.usage - 4000.0).round()
    };
    assert_eq!(added(12, |slot| if slot == 0 { 3600 } else { 10 }), 2400.0);
    assert_eq!(added(12, |_| 3600), 3600.0);
    assert!((660.0..=675.0).contains(&added(DAY / 2, |_| 10)));
}

#[test]
fn a_single_spike_is_discounted_and_forgotten_after_a_week() {
    let mut world = world(&["a"]);
    let peak = |world: &mut World, slots, spike| {
        live(
            world,
            slots,
            |_, slot| if Some(slot) == spike { 4000 } else { 2000 },
        )
        .cpu
        .formula
        .usage
    };
    assert_eq!(peak(&mut world, 3 * DAY, Some(2 * DAY + 100)), 3400.0);
    assert_eq!(peak(&mut world, 7 * DAY, None), 2000.0);
}

#[test]
fn lost_history_holds_the_last_predicted_ratio_for_a_day() {
    let mut world = world(&["a"]);
    world
        .snapshot
        .node
        .annotations
        .insert(names::predicted_ratio(Resource::Cpu), "1.20".into());
    assert_eq!(live(&mut world, DAY, |_, _| 100).cpu.ratio(), Ratio(1.2));
    assert!((11_500..=12_000).contains(&world.allocatable().cpu.0));
    assert_eq!(live(&mut world, 2, |_, _| 100).cpu.held, None);
}

#[test]
fn a_clock_that_jumps_and_comes_back_loses_no_history() {
    let mut world = world(&["a"]);
    live(&mut world, 2 * DAY, |_, _| 2000);
    let year = Duration::from_secs(365 * 86_400);
    world.snapshot.wall += year;
    assert_eq!(live(&mut world, 3, |_, _| 0).cpu.known_pods, 0);
    world.snapshot.wall -= year;
    assert_eq!(live(&mut world, 3, |_, _| 0).cpu.formula.usage, 2000.0);
}

#[test]
fn a_few_samples_a_day_apart_are_history_only_for_a_job() {
    let mut history = History::default();
    for (kind, peak) in [("Deployment", None), ("CronJob", Some(700.0))] {
        let workload = workload(kind, "a");
        for (slot, used) in [(0, 700.0), (1, 500.0), (DAY as i64, 600.0)] {
            history
                .series_mut(&workload)
                .record(Resource::Cpu, Slot(slot), used);
        }
        let week = history.week(&workload, Resource::Cpu, Slot(DAY as i64));
        assert_eq!(week.map(|week| week[100]), peak);
    }
}

#[test]
fn history_is_bounded_and_keeps_the_workloads_that_are_still_here() {
    let (mut history, steady) = (History::default(), workload("Deployment", "steady"));
    for n in 0..5000 {
        for workload in [&steady, &workload("Job", &n.to_string())] {
            history
                .series_mut(workload)
                .record(Resource::Cpu, Slot(n), 1.0);
        }
    }
    let at = |slot| history.at(&steady, Resource::Cpu, Slot(slot));
    assert_eq!(
        (at(4999 - 7 * DAY as i64), at(4999 - 8 * DAY as i64)),
        (Some(1.0), None)
    );
    assert_eq!(Vec::from(history).len(), MAX_WORKLOADS);
}
