//! Tests of the eviction budget: the rules of one slot, and the reservations of a whole cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rand::prelude::{IndexedRandom, Rng, SeedableRng, SmallRng};

use crate::{
    decide::{
        Candidate, EvictionOrder, MoveLimit,
        budget::{
            BudgetLimits, BudgetSlot, DryRunResult, EVICTION_MARGIN, Grant, InMemoryBudget,
            ModelledCluster, SlotId, SlotPool, SlotRequest, slot_count, slots_open_to_moves,
        },
        reason::{EvictionReason, VictimUsage},
    },
    model::{Pod, PodUid, Qos, Resources, Share, Workload},
    policy::{EvictionCause, Source},
};

const WINDOW: Duration = BudgetLimits::DEFAULT.window;
/// The second at which a slot that was taken at second 0 expires: the window plus the margin.
const FIRST_EXPIRY: u64 = 350;

fn at(second: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(second)
}

fn request(node: &str, second: u64) -> SlotRequest<'_> {
    SlotRequest {
        node,
        now: at(second),
        window: WINDOW,
    }
}

#[test]
fn a_share_rounds_down_with_a_minimum_of_one() {
    assert_eq!(slot_count(Share(0.1), 3), 1);
    assert_eq!(slot_count(Share(0.1), 19), 1);
    assert_eq!(slot_count(Share(0.1), 20), 2);
    assert_eq!(slot_count(Share(0.1), 5000), 500);
    assert_eq!(slot_count(Share(0.29), 100), 29);
    assert_eq!(slot_count(Share(0.25), 0), 1);

    assert_eq!([1, 2, 5].map(slots_open_to_moves), [1, 1, 3]);
}

#[test]
fn a_workloads_slot_serves_once_and_a_move_holds_for_an_hour() {
    let cases = [
        (SlotPool::Pods(Workload::default()), FIRST_EXPIRY),
        (SlotPool::Moves(Workload::default()), 3650),
    ];
    for (pool, expiry) in cases {
        let held = request("a", 0).take(&pool, None);
        let is_available_at = |second| request("a", second).take(&pool, held.as_ref()).is_some();

        assert!(!is_available_at(1));
        assert!(!is_available_at(expiry - 1));
        assert!(is_available_at(expiry));
    }
}

