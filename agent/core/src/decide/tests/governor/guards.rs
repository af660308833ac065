//! What guards an amplified node, and what becomes of its size when its policy only observes.

use super::node::{TestNode, amplified, batch_cpu, colocation, other_agent};
use crate::{
    decide::{
        AgentMode, PodList, SavedState,
        tests::{enforced, pod, pressure::cpu_pressure, resources},
    },
    model::{Millicores, NodeSize, PerResource, Pod, Share, Taint, names},
    policy::{EvictionScope, NodePolicy, Sourced, StopLine},
};

const REAL_CPU: Millicores = Millicores(10_000);

/// A named change to a node or its policy.
type Change = (&'static str, fn(&mut TestNode));

fn allocatable(node: &TestNode) -> Millicores {
    node.api_node().status.allocatable.cpu
}

fn has_load_taint(node: &TestNode) -> bool {
    node.api_node().taints.contains(&Taint::Load)
}

fn amplified_with_watermarks() -> NodePolicy {
    NodePolicy {
        watermarks: colocation().watermarks,
        ..amplified()
    }
}

fn large_pod() -> Pod {
    pod("large", resources(14_000, 1))
}

/// An amplified node with Volcano's watermarks, whose pods request 15 of its 10 cores.
fn overfull() -> TestNode {
    let mut node = TestNode::live(amplified_with_watermarks());
    node.run(30);
    node.add_pod(large_pod());
    node.run(10);

    assert_eq!(allocatable(&node), Millicores(20_000));
    assert!(!has_load_taint(&node));
    node
}

fn remove_large_pod(node: &mut TestNode) {
    let mut pods = node.harness.view.pods.watched().to_vec();
    pods.retain(|pod| pod.name != "large");
    node.harness.view.pods = PodList::Watched(pods);
}

fn switch_to_observing(node: &mut TestNode) {
    *node.policy_mut() = node.policy_mut().to_observing();
}

fn delete_policy(node: &mut TestNode) {
    *node.policy_mut() = NodePolicy::default();
}

#[test]
fn an_amplified_node_with_no_other_policy_stops_taking_pods_at_ninety_percent() {
    for (policy, millicores, expects_taint) in [
        (amplified(), 8900, false),
        (amplified(), 9000, true),
        (NodePolicy::default(), 9900, false),
    ] {
        let mut node = TestNode::live(policy);
        node.run(60);

        node.sensors.online_cpu = millicores;
        node.run(30);

        assert_eq!(has_load_taint(&node), expects_taint, "{millicores}");
        assert_eq!(node.count_orders(), 0, "{millicores}");
    }
}

#[test]
fn a_stop_line_that_leaves_an_amplified_resource_out_or_observes_gets_the_default() {
    let stop_line = |cpu, memory| {
        enforced(StopLine {
            threshold: PerResource { cpu, memory },
        })
    };
    let high = Some(Share(0.99));
    let only_cpu = stop_line(high, None);
    let only_memory = stop_line(None, high);
    let observing = stop_line(high, high).map(|rule| Sourced {
        observe: true,
        ..rule
    });

    for (stop_line, expects_taint) in [(only_cpu, false), (only_memory, true), (observing, true)] {
        let mut node = TestNode::live(NodePolicy {
            stop_line,
            ..amplified()
        });
        node.run(60);

        node.sensors.online_cpu = 9500;
        node.run(30);

        assert_eq!(has_load_taint(&node), expects_taint);
    }
}

#[test]
fn however_a_policy_comes_to_observe_its_size_comes_down_to_the_floor_and_then_to_the_real_one() {
    let changes: [Change; 3] = [
        ("observe mode", switch_to_observing),
        ("dry run", |node| node.restart(AgentMode::DryRun)),
        ("other agent", |node| node.add_pod(other_agent())),
    ];

    for (name, start_observing) in changes {
        let mut node = overfull();

        start_observing(&mut node);
        node.run(60);
        assert_eq!(allocatable(&node), Millicores(15_000), "{name}");
        assert!(has_load_taint(&node), "{name}");

        remove_large_pod(&mut node);
        node.run(90);
        assert_eq!(allocatable(&node), REAL_CPU, "{name}");
        assert!(!has_load_taint(&node), "{name}");
        assert_eq!(node.api_node().computed_for, None, "{name}");
    }
}

#[test]
fn batch_resources_are_withdrawn_when_their_policy_observes() {
    let mut node = TestNode::live(batch_cpu(0.5));
    node.run(30);
    assert!(node.api_node().batch.is_some());

    switch_to_observing(&mut node);
    node.run(30);

    assert_eq!(node.api_node().batch, None);
}

#[test]
fn a_size_that_another_project_published_is_left_alone() {
    let their_size = NodeSize {
        capacity: resources(36_000, 48),
        allocatable: resources(30_000, 40),
    };
    let mut node = TestNode::new(AgentMode::DryRun, amplified(), SavedState::default());
    node.api_node_mut().amplified = Some(their_size);
    node.api_node_mut().status = their_size;

    node.run(120);

    assert_eq!(node.api_node().status, their_size);
    assert!(!has_load_taint(&node));
}

#[test]
fn a_policys_guards_outlast_it_and_a_restart_until_the_pods_fit() {
    let changes: [Change; 3] = [
        ("deletion", delete_policy),
        ("observe mode", switch_to_observing),
        ("release", |node| node.annotate(names::RELEASED)),
    ];

    for (name, end_policy) in changes {
        let mut node = overfull();

        end_policy(&mut node);
        node.run(20);
        assert_eq!(node.count_events("rules stay active"), 1, "{name}");

        node.restart(AgentMode::Live);
        node.sensors.online_cpu = 9000;
        node.run(60);
        assert_eq!(node.count_orders(), 1, "{name}");

        remove_large_pod(&mut node);
        node.run(5);
        let policy = node.status().policy;
        assert!(!policy.enforces_any_resource_rule(), "{name}: {policy:?}");
    }
}

#[test]
fn in_a_dry_run_a_kept_guard_taints_and_evicts_nothing() {
    let mut node = TestNode::live(amplified_with_watermarks());
    node.add_pod(large_pod());
    node.run(30);

    node.restart(AgentMode::DryRun);
    node.sensors.online_cpu = 9000;
    node.run(60);

    assert_eq!(node.count_orders(), 0);
    assert!(node.api_node().taints.contains(&Taint::OfflineEvicting));
}

#[test]
fn a_rule_that_is_deleted_while_the_node_stays_amplified_evicts_no_more() {
    let mut node = overfull();

    node.policy_mut().watermarks = None;
    node.sensors.online_cpu = 9000;
    node.run(60);
    assert_eq!(node.count_orders(), 0);

    // The rule does not come back as a guard when amplification ends.
    delete_policy(&mut node);
    node.run(60);
    assert_eq!(node.count_orders(), 0);
}

#[test]
fn a_restart_on_a_released_node_cuts_no_cooldown_short() {
    let mut node = overfull();
    node.policy_mut().cpu_pressure = enforced(cpu_pressure(EvictionScope::All));
    node.policy_mut().watermarks = None;
    node.annotate(names::RELEASED);
    node.sensors.online_cpu = 9500;
    node.run(1);

    // A released node's state folder is empty.
    node.harness.requests.clear();
    node.restart(AgentMode::Live);

    node.run(295);
    assert_eq!(node.count_orders(), 0);
    node.run(15);
    assert_eq!(node.count_orders(), 1);
}
