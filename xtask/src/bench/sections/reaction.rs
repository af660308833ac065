//! The reaction section: how soon a rise in online load cuts the best-effort quota.
//!
//! Online load steps from nothing to a whole core, beside best-effort spinners. The reaction time
//! runs from that step until most of the needed cut is in the cgroup. Plimsoll is also measured
//! just after a series of short bursts, which make it more tolerant of a rise.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_rig::{Load, Qos, RunningLoad, Tree, monotonic_now};
use serde_json::json;

use crate::bench::contender::Contender;
use crate::bench::harness::{Harness, rotated};
use crate::bench::models::{SAMPLE_WINDOW, default_budget};
use crate::bench::neighbour::{Neighbour, RunningNeighbour};
use crate::bench::results::{Bound, Reading, SectionResult};
use crate::bench::running::{RunningContender, StartConditions};
use crate::bench::stats::quantile;

pub(super) const REACTION_TIME: &str = "time to 80% of the cut, ms";
/// The share of the needed cut that must be in the cgroup to count as a reaction.
const CUT_SHARE: f64 = 0.8;
/// The share of the idle node's budget at which the quota counts as recovered.
const RECOVERED_SHARE: f64 = 0.97;

/// The shortest time for which a step is held. Plimsoll takes a rise of under a second for a
/// burst, and then reacts later to the next one.
const STEP_HOLD: Duration = Duration::from_millis(1300);
/// The time without online load before a step.
const REST: Duration = Duration::from_millis(1300);
/// The longest random wait before a step, which decouples the step from the agent's timers.
const MAX_JITTER: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const QUOTA_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) const CALM_SCENARIO: &str = "online load steps up by a core";
/// The target on a calm node: how many times sooner than the model of Koordinator to react.
const CALM_MIN_SPEEDUP: f64 = 100.0;

const BURSTS_BEFORE_STEP: usize = 10;
/// The length of the pause after a burst, as a multiple of the burst's.
const PAUSE_PER_BURST: u32 = 3;
/// A burst counts as having cut the quota if that fell by more than this.
const BURST_CUT_MILLIS: u64 = 300;

/// A scenario in which the step comes just after a series of bursts.
struct BurstScenario {
    name: &'static str,
    burst_length: Duration,
    /// The target: how many times sooner than the model of Koordinator to react.
    min_speedup: f64,
}

const BURST_SCENARIOS: [BurstScenario; 3] = [
    BurstScenario {
        name: "the same, just after ten bursts of 50 ms",
        burst_length: Duration::from_millis(50),
        min_speedup: 25.0,
    },
    BurstScenario {
        name: "just after ten bursts of 100 ms",
        burst_length: Duration::from_millis(100),
        min_speedup: 10.0,
    },
    BurstScenario {
        name: "just after ten bursts of 200 ms",
        burst_length: Duration::from_millis(200),
        min_speedup: 10.0,
    },
];

pub(super) fn run(harness: &Harness) -> Result<SectionResult> {
    let repeats = harness.repeats(3);
    let mut result = harness.new_result(json!({
        "repeats": repeats,
        "cutShare": CUT_SHARE,
        "holdSeconds": STEP_HOLD.as_secs_f64(),
        "restSeconds": REST.as_secs_f64(),
        "pollSeconds": POLL_INTERVAL.as_secs_f64(),
    }))?;
    let contenders = contenders_with_a_quota(harness);

    for repeat in 0..repeats {
        for contender in rotated(&contenders, repeat) {
            let times = if contender.is_plimsoll() {
                measure_plimsoll(harness, contender)?
            } else {
                measure_model(harness, contender, repeat, repeats)?
            };
            for time in times {
                result.record(CALM_SCENARIO, contender.label(), &[reading_of(time)]);
            }
        }
    }
    result.include_in_plot(CALM_SCENARIO, REACTION_TIME);

    for contender in contenders {
        record_p95(&mut result, contender);
        if !contender.is_plimsoll() {
            continue;
        }

        check_speedup(&mut result, contender, CALM_SCENARIO, CALM_MIN_SPEEDUP);
        for scenario in BURST_SCENARIOS {
            for _ in 0..repeats + 2 {
                let readings = measure_after_bursts(harness, contender, scenario.burst_length)?;
                result.record(scenario.name, contender.label(), &readings);
            }
            result.include_in_plot(scenario.name, REACTION_TIME);
            check_speedup(&mut result, contender, scenario.name, scenario.min_speedup);
        }
    }
    Ok(result)
}

