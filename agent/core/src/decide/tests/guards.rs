//! What guards an amplified node, and what becomes of its size when its policy only observes.

use super::{
    governor::{Host, amplified, colocation, other_agent},
    *,
};
use crate::{
    model::{Share, names},
    policy::{Batch, StopLine},
};

const REAL_CPU: Millicores = Millicores(10_000);

fn allocatable(host: &Host) -> Millicores {
    host.view.node.status.allocatable.cpu
}

fn is_closed(host: &Host) -> bool {
    host.view.node.taints.contains(&Taint::Load)
}

/// An amplified node with Volcano's watermarks, whose pods request 15 of its 10 cores.
fn overfull() -> Host {
    let mut host = Host::live(NodePolicy {
        watermarks: colocation().watermarks,
        ..amplified()
    });
    host.run(30).add(pod("large", resources(14_000, 1))).run(10);
    assert!(allocatable(&host) == Millicores(20_000) && !is_closed(&host));
    host
}

fn restart(host: &mut Host, mode: Mode) {
    let saved = host.outputs.iter().rev().find_map(|output| match output {
        Output::Save(state) => Some(*state.clone()),
        _ => None,
    });
    host.governor = Governor::new(
        mode,
        host.clock,
        saved.unwrap_or_default(),
        History::default(),
    );
}

fn remove_large_pod(host: &mut Host) {
    let others = host
        .view
        .pods
        .watched()
        .iter()
        .filter(|pod| pod.name != "large");
    host.view.pods = PodList::Watched(others.cloned().collect());
}

#[test]
fn an_amplified_node_with_no_other_policy_stops_taking_pods_at_ninety_percent() {
    for (policy, millis, closed) in [
        (amplified(), 8900, false),
        (amplified(), 9000, true),
        (NodePolicy::default(), 9900, false),
    ] {
        let mut host = Host::live(policy);
        host.run(60).cpu = millis;
        assert_eq!(
            (is_closed(host.run(30)), host.orders()),
            (closed, 0),
            "{millis}"
        );
    }
}

#[test]
fn a_stop_line_that_leaves_an_amplified_resource_out_or_observes_gets_the_default() {
    let line = |cpu, memory| {
        enforced(StopLine {
            threshold: PerResource { cpu, memory },
        })
    };
    let high = Some(Share(0.99));
    let observed = line(high, high).map(|rule| Sourced {
        observe: true,
        ..rule
    });
    for (stop_line, closed) in [
        (line(high, None), false),
        (line(None, high), true),
        (observed, true),
    ] {
        let mut host = Host::live(NodePolicy {
            stop_line,
            ..amplified()
        });
        host.run(60).cpu = 9500;
        assert_eq!(is_closed(host.run(30)), closed);
    }
}

#[test]
fn however_a_policy_comes_to_observe_its_size_comes_down_to_the_floor_and_then_to_the_real_one() {
    let ways: [fn(&mut Host); 3] = [
        |host| host.view.rules.policy = host.view.rules.policy.to_observing(),
        |host| restart(host, Mode::DryRun),
        |host| {
            host.add(other_agent());
        },
    ];
    for (index, observe) in ways.into_iter().enumerate() {
        let mut host = overfull();
        observe(&mut host);
        host.run(60);
        assert_eq!(
            (allocatable(&host), is_closed(&host)),
            (Millicores(15_000), true),
            "{index}"
        );

        remove_large_pod(&mut host);
        host.run(90);
        assert_eq!(
            (allocatable(&host), is_closed(&host)),
            (REAL_CPU, false),
            "{index}"
        );
        assert_eq!(host.view.node.computed_for, None);
    }
}

#[test]
fn batch_resources_are_withdrawn_when_their_policy_observes() {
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
    assert!(host.run(30).view.node.batch.is_some());
    host.view.rules.policy = host.view.rules.policy.to_observing();
    assert_eq!(host.run(30).view.node.batch, None);
}

#[test]
fn a_size_that_another_project_published_is_left_alone() {
    let mut host = Host::new(Mode::DryRun, amplified(), State::default());
    let theirs = NodeSize {
        capacity: resources(36_000, 48),
        allocatable: resources(30_000, 40),
    };
    host.view.node.amplified = Some(theirs);
    host.view.node.status = theirs;
    assert_eq!(
        (host.run(120).view.node.status, is_closed(&host)),
        (theirs, false)
    );
}

#[test]
fn a_policys_guards_outlast_it_and_a_restart_until_the_pods_fit() {
    let ways: [fn(&mut Host); 3] = [
        |host| host.view.rules.policy = NodePolicy::default(),
        |host| host.view.rules.policy = host.view.rules.policy.to_observing(),
        |host| {
            host.mark(names::RELEASED);
        },
    ];
    for (index, end) in ways.into_iter().enumerate() {
        let mut host = overfull();
        end(&mut host);
        assert_eq!(host.run(20).said("keeps its guards"), 1, "{index}");

        restart(&mut host, Mode::Live);
        host.cpu = 9000;
        assert_eq!(host.run(60).orders(), 1, "{index}");

        remove_large_pod(&mut host);
        let policy = host.run(5).governor.status().policy;
        assert!(!policy.enforces_any_resource_rule(), "{index}: {policy:?}");
    }
}

#[test]
fn under_observe_only_a_kept_guard_taints_and_evicts_nothing() {
    let mut host = Host::live(NodePolicy {
        watermarks: colocation().watermarks,
        ..amplified()
    });
    host.add(pod("large", resources(14_000, 1))).run(30);
    restart(&mut host, Mode::DryRun);
    host.cpu = 9000;
    assert_eq!(host.run(60).orders(), 0);
    assert!(host.view.node.taints.contains(&Taint::OfflineEvicting));
}

#[test]
fn a_rule_that_is_deleted_while_the_node_stays_amplified_evicts_no_more() {
    let mut host = overfull();
    host.view.rules.policy.watermarks = None;
    host.cpu = 9000;
    assert_eq!(host.run(60).orders(), 0);

    host.view.rules.policy = NodePolicy::default();
    assert_eq!(host.run(60).orders(), 0);
}
