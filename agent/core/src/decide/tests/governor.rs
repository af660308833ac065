//! The Governor by its door alone: what it is told, and what comes out.

use super::*;
use crate::{
    decide::input::{News, Runtimes},
    model::{BatchPod, PodUid, Qos, Ratio, Share, names},
    policy::{
        Amplification, Batch, Defaulted, EvictionScope, MemoryPressure, VictimSelection, Watermarks,
    },
};

/// A node of ten cores whose one pod uses `cpu`, and whose API server does at once what it is told.
pub(super) struct Host {
    pub governor: Governor,
    pub clock: Clock,
    pub view: View,
    pub cpu: u64,
    online: Duration,
    contested: bool,
    /// With a wait for a CPU, best-effort pods use as much as that pod.
    delay: Option<Duration>,
    /// A pod that the watch has not shown yet takes this much more each second.
    unlisted_growth: u64,
    pub outputs: Vec<Output>,
}

impl Host {
    pub(crate) fn new(mode: Mode, policy: NodePolicy, state: State) -> Self {
        let Snapshot {
            now, wall, node, ..
        } = World::new(NodePolicy::default()).snapshot;
        let offline = Pod {
            volcano_best_effort: true,
            ..pod("a", resources(1000, 1))
        };
        let pods = PodList::Watched(vec![offline.into()]);
        let view = View {
            node,
            pods,
            rules: Rules {
                policy,
                ..Rules::default()
            },
            ..View::default()
        };
        let clock = Clock { now, wall };
        let governor = Governor::new(mode, clock, state, History::default());
        let (online, contested, delay, unlisted_growth, outputs) = Default::default();
        Self {
            governor,
            clock,
            view,
            cpu: 2000,
            online,
            contested,
            delay,
            unlisted_growth,
            outputs,
        }
    }

    pub(crate) fn live(policy: NodePolicy) -> Self {
        Self::new(Mode::Live, policy, State::default())
    }

    fn defaulted(&mut self) -> &mut Defaulted {
        let throttling = self.view.rules.policy.throttling.as_mut().unwrap();
        &mut throttling.rule.defaulted
    }

    /// Keeps what comes out in these seconds, in place of what did before.
    pub(crate) fn run(&mut self, seconds: u64) -> &mut Self {
        self.outputs.clear();
        for second in 0..seconds {
            let Clock { now, wall } = self.clock;
            self.clock = Clock {
                now: now + Duration::from_secs(1),
                wall: wall + Duration::from_secs(1),
            };
            self.online += Duration::from_millis(self.cpu);
            self.governor
                .handle(self.clock, Input::View(self.view.clone().into()));
            self.governor.handle(self.clock, Input::Wake);
            while let Some(output) = self.governor.poll() {
                self.answer(&output, second)
                    .into_iter()
                    .for_each(|it| self.governor.handle(self.clock, it));
                self.outputs.push(output);
            }
        }
        self
    }

    fn answer(&mut self, output: &Output, second: u64) -> Option<Input> {
        let (now, held) = (
            self.clock.now,
            Bytes(30 * GIB + second * self.unlisted_growth),
        );
        Some(match output {
            Output::Claim(wanted) => Input::Claimed {
                contested: *wanted && self.contested,
                leftover: None,
            },
            Output::Read(Want::Cpu { .. }) => {
                let best_effort = self.delay.map_or(Duration::ZERO, |_| self.online);
                let runtimes = Some(Runtimes {
                    at: now,
                    online: self.online,
                    best_effort,
                });
                Input::Cpu(
                    News {
                        runtimes,
                        ..News::default()
                    },
                    self.delay,
                )
            }
            Output::Read(Want::Memory) => {
                let (available, pods_limit) = (Bytes(47 * GIB) - held, Some(Bytes(41 * GIB)));
                let signal = MemorySample {
                    now,
                    available,
                    pods: held,
                    pods_limit,
                    ..Default::default()
                };
                Input::Memory(signal, Confinements::new())
            }
            Output::Read(Want::Held) => Input::Held(
                [(
                    PodUid("new".into()),
                    PodMemory {
                        held,
                        ..Default::default()
                    },
                )]
                .into(),
            ),
            Output::Read(Want::Pods { pods, .. }) => {
                let used = |pod: &Arc<Pod>| PodUsage {
                    cpu: Some(Millicores(self.cpu)),
                    ..PodUsage::unread(pod.clone())
                };
                Input::Pods(pods.iter().map(|each| used(&each.0)).collect())
            }
            Output::Throttle(quota, idle_root) => {
                Input::Enforced(quota.limit().is_some() || *idle_root == Some(true), None)
            }
            Output::Update(Some(it)) => {
                it.intent.apply_to(&mut self.view.node);
                return None;
            }
            _ => return None,
        })
    }

