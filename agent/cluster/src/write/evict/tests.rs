//! Tests of how the Eviction API's replies are understood.

use plimsoll_core::{
    decide::{EvictionReason, MoveLimit, VictimUsage},
    model::{PodUid, Resources, Workload},
    policy::Source,
};
use serde_json::json;

use super::*;
use crate::mock_api::{MockReply, MockRequest, MockServer};

fn candidate(name: &str) -> Candidate {
    let pod = Pod {
        name: name.into(),
        namespace: "team".into(),
        uid: PodUid(format!("uid-{name}")),
        ..Pod::default()
    };
    Candidate {
        pod: Arc::new(pod),
        usage: VictimUsage::Mean(Resources::default()),
        grace: Some(Duration::from_secs(7)),
        needs_ready_replica: false,
        move_limit: MoveLimit::Exempt,
    }
}

fn order_of(candidates: Vec<Candidate>) -> EvictionOrder {
    EvictionOrder {
        cause: EvictionCause::Watermark,
        source: Source::Flag("test".into()),
        reason: EvictionReason::Drain {
            node: "node".into(),
        },
        candidates,
    }
}

/// Orders the eviction of the pod `a`, or else of `b`, from a server that gives `a` this reply and
/// lets `b` go. Asserts the outcome that is counted for `a`, and the name of the victim.
async fn assert_order_ends(code: u16, message: &'static str, outcome: &str, victim: Option<&str>) {
    let server = MockServer::new(move |request: &MockRequest| {
        if request.path.ends_with("/a/eviction") {
            MockReply::status(code, message)
        } else {
            MockReply::status(201, "")
        }
    });
    let evictor = Evictor::new(&server.client).unwrap();
    let order = order_of(vec![candidate("a"), candidate("b")]);

    let report = evictor.evict(&order, |_, _| ()).await;

    let actual_victim = report.victim.as_ref().map(|pod| pod.name.as_str());
    assert_eq!(actual_victim, victim, "{code} {message}");

    let counter = evictor.counters.with_label_values(&["watermark", outcome]);
    assert_eq!(counter.get(), 1, "{code} {message}");

    let requests = server.take_requests();
    let expected_requests = if victim == Some("b") { 2 } else { 1 };
    assert_eq!(requests.len(), expected_requests, "{code} {message}");

    let options = json!({"gracePeriodSeconds": 7, "preconditions": {"uid": "uid-a"}});
    assert_eq!(requests[0].body["deleteOptions"], options);
}

#[tokio::test]
async fn an_accepted_eviction_ends_the_order() {
    assert_order_ends(201, "", "evicted", Some("a")).await;
}

#[tokio::test]
async fn a_refusal_of_one_pod_passes_the_order_to_the_next() {
    let violation = "it would violate the pod's disruption budget";
    let ambiguity = "This pod has more than one PodDisruptionBudget";

    assert_order_ends(429, violation, "protected", Some("b")).await;
    assert_order_ends(500, ambiguity, "protected", Some("b")).await;
    assert_order_ends(403, "a webhook denied it", "refused", Some("b")).await;
}

#[tokio::test]
async fn a_pod_that_has_gone_ends_the_order_with_no_victim() {
    let replaced = "the UID in the precondition does not match";

    assert_order_ends(404, "not found", "gone", None).await;
    assert_order_ends(409, replaced, "gone", None).await;
}

#[tokio::test]
async fn a_server_in_trouble_ends_the_order_as_if_the_pod_was_evicted() {
    assert_order_ends(429, "too many requests", "unknown", Some("a")).await;
    assert_order_ends(500, "etcd is away", "unknown", Some("a")).await;
}

#[tokio::test]
async fn a_pod_that_needs_a_ready_replica_goes_only_beside_one_of_its_own_workload() {
    let replica = |owner: &str, ready: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": "u", "controller": true});
        json!({
            "metadata": {"name": "b", "namespace": "team", "ownerReferences": [owner]},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        })
    };
    let mut terminating = replica("db", "True");
    terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();

    for (other, is_evicted) in [
        (replica("db", "True"), true),
        (replica("db", "False"), false),
        (replica("cache", "True"), false),
        (terminating, false),
    ] {
        let others = [other];
        let case = others[0].to_string();
        let server = MockServer::new(move |request: &MockRequest| match request.method.as_str() {
            "GET" => MockReply::list(&others),
            _ => MockReply::status(201, ""),
        });
        let mut victim = candidate("a");
        victim.needs_ready_replica = true;
        Arc::make_mut(&mut victim.pod).workload = Workload {
            namespace: "team".into(),
            kind: "StatefulSet".into(),
            name: "db".into(),
        };

        let evictor = Evictor::new(&server.client).unwrap();
        let report = evictor.evict(&order_of(vec![victim]), |_, _| ()).await;

        assert_eq!(report.victim.is_some(), is_evicted, "{case}");
        let requests = server.take_requests().len();
        assert_eq!(requests, 1 + usize::from(is_evicted), "{case}");
    }
}

#[test]
fn an_evictions_event_tells_a_pods_use_from_its_requests() {
    let message_for = |usage| {
        let victim = Candidate {
            usage,
            ..candidate("a")
        };
        attempt_event(&order_of(Vec::new()), &victim, &Ok(())).message
    };

    let of_move = message_for(VictimUsage::Mean(Resources::default()));
    let of_drain = message_for(VictimUsage::Requests(Resources::default()));

    assert!(
        of_move.starts_with("evicted team/a, which used cpu"),
        "{of_move}"
    );
    assert!(
        of_drain.starts_with("evicted team/a, which requested cpu"),
        "{of_drain}"
    );
}