#[test]
fn a_holder_keeps_its_slot_until_another_node_queues_which_then_comes_first() {
    let take =
        |node, second, slot: &BudgetSlot| request(node, second).take(&SlotPool::Nodes, Some(slot));
    let held = request("a", 0).take(&SlotPool::Nodes, None).unwrap();

    let prolonged = take("a", 340, &held).unwrap();
    assert_eq!(prolonged.since, held.since);
    assert!(prolonged.until > held.until);

    let queued = request("b", 10).queue(&held).unwrap();
    assert_eq!(request("c", 11).queue(&queued), None);

    // The holder's turn ends with the window.
    assert!(take("a", 299, &queued).is_some());
    assert!(take("a", 300, &queued).is_none());
    // The queued node gets the slot once it has expired.
    assert!(take("b", 349, &queued).is_none());
    assert!(take("b", 350, &queued).is_some());
    // Everyone else has to wait 90 s longer.
    assert!(take("a", 439, &queued).is_none());
    assert!(take("c", 440, &queued).is_some());
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotUse {
    evicted_at: Timestamp,
    node: &'static str,
}

/// Lets these nodes compete for one slot in a random order, and returns its uses in order of time.
fn compete_for_one_slot(nodes: &[&'static str], seed: u64) -> Vec<SlotUse> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut slot: Option<BudgetSlot> = None;
    let mut uses = Vec::new();

    for second in (0..20_000).step_by(10) {
        let node = *nodes.choose(&mut rng).unwrap();
        let delay = EVICTION_MARGIN.mul_f64(rng.random());
        let is_emergency = rng.random_bool(0.01);
        let request = request(node, second);

        if let Some(taken) = request.take(&SlotPool::Nodes, slot.as_ref()) {
            let evicted_at = request.now + delay;
            uses.push(SlotUse { evicted_at, node });
            slot = Some(taken);
        } else if let Some(held) = &mut slot {
            if is_emergency {
                *held = request.prolong(&SlotPool::Nodes, held);
            } else if let Some(queued) = request.queue(held) {
                *held = queued;
            }
        }
    }
    uses.sort();
    uses
}

#[test]
fn no_window_sees_two_nodes_use_one_slot_and_every_node_gets_a_turn() {
    let nodes = ["a", "b", "c"];
    for seed in 0..20 {
        let uses = compete_for_one_slot(&nodes, seed);

        for [earlier, later] in uses.array_windows() {
            let is_a_window_apart = later.evicted_at >= earlier.evicted_at + WINDOW;
            assert!(
                earlier.node == later.node || is_a_window_apart,
                "seed {seed}"
            );
        }
        for node in nodes {
            assert!(uses.iter().any(|used| used.node == node), "seed {seed}");
        }
    }
}

fn deployment(name: &str) -> Workload {
    format!("shop/Deployment/{name}").parse().unwrap()
}

/// A pod of the Deployment with this name. Its UID is that name too.
fn pod_of(name: &str) -> Pod {
    Pod {
        uid: PodUid(name.into()),
        workload: deployment(name),
        qos: Qos::Burstable,
        ..Pod::default()
    }
}

fn go(uid: &str) -> Grant {
    Grant::Go(PodUid(uid.into()))
}

#[track_caller]
fn assert_waits(grant: &Grant, expected_reason: &str) {
    let Grant::Wait { why, retry } = grant else {
        panic!("expected a wait, but got {grant:?}");
    };
    assert_eq!(why.to_string(), expected_reason);
    assert!((30..=60).contains(&retry.as_secs()), "{retry:?}");
}

/// A cluster with the default budget, in which every workload has the same number of replicas.
struct TestCluster {
    budget: InMemoryBudget,
    second: u64,
    nodes: usize,
    replicas: usize,
    /// The result of a dry run for the pod `guarded`. Any other pod may be evicted.
    guarded_dry_run: DryRunResult,
}

impl TestCluster {
    fn with_nodes(nodes: usize) -> Self {
        Self {
            budget: InMemoryBudget::new(BudgetLimits::DEFAULT, 1),
            second: 0,
            nodes,
            replicas: 4,
            guarded_dry_run: DryRunResult::Denied,
        }
    }

    fn ask_to_evict(&mut self, node: &str, pods: &[Pod]) -> Grant {
        self.reserve(node, EvictionCause::CpuPressure, MoveLimit::Exempt, pods)
    }

    fn ask_to_move(&mut self, node: &str, pods: &[Pod]) -> Grant {
        self.reserve(node, EvictionCause::Rebalance, MoveLimit::Enforced, pods)
    }

    fn reserve(
        &mut self,
        node: &str,
        cause: EvictionCause,
        move_limit: MoveLimit,
        pods: &[Pod],
    ) -> Grant {
        let candidate = |pod: &Pod| Candidate {
            pod: Arc::new(pod.clone()),
            usage: VictimUsage::Mean(Resources::default()),
            grace: None,
            needs_ready_replica: false,
            move_limit,
        };
        let order = EvictionOrder {
            cause,
            source: Source::Flag("test".into()),
            reason: EvictionReason::Drain { node: node.into() },
            candidates: pods.iter().map(candidate).collect(),
        };
        let cluster = ModelledCluster {
            now: at(self.second),
            nodes: self.nodes,
            replicas: &|_| self.replicas,
        };
        let dry_run = |pod: &Pod| match pod.uid.0.as_str() {
            "guarded" => self.guarded_dry_run,
            _ => DryRunResult::Allowed,
        };
        self.budget.reserve(node, &order, cluster, dry_run)
    }

    fn count_eviction(&mut self, node: &str, pod: &Pod) {
        let cluster = ModelledCluster {
            now: at(self.second),
            nodes: self.nodes,
            replicas: &|_| self.replicas,
        };
        self.budget.count_eviction(node, pod, cluster);
    }

    fn first_slot(&self, pool: SlotPool) -> Option<&BudgetSlot> {
        self.budget.slots().get(&SlotId { pool, index: 0 })
    }
}

#[test]
fn only_a_share_of_the_nodes_may_evict_in_a_window_but_each_any_number_of_pods() {
    let mut cluster = TestCluster::with_nodes(20);

    assert_eq!(cluster.ask_to_evict("a", &[pod_of("web")]), go("web"));
    assert_eq!(cluster.ask_to_evict("a", &[pod_of("api")]), go("api"));
    assert_eq!(cluster.ask_to_evict("b", &[pod_of("db")]), go("db"));

    let third_node = cluster.ask_to_evict("c", &[pod_of("cache")]);
    assert_waits(&third_node, "only 2 nodes may evict in 5m");

    cluster.second = FIRST_EXPIRY;
    assert_eq!(cluster.ask_to_evict("c", &[pod_of("cache")]), go("cache"));
}

#[test]
fn a_workload_loses_only_a_share_of_its_pods_in_a_window() {
    let mut cluster = TestCluster::with_nodes(100);
    cluster.replicas = 8;

    assert_eq!(cluster.ask_to_evict("a", &[pod_of("web")]), go("web"));
    assert_eq!(cluster.ask_to_evict("b", &[pod_of("web")]), go("web"));

    assert_waits(
        &cluster.ask_to_evict("c", &[pod_of("web")]),
        "shop/Deployment/web hit its eviction limit in the last 5m",
    );
}

#[test]
fn a_single_node_and_a_pod_without_an_owner_need_no_slot() {
    let mut cluster = TestCluster::with_nodes(1);
    let bare_pod = Pod {
        workload: "shop/Pod/bare".parse().unwrap(),
        ..pod_of("bare")
    };

    assert_eq!(cluster.ask_to_evict("a", &[bare_pod]), go("bare"));
    assert!(cluster.budget.slots().is_empty());
}

#[test]
fn moves_leave_half_of_the_nodes_slots_to_pressure_and_do_not_queue() {
    let mut cluster = TestCluster::with_nodes(20);

    assert_eq!(cluster.ask_to_move("a", &[pod_of("web")]), go("web"));
    let second_move = cluster.ask_to_move("b", &[pod_of("api")]);

    assert_waits(&second_move, "only 2 nodes may evict in 5m");
    assert_eq!(cluster.first_slot(SlotPool::Nodes).unwrap().next, None);
    assert_eq!(cluster.ask_to_evict("b", &[pod_of("api")]), go("api"));
}

#[test]
fn a_workload_moves_once_an_hour_but_may_still_be_evicted_for_pressure() {
    let mut cluster = TestCluster::with_nodes(20);
    assert_eq!(cluster.ask_to_move("a", &[pod_of("web")]), go("web"));

    cluster.second = 1800;
    assert!(cluster.budget.has_moved(&deployment("web"), at(1800)));
    assert_waits(
        &cluster.ask_to_move("a", &[pod_of("web")]),
        "shop/Deployment/web has moved in the last hour",
    );
    assert_eq!(cluster.ask_to_evict("a", &[pod_of("web")]), go("web"));

    cluster.second = 3650;
    assert!(!cluster.budget.has_moved(&deployment("web"), at(3650)));
    assert_eq!(cluster.ask_to_move("a", &[pod_of("web")]), go("web"));
}

#[test]
fn an_eviction_that_counts_as_a_move_never_waits_for_the_last_and_starts_the_hour_anew() {
    let mut cluster = TestCluster::with_nodes(20);

    for second in [0, 1800] {
        cluster.second = second;
        let cause = EvictionCause::CpuPressure;
        let grant = cluster.reserve("a", cause, MoveLimit::Counted, &[pod_of("web")]);
        assert_eq!(grant, go("web"));
    }

    assert!(cluster.budget.has_moved(&deployment("web"), at(5400)));
    assert!(!cluster.budget.has_moved(&deployment("web"), at(5450)));
}

#[test]
fn a_protected_pod_spends_no_slot_and_passes_its_turn_on() {
    let mut cluster = TestCluster::with_nodes(20);

    let alone = cluster.ask_to_evict("a", &[pod_of("guarded")]);
    assert_eq!(alone, Grant::Nothing);
    assert!(cluster.budget.slots().is_empty());

    let with_another = cluster.ask_to_evict("a", &[pod_of("guarded"), pod_of("web")]);
    assert_eq!(with_another, go("web"));
    let guarded_pool = SlotPool::Pods(deployment("guarded"));
    assert_eq!(cluster.first_slot(guarded_pool), None);
}

#[test]
fn an_inconclusive_dry_run_ends_the_reservation() {
    let mut cluster = TestCluster::with_nodes(20);
    cluster.guarded_dry_run = DryRunResult::Inconclusive;

    let grant = cluster.ask_to_evict("a", &[pod_of("guarded"), pod_of("web")]);

    assert_eq!(grant, Grant::Nothing);
    assert!(cluster.budget.slots().is_empty());
}

#[test]
fn a_waiting_pod_hands_its_turn_only_to_one_that_matters_no_more() {
    let mut cluster = TestCluster::with_nodes(20);
    assert_eq!(cluster.ask_to_evict("a", &[pod_of("web")]), go("web"));
    let higher_priority = Pod {
        priority: 1,
        ..pod_of("db")
    };
    let higher_class = Pod {
        qos: Qos::Guaranteed,
        ..pod_of("cache")
    };
    let mut candidates = vec![pod_of("web"), higher_priority, higher_class];

    assert_waits(
        &cluster.ask_to_evict("a", &candidates),
        "shop/Deployment/web hit its eviction limit in the last 5m",
    );

    candidates.push(pod_of("api"));
    assert_eq!(cluster.ask_to_evict("a", &candidates), go("api"));
}

#[test]
fn a_waiting_node_queues_for_one_slot_and_gets_it_before_any_other_node() {
    let mut cluster = TestCluster::with_nodes(20);
    assert_eq!(cluster.ask_to_evict("a", &[pod_of("web")]), go("web"));
    assert_eq!(cluster.ask_to_evict("b", &[pod_of("api")]), go("api"));
    let exhausted = "only 2 nodes may evict in 5m";

    // Node c asks twice, but leaves the other slot's queue to node d.
    for node in ["c", "c", "d", "e"] {
        assert_waits(&cluster.ask_to_evict(node, &[pod_of("db")]), exhausted);
    }

    cluster.second = FIRST_EXPIRY;
    assert_waits(&cluster.ask_to_evict("e", &[pod_of("db")]), exhausted);
    assert_waits(&cluster.ask_to_evict("a", &[pod_of("db")]), exhausted);
    assert_eq!(cluster.ask_to_evict("d", &[pod_of("db")]), go("db"));
    assert_eq!(cluster.ask_to_evict("c", &[pod_of("cache")]), go("cache"));
}

#[test]
fn an_eviction_that_did_not_wait_takes_free_slots_or_prolongs_held_ones() {
    let mut cluster = TestCluster::with_nodes(10);
    let pools = [SlotPool::Nodes, SlotPool::Pods(deployment("web"))];
    let held_by_a_until = |second| BudgetSlot {
        holder: "a".into(),
        since: at(0),
        until: at(second),
        next: None,
    };

    cluster.count_eviction("a", &pod_of("web"));
    for pool in pools.clone() {
        let expected = held_by_a_until(FIRST_EXPIRY);
        assert_eq!(cluster.first_slot(pool), Some(&expected));
    }

    cluster.second = 100;
    cluster.count_eviction("b", &pod_of("web"));
    for pool in pools {
        let expected = held_by_a_until(100 + FIRST_EXPIRY);
        assert_eq!(cluster.first_slot(pool), Some(&expected));
    }
}