/// Returns the chosen contenders, without those that have no quota to watch.
fn contenders_with_a_quota(harness: &Harness) -> Vec<Contender> {
    let mut contenders = harness.contenders(&[
        Contender::Cgroupfs,
        Contender::Koordinator,
        Contender::Volcano,
    ]);

    contenders
        .retain(|&contender| contender.has_budget() && contender != Contender::KoordinatorCpuset);
    contenders
}

/// Times a series of steps against one agent, which recovers between them.
pub(super) fn measure_plimsoll(harness: &Harness, contender: Contender) -> Result<Vec<Duration>> {
    let mut node = TestNode::create(harness)?;
    let running = node.start_contender(contender, StartConditions::default())?;
    let recovered_quota = node.idle_budget() as f64 * RECOVERED_SHARE;

    let mut times = Vec::new();
    for _ in 0..harness.full_or_quick(7, 2) {
        harness.sleep(REST)?;
        node.wait_for_quota("recover", |quota| quota >= recovered_quota)?;
        harness.sleep(random_jitter(harness))?;

        let time = node.time_step()?;
        times.push(time);

        harness.sleep(STEP_HOLD.saturating_sub(time))?;
        node.online.set_cores(0.0)?;
    }

    running.finish()?;
    Ok(times)
}

/// Times a few steps against a model. It would take minutes to recover, so it restarts for each.
fn measure_model(
    harness: &Harness,
    contender: Contender,
    repeat: usize,
    repeats: usize,
) -> Result<Vec<Duration>> {
    let mut node = TestNode::create(harness)?;
    let steps = match contender {
        Contender::Volcano => 1,
        _ => harness.full_or_quick(4, 1),
    };

    let mut times = Vec::new();
    for step in 0..steps {
        // Over all the repeats, take one random phase from each equal slice of the model's
        // period, so that a few steps give a fair median.
        let slice = step * repeats + repeat;
        let slice_count = steps * repeats;
        let conditions = StartConditions {
            phase: (slice as f64 + harness.random_fraction()) / slice_count as f64,
            ..StartConditions::default()
        };
        let running = node.start_contender(contender, conditions)?;
        harness.sleep(SAMPLE_WINDOW)?;

        times.push(node.time_step()?);

        node.online.set_cores(0.0)?;
        running.finish()?;
    }
    Ok(times)
}

/// Times one step that comes just after a series of bursts.
fn measure_after_bursts(
    harness: &Harness,
    contender: Contender,
    burst_length: Duration,
) -> Result<Vec<Reading>> {
    let mut node = TestNode::create(harness)?;
    let running = node.start_contender(contender, StartConditions::default())?;
    harness.sleep(REST + random_jitter(harness))?;

    let mut bursts_that_cut: u32 = 0;
    for _ in 0..BURSTS_BEFORE_STEP {
        let quota_before = node.quota_or_idle_budget()?;
        node.online.set_cores(1.0)?;
        harness.sleep(burst_length)?;
        node.online.set_cores(0.0)?;

        if node.quota_or_idle_budget()? + BURST_CUT_MILLIS < quota_before {
            bursts_that_cut += 1;
        }
        harness.sleep(PAUSE_PER_BURST * burst_length)?;
    }

    let time = node.time_step()?;
    running.finish()?;

    Ok(vec![
        reading_of(time),
        ("bursts that cut the quota", bursts_that_cut.into()),
    ])
}

fn random_jitter(harness: &Harness) -> Duration {
    MAX_JITTER.mul_f64(harness.random_fraction())
}

