//! Tests of the best-effort quota on a node of two cores, with the kernel's own band detector.
//!
//! Times are in milliseconds, and CPU amounts in millicores.

use plimsoll_common::{BandDetector, Crossing, RuntimeSample};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::world::{enforced, throttling};
use crate::{
    decide::{
        ContentionSample, CpuSignal, PodWaits, QuotaController, QuotaDecision,
        cpu::target::steady_quota,
    },
    model::{Amount, Millicores, Moment, PodUid, Share},
    policy::{Sourced, Throttling},
};

const REAL: Millicores = Millicores(2000);
/// The budget with no online use, at the threshold of 80%.
const FULL_BUDGET: u64 = 1600;
/// What best-effort pods use when they have no quota.
const UNLIMITED_USE: u64 = 1500;
const TICK_MS: u64 = 4;

/// A change of the quota.
#[derive(Debug)]
struct QuotaWrite {
    /// The time since the start of the run.
    at_ms: u64,
    quota: Option<u64>,
}

/// A controller over a kernel that reports the online runtime on every tick.
#[derive(Default)]
struct QuotaRig {
    controller: QuotaController,
    policy: Option<Sourced<Throttling>>,
    band_detector: BandDetector,
    decision: QuotaDecision,
    online: RuntimeSample,
    /// How many of an online pod's 1,000 waits in a second are long.
    long_waits: u64,
    readings_fail: bool,
    wakeups: usize,
    writes: Vec<QuotaWrite>,
}

impl QuotaRig {
    /// A node whose online demand has been constant for long enough that the quota is at rest.
    fn at_rest(rule: Throttling, demand: u64) -> Self {
        let mut rig = Self {
            policy: enforced(rule),
            ..Self::default()
        };
        rig.run(6000, |_| demand);

        rig.wakeups = 0;
        rig.writes.clear();
        rig
    }

    fn quota(&self) -> Option<u64> {
        self.decision.quota.limit().map(|limit| limit.0)
    }

    fn written_limits(&self) -> Vec<u64> {
        self.writes.iter().filter_map(|write| write.quota).collect()
    }

    /// Runs with the online demand that `demand_at` gives for each time. Returns the mean quota.
    fn run(&mut self, span_ms: u64, mut demand_at: impl FnMut(u64) -> u64) -> u64 {
        let mut quota_sum = 0;
        for ms in (0..span_ms).step_by(TICK_MS as usize) {
            let quota_before = self.quota();
            self.tick(demand_at(ms));

            if self.quota() != quota_before {
                self.writes.push(QuotaWrite {
                    at_ms: ms + TICK_MS,
                    quota: self.quota(),
                });
            }
            quota_sum += self.quota().unwrap_or(REAL.0) * TICK_MS;
        }
        quota_sum / span_ms
    }

    /// Passes one kernel tick, and runs the controller if anything would wake the agent.
    fn tick(&mut self, demand: u64) {
        self.online.at_ns += TICK_MS * 1_000_000;
        self.online.runtime_ns += TICK_MS * 1000 * demand;

        let crossing = self.band_detector.observe(&self.decision.band, self.online);
        let timer_is_due = self.decision.again_at.is_some_and(|at| at <= self.now());
        if self.is_whole_second() || crossing.is_some() || timer_is_due {
            let signal = self.signal(crossing);
            self.decision = self.controller.decide(&signal, REAL, self.policy.as_ref());
            self.wakeups += 1;
        }
    }

    fn signal(&self, crossing: Option<Crossing>) -> CpuSignal {
        let mut signal = CpuSignal {
            now: self.now(),
            ..CpuSignal::default()
        };
        if self.readings_fail {
            return signal;
        }

        signal.online = Some(self.online);
        signal.crossing = crossing;
        if self.is_whole_second() {
            let waits = PodWaits {
                count: 1000,
                long: self.long_waits,
                ..PodWaits::default()
            };
            signal.contention = Some(ContentionSample {
                often_long: [(PodUid("online".into()), waits)].into(),
                best_effort_use: Millicores(self.quota().unwrap_or(UNLIMITED_USE)),
            });
        }
        signal
    }

    fn now(&self) -> Moment {
        Moment::from_nanos(self.online.at_ns)
    }

    fn is_whole_second(&self) -> bool {
        self.online.at_ns.is_multiple_of(1_000_000_000)
    }
}

/// A demand of `height` for the first `on_ms` of each period, and of nothing for the rest.
fn square_wave(on_ms: u64, period_ms: u64, height: u64) -> impl Fn(u64) -> u64 + Copy {
    move |ms| if ms % period_ms < on_ms { height } else { 0 }
}

#[test]
fn the_budget_is_the_threshold_less_online_use_down_to_the_floor() {
    let budget = |real, online| {
        let quota = steady_quota(Millicores(real), Millicores(online), &throttling()).unwrap();
        Millicores::from_f64(quota.value)
    };

    assert_eq!(budget(2000, 57), Millicores(1543));
    assert_eq!(budget(2000, 1900), Millicores(100));
    assert_eq!(budget(64_000, 60_000), Millicores(3200));
}

