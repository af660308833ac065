//! The fast loop on many CPUs, over a model of the kernel's ticks and its quota's bucket.

use plimsoll_common::{Reading, Runtimes, Watch};

use super::*;
use crate::{model::Amount, policy::Throttling};

const MS: u64 = 1_000_000;
/// From one CPU's report to the next one's, within a tick.
const STAGGER_NS: u64 = 200;

struct Kernel {
    throttle: Throttle,
    policy: Option<Sourced<Throttling>>,
    cpus: u64,
    tick_ns: u64,
    now_ns: u64,
    online_ns: u64,
    best_effort_ns: u64,
    /// What is left of this period's quota. Best-effort pods take all that they can.
    bucket_ns: u64,
    watch: Watch,
    decision: QuotaDecision,
    wakeups: usize,
    /// Each new quota, and when in milliseconds.
    writes: Vec<(u64, Millicores)>,
}

impl Kernel {
    fn new(cpus: u32, hertz: u32, floor: Option<Millicores>, throttles_in_kernel: bool) -> Self {
        let tick = Duration::from_secs(1) / hertz;
        let machine = Machine {
            cpus: Some(cpus),
            tick,
            throttles_in_kernel,
            idles_root: true,
        };
        Self {
            throttle: Throttle::new(machine, None),
            policy: enforced(Throttling {
                floor,
                delay_target: None,
                ..throttling()
            }),
            cpus: cpus.into(),
            tick_ns: tick.as_nanos() as u64,
            now_ns: 0,
            online_ns: 0,
            best_effort_ns: 0,
            bucket_ns: 0,
            watch: Watch::default(),
            decision: QuotaDecision::default(),
            wakeups: 0,
            writes: Vec::new(),
        }
    }

    fn real(&self) -> Millicores {
        Millicores(1000 * self.cpus)
    }

    fn budget(&self, busy: u64) -> f64 {
        let rule = &self.policy.as_ref().unwrap().rule;
        settled_quota(self.real(), Millicores(1000 * busy), rule)
            .unwrap()
            .as_f64()
    }

    fn quota(&self) -> Millicores {
        self.decision.quota.limit().unwrap_or(self.real())
    }

    /// `busy` says how many CPUs online pods keep busy. Returns best-effort use over the budget.
    fn run(&mut self, span_ms: u64, busy: impl Fn(u64) -> u64) -> f64 {
        let (start, used_before, mut allowed) = (self.now_ns, self.best_effort_ns, 0.0);
        (self.wakeups, self.writes) = (0, Vec::new());
        while self.now_ns < start + span_ms * MS {
            let ms = (self.now_ns - start) / MS;
            let busy = busy(ms);
            self.now_ns += self.tick_ns;
            allowed += self.budget(busy) / 1000.0 * self.tick_ns as f64;
            let taken = self.bucket_ns.min((self.cpus - busy) * self.tick_ns);
            (self.bucket_ns, self.best_effort_ns) =
                (self.bucket_ns - taken, self.best_effort_ns + taken);
            let mut crossing = None;
            for cpu in 0..self.cpus.min(busy + 1) {
                self.online_ns += if cpu < busy { self.tick_ns } else { 0 };
                let at_ns = self.now_ns + cpu * STAGGER_NS;
                let reading = Reading {
                    at_ns,
                    runtime_ns: self.online_ns,
                };
                if cpu * STAGGER_NS % Runtimes::look_interval_ns(self.cpus as u32).max(1)
                    < STAGGER_NS
                {
                    crossing = self
                        .watch
                        .observe(&self.decision.band, reading)
                        .or(crossing);
                }
            }
            let (before, now) = (self.quota(), Moment::from_nanos(self.now_ns + MS / 10));
            let due = self.decision.again_at.is_some_and(|at| at <= now);
            if due || crossing.is_some() || self.now_ns.is_multiple_of(1000 * MS) {
                let online = Some(Reading {
                    at_ns: now.as_nanos(),
                    runtime_ns: self.online_ns,
                });
                let signal = CpuSignal {
                    now,
                    online,
                    crossing,
                    ..CpuSignal::default()
                };
                self.throttle
                    .consumed(now, Some(Duration::from_nanos(self.best_effort_ns)));
                self.decision = self
                    .throttle
                    .step(&signal, self.real(), self.policy.as_ref());
                assert!(!self.throttle.is_overrun(), "this kernel applies the quota");
                self.wakeups += 1;
            }
            self.writes
                .extend((self.quota() != before).then_some((ms, self.quota())));
            if self.quota() != before || self.now_ns.is_multiple_of(100 * MS) {
                self.bucket_ns = self.quota().0 * MS / 10;
            }
        }
        (self.best_effort_ns - used_before) as f64 / allowed
    }
}

