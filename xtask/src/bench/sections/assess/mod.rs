//! The assess section: the nodes that `plimsoll assess` finds beside the alternatives, and its time
//! and memory on large inputs.

mod traces;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::traces::PublicTrace;
use crate::bench::harness::Harness;
use crate::bench::proc_stats::numeric_field;
use crate::bench::results::{Bound, SectionResult};
use crate::files;

const PLIMSOLL: &str = "Plimsoll";
const RAISED_CAPS: &str = "Plimsoll, caps of 10";
const STATIC_RATIO: &str = "static ratio, caps of 10";
const RIGHTSIZER: &str = "model of a rightsizer";

const NODES: &str = "nodes";
const OVERLOADED: &str = "overloaded, %";
const SECONDS: &str = "seconds";
const CPU_SECONDS: &str = "CPU seconds";
const PEAK_MIB: &str = "peak MiB";

const BITBRAINS_NODE: &str = "cpu=16,memory=128Gi";
const SCALE: &str = "14 days of Bitbrains' machines, shifted";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One run of the command.
struct AssessRun {
    pool: Value,
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let options = harness.options;
    let bitbrains_path = options
        .bitbrains
        .as_ref()
        .context("give the trace with --bitbrains FILE")?;
    let bitbrains = PublicTrace::read(bitbrains_path)?;

    let workloads = harness.full_or_quick(10_000, 200);
    let mut result = harness.new_result(json!({"workloads": workloads}))?;
    let folder = tempfile::tempdir_in(files::target())?;
    let path = folder.path().join("trace.csv");

    bitbrains.write_copies(&path, bitbrains.workload_count())?;
    for node in [BITBRAINS_NODE, "cpu=32,memory=256Gi"] {
        compare(
            harness,
            &mut result,
            &format!("Bitbrains, {node}"),
            &path,
            node,
        )?;
    }
    if let Some(google_path) = &options.google {
        let google = PublicTrace::read(google_path)?;
        google.write_copies(&path, google.workload_count())?;
        let node = "cpu=16,memory=64Gi";
        compare(
            harness,
            &mut result,
            &format!("Google, {node}"),
            &path,
            node,
        )?;
    }

    measure_scale(harness, &mut result, &bitbrains, &path, workloads)?;
    Ok(result)
}

/// Records the nodes that each way to shrink the trace's pool needs.
fn compare(
    harness: &Harness,
    result: &mut SectionResult,
    scenario: &str,
    trace: &Path,
    node: &str,
) -> Result<()> {
    let by_default = assess(harness, trace, node, &[])?.pool;
    let raised = assess(
        harness,
        trace,
        node,
        &["--max-cpu-ratio=10", "--max-memory-ratio=10"],
    )?
    .pool;
    let no_reserve = [
        "--max-cpu-ratio=10",
        "--max-memory-ratio=10",
        "--survive=none",
    ];
    let no_reserve = assess(harness, trace, node, &no_reserve)?.pool;

    let mut record = |label, nodes: &Value, overloaded: &Value| {
        let mut readings = Vec::from_iter(nodes.as_f64().map(|nodes| (NODES, nodes)));
        readings.extend(overloaded.as_f64().map(|share| (OVERLOADED, 100.0 * share)));
        result.record(scenario, label, &readings);
    };
    record("requests alone", &raised["nodesNow"], &Value::Null);
    for (label, model) in [
        (STATIC_RATIO, &raised["bestStatic"]),
        (RIGHTSIZER, &raised["rightsizer"]),
    ] {
        record(label, &model["nodes"], &model["overloadedShare"]);
    }
    for (label, pool) in [
        (PLIMSOLL, &by_default),
        (RAISED_CAPS, &raised),
        ("the same with no reserve", &no_reserve),
    ] {
        record(label, &pool["nodesNeeded"], &pool["overloadedShare"]);
    }

    let nodes = result.ratio(scenario, RAISED_CAPS, RIGHTSIZER, NODES);
    result.check_target(
        &format!("{scenario}: nodes, × the rightsizer's"),
        nodes,
        Bound::AtMost(1.0),
    );
    let overloaded = result.median(scenario, RAISED_CAPS, OVERLOADED);
    result.check_target(
        &format!("{scenario}: {OVERLOADED}"),
        overloaded,
        Bound::AtMost(0.1),
    );
    Ok(())
}

