//! Tests of the Governor on unusual machines: with steal, tickless CPUs, added CPUs, a quota that
//! does not work, or protected memory. CPU amounts are in millicores.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{
    harness::Harness,
    pressure::with_cpu_rule,
    world::{GIB, enforced, pod, resources, throttling},
};
use crate::{
    decide::{
        CpuQuery, CpuReading, GovernorStatus, KernelEvents, MachineProfile, MemoryByPod,
        MemorySample, NodeQuery, NodeReading, PageCacheSample, PodCpuTimes, PodUsage,
        PodUsageQuery, QuotaFailure, Runtimes, Sensors,
        input::{CpuTimes, HostReading},
    },
    model::{Bytes, Millicores, Moment, PerResource, Pod, Ratio, Share, Taint},
    policy::{Amplification, Batch, EvictionScope, NodePolicy, Throttling},
};

/// The machine has twelve CPUs, of which ten are allocatable.
const CAPACITY: u64 = 12_000;
/// The best-effort budget with no online use.
const FULL_BUDGET: u64 = 8000;

/// A model of a machine's CPUs, and the readings that they give.
#[derive(Default)]
struct HostModel {
    /// The time that online pods spend on a CPU, or would if it were not stolen.
    online_demand: u64,
    best_effort_demand: u64,
    /// The percentage of the pods' time which the hypervisor takes.
    steal_percent: u64,
    /// The pods' runtime includes stolen time, as without `CONFIG_PARAVIRT_TIME_ACCOUNTING`.
    runtime_includes_steal: bool,
    ignores_quota: bool,
    sched_ext: bool,
    memory_is_protected: bool,
    online_cpus: Option<u32>,
    /// The milliseconds that tickless CPUs report in each second, as a pattern that repeats.
    late_reports: VecDeque<u64>,
    totals: HostTotals,
}

/// The machine's cumulative CPU times.
#[derive(Default)]
struct HostTotals {
    at: Moment,
    online: Duration,
    /// The part of `online` that was reported late.
    late: Duration,
    best_effort: Duration,
    node: CpuTimes,
}

impl HostModel {
    /// Runs the pods for the second that ends at `now`, under this best-effort quota.
    fn pass_a_second(&mut self, now: Moment, quota: Option<Millicores>) {
        let unstolen_percent = 100 - self.steal_percent;
        let counted_percent = if self.runtime_includes_steal {
            100
        } else {
            unstolen_percent
        };

        // A quota limits only the time that the kernel counts as runtime.
        let mut best_effort = self.best_effort_demand.min(CAPACITY - self.online_demand);
        if let Some(quota) = quota
            && !self.ignores_quota
        {
            best_effort = best_effort.min(quota.0 * 100 / counted_percent);
        }
        let all_pods = self.online_demand + best_effort;
        let late = self.next_late_report();

        let part = |millis: u64, percent: u64| Duration::from_millis(millis * percent / 100);
        let totals = &mut self.totals;
        totals.at = now;
        totals.online += part(self.online_demand, counted_percent) + late;
        totals.late += late;
        totals.best_effort += part(best_effort, counted_percent);
        totals.node.busy += part(all_pods, unstolen_percent) + late;
        totals.node.steal += part(all_pods, self.steal_percent);
    }

    fn next_late_report(&mut self) -> Duration {
        let Some(millis) = self.late_reports.pop_front() else {
            return Duration::ZERO;
        };
        self.late_reports.push_back(millis);
        Duration::from_millis(millis)
    }
}

impl Sensors for HostModel {
    fn cpu(&mut self, _query: CpuQuery) -> CpuReading {
        let runtimes = Runtimes {
            at: self.totals.at,
            online: self.totals.online,
            best_effort: self.totals.best_effort,
        };
        CpuReading {
            events: KernelEvents {
                runtimes: Some(runtimes),
                late_online: self.totals.late,
                ..KernelEvents::default()
            },
            host: Some(HostReading {
                cpu_times: Some(self.totals.node),
                online_cpus: self.online_cpus,
                sched_ext: self.sched_ext,
            }),
            online_waits: None,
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

/// A Governor on a [`HostModel`].
struct HostRig {
    harness: Harness,
    host: HostModel,
}

impl HostRig {
    /// The node has a budget of 80%, a dynamic CPU ratio, batch resources and the CPU pressure
    /// rule.
    fn new(host: HostModel) -> Self {
        let policy = NodePolicy {
            throttling: enforced(Throttling {
                delay_target: None,
                ..throttling()
            }),
            batch: enforced(Batch {
                share: PerResource {
                    cpu: Some(Share(0.5)),
                    memory: None,
                },
            }),
            amplification: enforced(Amplification {
                static_ratio: PerResource {
                    cpu: Ratio(3.0),
                    memory: Ratio(2.0),
                },
                target_load: PerResource {
                    cpu: Some(Share(0.7)),
                    memory: None,
                },
                ..Amplification::default()
            }),
            ..with_cpu_rule(EvictionScope::All).policy
        };

        let mut harness = Harness::live(policy);
        harness.add_pod(pod("online", resources(10_000, 1)));
        Self { harness, host }
    }

    /// Runs one turn a second, and returns the status at the end.
    fn run(&mut self, seconds: u64) -> GovernorStatus {
        for _ in 0..seconds {
            self.harness.pass_a_second();
            let quota = self.harness.governor.status().best_effort_quota_millis;
            self.host.pass_a_second(self.harness.clock.now, quota);
            self.harness.run_turn(&mut self.host);
        }
        self.harness.governor.status()
    }
}

fn quota(status: &GovernorStatus) -> u64 {
    status.best_effort_quota_millis.unwrap().0
}

fn has_cpu_pressure(status: &GovernorStatus) -> bool {
    status.taints.contains(&Taint::CpuPressure)
}

fn allocatable_gib(status: &GovernorStatus) -> u64 {
    let Bytes(memory) = status.published.unwrap().allocatable.memory;
    memory / GIB
}

#[test]
fn steal_raises_neither_the_quota_nor_the_ratio_nor_the_batch_offer_and_is_not_counted_twice() {
    for runtime_includes_steal in [false, true] {
        let mut rig = HostRig::new(HostModel {
            online_demand: 6000,
            runtime_includes_steal,
            ..HostModel::default()
        });
        let before = rig.run(600);

        rig.host.steal_percent = 60;

        for _ in 0..600 {
            let status = rig.run(1);
            assert_eq!(quota(&status), quota(&before));
            assert_eq!(status.published, before.published);
            assert_eq!(status.batch, before.batch);
            assert!(!has_cpu_pressure(&status));
        }
        assert_eq!(rig.run(1).steal_millis, Some(Millicores(3600)));
    }
}

#[test]
fn a_node_that_steal_has_filled_is_under_cpu_pressure() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 9500,
        steal_percent: 60,
        ..HostModel::default()
    });