fn machines() -> impl Iterator<Item = (Kernel, String)> {
    let sizes = [2, 8, 64, 256].into_iter();
    let all = sizes.flat_map(|cpus| [100, 250, 1000].map(|hertz| (cpus, hertz)));
    all.map(|(cpus, hertz)| {
        (
            Kernel::new(cpus, hertz, None, false),
            format!("{cpus} CPUs at {hertz} Hz"),
        )
    })
}

#[test]
fn a_steady_load_is_left_alone_and_a_step_is_cut_soon_and_no_deeper_than_it_is() {
    for (mut kernel, name) in machines() {
        let (low, high) = (kernel.cpus / 4, kernel.cpus / 2);
        kernel.run(8000, |_| low);
        kernel.run(5000, |_| low);
        assert_eq!((kernel.wakeups, kernel.writes.len()), (5, 0), "{name}");

        kernel.run(8000, |_| high);
        let (from, to, writes) = (kernel.budget(low), kernel.budget(high), &kernel.writes);
        let cut_by = |quota: Millicores| (from - quota.as_f64()) / (from - to);
        let soon = writes.iter().find(|(_, quota)| cut_by(*quota) >= 0.8);
        assert!(soon.is_some_and(|(ms, _)| *ms <= 100), "{name}: {writes:?}");
        assert!(
            writes.iter().all(|(_, quota)| cut_by(*quota) <= 1.4),
            "{name}: {writes:?}"
        );
        assert!(
            (cut_by(kernel.quota()) - 1.0).abs() < 0.05,
            "{name}: {writes:?}"
        );
    }
}

#[test]
fn real_use_stays_within_the_budget_however_often_the_quota_is_written() {
    for (mut kernel, name) in machines() {
        let cpus = kernel.cpus;
        kernel.run(5000, |_| 0);
        let waves: [&dyn Fn(u64) -> u64; 2] =
            [&|ms| if ms % 2600 < 1300 { cpus / 2 } else { 0 }, &|ms| {
                (cpus / 4) + (ms % 8000).abs_diff(4000) * cpus / 10_000
            }];
        for wave in waves {
            let share = kernel.run(16_000, wave);
            assert!(
                (0.8..1.05).contains(&share),
                "{name}: {share} in {}",
                kernel.writes.len()
            );
        }
    }
}

#[test]
fn what_the_jitter_limit_lets_pass_is_never_paid_back() {
    let mut kernel = Kernel::new(256, 100, None, false);
    kernel.run(8000, |_| 64);
    kernel.run(120_000, |_| 65);
    assert_eq!(kernel.writes, []);
}

#[test]
fn before_linux_6_18_the_floor_pays_back_every_cpus_overrun_within_200_ms() {
    for (throttles_in_kernel, least) in [(true, 1280), (false, 50)] {
        let mut kernel = Kernel::new(64, 250, Some(Millicores(50)), throttles_in_kernel);
        kernel.run(2000, |_| 64);
        assert_eq!(kernel.quota(), Millicores(least));
    }
}
