//! The Governor beside other agents, and on a node that is being released.

use super::node::{TestNode, amplified, colocation, other_agent};
use crate::{
    decide::{
        Action, AgentMode, SavedState,
        tests::{enforced, harness::DriverCall, pod, throttling},
    },
    model::{Resources, names},
    policy::NodePolicy,
};

#[test]
fn a_live_agent_throttles_and_a_dry_run_does_not() {
    for (mode, throttles) in [(AgentMode::Live, true), (AgentMode::DryRun, false)] {
        let mut node = TestNode::new(mode, colocation(), SavedState::default());

        node.run(2);

        assert_eq!(node.has_throttled(), throttles, "{mode:?}");
    }
}

#[test]
fn beside_another_projects_agent_it_only_observes_and_says_so_once() {
    let mut node = TestNode::live(colocation());
    node.add_pod(other_agent());

    node.run(9);

    assert!(!node.has_throttled());
    assert_eq!(node.count_events("also governs"), 1);
}

#[test]
fn it_writes_nothing_until_another_plimsoll_agent_gives_up_the_lock() {
    let is_write = |request: &DriverCall| {
        matches!(
            request,
            DriverCall::Action(Action::UpdateNode(_)) | DriverCall::Save(_)
        )
    };
    let mut node = TestNode::live(colocation());

    node.harness.host.lock_held_by_other = true;
    node.run(9);
    assert!(!node.has_throttled());
    assert_eq!(node.count(is_write), 0);

    node.harness.host.lock_held_by_other = false;
    node.run(5);
    assert!(node.has_throttled());
    assert!(node.count(is_write) > 0);
}

#[test]
fn a_cut_that_waited_for_another_plimsoll_agent_to_leave_is_still_explained() {
    let mut node = TestNode::live(amplified());
    node.run(20);

    node.policy_mut().throttling = enforced(throttling());
    node.harness.host.lock_held_by_other = true;
    node.run(30);

    *node.policy_mut() = NodePolicy::default();
    node.harness.host.lock_held_by_other = false;
    node.run(30);

    assert_eq!(node.count_events("fill the node up to cpu 10000m"), 1);
}

#[test]
fn a_release_resets_the_cgroups_once_unless_they_are_another_agents() {
    let is_reset =
        |request: &DriverCall| matches!(request, DriverCall::Action(Action::ResetCgroups));
    let is_wipe =
        |request: &DriverCall| matches!(request, DriverCall::Action(Action::WipeStateFolder));
    let ordinary_pod = pod("b", Resources::default());

    for (neighbour, resets) in [(ordinary_pod, 1), (other_agent(), 0)] {
        let mut node = TestNode::live(colocation());
        node.add_pod(neighbour);
        node.run(2);

        node.annotate(names::RELEASED);
        node.run(9);

        assert_eq!(node.count(is_reset), resets);
        assert_eq!(node.count(is_wipe), 1);
        assert!(!node.has_throttled());
    }
}
