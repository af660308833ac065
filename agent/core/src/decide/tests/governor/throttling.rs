//! Where the Governor applies the quota, the idle class and the long slice, and where it leaves
//! them out.

use super::node::{TestNode, colocation};
use crate::{
    decide::{
        Action, LongSliceSupport, MachineProfile, OnlineWaits, PodClass, Quota, RootSettings,
        tests::{harness::DriverCall, pod},
    },
    model::{Pod, Qos, Resources},
    policy::Throttling,
};

/// A colocated node whose policy has only defaults, but for what `edit` changes.
fn colocated(edit: impl FnOnce(&mut Throttling)) -> TestNode {
    let mut node = TestNode::live(colocation());
    let rule = &mut node.policy_mut().throttling.as_mut().unwrap().rule;
    rule.budget_is_default = true;
    edit(rule);
    node
}

/// Counts the requests to classify pods that match.
fn count_classes(node: &TestNode, matches: impl Fn(&PodClass) -> bool) -> usize {
    node.count(|request| match request {
        DriverCall::Action(Action::ClassifyPods { class, .. }) => matches(class),
        _ => false,
    })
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
fn the_defaults_follow_what_lets_online_pods_preempt() {
    use LongSliceSupport::{NoHostPid, OldKernel, Supported};

    // The machine: its slice, whether its root can be idle, and whether that is preempted. Then
    // whether there is a quota, and whether the root is asked to be idle.
    for (long_slice, idles_root, preempts_idle_root, expects_quota, expects_idle_root) in [
        (Supported, false, true, true, true),
        (Supported, true, false, true, true),
        (NoHostPid, true, true, true, true),
        (NoHostPid, false, true, false, true),
        (OldKernel, true, false, false, false),
    ] {
        let machine = MachineProfile {
            preempts_idle_root,
            long_slice,
            ..machine(idles_root)
        };
        let mut node = colocated(|_| {});
        node.harness.open_cgroups(machine);
        node.add_pod(best_effort_pod());

        node.run(3);

        assert_eq!(
            count_writes(&node, has_quota) > 0,
            expects_quota,
            "{machine:?}"
        );
        let explanations = node.count_events("set cpu.fixedBudget");
        assert_eq!(explanations, usize::from(!expects_quota), "{machine:?}");

        let idle_roots = count_writes(&node, |settings| settings.idle == Some(true));
        assert_eq!(idle_roots > 0, expects_idle_root, "{machine:?}");
        let slices = count_classes(&node, |class| class.long_slice);
        assert_eq!(slices > 0, long_slice == Supported, "{machine:?}");
        assert_eq!(count_classes(&node, |class| class.idle_pods), 0);
    }
}

#[test]
fn a_best_effort_system_pod_ends_the_default_budget_only_without_the_slice() {
    for long_slice in [true, false] {
        let mut node = colocated(|rule| rule.long_slice = long_slice);
        node.harness.open_cgroups(MachineProfile {
            long_slice: LongSliceSupport::Supported,
            ..MachineProfile::default()
        });
        node.add_pod(Pod {
            critical: true,
            ..best_effort_pod()
        });

        node.run(3);

        assert_eq!(count_writes(&node, has_quota) > 0, long_slice);
    }
}

#[test]
fn what_the_policy_asks_for_applies_on_any_machine() {
    let mut node = colocated(|rule| {
        rule.budget_is_default = false;
        rule.idle_class_is_explicit = true;
    });
    node.harness.open_cgroups(MachineProfile {
        preempts_idle_root: false,
        ..machine(false)
    });

    node.run(3);

    assert!(count_writes(&node, has_quota) > 0);
    assert!(count_classes(&node, |class| class.idle_root && class.idle_pods) > 0);
}

#[test]
fn the_default_budget_goes_while_the_root_fails_to_become_idle() {
    let mut node = colocated(|_| {});

    for can_idle_root in [true, false, true] {
        node.harness.host.can_idle_root = can_idle_root;
        // A quota goes step by step, within the recovery limit.
        node.run(30);
        node.run(1);

        assert_eq!(count_writes(&node, has_quota) > 0, can_idle_root);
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
    let mut node = colocated(|_| {});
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
        let mut node = colocated(|_| {});
        node.sensors.online_waits = has_ebpf.then(OnlineWaits::default);
        node.harness.open_cgroups(machine(idles_root));

        node.run(10);

        assert_eq!(
            node.status().best_effort_is_held_back,
            expects_held_back,
            "{idles_root} {has_ebpf}"
        );
    }
}