pub(super) fn reading_of(reaction_time: Duration) -> Reading {
    (REACTION_TIME, reaction_time.as_secs_f64() * 1e3)
}

fn record_p95(result: &mut SectionResult, contender: Contender) {
    let label = contender.label();
    let times = result.samples(CALM_SCENARIO, label, REACTION_TIME);

    if let Some(p95) = times.and_then(|times| quantile(times, 0.95)) {
        result.record(CALM_SCENARIO, label, &[("p95, ms", p95)]);
    }
}

/// Checks how many times sooner than the model of Koordinator a contender reacted.
fn check_speedup(result: &mut SectionResult, contender: Contender, scenario: &str, min: f64) {
    let label = contender.label();
    // The model has no memory of bursts, so its time on a calm node holds for every scenario.
    let model_time = result.median(CALM_SCENARIO, Contender::Koordinator.label(), REACTION_TIME);
    let own_time = result.median(scenario, label, REACTION_TIME);

    if let Some(model_time) = model_time
        && let Some(own_time) = own_time
    {
        let claim = format!("{label}, {scenario}: times sooner than the 1 s model");
        result.check_target(&claim, Some(model_time / own_time), Bound::AtLeast(min));
    }
}

/// A scratch node with best-effort spinners, and an online load that starts at no cores.
///
/// Quotas and budgets are in millicores.
struct TestNode<'a> {
    harness: &'a Harness<'a>,
    _spinners: RunningNeighbour,
    online: RunningLoad,
    /// The tree comes last, so that it is dropped after its loads.
    tree: Arc<Tree>,
}

impl<'a> TestNode<'a> {
    fn create(harness: &'a Harness) -> Result<Self> {
        let tree = Arc::new(Tree::create("bench")?);
        let online = tree.add_pod(Qos::Burstable)?.spawn(Load::cores(0.0))?;
        let spinners = Neighbour::Spinners.start(&tree, harness.cores)?;

        Ok(Self {
            harness,
            _spinners: spinners,
            online,
            tree,
        })
    }

    fn start_contender(
        &self,
        contender: Contender,
        conditions: StartConditions,
    ) -> Result<RunningContender<'a>> {
        RunningContender::start(self.harness, contender, &self.tree, conditions)
    }

    /// Returns the best-effort budget while there is no online load.
    fn idle_budget(&self) -> u64 {
        default_budget(self.harness.capacity_millis(), 0)
    }

    fn quota_or_idle_budget(&self) -> Result<u64> {
        Ok(self.tree.quota()?.unwrap_or(self.idle_budget()))
    }

    /// Raises the online load to a core, and returns how long the quota took to fall.
    fn time_step(&mut self) -> Result<Duration> {
        let quota_before = self.wait_for_quota("appear", |_quota| true)?;
        let budget_after = default_budget(self.harness.capacity_millis(), 1000) as f64;
        let needed_cut = quota_before - budget_after;
        let cut_quota = quota_before - CUT_SHARE * needed_cut;

        let stepped_at = self.online.set_cores(1.0)?;
        self.wait_for_quota("fall", |quota| quota <= cut_quota)?;
        Ok(monotonic_now().saturating_sub(stepped_at))
    }

    /// Polls until there is a quota that `is_wanted`, and returns it.
    ///
    /// `verb` completes "the quota did not ..." in the error after a timeout.
    fn wait_for_quota(&self, verb: &str, is_wanted: impl Fn(f64) -> bool) -> Result<f64> {
        let deadline = monotonic_now() + QUOTA_TIMEOUT;

        loop {
            let quota = self.tree.quota()?.map(|millis| millis as f64);
            if let Some(quota) = quota
                && is_wanted(quota)
            {
                return Ok(quota);
            }

            ensure!(
                monotonic_now() < deadline,
                "the quota did not {verb} in {QUOTA_TIMEOUT:?}, and is {quota:?}: \
                 is the machine quiet?"
            );
            self.harness.sleep(POLL_INTERVAL)?;
        }
    }
}
