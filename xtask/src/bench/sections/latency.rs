//! The response times of an online service beside best-effort neighbours.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use plimsoll_rig::{BurstPattern, Load, Qos, RunningLoad, Traffic, Tree};
use serde_json::json;

use super::tail::{BUSY, P99, Run, record_outliers};
use crate::bench::contender::Contender::{self, *};
use crate::bench::governor::{Governor, KUBELET_PERIOD, Settled};
use crate::bench::harness::{Harness, rotated};
use crate::bench::results::{Bound, Outcome};

const WORKERS: usize = 2;
const ONLINE_CORES: f64 = 0.5;
const SPINNERS_PER_CORE: usize = 3;
/// Bursty traffic is twice as dense for this long, and then pauses as long.
const BURST: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(in crate::bench) enum Neighbour {
    /// Threads that never sleep
    Spinners,
    /// Memory-bandwidth hogs
    Memory,
    /// Pipe ping-pongs
    Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(in crate::bench) enum Shape {
    Steady,
    Bursty,
}

impl Neighbour {
    /// Starts enough of them, in one best-effort pod, to fill the machine.
    pub(super) fn start(self, harness: &Harness, tree: &Tree) -> Result<Vec<RunningLoad>> {
        let pod = tree.add_pod(Qos::BestEffort)?;
        let (load, count) = match self {
            Self::Spinners => (
                Load::Spin {
                    threads: SPINNERS_PER_CORE * harness.cores,
                },
                1,
            ),
            Self::Memory => (Load::MemoryBandwidth, harness.cores),
            Self::Switch => (Load::Switch { per_second: None }, harness.cores),
        };
        (0..count).map(|_| pod.spawn(load.clone())).collect()
    }

    fn label(self) -> &'static str {
        match self {
            Self::Spinners => "spinners",
            Self::Memory => "memory-bandwidth hogs",
            Self::Switch => "switch-heavy jobs",
        }
    }
}

pub(super) fn run(harness: &Harness) -> Result<Outcome> {
    // Whole cycles of the bursts.
    let (warm_up, window) = harness.size((6 * BURST, 14 * BURST), (2 * BURST, 2 * BURST));
    let method = json!({
        "workers": WORKERS, "onlineCores": ONLINE_CORES, "spinnersPerCore": SPINNERS_PER_CORE,
        "warmUpSeconds": warm_up.as_secs_f64(), "windowSeconds": window.as_secs_f64(),
        "burstSeconds": BURST.as_secs_f64(), "kubeletResetSeconds": KUBELET_PERIOD.as_secs(),
    });
    let mut outcome = Outcome::new(harness, method)?;
    let steady = Traffic {
        warm_up,
        ..Traffic::steady(WORKERS, ONLINE_CORES, warm_up + window)
    };
    let burst = Some(BurstPattern {
        on: BURST,
        off: BURST,
    });
    let bursty = Traffic {
        burst,
        per_second: 2.0 * steady.per_second,
        ..steady
    };
    let mut groups = Vec::new();
    for (shape, neighbour) in scenarios(harness) {
        let (traffic, name) = match shape {
            Shape::Steady => (&steady, "steady"),
            Shape::Bursty => (&bursty, "bursty"),
        };
        let scenario = format!("{name} load beside {}", neighbour.label());
        eprintln!("  {scenario}");
        let main = (shape, neighbour) == (Shape::Steady, Neighbour::Spinners);
        let usual = [NoAgent, Systemd, Cgroupfs, Koordinator];
        let mut contenders = harness.contenders(if main {
            Contender::value_variants()
        } else {
            &usual
        });
        // Every figure is relative to this one.
        contenders.retain(|contender| *contender != Alone);
        contenders.insert(0, Alone);
        let mut runs = Vec::new();
        for repeat in 0..harness.repeats(if main { 5 } else { 3 }) {
            // Within a repeat, all contenders get the same arrivals.
            let traffic = Traffic {
                seed: repeat as u64 + 1,
                ..*traffic
            };
            for contender in rotated(&contenders, repeat) {
                runs.push(measure(harness, contender, neighbour, &traffic)?);
            }
        }
        runs.iter()
            .for_each(|run| run.record(&mut outcome, &scenario, &Vec::from_iter(&runs)));
        outcome.plot(&scenario, P99);
        if main {
            outcome.plot(&scenario, BUSY);
        }
        for contender in contenders
            .into_iter()
            .filter(|contender| contender.is_plimsoll())
        {
            judge(&mut outcome, &scenario, neighbour, contender);
        }
        groups.push(runs);
    }
    record_outliers(&mut outcome, &groups);
    Ok(outcome)
}

/// Unless a shape is asked for, bursty traffic meets only spinners.
fn scenarios(harness: &Harness) -> Vec<(Shape, Neighbour)> {
    let (shapes, neighbours) = (&harness.options.shape, &harness.options.neighbour);
    let mut chosen = Vec::new();
    for &neighbour in Neighbour::value_variants() {
        for &shape in Shape::value_variants() {
            let usual = shape == Shape::Steady || neighbour == Neighbour::Spinners;
            if (neighbours.is_empty() || neighbours.contains(&neighbour))
                && (shapes.contains(&shape) || (shapes.is_empty() && usual))
            {
                chosen.push((shape, neighbour));
            }
        }
    }
    chosen
}

fn measure(
    harness: &Harness,
    contender: Contender,
    neighbour: Neighbour,
    traffic: &Traffic,
) -> Result<Run> {
    let tree = Arc::new(Tree::create("bench")?);
    let service = tree.add_pod(Qos::Burstable)?;
    let _neighbours = (contender != Alone)
        .then(|| neighbour.start(harness, &tree))
        .transpose()?;
    let settled = Settled {
        online: (ONLINE_CORES * 1000.0) as u64,
        phase: harness.chance(),
        percent: None,
    };
    let governor = Governor::start(harness, contender, &tree, settled)?;
    let running = service.spawn(Load::Online(*traffic))?;
    let run = Run::watch((harness, &tree), contender, (running, traffic), None)?;
    governor.finish().map(|()| run)
}

fn judge(outcome: &mut Outcome, scenario: &str, neighbour: Neighbour, contender: Contender) {
    let label = contender.label();
    let claim = |what: &str| format!("{label}, {scenario}: {what}");
    if neighbour != Neighbour::Spinners {
        for peer in [NoAgent, Koordinator, Volcano].map(Contender::label) {
            let ratio = outcome.ratio(scenario, [label, peer], P99);
            outcome.judge(claim(&format!("p99, × {peer}")), ratio, Bound::Below(1.0));
        }
    } else if contender != CgroupfsBudget {
        // Under cgroupfs a binding quota lengthens the tail, and nothing is promised.
        outcome.judge(
            claim(P99),
            outcome.median(scenario, label, P99),
            Bound::AtMost(1.1),
        );
        if !contender.has_budget() {
            outcome.judge(
                claim(BUSY),
                outcome.median(scenario, label, BUSY),
                Bound::AtLeast(90.0),
            );
        }
    }
}
