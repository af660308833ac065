//! Tests of the best-effort quota on many CPUs, over a model of the kernel's ticks and of the
//! bucket from which it hands out a quota.

use std::time::Duration;

use plimsoll_common::{BandDetector, Crossing, RuntimeSample, ShardedRuntime};

use super::world::{enforced, throttling};
use crate::{
    decide::{
        CpuSignal, MachineProfile, QuotaController, QuotaDecision, cpu::target::steady_quota,
    },
    model::{Amount, Millicores, Moment},
    policy::{Sourced, Throttling},
};

const NANOS_PER_MS: u64 = 1_000_000;
const SECOND_NS: u64 = 1000 * NANOS_PER_MS;
/// The period after which the kernel refills the bucket.
const QUOTA_PERIOD_NS: u64 = 100 * NANOS_PER_MS;
/// The time from one CPU's report to the next one's, within a tick.
const STAGGER_NS: u64 = 200;
/// The time from a tick until the agent reads the totals.
const WAKE_UP_DELAY_NS: u64 = NANOS_PER_MS / 10;

/// A change of the quota.
#[derive(Debug)]
struct TimedQuota {
    /// The time since the start of the run.
    at_ms: u64,
    quota: Millicores,
}

/// A node on which online pods keep whole CPUs busy, and best-effort pods take all that they can.
#[derive(Default)]
struct BigNode {
    controller: QuotaController,
    policy: Option<Sourced<Throttling>>,
    cpus: u64,
    tick_ns: u64,
    now_ns: u64,
    online_runtime_ns: u64,
    best_effort_runtime_ns: u64,
    /// What is left of this period's quota.
    bucket_ns: u64,
    band_detector: BandDetector,
    decision: QuotaDecision,
    /// The wake-ups of the agent in the last run.
    wakeups: usize,
    /// The changes of the quota in the last run.
    writes: Vec<TimedQuota>,
}

impl BigNode {
    fn new(machine: MachineProfile, floor: Option<Millicores>) -> Self {
        Self {
            controller: QuotaController::new(machine, None),
            policy: enforced(Throttling {
                floor,
                delay_target: None,
                ..throttling()
            }),
            cpus: machine.cpus.unwrap().into(),
            tick_ns: machine.kernel_tick.as_nanos() as u64,
            ..Self::default()
        }
    }

    fn name(&self) -> String {
        format!("{} CPUs at {} Hz", self.cpus, SECOND_NS / self.tick_ns)
    }

    fn real(&self) -> Millicores {
        Millicores(1000 * self.cpus)
    }

    /// Returns the budget in millicores while online pods keep this many CPUs busy.
    fn budget(&self, busy_cpus: u64) -> f64 {
        let rule = &self.policy.as_ref().unwrap().rule;
        let quota = steady_quota(self.real(), Millicores(1000 * busy_cpus), rule).unwrap();
        Millicores::from_f64(quota.value).as_f64()
    }

    fn quota(&self) -> Millicores {
        self.decision.quota.limit().unwrap_or(self.real())
    }

    /// Runs with as many busy CPUs as `busy_cpus_at` gives for each millisecond. Returns what the
    /// best-effort pods used, as a share of their budget.
    fn run(&mut self, span_ms: u64, busy_cpus_at: impl Fn(u64) -> u64) -> f64 {
        let start_ns = self.now_ns;
        let runtime_before_ns = self.best_effort_runtime_ns;
        let mut allowed_ns = 0.0;
        self.wakeups = 0;
        self.writes.clear();

        while self.now_ns < start_ns + span_ms * NANOS_PER_MS {
            let at_ms = (self.now_ns - start_ns) / NANOS_PER_MS;
            let busy_cpus = busy_cpus_at(at_ms);
            allowed_ns += self.budget(busy_cpus) / 1000.0 * self.tick_ns as f64;

            let quota_before = self.quota();
            self.now_ns += self.tick_ns;
            self.run_best_effort_pods(self.cpus - busy_cpus);
            let crossing = self.report_online_runtime(busy_cpus);
            self.wake_agent_if_due(crossing);

            let quota = self.quota();
            let was_written = quota != quota_before;
            if was_written {
                self.writes.push(TimedQuota { at_ms, quota });
            }
            // A write refills the bucket, as the start of a period does.
            if was_written || self.now_ns.is_multiple_of(QUOTA_PERIOD_NS) {
                self.bucket_ns = quota.0 * QUOTA_PERIOD_NS / 1000;
            }
        }
        (self.best_effort_runtime_ns - runtime_before_ns) as f64 / allowed_ns
    }

    fn run_best_effort_pods(&mut self, free_cpus: u64) {
        let taken_ns = self.bucket_ns.min(free_cpus * self.tick_ns);
        self.bucket_ns -= taken_ns;
        self.best_effort_runtime_ns += taken_ns;
    }