    fn count(&self, matches: impl Fn(&Output) -> bool) -> usize {
        self.outputs.iter().filter(|it| matches(it)).count()
    }

    fn throttles(&self) -> bool {
        self.count(|it| matches!(it, Output::Throttle(..))) > 0
    }

    pub(crate) fn orders(&self) -> usize {
        self.count(|it| matches!(it, Output::Evict(_)))
    }

    pub(crate) fn said(&self, part: &str) -> usize {
        self.count(|it| matches!(it, Output::Event(note, _) if note.to_string().contains(part)))
    }

    pub(crate) fn mark(&mut self, key: &str) -> &mut Self {
        self.view.node.annotations.insert(key.into(), "true".into());
        self
    }

    pub(crate) fn add(&mut self, pod: Pod) -> &mut Self {
        self.view.pods = PodList::Watched([self.view.pods.watched(), &[pod.into()]].concat());
        self
    }
}

pub(super) fn colocation() -> NodePolicy {
    let both = |share| PerResource::from_fn(|_| Share(share));
    let watermarks = enforced(Watermarks {
        high: both(0.8),
        low: both(0.3),
    });
    NodePolicy {
        throttling: enforced(throttling()),
        watermarks,
        ..NodePolicy::default()
    }
}

pub(super) fn other_agent() -> Pod {
    let mut pod = pod("other", Resources::default());
    pod.is_other_agent = true;
    pod
}

fn overloaded(mode: Mode, state: State) -> Host {
    Host {
        cpu: 9000,
        ..Host::new(mode, colocation(), state)
    }
}

#[test]
fn it_acts_only_while_nothing_else_governs_the_node() {
    assert!(Host::live(colocation()).run(2).throttles());
    assert!(
        !Host::new(Mode::DryRun, colocation(), State::default())
            .run(2)
            .throttles()
    );

    let mut shared = Host::live(colocation());
    assert!(!shared.add(other_agent()).run(9).throttles() && shared.said("also governs") == 1);

    let mut second = Host {
        contested: true,
        ..Host::live(colocation())
    };
    let writes = |it: &Output| matches!(it, Output::Update(Some(_)) | Output::Save(_));
    assert!(!second.run(9).throttles() && second.count(writes) == 0);
    second.contested = false;
    assert!(second.run(5).throttles() && second.count(writes) > 0);
}

#[test]
fn a_release_scrubs_the_cgroups_once_unless_they_are_another_agents() {
    for (pod, scrubs) in [(pod("b", Resources::default()), 1), (other_agent(), 0)] {
        let mut host = Host::live(colocation());
        host.add(pod).run(2).mark(names::RELEASED).run(9);
        assert_eq!(host.count(|it| matches!(it, Output::Scrub)), scrubs);
        assert!(!host.throttles() && host.count(|it| matches!(it, Output::KeepFiles(false))) == 1);
    }
}

#[test]
fn a_budget_that_nobody_asked_for_needs_an_idle_root() {
    for (is_default, idles_root, system_pod, limited) in [
        (true, true, false, true),
        (true, false, false, false),
        (true, true, true, false),
        (false, false, true, true),
    ] {
        let mut host = Host::live(colocation());
        host.defaulted().budget = is_default;
        let machine = Machine {
            idles_root,
            ..Machine::default()
        };
        host.governor
            .handle(host.clock, Input::Opened(machine, None));
        let best_effort = Pod {
            qos: Qos::BestEffort,
            ..pod("b", Resources::default())
        };
        host.add(Pod {
            critical: system_pod,
            ..best_effort
        })
        .run(3);
        let quotas = host.count(|it| matches!(it, Output::Throttle(Quota::Limited(_), _)));
        assert_eq!(
            (quotas > 0, host.said("set cpu.fixedBudget")),
            (limited, (!limited).into())
        );
    }
}