    let status = rig.run(90);

    assert!(has_cpu_pressure(&status), "{status:?}");
    let explanation = status.reasons.quota.unwrap();
    assert!(
        explanation.contains("3800m online − 5700m stolen"),
        "{explanation}"
    );
}

#[test]
fn the_steal_that_best_effort_pods_draw_is_no_pressure_and_comes_out_of_their_budget() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 3000,
        best_effort_demand: 9000,
        steal_percent: 40,
        ..HostModel::default()
    });
    rig.run(120);

    for _ in 0..120 {
        let status = rig.run(1);

        assert!(!has_cpu_pressure(&status));
        assert_eq!(status.quota_failure, None);
        // Five cores of the budget are left, and 40% of those is stolen.
        let quota = quota(&status);
        assert!((2700..=3300).contains(&quota), "{quota}");
    }
}

#[test]
fn a_little_steal_moves_no_quota() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 2000,
        steal_percent: 10,
        ..HostModel::default()
    });

    let status = rig.run(30);

    assert_eq!(quota(&status), FULL_BUDGET - 1800);
}

#[test]
fn cpus_that_report_once_a_second_leave_the_quota_steady() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 1000,
        late_reports: [4000, 4000, 0, 4000, 4000, 8000, 4000].into(),
        ..HostModel::default()
    });
    rig.run(60);

    for _ in 0..60 {
        assert_eq!(quota(&rig.run(1)), FULL_BUDGET - 1000 - 4000);
    }
}

#[test]
fn demand_on_cpus_that_were_added_later_counts() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 6000,
        online_cpus: Some(12),
        ..HostModel::default()
    });
    rig.harness.open_cgroups(MachineProfile {
        cpus: Some(2),
        ..MachineProfile::default()
    });

    let status = rig.run(10);

    assert_eq!(quota(&status), FULL_BUDGET - 6000);
}

#[test]
fn best_effort_cpu_is_load_while_the_quota_does_not_work() {
    for failure in [QuotaFailure::SchedExt, QuotaFailure::Overrun] {
        let mut rig = HostRig::new(HostModel {
            online_demand: 4000,
            best_effort_demand: 8000,
            ..HostModel::default()
        });
        let healthy = rig.run(120);
        assert!(healthy.best_effort_is_held_back);
        assert!(!has_cpu_pressure(&healthy));

        rig.host.ignores_quota = true;
        rig.host.sched_ext = failure == QuotaFailure::SchedExt;
        let failing = rig.run(120);
        assert_eq!(failing.quota_failure, Some(failure));
        assert!(!failing.best_effort_is_held_back);
        assert!(has_cpu_pressure(&failing));
        let reports = rig
            .harness
            .count_events("so best-effort CPU counts as load");
        assert_eq!(reports, 1);

        rig.host.ignores_quota = false;
        rig.host.sched_ext = false;
        let recovered = rig.run(120);
        assert!(recovered.best_effort_is_held_back);
        assert!(!has_cpu_pressure(&recovered));
    }
}

#[test]
fn a_debt_that_the_floor_cannot_repay_is_no_failure_of_the_quota() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 1000,
        best_effort_demand: 9000,
        ..HostModel::default()
    });
    rig.run(30);

    // Best-effort pods run up a debt, and their budget then falls to the floor.
    rig.host.ignores_quota = true;
    rig.run(5);
    rig.host.online_demand = 7900;
    rig.run(1);
    rig.host.ignores_quota = false;
    let status = rig.run(120);

    assert_eq!(quota(&status), 500);
    assert_eq!(status.quota_failure, None);
}

#[test]
fn memory_protection_holds_the_memory_ratio_at_one_above_the_restart_floor() {
    let mut rig = HostRig::new(HostModel {
        online_demand: 2000,
        ..HostModel::default()
    });
    let before = rig.run(600);
    assert_eq!(allocatable_gib(&before), 80);

    // The size cannot fall below the 60 GiB that the pods now request.
    let original_pods = rig.harness.view.pods.clone();
    rig.harness.add_pod(pod("large", resources(0, 59)));
    rig.host.memory_is_protected = true;
    assert_eq!(allocatable_gib(&rig.run(120)), 60);

    rig.harness.view.pods = original_pods;
    let protected = rig.run(300);
    assert_eq!(allocatable_gib(&protected), 40);
    assert_eq!(
        protected.amplification.unwrap().ratio.cpu,
        before.amplification.unwrap().ratio.cpu
    );
    let explanation = protected.reasons.size.join("\n");
    assert!(explanation.contains("memory protection"), "{explanation}");

    rig.host.memory_is_protected = false;
    assert_eq!(allocatable_gib(&rig.run(600)), 80);
}
