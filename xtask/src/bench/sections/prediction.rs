//! The predictor against simpler ones, on random nodes of real workloads.
//!
//! Plimsoll's peaks come from `plimsoll replay`. The others are worked out here.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::bench::harness::Harness;
use crate::bench::results::{Bound, Outcome};
use crate::files;
use crate::run::Run;

const DAY: usize = 288;
const WEEK: usize = 7 * DAY;
const PODS: usize = 20;
/// The target load and the cap, for CPU and for memory.
const PACKING: [(f64, f64); 2] = [(0.8, 3.0), (0.9, 2.0)];
/// Of the oracle's: what counting every stranger as its request over the cap gives.
const DENSITY_AMONG_STRANGERS: f64 = 0.961;
const PLIMSOLL: &str = "Plimsoll";
const ORACLE: &str = "an oracle";
const MEASURES: [&str; 3] = ["density", "misses, %", "overloads, %"];
const REPLAY: [&str; 2] = ["20 workloads, 14 days", "seconds to replay"];

/// For each step, the request and the use of CPU, then of memory. Use is clipped to the request.
type Workload = Vec<[[f64; 2]; 2]>;

struct Pod<'a> {
    workload: &'a Workload,
    stay: Range<usize>,
}

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    let (options, nodes) = (harness.options, harness.size(100, 3));
    let path = options
        .bitbrains
        .as_ref()
        .context("give the trace with --bitbrains FILE")?;
    let bitbrains = read(path)?;
    let google = options.google.as_deref().map(read).transpose()?;
    let half = |first| bitbrains.iter().skip(first).step_by(2).collect::<Vec<_>>();
    let mut scenarios = vec![
        ("Bitbrains, CPU", Vec::from_iter(&bitbrains), 0, false),
        ("Bitbrains, the half that was tuned on", half(0), 0, false),
        ("Bitbrains, the half that was held back", half(1), 0, false),
        (
            "Bitbrains, pods arriving and leaving",
            Vec::from_iter(&bitbrains),
            0,
            true,
        ),
    ];
    for (name, resource) in [("Google, CPU", 0), ("Google, memory", 1)] {
        scenarios.extend(
            google
                .iter()
                .map(|all| (name, Vec::from_iter(all), resource, false)),
        );
    }

    let mut outcome = Outcome::new(harness, json!({"nodes": nodes, "workloadsPerNode": PODS}))?;
    for (scenario, workloads, resource, churn) in scenarios {
        let (mut random, mut scores) = (SmallRng::seed_from_u64(1), BTreeMap::<_, [f64; 4]>::new());
        for _ in 0..nodes {
            harness.check()?;
            let pods = place(&workloads, churn, &mut random);
            let (peaks, seconds) = replay(&harness.agent, &pods, resource)?;
            if scenario == "Bitbrains, CPU" {
                outcome.record(REPLAY[0], PLIMSOLL, &[(REPLAY[1], seconds)]);
            }
            score(&pods, resource, &peaks, &mut scores)?;
        }
        for (label, [count, density, misses, overloads]) in scores {
            let means = [
                density / count,
                100.0 * misses / count,
                100.0 * overloads / count,
            ];
            outcome.record(
                scenario,
                label,
                &Vec::from_iter(MEASURES.into_iter().zip(means)),
            );
        }
        let of_oracle = outcome.ratio(scenario, [PLIMSOLL, ORACLE], MEASURES[0]);
        outcome.judge(
            format!("{scenario}: density, × the oracle's"),
            of_oracle,
            Bound::AtLeast(if churn { DENSITY_AMONG_STRANGERS } else { 0.97 }),
        );
        for (measure, most) in [(MEASURES[1], 20.0), (MEASURES[2], 0.5)] {
            let found = outcome.median(scenario, PLIMSOLL, measure);
            outcome.judge(format!("{scenario}: {measure}"), found, Bound::AtMost(most));
        }
    }
    outcome.judge(
        REPLAY[1],
        outcome.median(REPLAY[0], PLIMSOLL, REPLAY[1]),
        Bound::AtMost(1.0),
    );
    Ok(outcome)
}

/// Bitbrains' columns, or Google's, which are percentages of a request.
fn read(path: &Path) -> Result<Vec<Workload>> {
    let (bytes, mut all) = (files::read(path)?, BTreeMap::<String, Workload>::new());
    let mut rows = csv::Reader::from_reader(flate2::read::GzDecoder::new(&bytes[..]));
    for row in rows.deserialize() {
        let (name, numbers): (String, Vec<f64>) =
            row.with_context(|| format!("{} is no gzip CSV", path.display()))?;
        let step = match numbers[..] {
            [_, cpu, cpu_used, memory, memory_used] => [[cpu, cpu_used], [memory, memory_used]],
            [_, cpu, memory] => [[1000.0, 10.0 * cpu], [1000.0, 10.0 * memory]],
            _ => anyhow::bail!(
                "{} has neither Bitbrains' nor Google's columns",
                path.display()
            ),
        };
        all.entry(name)
            .or_default()
            .push(step.map(|[request, used]| [request, used.min(request).round()]));
    }
    let steps = all.values().map(Vec::len).min().unwrap_or(0);
    ensure!(
        all.len() >= 2 * PODS && steps > WEEK + DAY,
        "{} needs 40 workloads of over 8 days",
        path.display()
    );
    Ok(all
        .into_values()
        .map(|workload| workload[..steps].into())
        .collect())
}