    /// Has each busy CPU report its tick in turn, and then one idle CPU. As in the kernel, the band
    /// is checked only at intervals. Returns the last crossing.
    fn report_online_runtime(&mut self, busy_cpus: u64) -> Option<Crossing> {
        let check_interval_ns = ShardedRuntime::band_check_interval_ns(self.cpus as u32).max(1);
        let mut crossing = None;

        for cpu in 0..self.cpus.min(busy_cpus + 1) {
            if cpu < busy_cpus {
                self.online_runtime_ns += self.tick_ns;
            }

            let offset_ns = cpu * STAGGER_NS;
            if offset_ns % check_interval_ns < STAGGER_NS {
                let reading = RuntimeSample {
                    at_ns: self.now_ns + offset_ns,
                    runtime_ns: self.online_runtime_ns,
                };
                let latest = self.band_detector.observe(&self.decision.band, reading);
                crossing = latest.or(crossing);
            }
        }
        crossing
    }

    fn wake_agent_if_due(&mut self, crossing: Option<Crossing>) {
        let now = Moment::from_nanos(self.now_ns + WAKE_UP_DELAY_NS);
        let timer_is_due = self.decision.again_at.is_some_and(|at| at <= now);
        if !timer_is_due && crossing.is_none() && !self.now_ns.is_multiple_of(SECOND_NS) {
            return;
        }

        let signal = CpuSignal {
            now,
            online: Some(RuntimeSample {
                at_ns: now.as_nanos(),
                runtime_ns: self.online_runtime_ns,
            }),
            crossing,
            ..CpuSignal::default()
        };
        let real = self.real();
        let best_effort_runtime = Duration::from_nanos(self.best_effort_runtime_ns);

        self.controller
            .record_best_effort_runtime(now, Some(best_effort_runtime));
        self.decision = self.controller.decide(&signal, real, self.policy.as_ref());
        self.wakeups += 1;

        assert!(
            !self.controller.is_overrun(),
            "this kernel applies the quota"
        );
    }
}

fn machine(cpus: u32, hertz: u32) -> MachineProfile {
    MachineProfile {
        cpus: Some(cpus),
        kernel_tick: Duration::from_secs(1) / hertz,
        ..MachineProfile::default()
    }
}

fn nodes_of_each_size_and_tick_rate() -> Vec<BigNode> {
    let mut nodes = Vec::new();
    for cpus in [2, 8, 64, 256] {
        for hertz in [100, 250, 1000] {
            nodes.push(BigNode::new(machine(cpus, hertz), None));
        }
    }
    nodes
}

#[test]
fn a_steady_load_is_left_alone_and_a_step_is_cut_soon_and_no_deeper_than_it_is() {
    for mut node in nodes_of_each_size_and_tick_rate() {
        let name = node.name();
        let low = node.cpus / 4;
        let high = node.cpus / 2;
        node.run(8000, |_| low);

        node.run(5000, |_| low);

        assert_eq!(node.wakeups, 5, "{name}");
        assert!(node.writes.is_empty(), "{name}: {:?}", node.writes);

        node.run(8000, |_| high);

        // The depth of a cut is 1 if it is as large as the step.
        let step = node.budget(low) - node.budget(high);
        let depth = |quota: Millicores| (node.budget(low) - quota.as_f64()) / step;
        let writes = &node.writes;

        let main_cut = writes.iter().find(|write| depth(write.quota) >= 0.8);
        let is_prompt = main_cut.is_some_and(|cut| cut.at_ms <= 100);
        assert!(is_prompt, "{name}: {writes:?}");

        let is_never_too_deep = writes.iter().all(|write| depth(write.quota) <= 1.4);
        assert!(is_never_too_deep, "{name}: {writes:?}");

        let final_error = (depth(node.quota()) - 1.0).abs();
        assert!(final_error < 0.05, "{name}: {writes:?}");
    }
}

#[test]
fn real_use_stays_within_the_budget_however_often_the_quota_is_written() {
    for mut node in nodes_of_each_size_and_tick_rate() {
        let cpus = node.cpus;
        let square_wave = |ms: u64| if ms % 2600 < 1300 { cpus / 2 } else { 0 };
        let triangle_wave = |ms: u64| cpus / 4 + (ms % 8000).abs_diff(4000) * cpus / 10_000;
        let waves: [&dyn Fn(u64) -> u64; 2] = [&square_wave, &triangle_wave];
        node.run(5000, |_| 0);

        for wave in waves {
            let share_of_budget = node.run(16_000, wave);

            assert!(
                (0.8..1.05).contains(&share_of_budget),
                "{}: {share_of_budget} in {} writes",
                node.name(),
                node.writes.len()
            );
        }
    }
}

#[test]
fn what_the_jitter_limit_lets_pass_is_never_paid_back() {
    let mut node = BigNode::new(machine(256, 100), None);
    node.run(8000, |_| 64);

    node.run(120_000, |_| 65);

    assert!(node.writes.is_empty(), "{:?}", node.writes);
}

#[test]
fn before_linux_6_18_the_floor_pays_back_every_cpus_overrun_within_200_ms() {
    for (throttles_in_kernel, lowest_quota) in [(true, 1280), (false, 50)] {
        let profile = MachineProfile {
            throttles_in_kernel,
            ..machine(64, 250)
        };
        let mut node = BigNode::new(profile, Some(Millicores(50)));

        node.run(2000, |_| 64);

        assert_eq!(node.quota(), Millicores(lowest_quota));
    }
}