#[test]
fn a_step_up_is_cut_whole_in_one_write_within_a_few_ticks() {
    let mut rig = QuotaRig::at_rest(throttling(), 300);

    rig.run(3000, |_| 1300);

    let [cut] = &rig.writes[..] else {
        panic!("not one write: {:?}", rig.writes);
    };
    assert_eq!(cut.quota, Some(300));
    assert!(cut.at_ms <= 4 * TICK_MS, "{cut:?}");
}

#[test]
fn raises_obey_the_recovery_limit_and_come_a_period_apart() {
    let mut rig = QuotaRig::at_rest(throttling(), 1000);

    rig.run(2000, |_| 0);

    let mut quotas = vec![FULL_BUDGET - 1000];
    quotas.extend(rig.written_limits());
    for &[old, new] in quotas.array_windows() {
        assert!(old < new && new <= old * 11 / 10, "{quotas:?}");
    }
    for [earlier, later] in rig.writes.array_windows() {
        assert!(later.at_ms - earlier.at_ms >= 100, "{:?}", rig.writes);
    }
    assert_eq!(rig.quota(), Some(FULL_BUDGET));
}

#[test]
fn a_quiet_node_is_read_once_a_second_and_jitter_is_not_written() {
    let rule = Throttling {
        jitter: Share(0.03),
        ..throttling()
    };
    let mut rig = QuotaRig::at_rest(rule, 500);
    let mut random = SmallRng::seed_from_u64(3);

    rig.run(60_000, |_| random.random_range(300..=700));

    assert_eq!(rig.wakeups, 60);
    assert!(rig.writes.is_empty(), "{:?}", rig.writes);
}

#[test]
fn bursts_neither_starve_best_effort_work_nor_swing_the_quota() {
    for (on_ms, period_ms, height) in [
        (48, 200, 1000),
        (32, 500, 2000),
        (100, 200, 1000),
        (200, 700, 1000),
    ] {
        let case = format!("{on_ms} ms in {period_ms}");
        let bursts = square_wave(on_ms, period_ms, height);
        let mut rig = QuotaRig::at_rest(throttling(), 0);
        rig.run(14_000, bursts);
        rig.writes.clear();

        let mean = rig.run(560_000, bursts);

        let ideal = FULL_BUDGET - height * on_ms / period_ms;
        assert!(
            mean.abs_diff(ideal) < ideal / 30,
            "{case}: {mean} for {ideal}"
        );

        // The slack wears off now and then, which costs one cut.
        let quotas = rig.written_limits();
        let deep_cuts = quotas
            .array_windows()
            .filter(|[old, new]| *new < old * 9 / 10)
            .count();
        assert!(deep_cuts <= 9, "{case}: {deep_cuts} swings");
    }
}

#[test]
fn after_bursts_a_step_is_cut_soon_after_it_has_outlasted_one() {
    for (on_ms, period_ms, baseline) in [(48, 200, 0), (48, 200, 300), (100, 400, 0), (200, 700, 0)]
    {
        let bursts = square_wave(on_ms, period_ms, 1000);
        let mut rig = QuotaRig::at_rest(throttling(), baseline);
        rig.run(10 * period_ms, |ms| baseline + bursts(ms));
        rig.writes.clear();

        rig.run(1000, |_| baseline + 1000);

        let deep_enough = Some(FULL_BUDGET - baseline - 900);
        let deadline_ms = on_ms + on_ms / 8 + 2 * TICK_MS;
        let cut = rig.writes.iter().find(|write| write.quota <= deep_enough);
        assert!(
            cut.is_some_and(|cut| cut.at_ms <= deadline_ms),
            "{on_ms} in {period_ms}: {:?}",
            rig.writes
        );
    }
}

#[test]
fn the_least_quota_grows_again_even_with_jitter_above_recovery() {
    let rule = Throttling {
        floor: Some(Millicores(1)),
        jitter: Share(0.2),
        recovery: Share(0.05),
        ..throttling()
    };
    let mut rig = QuotaRig::at_rest(rule, 2000);
    assert_eq!(rig.quota(), Some(10));

    rig.run(20_000, |_| 0);

    assert!(rig.quota() > Some(1300), "{:?}", rig.quota());
}

#[test]
fn a_missing_reading_never_raises_the_quota() {
    let mut rig = QuotaRig::at_rest(throttling(), 1000);

    rig.readings_fail = true;
    rig.run(30_000, |_| 0);

    assert_eq!(rig.quota(), Some(FULL_BUDGET - 1000));
}

#[test]
fn the_latency_guard_tightens_while_online_pods_wait_and_then_lets_go() {
    for (threshold, relaxed_quota) in [(Some(Share(0.8)), Some(1100)), (None, None)] {
        let rule = Throttling {
            threshold,
            ..throttling()
        };
        let mut rig = QuotaRig::at_rest(rule, 500);
        assert_eq!(rig.quota(), relaxed_quota);

        rig.long_waits = 20;
        rig.run(4000, |_| 500);

        let explanation = rig.controller.derivation().unwrap().to_string();
        assert!(rig.quota() < Some(400), "{explanation}");
        assert!(
            explanation.contains("by the latency guard"),
            "{explanation}"
        );

        rig.long_waits = 0;
        rig.run(30_000, |_| 500);

        assert_eq!(rig.quota(), relaxed_quota);
    }
}
