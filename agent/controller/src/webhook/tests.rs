//! Tests of the webhook's routes, and of its patch for a Node's status.

use std::collections::BTreeMap;

use axum::http::Request;
use json_patch::PatchOperation;
use plimsoll_core::model::{Resource, SizeField, names};
use prometheus::{Registry, TextEncoder};
use serde_json::{Value, json};
use tokio::sync::watch;
use tower::ServiceExt;

use super::*;

const KUBELET: &str = "system:nodes";
const ADMIN: &str = "system:masters";

const ALLOCATABLE_CPU: &str = "/status/allocatable/cpu";
const ORIGINAL_ALLOCATABLE_CPU: &str =
    "/metadata/annotations/katalyst.kubewharf.io~1original_allocatable_cpu";
const FIRST_HEARTBEAT: &str = "/status/conditions/0/lastHeartbeatTime";

/// An update of the allocatable CPU in the status of a node of 4 cores, which is amplified to 8.
#[derive(Clone, Copy)]
struct CpuUpdate {
    /// The group of the user who sends the update.
    from: &'static str,
    stored: &'static str,
    sent: &'static str,
}

/// What kubelet sends every 10 s: the real size in place of the amplified one.
const ROUTINE_REPORT: CpuUpdate = CpuUpdate {
    from: KUBELET,
    stored: "8",
    sent: "4",
};

impl CpuUpdate {
    fn review(self) -> Value {
        let request = json!({
            "uid": "1",
            "operation": "UPDATE",
            "userInfo": {"groups": [self.from]},
            "kind": {"group": "", "version": "v1", "kind": "Node"},
            "resource": {"group": "", "version": "v1", "resource": "nodes"},
            "object": amplified_node(self.sent),
            "oldObject": amplified_node(self.stored),
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    }

    fn patch(self) -> Patch {
        patch_for(&self.review())
    }
}

fn amplified_node(allocatable_cpu: &str) -> Value {
    let mut annotations = BTreeMap::new();
    let sizes = [(Resource::Cpu, "4", "8"), (Resource::Memory, "1Gi", "2Gi")];
    for (resource, real, amplified) in sizes {
        annotations.insert(names::computed_for(resource), real);
        for field in SizeField::ALL {
            annotations.insert(names::original(field, resource), real);
            annotations.insert(names::overcommit(field, resource), amplified);
        }
    }

    json!({
        "metadata": {"annotations": annotations},
        "status": {
            "capacity": {"cpu": "8", "memory": "2Gi"},
            "allocatable": {"cpu": allocatable_cpu, "memory": "2Gi"},
        },
    })
}

/// Makes a Node's conditions, with a heartbeat at the given `MM:SS` past midnight.
fn conditions(heartbeat: &str, ready: &str) -> Value {
    let time = format!("2026-01-01T00:{heartbeat}Z");
    json!([
        {"type": "DiskPressure", "status": "False", "lastHeartbeatTime": time},
        {"type": "Ready", "status": ready, "lastHeartbeatTime": time},
    ])
}

fn patch_for(review: &Value) -> Patch {
    let request = parse_request(review.to_string().as_bytes()).unwrap();
    node_status::patch(&request).unwrap()
}

/// Returns the text that the patch puts at `path`, if any.
fn value_at<'a>(operations: &'a [PatchOperation], path: &str) -> Option<&'a str> {
    operations.iter().find_map(|operation| match operation {
        PatchOperation::Add(add) if add.path.as_str() == path => add.value.as_str(),
        _ => None,
    })
}

#[test]
fn a_new_value_from_kubelet_is_saved_as_the_original() {
    let patch = ROUTINE_REPORT.patch();

    assert_eq!(value_at(&patch, ALLOCATABLE_CPU), Some("8"));
    assert_eq!(value_at(&patch, ORIGINAL_ALLOCATABLE_CPU), Some("4"));
}

#[test]
fn an_echoed_value_or_another_users_is_not_saved_as_the_original() {
    let echo = CpuUpdate {
        from: KUBELET,
        stored: "8",
        sent: "8",
    };
    let manual_edit = CpuUpdate {
        from: ADMIN,
        stored: "8",
        sent: "16",
    };

    for update in [echo, manual_edit] {
        let patch = update.patch();

        assert_eq!(value_at(&patch, ALLOCATABLE_CPU), Some("8"));
        assert_eq!(value_at(&patch, ORIGINAL_ALLOCATABLE_CPU), None);
    }
}

#[test]
fn a_node_that_has_shrunk_is_not_amplified_by_its_former_size() {
    let report_of = |sent| CpuUpdate {
        from: KUBELET,
        stored: "4",
        sent,
    };

    let shrunk = report_of("3").patch();
    assert_eq!(value_at(&shrunk, ALLOCATABLE_CPU), Some("4"));
    assert_eq!(value_at(&shrunk, ORIGINAL_ALLOCATABLE_CPU), Some("3"));

    let grown = report_of("5").patch();
    assert_eq!(value_at(&grown, ALLOCATABLE_CPU), Some("8"));
    assert_eq!(value_at(&grown, ORIGINAL_ALLOCATABLE_CPU), Some("5"));
}

