use plimsoll_common::{Reading, Watch};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::{model::Share, policy::Throttling};

const REAL: Millicores = Millicores(2000);
const TICK_MS: u64 = 4;

/// The fast loop over a kernel that reports on every tick.
struct Loop {
    throttle: Throttle,
    policy: Option<Sourced<Throttling>>,
    watch: Watch,
    decision: QuotaDecision,
    online: Reading,
    delay: Duration,
    blind: bool,
    wakeups: usize,
    /// Each new quota, and when in milliseconds.
    writes: Vec<(u64, Option<u64>)>,
}

impl Loop {
    fn new(rule: Throttling) -> Self {
        let (throttle, watch, decision, online) = Default::default();
        let (policy, delay) = (enforced(rule), Duration::ZERO);
        Self {
            throttle,
            policy,
            watch,
            decision,
            online,
            delay,
            blind: false,
            wakeups: 0,
            writes: Vec::new(),
        }
    }

    fn settled(rule: Throttling, millis: u64) -> Self {
        let mut settled = Self::new(rule);
        settled.run(6000, |_| millis);
        (settled.wakeups, settled.writes) = (0, Vec::new());
        settled
    }

    fn quota(&self) -> Option<u64> {
        self.decision.quota.limit().map(|limit| limit.0)
    }

    /// Returns the mean quota.
    fn run(&mut self, span_ms: u64, mut demand: impl FnMut(u64) -> u64) -> u64 {
        let mut sum = 0;
        for ms in (0..span_ms).step_by(TICK_MS as usize) {
            self.online.at_ns += TICK_MS * 1_000_000;
            self.online.runtime_ns += TICK_MS * 1000 * demand(ms);
            let now = Moment::from_nanos(self.online.at_ns);
            let crossing = self.watch.observe(&self.decision.band, self.online);
            let ticking = self.online.at_ns.is_multiple_of(1_000_000_000);
            if ticking || crossing.is_some() || self.decision.again_at.is_some_and(|at| at <= now) {
                let before = self.quota();
                let contention =
                    ticking.then_some((self.delay, Millicores(before.unwrap_or(1500))));
                let seen = CpuSignal {
                    now,
                    online: Some(self.online),
                    crossing,
                    contention,
                    ..CpuSignal::default()
                };
                let signal = if self.blind {
                    CpuSignal {
                        now,
                        ..CpuSignal::default()
                    }
                } else {
                    seen
                };
                self.decision = self.throttle.step(&signal, REAL, self.policy.as_ref());
                self.wakeups += 1;
                self.writes
                    .extend((self.quota() != before).then_some((ms + TICK_MS, self.quota())));
            }
            sum += self.quota().unwrap_or(REAL.0) * TICK_MS;
        }
        sum / span_ms
    }
}

#[test]
fn the_budget_is_the_threshold_less_online_use_down_to_the_floor() {
    let rule = throttling();
    let of = |real, online| {
        settled_quota(Millicores(real), Millicores(online), &rule).map(|quota| quota.0)
    };
    assert_eq!(
        [of(2000, 57), of(2000, 1900), of(64_000, 60_000)],
        [Some(1543), Some(100), Some(3200)]
    );
}

#[test]
fn a_step_up_is_cut_whole_in_one_write_within_a_few_ticks() {
    let mut node = Loop::settled(throttling(), 300);
    node.run(3000, |_| 1300);
    assert!(
        matches!(node.writes[..], [(..=16, Some(300))]),
        "{:?}",
        node.writes
    );
}

#[test]
fn raises_obey_the_recovery_limit_and_come_a_period_apart() {
    let mut node = Loop::settled(throttling(), 1000);
    node.run(2000, |_| 0);
    let quotas: Vec<_> = [600]
        .into_iter()
        .chain(node.writes.iter().filter_map(|write| write.1))
        .collect();
    assert!(
        quotas
            .windows(2)
            .all(|pair| pair[0] < pair[1] && pair[1] <= pair[0] * 11 / 10),
        "{quotas:?}"
    );
    assert!(
        node.writes
            .windows(2)
            .all(|pair| pair[1].0 - pair[0].0 >= 100)
    );
    assert_eq!(node.quota(), Some(1600));
}

