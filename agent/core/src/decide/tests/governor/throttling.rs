//! Where the Governor applies the quota and the idle class, and where it leaves them out.

use std::time::Duration;

use super::node::{TestNode, colocation};
use crate::{
    decide::{
        Action, MachineProfile, Quota, RootSettings,
        tests::{harness::DriverCall, pod},
    },
    model::{Pod, Qos, Resources},
    policy::Defaulted,
};

const ALL_BY_DEFAULT: Defaulted = Defaulted {
    budget: true,
    idle_class: true,
};

/// A colocated node. `defaulted` says which of its throttling settings nobody asked for.
fn colocated(defaulted: Defaulted) -> TestNode {
    let mut node = TestNode::live(colocation());
    let throttling = node.policy_mut().throttling.as_mut().unwrap();
    throttling.rule.defaulted = defaulted;
    node
}

fn machine(idles_root: bool) -> MachineProfile {
    MachineProfile {
        idles_root,
        ..MachineProfile::default()
    }
}

fn best_effort_pod() -> Pod {
    Pod {
        qos: Qos::BestEffort,
        ..pod("b", Resources::default())
    }
}

/// Counts the writes to the best-effort root that match.
fn count_writes(node: &TestNode, matches: impl Fn(&RootSettings) -> bool) -> usize {
    node.count(|request| matches!(request, DriverCall::Throttle(settings) if matches(settings)))
}

fn has_quota(settings: &RootSettings) -> bool {
    matches!(settings.quota, Quota::Limited(_))
}

#[test]
fn a_budget_that_nobody_asked_for_needs_an_idle_root() {
    for (budget_is_default, idles_root, has_system_pod, expects_quota) in [
        (true, true, false, true),
        (true, false, false, false),
        (true, true, true, false),
        (false, false, true, true),
    ] {
        let mut node = colocated(Defaulted {
            budget: budget_is_default,
            idle_class: false,
        });
        node.harness.open_cgroups(machine(idles_root));
        node.add_pod(Pod {
            critical: has_system_pod,
            ..best_effort_pod()
        });

        node.run(3);

        assert_eq!(count_writes(&node, has_quota) > 0, expects_quota);
        let explanations = node.count_events("set cpu.fixedBudget");
        assert_eq!(explanations, usize::from(!expects_quota));
    }
}

#[test]
fn the_default_budget_goes_while_the_root_fails_to_become_idle() {
    let mut node = colocated(Defaulted {
        budget: true,
        idle_class: false,
    });

    for can_idle_root in [true, false, true] {
        node.harness.host.can_idle_root = can_idle_root;
        // A quota goes step by step, within the recovery limit.
        node.run(30);
        node.run(1);

        assert_eq!(count_writes(&node, has_quota) > 0, can_idle_root);
    }
}

#[test]
fn an_idle_class_that_nobody_asked_for_is_on_pods_only_under_a_quota() {
    let idles_pods = |request: &DriverCall| match request {
        DriverCall::Action(Action::ClassifyPods { class, .. }) => class.idle,
        _ => false,
    };

    for idle_class_is_default in [true, false] {
        let mut node = colocated(Defaulted {
            budget: true,
            idle_class: idle_class_is_default,
        });
        let idles_root = false;
        node.harness.open_cgroups(machine(idles_root));

        // A wait of 9 ms makes the latency guard set a quota.
        let idle_when_calm = !idle_class_is_default;
        for (delay_ms, seconds, expects_idle) in [
            (0, 10, idle_when_calm),
            (9, 3, true),
            (0, 60, idle_when_calm),
        ] {
            node.sensors.online_delay = Some(Duration::from_millis(delay_ms));
            node.run(seconds);
            node.run(1);

            assert_eq!(
                node.count(idles_pods) > 0,
                expects_idle,
                "{idle_class_is_default}, at {delay_ms} ms"
            );
        }
    }
}

#[test]
fn a_best_effort_system_pod_keeps_the_idle_class_off_the_root() {
    for critical in [false, true] {
        let mut node = TestNode::live(colocation());
        node.add_pod(Pod {
            critical,
            ..best_effort_pod()
        });

        node.run(1);

        let writes = count_writes(&node, |settings| settings.idle == Some(!critical));
        assert_eq!(writes, 1);
    }
}

#[test]
fn a_pod_that_only_claims_system_cores_leaves_the_node_its_budget_and_idle_root() {
    let mut node = colocated(ALL_BY_DEFAULT);
    node.add_pod(Pod {
        system_cores: true,
        ..best_effort_pod()
    });

    node.run(3);

    let has_both = |settings: &RootSettings| has_quota(settings) && settings.idle == Some(true);
    assert!(count_writes(&node, has_both) > 0);
}

#[test]
fn best_effort_use_is_left_out_of_the_load_only_while_something_holds_it_back() {
    for (idles_root, has_ebpf, expects_held_back) in [
        (false, false, false),
        (true, false, true),
        (false, true, true),
    ] {
        let mut node = colocated(ALL_BY_DEFAULT);
        node.sensors.online_delay = has_ebpf.then_some(Duration::ZERO);
        node.harness.open_cgroups(machine(idles_root));

        node.run(10);

        assert_eq!(
            node.status().best_effort_is_held_back,
            expects_held_back,
            "{idles_root} {has_ebpf}"
        );
    }
}