#[test]
fn the_default_budget_goes_while_the_root_fails_to_become_idle() {
    let mut host = Host::live(colocation());
    host.defaulted().budget = true;
    for idles in [true, false, true] {
        host.governor.handle(host.clock, Input::RootIdles(idles));
        // A quota goes step by step, within the recovery limit.
        host.run(30).run(1);
        let quotas = host.count(|it| matches!(it, Output::Throttle(Quota::Limited(_), _)));
        assert_eq!(quotas > 0, idles);
    }
}

#[test]
fn a_batch_pod_that_is_not_best_effort_is_reported_once() {
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    });
    let mut host = Host::live(NodePolicy {
        batch,
        ..colocation()
    });
    for (name, qos) in [("whole", Qos::BestEffort), ("half", Qos::Burstable)] {
        host.add(Pod {
            qos,
            batch: Some(Default::default()),
            ..pod(name, Resources::default())
        });
    }
    host.run(30);
    assert_eq!(host.said("half has batch resources but is Burstable"), 1);
    assert_eq!(host.said("whole has batch resources"), 0);
}

#[test]
fn an_idle_class_that_nobody_asked_for_is_on_pods_only_under_a_quota() {
    for (idle_class, when_calm) in [(true, false), (false, true)] {
        let mut host = Host::live(colocation());
        *host.defaulted() = Defaulted {
            budget: true,
            idle_class,
        };
        let machine = Machine {
            idles_root: false,
            ..Machine::default()
        };
        host.governor
            .handle(host.clock, Input::Opened(machine, None));
        for (delay, seconds, idle) in [(0, 10, when_calm), (9, 3, true), (0, 60, when_calm)] {
            host.delay = Some(Duration::from_millis(delay));
            host.run(seconds).run(1);
            let idles = host.count(|it| matches!(it, Output::Classify(_, class) if class.idle));
            assert_eq!(idles > 0, idle, "{idle_class}, at {delay} ms");
        }
    }
}

#[test]
fn a_best_effort_system_pod_keeps_the_idle_class_off_the_root() {
    for (critical, idle) in [(false, true), (true, false)] {
        let mut host = Host::live(colocation());
        host.add(Pod {
            critical,
            qos: Qos::BestEffort,
            ..pod("b", Resources::default())
        })
        .run(1);
        assert_eq!(
            host.count(|it| matches!(it, Output::Throttle(_, Some(root)) if *root == idle)),
            1
        );
    }
}

#[test]
fn an_order_is_saved_before_it_goes_out_and_none_follows_until_it_has_an_outcome() {
    let mut host = overloaded(Mode::Live, State::default());
    assert_eq!(host.run(120).orders(), 1);
    let order = host
        .outputs
        .iter()
        .position(|it| matches!(it, Output::Evict(_)))
        .unwrap();
    assert!(matches!(&host.outputs[order - 1], Output::Save(state) if state.evicted.len() == 1));
    host.governor.handle(
        host.clock,
        Input::Evicted(EvictionCause::Watermark, EvictionOutcome::Rejected),
    );
    assert_eq!(host.run(5).orders(), 1);
    host.governor.handle(
        host.clock,
        Input::Evicted(EvictionCause::Watermark, EvictionOutcome::Evicted),
    );
    assert_eq!([host.run(29).orders(), host.run(6).orders()], [0, 1]);
}

#[test]
fn a_halt_that_is_dated_in_the_future_ends_an_hour_after_the_first_restart() {
    let halted = [(EvictionCause::Watermark, Timestamp::MAX)].into();
    let mut host = overloaded(
        Mode::Live,
        State {
            halted,
            ..State::default()
        },
    );
    let saved = host.run(1800).outputs.iter().rev().find_map(|it| match it {
        Output::Save(state) => Some(*state.clone()),
        _ => None,
    });
    host.governor = Governor::new(Mode::Live, host.clock, saved.unwrap(), History::default());
    assert_eq!([host.run(1700).orders(), host.run(200).orders()], [0, 1]);
}

