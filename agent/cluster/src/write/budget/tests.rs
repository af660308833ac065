use hyper::{Request, Response, header::DATE};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;
use plimsoll_core::{
    decide::{Candidate, EvictionCause},
    model::{PodUid, Workload},
    policy::Source,
};

/// An API server with one node, on which the Job `moved` has moved a minute ago.
fn reply(method: &str, path: &str) -> (u16, Value) {
    if path.contains("/daemonsets/") {
        return (200, json!({"status": {"desiredNumberScheduled": 1}}));
    }
    if path.ends_with("moves.team.job.moved-0") {
        let spec = json!({
            "holderIdentity": "another-node",
            "renewTime": "2026-01-01T00:00:00.000000Z",
            "leaseDurationSeconds": 3600,
        });
        return (
            200,
            json!({"metadata": {"resourceVersion": "1"}, "spec": spec}),
        );
    }
    match method {
        "GET" => (404, json!({"kind": "Status", "code": 404})),
        _ => (201, json!({})),
    }
}

/// Asks to move one pod of any of these Jobs. Each has a higher priority than the one before.
async fn reserve_move(jobs: &[&str]) -> Grant {
    let server = tower::service_fn(|request: Request<Body>| {
        let (code, body) = reply(request.method().as_str(), request.uri().path());
        let response = Response::builder()
            .status(code)
            .header(DATE, "Thu, 01 Jan 2026 00:01:00 GMT");
        std::future::ready(response.body(Body::from(body.to_string().into_bytes())))
    });
    let client = Client::new(server, "default");
    let limits = Limits {
        budget_window: Duration::from_mins(5),
        budget_nodes: 10.0,
        budget_workload: 25.0,
    };

    let candidate = |(job, priority): (&&str, i32)| {
        let pod = Pod {
            name: format!("{job}-pod"),
            namespace: "team".into(),
            uid: PodUid((*job).into()),
            workload: format!("team/Job/{job}").parse::<Workload>().unwrap(),
            priority,
            ..Pod::default()
        };
        Candidate {
            pod: Arc::new(pod),
            usage: plimsoll_core::decide::VictimUsage::Requests(Default::default()),
            grace: None,
        }
    };
    let order = EvictionOrder {
        cause: EvictionCause::Starvation,
        source: Source::Flag("test".into()),
        reason: plimsoll_core::decide::EvictionReason::Drain {
            node: String::new(),
        },
        candidates: jobs.iter().zip(0..).map(candidate).collect(),
    };

    let evictor = Evictor::new(&client).unwrap();
    Budget::new(&client, "plimsoll-system", "node", limits)
        .reserve(&order, &evictor, |_, _| ())
        .await
}

#[tokio::test]
async fn a_workload_that_has_just_moved_does_not_block_the_next_candidate() {
    assert_eq!(
        reserve_move(&["moved", "starving"]).await,
        Grant::Go(PodUid("starving".into()))
    );

    let alone = reserve_move(&["moved"]).await;
    assert!(
        matches!(&alone, Grant::Wait { why, .. } if why.contains("has moved")),
        "{alone:?}"
    );
}
