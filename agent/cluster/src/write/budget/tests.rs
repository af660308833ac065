//! Tests of the eviction budget's requests, against a mock API server. Core tests its rules.

use plimsoll_core::{
    decide::{EvictionReason, MoveLimit, VictimUsage},
    model::{PodUid, Resources},
    policy::{EvictionCause, Source},
};
use serde_json::{Value, json};

use super::*;
use crate::mock_api::{MockReply, MockRequest, MockServer, lines};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/own/leases";
const NODES_SLOT: &str = "plimsoll-budget-nodes-0";
const WEB_SLOT: &str = "plimsoll-budget-pods.team.deployment.web-0";

const READ_CLUSTER: &str =
    "GET /apis/apps/v1/namespaces/own/daemonsets/plimsoll-agent resourceVersion=0";
const READ_WEB_SCALE: &str = "GET /apis/apps/v1/namespaces/team/deployments/web/scale";
const DRY_RUN_WEB: &str = "POST /api/v1/namespaces/team/pods/web/eviction dryRun=All";

fn read_lease(name: &str) -> String {
    format!("GET {LEASES}/{name} resourceVersion=0")
}

fn create_lease() -> String {
    format!("POST {LEASES}")
}

fn replace_lease(name: &str) -> String {
    format!("PUT {LEASES}/{name}")
}

/// What the mock API server holds. Writes do not change it.
#[derive(Default)]
struct ApiState {
    nodes: usize,
    /// The names of the Leases that another node took a minute ago, for an hour.
    held: Vec<&'static str>,
    /// The number of coming writes that meet a conflict.
    conflicts: usize,
    pods_are_protected: bool,
}

impl ApiState {
    /// The budget has one slot for the nodes of a cluster of this size.
    fn ten_nodes() -> Self {
        Self {
            nodes: 10,
            ..Self::default()
        }
    }

    fn serve(mut self) -> MockServer {
        MockServer::new(move |request| self.answer(request))
    }

    fn answer(&mut self, request: &MockRequest) -> MockReply {
        let name = request.path.rsplit('/').next().unwrap();
        match (request.method.as_str(), name) {
            ("GET", "plimsoll-agent") => {
                MockReply::ok(json!({"status": {"desiredNumberScheduled": self.nodes}}))
            }
            ("GET", "scale") => {
                MockReply::ok(json!({"spec": {"replicas": 12}, "status": {"replicas": 8}}))
            }
            ("GET", _) if self.held.contains(&name) => MockReply::ok(held_lease(name)),
            ("GET", _) => MockReply::status(404, "not found"),
            (_, "eviction") if self.pods_are_protected => {
                MockReply::status(429, "it would violate the pod's disruption budget")
            }
            (_, "eviction") => MockReply::status(201, ""),
            _ if self.conflicts > 0 => {
                self.conflicts -= 1;
                MockReply::status(409, "the object has been modified")
            }
            _ => MockReply::ok(request.body.clone()),
        }
    }
}

fn held_lease(name: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "resourceVersion": "7", "labels": {"plimsoll.dev/budget": "1"}},
        "spec": {
            "holderIdentity": "another-node",
            "renewTime": "2026-01-01T00:00:00.000000Z",
            "leaseDurationSeconds": 3600,
        },
    })
}

/// The Lease with which this node takes a free slot, at the time by the server's clock.
fn new_lease(name: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "labels": {"plimsoll.dev/budget": "1"}},
        "spec": {
            "holderIdentity": "this-node",
            "renewTime": "2026-01-01T00:01:00.000000Z",
            "leaseDurationSeconds": 350,
        },
    })
}

/// A pod whose name and UID are those of its owner.
fn pod_of(kind: &str, name: &str) -> Pod {
    Pod {
        name: name.into(),
        namespace: "team".into(),
        uid: PodUid(name.into()),
        workload: format!("team/{kind}/{name}").parse().unwrap(),
        ..Pod::default()
    }
}

fn budget(server: &MockServer) -> EvictionBudget {
    EvictionBudget::new(&server.client, "own", "this-node", BudgetLimits::DEFAULT)
}

/// Everything that came of one reservation.
struct Reservation {
    grant: Grant,
    requests: Vec<MockRequest>,
    event_messages: Vec<String>,
}

impl Reservation {
    fn wait_reason(&self) -> String {
        match &self.grant {
            Grant::Wait { why, .. } => why.to_string(),
            other => panic!("expected a wait, but got {other:?}"),
        }
    }
}

async fn reserve(server: &MockServer, cause: EvictionCause, pods: &[Pod]) -> Reservation {
    let candidate = |pod: &Pod| Candidate {
        pod: Arc::new(pod.clone()),
        usage: VictimUsage::Mean(Resources::default()),
        grace: None,
        needs_ready_replica: false,
        move_limit: if cause.is_move() {
            MoveLimit::Enforced
        } else {
            MoveLimit::Exempt
        },
    };
    let order = EvictionOrder {
        cause,
        source: Source::Flag("test".into()),
        reason: EvictionReason::Drain {
            node: "this-node".into(),
        },
        candidates: pods.iter().map(candidate).collect(),
    };
    let evictor = Evictor::new(&server.client).unwrap();
    let mut event_messages = Vec::new();

    let emit = |event: Event, _: &Arc<Pod>| event_messages.push(event.message);
    let grant = budget(server).reserve(&order, &evictor, emit).await;

    Reservation {
        grant,
        requests: server.take_requests(),
        event_messages,
    }
}