#[test]
fn without_evictions_it_taints_and_only_says_whom_it_would_evict() {
    let mut host = overloaded(Mode::NoEvictions, State::default());
    assert_eq!(
        (host.run(60).orders(), host.said("observed only: evict")),
        (0, 1)
    );
    assert!(host.view.node.taints.contains(&Taint::OfflineEvicting));
}

#[test]
fn a_pods_memory_is_asked_for_only_where_a_decision_may_need_it() {
    let asks = |host: &Host| {
        host.count(|it| matches!(it, Output::Read(Want::Pods { pods, .. }) if pods[0].1))
    };
    assert_eq!(asks(Host::live(colocation()).run(180)), 0);
    assert_eq!(
        asks(Host::live(amplified()).run(180)),
        4,
        "once a minute, for the history"
    );
}

pub(super) fn amplified() -> NodePolicy {
    let static_ratio = PerResource {
        cpu: Ratio(2.0),
        memory: Ratio(1.0),
    };
    let amplification = enforced(Amplification {
        static_ratio,
        target_load: Default::default(),
    });
    NodePolicy {
        amplification,
        ..NodePolicy::default()
    }
}

#[test]
fn the_growth_of_a_pod_that_the_watch_has_not_shown_is_no_trend() {
    for (pods, taints) in [(PodList::Watched(Vec::new()), 0), (PodList::FromCgroups, 1)] {
        let rule = MemoryPressure {
            min_free: Bytes(0),
            victims: VictimSelection::in_scope(EvictionScope::All),
        };
        let mut host = Host::live(NodePolicy {
            memory_pressure: enforced(rule),
            ..Default::default()
        });
        (host.view.pods, host.unlisted_growth) = (pods, GIB);
        assert_eq!(host.run(8).view.node.taints.len(), taints);
    }
}

#[test]
fn a_cut_that_waited_for_another_plimsoll_agent_to_leave_is_still_explained() {
    let mut host = Host::live(amplified());
    host.run(20).view.rules.policy = amplified_and_throttled();
    host.contested = true;
    host.run(30).view.rules.policy = NodePolicy::default();
    host.contested = false;
    assert_eq!(host.run(30).said("allocatable cpu 10000m"), 1);
}

fn amplified_and_throttled() -> NodePolicy {
    NodePolicy {
        throttling: enforced(throttling()),
        ..amplified()
    }
}

#[test]
fn a_pod_that_only_claims_system_cores_leaves_the_node_its_budget_and_idle_root() {
    let mut host = Host::live(colocation());
    *host.defaulted() = Defaulted {
        budget: true,
        idle_class: true,
    };
    let claimant = Pod {
        system_cores: true,
        qos: Qos::BestEffort,
        ..pod("b", Resources::default())
    };
    host.add(claimant).run(3);
    assert!(host.count(|it| matches!(it, Output::Throttle(Quota::Limited(_), Some(true)))) > 0);
}

#[test]
fn best_effort_use_is_left_out_of_the_load_only_while_something_holds_it_back() {
    for (idles_root, has_ebpf, held_back) in [
        (false, false, false),
        (true, false, true),
        (false, true, true),
    ] {
        let mut host = Host::live(colocation());
        *host.defaulted() = Defaulted {
            budget: true,
            idle_class: true,
        };
        host.delay = has_ebpf.then_some(Duration::ZERO);
        let machine = Machine {
            idles_root,
            ..Machine::default()
        };
        host.governor
            .handle(host.clock, Input::Opened(machine, None));
        let status = host.run(10).governor.status();
        assert_eq!(
            status.best_effort_is_held_back, held_back,
            "{idles_root} {has_ebpf}"
        );
    }
}

#[test]
fn a_taint_from_before_a_restart_gets_its_reason_when_it_is_kept() {
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    });
    let mut host = Host::live(NodePolicy {
        batch,
        ..NodePolicy::default()
    });
    host.view.node.taints.insert(Taint::Load);
    host.view.node.batch = Some(PerResource {
        cpu: Some(0),
        memory: None,
    });
    let held = Some(BatchPod {
        requests: resources(500, 0),
        ..BatchPod::default()
    });
    host.add(Pod {
        batch: held,
        ..pod("b", Resources::default())
    });
    assert_eq!(
        host.run(1).said("load: its batch resources are changing"),
        1
    );
}

