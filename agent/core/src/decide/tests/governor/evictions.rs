//! The way of an eviction order through the budget, the state folder and the API server.

use std::time::Duration;

use jiff::Timestamp;

use super::node::TestNode;
use crate::{
    decide::{
        AgentMode, EvictionOutcome, Grant, SavedState, Severity,
        budget::WaitReason,
        tests::{harness::DriverCall, pod, resources},
    },
    model::{Pod, PodUid, Taint, names},
    policy::EvictionCause,
};

fn overloaded() -> TestNode {
    TestNode::overloaded(AgentMode::Live, SavedState::default())
}

fn finish_eviction(node: &mut TestNode, outcome: EvictionOutcome) {
    let clock = node.harness.clock;
    let governor = &mut node.harness.governor;
    governor.on_eviction_outcome(EvictionCause::Watermark, outcome, clock);
}

fn is_tainted(node: &TestNode) -> bool {
    node.api_node().taints.contains(&Taint::OfflineEvicting)
}

#[test]
fn an_order_is_saved_before_it_goes_out_and_none_follows_until_it_has_an_outcome() {
    let mut node = overloaded();

    node.run(120);
    assert_eq!(node.count_orders(), 1);
    let requests = &node.harness.requests;
    let order_index = requests
        .iter()
        .position(|request| matches!(request, DriverCall::Eviction(_)))
        .unwrap();
    let before_order = &requests[order_index - 1];
    assert!(matches!(before_order, DriverCall::Save(state) if state.evicted.len() == 1));

    // A rejection starts no cooldown.
    finish_eviction(&mut node, EvictionOutcome::Rejected);
    node.run(5);
    assert_eq!(node.count_orders(), 1);

    // An eviction starts this rule's cooldown of 30 s.
    finish_eviction(&mut node, EvictionOutcome::Evicted);
    node.run(29);
    assert_eq!(node.count_orders(), 0);
    node.run(6);
    assert_eq!(node.count_orders(), 1);
}

#[test]
fn an_order_that_a_full_queue_dropped_is_given_again() {
    let mut node = overloaded();
    node.harness.host.queues_are_full = true;
    node.run(60);

    node.harness.host.queues_are_full = false;
    node.run(15);

    assert_eq!(node.count_orders(), 1);
}

#[test]
fn a_reservation_that_a_full_queue_dropped_is_asked_for_again() {
    let mut node = overloaded();
    node.harness.view.has_eviction_budget = true;
    node.harness.host.queues_are_full = true;
    node.run(60);

    node.harness.host.queues_are_full = false;
    node.run(15);

    assert_eq!(count_reservations(&node), 1);
}

#[test]
fn a_halt_that_is_dated_in_the_future_ends_an_hour_after_the_first_restart() {
    let saved = SavedState {
        halted: [(EvictionCause::Watermark, Timestamp::MAX)].into(),
        ..SavedState::default()
    };
    let mut node = TestNode::overloaded(AgentMode::Live, saved);
    node.run(1800);
    assert!(node.last_saved_state().is_some());

    node.restart(AgentMode::Live);

    node.run(1700);
    assert_eq!(node.count_orders(), 0);
    node.run(200);
    assert_eq!(node.count_orders(), 1);
}

#[test]
fn without_evictions_it_taints_and_only_says_whom_it_would_evict() {
    let mut node = TestNode::overloaded(AgentMode::NoEvictions, SavedState::default());

    node.run(60);

    assert_eq!(node.count_orders(), 0);
    assert_eq!(node.count_events("observed only: evict"), 1);
    assert!(is_tainted(&node));
}

fn count_reservations(node: &TestNode) -> usize {
    node.count(|request| matches!(request, DriverCall::Reservation))
}

/// An overloaded node that has asked the cluster's budget once, and has had no answer.
fn awaiting_grant() -> TestNode {
    let mut node = overloaded();
    node.harness.view.has_eviction_budget = true;

    node.run(40);

    assert_eq!(count_reservations(&node), 1);
    assert_eq!(node.count_orders(), 0);
    node
}

fn wait_40_seconds() -> Grant {
    Grant::Wait {
        why: WaitReason::Unavailable("it is spent".into()),
        retry: Duration::from_secs(40),
    }
}

fn may_evict(name: &str) -> Grant {
    Grant::Go(PodUid(name.into()))
}

#[test]
fn a_node_that_waits_for_the_budget_stays_tainted_says_so_once_and_asks_again() {
    let mut node = awaiting_grant();

    node.next_grant = Some(wait_40_seconds());
    node.run(39);
    assert_eq!(count_reservations(&node), 0);
    assert_eq!(node.count_events("waits for the budget"), 1);
    let waiting_since = node.status().waiting.unwrap().since;

    node.run(6);
    assert_eq!(count_reservations(&node), 1);
    assert!(is_tainted(&node));

    node.next_grant = Some(wait_40_seconds());
    node.run(20);
    assert_eq!(node.count_events("waits for the budget"), 0);
    assert_eq!(node.status().waiting.unwrap().since, waiting_since);

    node.sensors.online_cpu = 0;
    node.run(20);
    assert_eq!(node.status().waiting, None);
}

#[test]
fn a_grant_evicts_only_its_own_pod() {
    let mut node = awaiting_grant();
    node.add_pod(Pod {
        volcano_best_effort: true,
        priority: 1,
        ..pod("b", resources(1000, 1))
    });

    node.next_grant = Some(may_evict("b"));
    node.run(5);

    assert_eq!(node.count_orders(), 1);
    let candidates = &node.harness.orders().next().unwrap().candidates;
    assert_eq!(candidates.len(), 1);
    assert_eq!(candidates[0].pod.name, "b");
}

#[test]
fn a_grant_for_a_pod_that_has_gone_evicts_nothing() {
    let mut node = awaiting_grant();

    node.next_grant = Some(may_evict("gone"));
    node.run(5);

    assert_eq!(node.count_orders(), 0);
}

#[test]
fn a_grant_that_comes_late_evicts_nothing() {
    // A grant is good for `GRANT_LIFETIME`, which counts from the question.
    let mut node = awaiting_grant();
    node.run(20);

    node.next_grant = Some(may_evict("a"));
    node.run(5);

    assert_eq!(node.count_orders(), 0);
}

#[test]
fn a_grant_evicts_nothing_once_the_node_is_paused() {
    let mut node = awaiting_grant();
    node.annotate(names::PAUSED);

    node.next_grant = Some(may_evict("a"));
    node.run(9);

    assert_eq!(node.count_orders(), 0);
}

#[test]
fn pressure_is_a_warning_and_the_taint_of_a_resize_is_routine() {
    let mut node = TestNode::overloaded(AgentMode::Live, SavedState::default());
    node.policy_mut().amplification = super::node::amplified().amplification;

    node.run(60);

    let severities = |taint: Taint| -> Vec<Severity> {
        let events = node.harness.events();
        let about_taint = events.filter(|event| event.message.starts_with(taint.key()));
        about_taint.map(|event| event.severity).collect()
    };
    assert_eq!(severities(Taint::OfflineEvicting), [Severity::Warning]);
    assert_eq!(severities(Taint::Load)[0], Severity::Routine);
}
