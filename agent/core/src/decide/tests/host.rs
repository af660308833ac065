//! The Governor on machines whose kernel or hypervisor does not do the usual thing.

use std::collections::VecDeque;

use super::{harness::Harness, pressure::pressured, *};
use crate::{
    decide::input::{CpuTimes, HostReading},
    model::{Ratio, Share},
    policy::{Amplification, Batch, EvictionScope, Throttling},
};

const CPUS: u64 = 12;

/// A model of a node with 12 CPUs, 10 of them allocatable. Demands are in millicores.
struct Model {
    harness: Harness,
    /// The time that online pods spend on a CPU, or would if it were not stolen.
    online_demand: u64,
    best_effort_demand: u64,
    /// The percentage of that time which the hypervisor takes.
    steal_percent: u64,
    /// As on a kernel without `CONFIG_PARAVIRT_TIME_ACCOUNTING`.
    runtime_includes_steal: bool,
    ignores_quota: bool,
    sched_ext: bool,
    memory_is_protected: bool,
    online_cpus: Option<u32>,
    /// The milliseconds that tickless CPUs report in each second, round and round.
    late_reports: VecDeque<u64>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    online: Duration,
    late: Duration,
    best_effort: Duration,
    node: CpuTimes,
}

impl Model {
    /// The node has a budget of 80%, a dynamic CPU ratio, batch resources and a rule for CPU.
    fn new() -> Self {
        let mut policy = pressured(EvictionScope::All).policy;
        policy.throttling = enforced(Throttling {
            delay_target: None,
            ..throttling()
        });
        policy.batch = enforced(Batch {
            share: PerResource {
                cpu: Some(Share(0.5)),
                memory: None,
            },
        });
        policy.amplification = enforced(Amplification {
            static_ratio: PerResource {
                cpu: Ratio(3.0),
                memory: Ratio(2.0),
            },
            target_load: PerResource {
                cpu: Some(Share(0.7)),
                memory: None,
            },
        });
        let mut harness = Harness::live(policy);
        harness.add_pod(pod("online", resources(10_000, 1)));

        Self {
            harness,
            online_demand: 0,
            best_effort_demand: 0,
            steal_percent: 0,
            runtime_includes_steal: false,
            ignores_quota: false,
            sched_ext: false,
            memory_is_protected: false,
            online_cpus: None,
            late_reports: VecDeque::new(),
            totals: Totals::default(),
        }
    }

    fn run(&mut self, seconds: u64) -> GovernorStatus {
        for _ in 0..seconds {
            self.pass_a_second();

            let mut sensors = HostSensors {
                now: self.harness.clock.now,
                totals: &self.totals,
                online_cpus: self.online_cpus,
                sched_ext: self.sched_ext,
                memory_is_protected: self.memory_is_protected,
            };
            self.harness.run_turn(&mut sensors);
        }
        self.harness.governor.status()
    }

    fn pass_a_second(&mut self) {
        self.harness.pass_a_second();

        let left_percent = 100 - self.steal_percent;
        let counted_percent = if self.runtime_includes_steal {
            100
        } else {
            left_percent
        };
        let mut best_effort = self
            .best_effort_demand
            .min(1000 * CPUS - self.online_demand);
        if let Some(quota) = self.harness.governor.status().best_effort_quota_millis
            && !self.ignores_quota
        {
            best_effort = best_effort.min(quota.0 * 100 / counted_percent);
        }
        let late = self.late_reports.pop_front();
        self.late_reports.extend(late);
        let late = Duration::from_millis(late.unwrap_or(0));

        let part = |millis: u64, percent: u64| Duration::from_millis(millis * percent / 100);
        let all = self.online_demand + best_effort;
        self.totals.online += part(self.online_demand, counted_percent) + late;
        self.totals.late += late;
        self.totals.best_effort += part(best_effort, counted_percent);
        self.totals.node.busy += part(all, left_percent) + late;
        self.totals.node.steal += part(all, self.steal_percent);
    }
}

/// The readings of a [`Model`] in one turn.
struct HostSensors<'a> {
    now: Moment,
    totals: &'a Totals,
    online_cpus: Option<u32>,
    sched_ext: bool,
    memory_is_protected: bool,
}

impl Sensors for HostSensors<'_> {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        CpuReading {
            events: KernelEvents {
                runtimes: Some(Runtimes {
                    at: self.now,
                    online: self.totals.online,
                    best_effort: self.totals.best_effort,
                }),
                late_online: self.totals.late,
                ..KernelEvents::default()
            },
            host: Some(HostReading {
                cpu_times: Some(self.totals.node),
                online_cpus: self.online_cpus,
                sched_ext: self.sched_ext,
            }),
            online_delay: None,
        }
    }

    fn node_memory(&mut self) -> Option<MemorySample> {
        None
    }

    fn memory_by_pod(&mut self) -> Option<MemoryByPod> {
        None
    }

    fn page_cache(&mut self) -> Option<PageCacheSample> {
        None
    }

    fn node(&mut self, _query: NodeQuery) -> NodeReading {
        NodeReading {
            busy: Some(self.totals.node.busy + self.totals.node.steal),
            memory_is_protected: self.memory_is_protected,
            ..NodeReading::default()
        }
    }

    fn pod_usage(&mut self, _query: PodUsageQuery) -> Option<Vec<PodUsage>> {
        None
    }

    fn pod_cpu_times(&mut self, _pods: &[Arc<Pod>]) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        Vec::new()
    }
}

fn quota(status: &GovernorStatus) -> u64 {
    status.best_effort_quota_millis.unwrap().0
}