#[test]
fn a_paused_node_keeps_its_batch_resources_since_no_taint_would_guard_a_cut() {
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.5)),
            memory: None,
        },
    });
    let mut host = Host::live(NodePolicy {
        batch,
        ..NodePolicy::default()
    });
    host.run(30).mark(names::PAUSED).view.rules.policy = NodePolicy::default();
    assert_eq!(
        host.run(60).view.node.batch.unwrap_or_default().cpu,
        Some(4000)
    );
}

#[test]
fn each_figure_names_the_step_that_bound_it() {
    let batch = enforced(Batch {
        share: PerResource {
            cpu: Some(Share(0.6)),
            memory: None,
        },
    });
    let rule = Amplification {
        target_load: PerResource {
            cpu: Some(Share(0.3)),
            memory: None,
        },
        ..amplified().amplification.unwrap().rule
    };
    let mut host = Host::live(NodePolicy {
        batch,
        amplification: enforced(rule),
        ..colocation()
    });
    host.add(Pod {
        started: None,
        ..pod("young", resources(3000, 0))
    })
    .run(20)
    .cpu = 500;
    let Reasons { size, quota, batch } = host.run(20).governor.status().reasons;
    assert_eq!(
        quota.unwrap(),
        "7500m, set by the budget: 10000m × 80% − 500m online = 7500m; floor: 500m"
    );
    assert!(
        size[0].contains("− (500m + 500m expected of young pods, by their requests)"),
        "{size:?}"
    );
    assert!(
        batch[0].starts_with("cpu offer 4800m, held down by the last offer"),
        "{batch:?}"
    );
}

impl Host {
    fn questions(&self) -> usize {
        self.count(|it| matches!(it, Output::Reserve(_)))
    }

    fn grant(&mut self, grant: Grant) -> &mut Self {
        self.governor.handle(self.clock, Input::Reserved(grant));
        self
    }
}

fn budgeted() -> Host {
    let mut host = overloaded(Mode::Live, State::default());
    host.view.budgeted = true;
    assert_eq!((host.run(40).questions(), host.orders()), (1, 0));
    host
}

fn wait() -> Grant {
    Grant::Wait {
        why: crate::decide::budget::WaitReason::Unavailable("it is spent".into()),
        retry: Duration::from_secs(40),
    }
}

#[test]
fn a_node_that_waits_for_the_budget_stays_tainted_says_so_once_and_asks_again() {
    let mut host = budgeted();
    assert_eq!(
        (
            host.grant(wait()).run(39).questions(),
            host.said("waits for the budget")
        ),
        (0, 1)
    );
    let since = host.governor.status().waiting.unwrap().since;
    assert!(
        host.run(6).questions() == 1 && host.view.node.taints.contains(&Taint::OfflineEvicting)
    );
    assert_eq!(host.grant(wait()).run(20).said("waits for the budget"), 0);
    assert_eq!(host.governor.status().waiting.unwrap().since, since);
    host.cpu = 0;
    assert_eq!(host.run(20).governor.status().waiting, None);
}

#[test]
fn a_grant_evicts_only_its_pod_while_it_is_fresh_and_the_rule_still_calls() {
    let go = |name: &str| Grant::Go(PodUid(name.into()));
    let mut host = budgeted();
    host.add(Pod {
        volcano_best_effort: true,
        priority: 1,
        ..pod("b", resources(1000, 1))
    });
    host.grant(go("b")).run(5);
    let only_b = |it: &Output| matches!(it, Output::Evict(it) if it.candidates.len() == 1 && it.candidates[0].pod.name == "b");
    assert_eq!(host.count(only_b), 1);

    assert_eq!(budgeted().grant(go("gone")).run(5).orders(), 0);
    assert_eq!(budgeted().run(20).grant(go("a")).run(5).orders(), 0);
    assert_eq!(
        budgeted()
            .mark(names::PAUSED)
            .grant(go("a"))
            .run(9)
            .orders(),
        0
    );
}