fn measure_scale(
    harness: &Harness,
    result: &mut SectionResult,
    source: &PublicTrace,
    path: &Path,
    workloads: usize,
) -> Result<()> {
    let mut measure = |label: String, flags: &[&str]| -> Result<String> {
        let run = assess(harness, path, BITBRAINS_NODE, flags)?;
        let readings = [
            (SECONDS, run.seconds),
            (CPU_SECONDS, run.cpu_seconds),
            (PEAK_MIB, run.peak_mib),
        ];
        result.record(SCALE, &label, &readings);
        Ok(label)
    };

    source.write_copies(path, workloads / 10)?;
    let small = measure(format!("{} workloads", workloads / 10), &[])?;
    source.write_copies(path, workloads)?;
    let large = measure(format!("{workloads} workloads"), &[])?;
    let autoscaled = measure(
        format!("{large}, under Karpenter"),
        &["--autoscaler=karpenter"],
    )?;

    source.write_hourly_pods(path, workloads)?;
    let few_pods = measure(format!("{workloads} pods of an hour"), &[])?;
    source.write_hourly_pods(path, 10 * workloads)?;
    let many_pods = measure(format!("{} pods of an hour", 10 * workloads), &[])?;

    for label in [&large, &autoscaled, &many_pods] {
        for (name, limit) in [(SECONDS, 120.0), (PEAK_MIB, 2048.0)] {
            let measured = result.median(SCALE, label, name);
            result.check_target(&format!("{label}: {name}"), measured, Bound::Below(limit));
        }
    }
    for (label, tenth) in [(&large, &small), (&many_pods, &few_pods)] {
        let growth = result.ratio(SCALE, label, tenth, CPU_SECONDS);
        result.check_target(
            &format!("{label}: CPU, × a tenth's"),
            growth,
            Bound::AtMost(15.0),
        );
    }
    Ok(())
}

/// Runs the command, and watches its use of the machine until it ends.
fn assess(harness: &Harness, trace: &Path, node: &str, flags: &[&str]) -> Result<AssessRun> {
    let output = trace.with_extension("json");
    let start = Instant::now();
    let cpu_before = children_cpu_seconds()?;
    let mut child = Command::new(&harness.agent_binary)
        .args(["assess", "--output=json", "--node", node, "--trace"])
        .arg(trace)
        .args(flags)
        .stdout(files::create(&output)?)
        .spawn()?;

    let mut peak_kib = 0;
    let status = loop {
        let status_text = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        peak_kib = peak_kib.max(numeric_field(&status_text, "VmHWM").unwrap_or(0));
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if let Err(interrupted) = harness.sleep(POLL_INTERVAL) {
            child.kill()?;
            return Err(interrupted);
        }
    };
    ensure!(status.success(), "plimsoll assess ended with {status}");

    let mut assessment: Value = serde_json::from_slice(&files::read(&output)?)?;
    Ok(AssessRun {
        pool: assessment["pools"][0].take(),
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: children_cpu_seconds()? - cpu_before,
        peak_mib: peak_kib as f64 / 1024.0,
    })
}

/// The CPU time of all the child processes that have ended.
fn children_cpu_seconds() -> Result<f64> {
    // `cutime` and `cstime` are the 14th and 15th fields after the command's name.
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat
        .rsplit_once(')')
        .context("/proc/self/stat has no name")?;
    let ticks = fields
        .split_whitespace()
        .skip(13)
        .take(2)
        .flat_map(str::parse::<f64>);
    Ok(ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64)
}