/// Asks to evict a pod of the Deployment `web` for CPU pressure.
async fn reserve_web(state: ApiState) -> Reservation {
    let pods = [pod_of("Deployment", "web")];
    reserve(&state.serve(), EvictionCause::CpuPressure, &pods).await
}

#[tokio::test]
async fn the_slots_are_read_then_the_eviction_is_tried_and_only_then_are_they_taken() {
    let reservation = reserve_web(ApiState::ten_nodes()).await;

    assert_eq!(reservation.grant, Grant::Go(PodUid("web".into())));
    assert!(reservation.event_messages.is_empty());

    let requests = &reservation.requests;
    let expected = [
        READ_CLUSTER,
        &read_lease(NODES_SLOT),
        &read_lease(WEB_SLOT),
        DRY_RUN_WEB,
        &create_lease(),
        &create_lease(),
    ];
    assert_eq!(lines(requests), expected);
    assert_eq!(requests[3].body["deleteOptions"]["dryRun"], json!(["All"]));
    assert_eq!(requests[4].body, new_lease(NODES_SLOT));
    assert_eq!(requests[5].body, new_lease(WEB_SLOT));
}

#[tokio::test]
async fn a_protected_pod_is_reported_and_no_lease_is_written() {
    let state = ApiState {
        pods_are_protected: true,
        ..ApiState::ten_nodes()
    };

    let reservation = reserve_web(state).await;

    assert_eq!(reservation.grant, Grant::Nothing);
    assert_eq!(lines(&reservation.requests)[3..], [DRY_RUN_WEB]);
    assert_eq!(
        reservation.event_messages,
        ["cannot evict team/web: it would violate the pod's disruption budget"]
    );
}

#[tokio::test]
async fn a_node_that_loses_the_race_for_a_slot_gets_nothing_and_takes_no_further_slot() {
    let state = ApiState {
        conflicts: 1,
        ..ApiState::ten_nodes()
    };

    let reservation = reserve_web(state).await;

    assert_eq!(reservation.grant, Grant::Nothing);
    let expected = [DRY_RUN_WEB, &create_lease()];
    assert_eq!(lines(&reservation.requests)[3..], expected);
}

#[tokio::test]
async fn a_node_queues_by_annotating_the_version_of_the_lease_that_it_read() {
    let state = ApiState {
        held: vec![NODES_SLOT],
        ..ApiState::ten_nodes()
    };

    let reservation = reserve_web(state).await;

    assert_eq!(reservation.wait_reason(), "only 1 node may evict in 5m");
    let expected = [
        READ_CLUSTER,
        &read_lease(NODES_SLOT),
        &replace_lease(NODES_SLOT),
    ];
    assert_eq!(lines(&reservation.requests), expected);

    let mut queued = held_lease(NODES_SLOT);
    queued["metadata"]["annotations"] = json!({"plimsoll.dev/next": "this-node"});
    assert_eq!(reservation.requests[2].body, queued);
}

#[tokio::test]
async fn a_workloads_share_is_of_the_lesser_of_its_desired_and_present_replicas() {
    let second_slot = "plimsoll-budget-pods.team.deployment.web-1";
    let state = ApiState {
        held: vec![WEB_SLOT, second_slot],
        ..ApiState::ten_nodes()
    };

    let reservation = reserve_web(state).await;

    assert_eq!(
        reservation.wait_reason(),
        "team/Deployment/web hit its eviction limit in the last 5m"
    );
    let expected = [
        &read_lease(WEB_SLOT),
        READ_WEB_SCALE,
        &read_lease(second_slot),
    ];
    assert_eq!(lines(&reservation.requests)[2..], expected);
}

#[tokio::test]
async fn a_node_that_cannot_use_the_budget_waits() {
    let reservation = reserve_web(ApiState::default()).await;

    assert_eq!(
        reservation.wait_reason(),
        "the budget is unavailable: the agents have not been counted yet"
    );
    assert_eq!(lines(&reservation.requests), [READ_CLUSTER]);
}

#[tokio::test]
async fn a_workload_that_has_just_moved_does_not_block_the_next_candidate() {
    let state = ApiState {
        nodes: 1,
        held: vec!["plimsoll-budget-moves.team.job.moved-0"],
        ..ApiState::default()
    };
    let server = state.serve();
    let more_important = Pod {
        priority: 1,
        ..pod_of("Job", "starving")
    };
    let pods = [pod_of("Job", "moved"), more_important];

    let with_another = reserve(&server, EvictionCause::Starvation, &pods).await;
    let alone = reserve(&server, EvictionCause::Starvation, &pods[..1]).await;

    assert_eq!(with_another.grant, Grant::Go(PodUid("starving".into())));
    assert_eq!(
        alone.wait_reason(),
        "team/Job/moved has moved in the last hour"
    );
}

#[tokio::test]
async fn counting_an_eviction_tries_again_after_a_lost_race() {
    let state = ApiState {
        conflicts: 1,
        ..ApiState::ten_nodes()
    };
    let server = state.serve();
    let pod = pod_of("Deployment", "web");

    budget(&server).count_eviction(&pod).await.unwrap();

    let expected = [
        READ_CLUSTER,
        &read_lease(NODES_SLOT),
        &create_lease(),
        &read_lease(NODES_SLOT),
        &create_lease(),
        &read_lease(WEB_SLOT),
        &create_lease(),
    ];
    assert_eq!(lines(&server.take_requests()), expected);
}