/// With churn, half of the pods give way to a stranger at a random step.
fn place<'a>(workloads: &[&'a Workload], churn: bool, random: &mut SmallRng) -> Vec<Pod<'a>> {
    let (steps, replaced) = (workloads[0].len(), if churn { PODS / 2 } else { 0 });
    let chosen = workloads.choose_multiple(random, PODS + replaced);
    let mut pods: Vec<_> = chosen
        .map(|workload| Pod {
            workload,
            stay: 0..steps,
        })
        .collect();
    for index in 0..replaced {
        let at = random.random_range(1..steps);
        (pods[index].stay.end, pods[PODS + index].stay.start) = (at, at);
    }
    pods
}

/// Each step's predicted peak, and the time that took.
fn replay(agent: &Path, pods: &[Pod], resource: usize) -> Result<(Vec<Option<f64>>, f64)> {
    let mut text =
        "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib\n".to_owned();
    for (index, pod) in pods.iter().enumerate() {
        for step in pod.stay.clone() {
            let [[a, b], [c, d]] = pod.workload[step];
            writeln!(text, "w{index},{step},{a},{b},{c},{d}")?;
        }
    }
    let trace = tempfile::NamedTempFile::new()?;
    files::write(trace.path(), text)?;
    let start = Instant::now();
    let output = Command::new(agent)
        .args(["replay", "-o", "csv", "--trace"])
        .arg(trace.path())
        .read()?;
    let seconds = start.elapsed().as_secs_f64();
    Ok((
        output
            .lines()
            .skip(1)
            .map(|row| row.split(',').nth(1 + resource)?.parse().ok())
            .collect(),
        seconds,
    ))
}

/// Every three hours from day 7 on, judges each predictor by the next day of the pods that are there.
fn score(
    pods: &[Pod],
    resource: usize,
    peaks: &[Option<f64>],
    scores: &mut BTreeMap<&str, [f64; 4]>,
) -> Result<()> {
    let (target, cap) = PACKING[resource];
    let used = |pod: &Pod, step: usize| pod.workload[step][resource][1];
    for now in (WEEK..pods[0].workload.len() - DAY).step_by(DAY / 8) {
        let here: Vec<_> = pods.iter().filter(|pod| pod.stay.contains(&now)).collect();
        let requests: f64 = here.iter().map(|pod| pod.workload[now][resource][0]).sum();
        let peak = |steps: Range<usize>| {
            steps
                .map(|step| here.iter().map(|pod| used(pod, step)).sum())
                .fold(0.0, f64::max)
        };
        let (week, truth) = (now + 1 - WEEK..now + 1, peak(now + 1..now + 1 + DAY));
        let at_hour = |hour: usize| {
            let usual = here.iter().map(|pod| {
                let steps = (0..7)
                    .flat_map(|day| (0..DAY / 24).map(move |n| day * DAY + hour * DAY / 24 + n));
                let samples: Vec<_> = steps.map(|offset| used(pod, week.start + offset)).collect();
                let mean = samples.iter().sum::<f64>() / samples.len() as f64;
                mean + 3.0
                    * (samples.iter().map(|x| (x - mean).powi(2)).sum::<f64>()
                        / samples.len() as f64)
                        .sqrt()
            });
            usual.sum()
        };
        // These know the past of a pod that has just arrived, which Plimsoll does not.
        for (label, predicted) in [
            (
                "current use, with the floor",
                peak(now..now + 1).max(requests / cap),
            ),
            (
                "model of Katalyst: mean + 3σ by hour",
                (0..24).map(at_hour).fold(0.0, f64::max),
            ),
            ("last week's peak of the sum", peak(week.clone())),
            (
                PLIMSOLL,
                peaks
                    .get(now)
                    .copied()
                    .flatten()
                    .context("the replay gave no peak")?,
            ),
            (ORACLE, truth),
        ] {
            let density = cap.min(target * requests / predicted);
            let marks = [
                1.0,
                density,
                f64::from(truth > predicted),
                f64::from(truth * density > requests),
            ];
            scores
                .entry(label)
                .or_default()
                .iter_mut()
                .zip(marks)
                .for_each(|(sum, mark)| *sum += mark);
        }
    }
    Ok(())
}