fn has_cpu_pressure(status: &GovernorStatus) -> bool {
    status.taints.contains(&Taint::CpuPressure)
}

#[test]
fn steal_raises_neither_the_quota_nor_the_ratio_nor_the_batch_offer_and_is_not_counted_twice() {
    for runtime_includes_steal in [false, true] {
        let mut model = Model {
            online_demand: 6000,
            runtime_includes_steal,
            ..Model::new()
        };
        let before = model.run(600);
        model.steal_percent = 60;
        for _ in 0..600 {
            let now = model.run(1);
            assert_eq!(quota(&now), quota(&before));
            assert_eq!((now.published, now.batch), (before.published, before.batch));
            assert!(!has_cpu_pressure(&now));
        }
        assert_eq!(model.run(1).steal_millis, Some(Millicores(3600)));
    }
}

#[test]
fn a_node_that_steal_has_filled_is_under_cpu_pressure() {
    let mut model = Model {
        online_demand: 9500,
        steal_percent: 60,
        ..Model::new()
    };
    let status = model.run(90);
    assert!(has_cpu_pressure(&status), "{status:?}");
    assert!(
        status
            .reasons
            .quota
            .unwrap()
            .contains("3800m online − 5700m stolen")
    );
}

#[test]
fn the_steal_that_best_effort_pods_draw_is_no_pressure_and_comes_out_of_their_budget() {
    let mut model = Model {
        online_demand: 3000,
        best_effort_demand: 9000,
        ..Model::new()
    };
    model.steal_percent = 40;
    model.run(120);
    for _ in 0..120 {
        let status = model.run(1);
        assert!(!has_cpu_pressure(&status) && status.quota_failure.is_none());
        // Five cores of the budget are left, and 40% of those is stolen.
        assert!(
            (2700..=3300).contains(&quota(&status)),
            "{}",
            quota(&status)
        );
    }
}

#[test]
fn a_little_steal_moves_no_quota() {
    let mut model = Model {
        online_demand: 2000,
        steal_percent: 10,
        ..Model::new()
    };
    assert_eq!(quota(&model.run(30)), 8000 - 1800);
}

#[test]
fn cpus_that_report_once_a_second_leave_the_quota_steady() {
    let late_reports = [4000, 4000, 0, 4000, 4000, 8000, 4000].into();
    let mut model = Model {
        online_demand: 1000,
        late_reports,
        ..Model::new()
    };
    model.run(60);
    for _ in 0..60 {
        assert_eq!(quota(&model.run(1)), 8000 - 1000 - 4000);
    }
}

#[test]
fn demand_on_cpus_that_were_added_later_counts() {
    let mut model = Model {
        online_demand: 6000,
        online_cpus: Some(12),
        ..Model::new()
    };
    model.harness.open_cgroups(Machine {
        cpus: Some(2),
        ..Machine::default()
    });
    assert_eq!(quota(&model.run(10)), 2000);
}

#[test]
fn best_effort_cpu_is_load_while_the_quota_does_not_work() {
    for (sched_ext, failure) in [
        (true, QuotaFailure::SchedExt),
        (false, QuotaFailure::Overrun),
    ] {
        let mut model = Model {
            online_demand: 4000,
            best_effort_demand: 8000,
            ..Model::new()
        };
        let healthy = model.run(120);
        assert!(healthy.best_effort_is_held_back && !has_cpu_pressure(&healthy));

        model.ignores_quota = true;
        model.sched_ext = sched_ext;
        let failing = model.run(120);
        assert_eq!(failing.quota_failure, Some(failure));
        assert!(!failing.best_effort_is_held_back && has_cpu_pressure(&failing));
        assert_eq!(
            model
                .harness
                .count_events("so best-effort CPU counts as load"),
            1
        );

        model.ignores_quota = false;
        model.sched_ext = false;
        let recovered = model.run(120);
        assert!(recovered.best_effort_is_held_back && !has_cpu_pressure(&recovered));
    }
}

#[test]
fn a_debt_that_the_floor_cannot_repay_is_no_failure_of_the_quota() {
    let mut model = Model {
        online_demand: 1000,
        best_effort_demand: 9000,
        ..Model::new()
    };
    model.run(30);
    model.ignores_quota = true;
    model.run(5);
    model.online_demand = 7900;
    model.run(1);
    model.ignores_quota = false;
    let status = model.run(120);
    assert_eq!((quota(&status), status.quota_failure), (500, None));
}

#[test]
fn memory_protection_holds_the_memory_ratio_at_one_above_the_restart_floor() {
    let memory = |status: &GovernorStatus| status.published.unwrap().allocatable.memory.0 / GIB;
    let mut model = Model {
        online_demand: 2000,
        ..Model::new()
    };
    let before = model.run(600);
    assert_eq!(memory(&before), 80);

    let small = model.harness.view.pods.clone();
    let large = pod("large", resources(0, 59));
    model.harness.view.pods = PodList::Watched([small.watched(), &[large.into()]].concat());
    model.memory_is_protected = true;
    assert_eq!(memory(&model.run(120)), 60);

    model.harness.view.pods = small;
    let status = model.run(300);
    assert_eq!(memory(&status), 40);
    assert_eq!(
        status.amplification.unwrap().ratio.cpu,
        before.amplification.unwrap().ratio.cpu
    );
    assert!(
        status
            .reasons
            .size
            .iter()
            .any(|line| line.contains("memory protection"))
    );

    model.memory_is_protected = false;
    assert_eq!(memory(&model.run(600)), 80);
}