#[test]
fn a_quiet_node_is_looked_at_once_a_second_and_jitter_is_not_written() {
    let mut random = SmallRng::seed_from_u64(3);
    let mut node = Loop::settled(
        Throttling {
            jitter: Share(0.03),
            ..throttling()
        },
        500,
    );
    node.run(60_000, |_| random.random_range(300..=700));
    assert_eq!((node.wakeups, node.writes.len()), (60, 0));
}

#[test]
fn bursts_neither_starve_best_effort_work_nor_swing_the_quota() {
    for (on, period, height) in [
        (48, 200, 1000),
        (32, 500, 2000),
        (100, 200, 1000),
        (200, 700, 1000),
    ] {
        let mut node = Loop::settled(throttling(), 0);
        let bursts = |ms| if ms % period < on { height } else { 0 };
        node.run(14_000, bursts);
        node.writes.clear();
        let (mean, ideal) = (node.run(560_000, bursts), 1600 - height * on / period);
        assert!(
            mean.abs_diff(ideal) < ideal / 30,
            "{on} ms in {period}: {mean} for {ideal}"
        );
        // The slack wears off now and then, which costs one cut.
        let quotas: Vec<_> = node.writes.iter().filter_map(|write| write.1).collect();
        let swings = quotas
            .windows(2)
            .filter(|pair| pair[1] < pair[0] * 9 / 10)
            .count();
        assert!(swings <= 9, "{on} ms in {period}: {swings} swings");
    }
}

#[test]
fn after_bursts_a_step_is_cut_soon_after_it_has_outlasted_one() {
    for (on, period, calm) in [(48, 200, 0), (48, 200, 300), (100, 400, 0), (200, 700, 0)] {
        let mut node = Loop::settled(throttling(), calm);
        node.run(10 * period, |ms| {
            calm + if ms % period < on { 1000 } else { 0 }
        });
        node.writes.clear();
        node.run(1000, |_| calm + 1000);
        let cut = node.writes.iter().find(|write| write.1 <= Some(700 - calm));
        assert!(
            cut.is_some_and(|cut| cut.0 <= on + on / 8 + 8),
            "{on} in {period}: {:?}",
            node.writes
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
    let mut node = Loop::settled(rule, 2000);
    assert_eq!(node.quota(), Some(10));
    node.run(20_000, |_| 0);
    assert!(node.quota() > Some(1300), "{:?}", node.quota());
}

#[test]
fn a_missing_reading_never_raises_the_quota() {
    let mut node = Loop::settled(throttling(), 1000);
    node.blind = true;
    node.run(30_000, |_| 0);
    assert_eq!(node.quota(), Some(600));
}

#[test]
fn the_guard_tightens_while_online_pods_wait_and_then_lets_go() {
    for (threshold, relaxed) in [(Some(Share(0.8)), Some(1100)), (None, None)] {
        let mut node = Loop::settled(
            Throttling {
                threshold,
                ..throttling()
            },
            500,
        );
        assert_eq!(node.quota(), relaxed);
        node.delay = Duration::from_millis(3);
        node.run(8000, |_| 500);
        let reason = node.throttle.figure.as_ref().unwrap().to_string();
        assert!(
            reason.starts_with("100m, ") && reason.contains("by the latency guard"),
            "{reason}"
        );
        node.delay = Duration::ZERO;
        node.run(30_000, |_| 500);
        assert_eq!(node.quota(), relaxed);
    }
}

#[test]
fn the_guard_lets_go_of_a_wait_that_it_cannot_shorten_and_of_no_other() {
    // A wait of 3 ms has other causes, and best-effort pods add this much for each core.
    for (micros_a_core, squeezed) in [(0, false), (9000, true)] {
        let mut node = Loop::settled(throttling(), 500);
        let quotas = (0..280).map(|_| {
            node.delay = Duration::from_micros(3000 + micros_a_core * node.quota().unwrap() / 1000);
            node.run(1000, |_| 500)
        });
        let mean = quotas.sum::<u64>() / 280;
        assert!(
            if squeezed { mean < 150 } else { mean > 1000 },
            "{micros_a_core}: {mean}"
        );
    }
}
