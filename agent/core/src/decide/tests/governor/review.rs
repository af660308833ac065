//! What the Governor reads for a review, and what it writes, saves and explains afterwards.

use super::node::{TestNode, amplified, batch_cpu, colocation};
use crate::{
    decide::{
        PodList,
        tests::{GIB, enforced, pod, resources},
    },
    model::{BatchPod, Bytes, PerResource, Pod, Qos, Resources, Share, Taint, names},
    policy::{EvictionScope, MemoryPressure, NodePolicy, VictimSelection},
};

#[test]
fn a_pods_memory_is_asked_for_only_where_a_decision_may_need_it() {
    let mut colocated_node = TestNode::live(colocation());
    let mut amplified_node = TestNode::live(amplified());

    colocated_node.run(180);
    amplified_node.run(180);

    assert_eq!(colocated_node.sensors.pod_memory_reads, 0);
    assert_eq!(
        amplified_node.sensors.pod_memory_reads, 4,
        "once a minute, for the history"
    );
}

#[test]
fn the_growth_of_a_pod_that_the_watch_has_not_shown_is_no_trend() {
    let policy = NodePolicy {
        memory_pressure: enforced(MemoryPressure {
            min_free: Bytes(0),
            victims: VictimSelection::in_scope(EvictionScope::All),
        }),
        ..NodePolicy::default()
    };

    for (pods, taints) in [(PodList::Watched(Vec::new()), 0), (PodList::FromCgroups, 1)] {
        let mut node = TestNode::live(policy.clone());
        node.harness.view.pods = pods;
        node.sensors.unlisted_pod_growth = GIB;

        node.run(8);

        assert_eq!(node.api_node().taints.len(), taints);
    }
}

#[test]
fn a_state_that_a_full_queue_dropped_is_saved_again() {
    let mut node = TestNode::live(colocation());
    node.harness.host.queues_are_full = true;
    node.run(20);

    node.harness.host.queues_are_full = false;
    node.run(1);

    assert!(node.last_saved_state().is_some());
}

#[test]
fn a_batch_pod_that_is_not_best_effort_is_reported_once() {
    let mut node = TestNode::live(NodePolicy {
        batch: batch_cpu(0.5).batch,
        ..colocation()
    });
    for (name, qos) in [("whole", Qos::BestEffort), ("half", Qos::Burstable)] {
        node.add_pod(Pod {
            qos,
            batch: Some(BatchPod::default()),
            ..pod(name, Resources::default())
        });
    }

    node.run(30);

    assert_eq!(
        node.count_events("half has batch resources but is Burstable"),
        1
    );
    assert_eq!(node.count_events("whole has batch resources"), 0);
}

#[test]
fn a_taint_from_before_a_restart_gets_its_reason_when_it_is_kept() {
    let mut node = TestNode::live(batch_cpu(0.5));
    node.api_node_mut().taints.insert(Taint::Load);
    node.api_node_mut().batch = Some(PerResource {
        cpu: Some(0),
        memory: None,
    });
    node.add_pod(Pod {
        batch: Some(BatchPod {
            requests: resources(500, 0),
            ..BatchPod::default()
        }),
        ..pod("b", Resources::default())
    });

    node.run(1);

    assert_eq!(
        node.count_events("while the node's batch resources change"),
        1
    );
}

#[test]
fn a_paused_node_keeps_its_batch_resources_since_no_taint_would_guard_a_cut() {
    let mut node = TestNode::live(batch_cpu(0.5));
    node.run(30);

    node.annotate(names::PAUSED);
    *node.policy_mut() = NodePolicy::default();
    node.run(60);

    assert_eq!(node.api_node().batch.unwrap_or_default().cpu, Some(4000));
}

#[test]
fn each_explanation_names_the_step_that_bound_its_number() {
    let mut amplification = amplified().amplification.unwrap();
    amplification.rule.target_load.cpu = Some(Share(0.3));
    let mut node = TestNode::live(NodePolicy {
        amplification: Some(amplification),
        batch: batch_cpu(0.6).batch,
        ..colocation()
    });
    node.add_pod(Pod {
        started: None,
        ..pod("young", resources(3000, 0))
    });

    node.run(20);
    node.sensors.online_cpu = 500;
    node.run(20);

    let reasons = node.status().reasons;
    assert_eq!(
        reasons.quota.unwrap(),
        "7500m, set by the budget: 10000m × 80% − 500m online = 7500m; floor: 500m"
    );
    assert!(
        reasons.size[0].contains("− (500m + 500m expected of new pods, by their requests)"),
        "{:?}",
        reasons.size
    );
    assert!(
        reasons.batch[0]
            .starts_with("cpu for batch pods 4800m, limited by the wait between changes"),
        "{:?}",
        reasons.batch
    );
}