#[test]
fn a_heartbeat_is_put_back_only_while_it_is_fresh_and_no_condition_changes() {
    let node = |heartbeat, ready| -> api::Node {
        let object = json!({"status": {"conditions": conditions(heartbeat, ready)}});
        serde_json::from_value(object).unwrap()
    };
    let stored = node("01:00", "True");
    let restore = |sent| node_status::restore_heartbeats(&sent, &stored);

    let operations = restore(node("05:59", "True")).unwrap();
    assert_eq!(operations.len(), 2);
    assert_eq!(
        value_at(&operations, "/status/conditions/1/lastHeartbeatTime"),
        Some("2026-01-01T00:01:00Z")
    );

    assert_eq!(restore(node("06:00", "True")), None, "a heartbeat is due");
    assert_eq!(restore(node("00:59", "True")), None, "time ran backwards");
    assert_eq!(restore(node("01:10", "False")), None, "a condition changed");
}

#[test]
fn a_heartbeat_is_put_back_only_when_kubelet_reports_its_own_size() {
    let patch_with_fresh_heartbeat = |update: CpuUpdate| {
        let mut review = update.review();
        review["request"]["oldObject"]["status"]["conditions"] = conditions("01:00", "True");
        review["request"]["object"]["status"]["conditions"] = conditions("01:10", "True");
        patch_for(&review)
    };
    let echo = CpuUpdate {
        sent: "8",
        ..ROUTINE_REPORT
    };

    let patch = patch_with_fresh_heartbeat(ROUTINE_REPORT);
    assert_eq!(
        value_at(&patch, FIRST_HEARTBEAT),
        Some("2026-01-01T00:01:00Z")
    );

    let patch = patch_with_fresh_heartbeat(echo);
    assert_eq!(value_at(&patch, FIRST_HEARTBEAT), None);
}

#[test]
fn a_review_survives_fuzzing() {
    let sample = ROUTINE_REPORT.review().to_string();

    plimsoll_testing::fuzz::run(sample.as_bytes(), |bytes| {
        parse_request(bytes).is_some_and(|request| node_status::patch(&request).is_some())
    });
}

/// The webhook's router, with no policy for converting pods.
struct TestWebhook {
    router: Router,
    registry: Registry,
}

impl TestWebhook {
    fn new() -> Self {
        let registry = Registry::new();
        let metrics = WebhookMetrics::register(&registry).unwrap();
        let (_sender, conversions) = watch::channel(None);
        let (_sender, new_nodes) = watch::channel(None);

        Self {
            router: router(metrics, &conversions, new_nodes),
            registry,
        }
    }

    async fn send(&self, method: &str, path: &str, body: String) -> Response {
        let request = Request::builder().method(method).uri(path);
        let request = request.body(Body::from(body)).unwrap();
        self.router.clone().oneshot(request).await.unwrap()
    }

    async fn admit_node(&self, review: &Value) -> AdmissionResponse {
        let response = self.send("POST", "/mutate", review.to_string()).await;
        let bytes = body::to_bytes(response.into_body(), usize::MAX).await;

        let review: AdmissionReview<api::Node> = serde_json::from_slice(&bytes.unwrap()).unwrap();
        review.response.unwrap()
    }

    fn assert_counter(&self, name: &str, expected: u64) {
        let families = self.registry.gather();
        let page = TextEncoder::new().encode_to_string(&families).unwrap();

        let line = format!("{name}{{type=\"nodeAllocatableMutator\"}} {expected}\n");
        assert!(page.contains(&line), "{page}");
    }
}

#[tokio::test]
async fn a_node_is_allowed_whether_or_not_it_can_be_patched() {
    let webhook = TestWebhook::new();
    let mut unreadable = ROUTINE_REPORT.review();
    let amplified_cpu = names::overcommit(SizeField::Allocatable, Resource::Cpu);
    unreadable["request"]["object"]["metadata"]["annotations"][amplified_cpu] = json!("many");
    let mut not_amplified = ROUTINE_REPORT.review();
    not_amplified["request"]["object"]["metadata"]["annotations"] = json!({});

    let response = webhook.admit_node(&ROUTINE_REPORT.review()).await;
    assert!(response.allowed);
    let patch: Patch = serde_json::from_slice(&response.patch.unwrap()).unwrap();
    assert_eq!(patch, ROUTINE_REPORT.patch());

    for review in [unreadable, not_amplified] {
        let response = webhook.admit_node(&review).await;
        assert!(response.allowed);
        assert_eq!(response.patch, None);
    }

    webhook.assert_counter("node_mutator_request_total", 3);
    webhook.assert_counter("node_mutator_request_fail", 1);
}

#[tokio::test]
async fn only_a_post_of_a_review_to_a_known_path_is_served() {
    let webhook = TestWebhook::new();
    let padding = " ".repeat(MAX_BODY_BYTES);
    let too_large = format!("{}{padding}", ROUTINE_REPORT.review());

    for path in ["/mutate", "/convert", "/convert/mark", "/convert/units"] {
        let get = webhook.send("GET", path, String::new()).await;
        assert_eq!(get.status(), StatusCode::NOT_FOUND, "{path}");

        let no_review = webhook.send("POST", path, "{}".into()).await;
        assert_eq!(no_review.status(), StatusCode::BAD_REQUEST, "{path}");
    }

    let unknown_path = webhook.send("POST", "/convert/other", String::new()).await;
    assert_eq!(unknown_path.status(), StatusCode::NOT_FOUND);

    let oversized = webhook.send("POST", "/mutate", too_large).await;
    assert_eq!(oversized.status(), StatusCode::BAD_REQUEST);
}
