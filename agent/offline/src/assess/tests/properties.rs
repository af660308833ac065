//! Seeded tests of what must hold for any trace.

use std::f32::consts::TAU;

use fastrand::Rng;
use plimsoll_core::{decide::SLOTS_PER_DAY as DAY, model::Resource};
use serde_json::Value;

use super::{assess_pool, pool_of, resources, workload};
use crate::replay::{TracedWorkload, UsageSample};

/// `PLIMSOLL_ASSESS_SEEDS` runs more seeds than these.
fn seeds(by_default: u64) -> std::ops::Range<u64> {
    let asked_for = std::env::var("PLIMSOLL_ASSESS_SEEDS").ok();
    0..asked_for.map_or(by_default, |count| count.parse().unwrap())
}

/// Makes a few dozen workloads with daily cycles, noise and spikes, of which some come and go. Their
/// CPU use is multiplied by `factor`.
fn random_workloads(seed: u64, steps: usize, factor: f32) -> Vec<TracedWorkload> {
    let mut random = Rng::with_seed(seed);
    let busiest = 0.2 + 0.8 * random.f32();

    let mut workloads = Vec::new();
    for index in 0..random.usize(15..40) {
        let requests = resources(500 << random.u32(0..4), 512 << random.u32(0..4));
        let full = UsageSample::from_resources(requests);
        let level = busiest * random.f32();
        let phase = random.f32();
        let memory_share = 0.1 + 0.7 * random.f32();
        let lifetime = if random.u32(0..5) == 0 {
            random.usize(0..steps / 2)..random.usize(steps / 2..steps)
        } else {
            0..steps
        };

        let usage = |step: usize| {
            let time_of_day = 0.6 + 0.4 * (TAU * (step as f32 / DAY as f32 + phase)).sin();
            let spike = if random.u32(0..300) == 0 { 2.0 } else { 1.0 };
            let share = level * time_of_day * spike * (0.8 + 0.4 * random.f32());
            lifetime.contains(&step).then_some(UsageSample {
                millicores: full.millicores * share * factor,
                mib: full.mib * memory_share,
            })
        };
        workloads.push(workload(&format!("w{index}"), requests, steps, usage));
    }
    workloads
}

/// The result as JSON, without the fields that hold workloads' names.
fn figures_of(workloads: Vec<TracedWorkload>) -> Value {
    let mut result = serde_json::to_value(assess_pool(pool_of(workloads))).unwrap();
    result["idlest"].take();
    result["warnings"].take();
    result
}

#[test]
fn the_order_and_the_names_of_the_workloads_change_nothing() {
    for seed in seeds(4) {
        let mut shuffled = random_workloads(seed, 2 * DAY, 1.0);
        let mut random = Rng::with_seed(seed);
        random.shuffle(&mut shuffled);
        for workload in &mut shuffled {
            workload.name = random.u64(..).to_string();
        }

        let original = random_workloads(seed, 2 * DAY, 1.0);
        assert_eq!(figures_of(original), figures_of(shuffled), "seed {seed}");
    }
}

#[test]
fn more_use_never_needs_fewer_nodes() {
    let mut failures = Vec::new();
    for seed in seeds(8) {
        let needed =
            |factor| assess_pool(pool_of(random_workloads(seed, DAY + 12, factor))).nodes_needed;
        let counts = [1.0, 1.1, 1.5].map(needed);

        if !counts.is_sorted() {
            failures.push((seed, counts));
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn a_confident_results_nodes_hold_the_peak() {
    let mut savings = 0;
    for seed in seeds(4) {
        let workloads = random_workloads(seed, 7 * DAY, 1.0);
        let mut totals = vec![UsageSample::default(); 7 * DAY];
        for (step, sample) in workloads
            .iter()
            .flat_map(|workload| workload.timeline.samples())
        {
            totals[step] += sample;
        }
        let peak = UsageSample::peak_of(&totals);

        let result = assess_pool(pool_of(workloads));

        if result.confident {
            savings += usize::from(result.nodes_needed < result.nodes_now);
            for resource in Resource::ALL {
                let kept = super::NODE.get(resource) * result.nodes_needed as f64;
                assert!(peak.get(resource) <= kept, "seed {seed}");
            }
        }
    }
    assert!(savings > 0, "no seed has put the property to the test");
}
