//! Tests of the exact requests that the Node's writer makes, against a mock API server.
//!
//! The Node really has 4 cores. Its memory is never amplified.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use plimsoll_core::{
    decide::{AmplifiedSize, SizeBreakdown},
    model::{Bytes, Millicores, NodeSize, Ratio, Resource, SizeField, names},
};
use tokio::time::Instant;

use super::*;
use crate::mock_api::{MockReply, MockRequest, MockServer, lines};

const REAL_CORES: u64 = 4;

const GET_NODE: &str = "GET /api/v1/nodes/a";
const PATCH_NODE: &str = "PATCH /api/v1/nodes/a";
const PATCH_STATUS: &str = "PATCH /api/v1/nodes/a/status";
const LIST_NOMINATED: &str = "GET /api/v1/pods \
    fieldSelector=spec.nodeName=,status.nominatedNodeName=a \
    resourceVersion=0 resourceVersionMatch=NotOlderThan";
const LIST_BOUND: &str = "GET /api/v1/pods fieldSelector=spec.nodeName=a";

/// The state of the mock API server.
struct ApiState {
    node: Value,
    version: u32,
    admission_works: bool,
    /// The number of coming patches before which another writer changes the Node.
    conflicts: usize,
    nominated_pods: Vec<Value>,
    /// The answers to the coming lists of bound pods. Further lists are empty.
    bound_pods: VecDeque<Vec<Value>>,
}

impl ApiState {
    fn answer(&mut self, request: &MockRequest) -> MockReply {
        match request.line().as_str() {
            GET_NODE => MockReply::ok(self.node.clone()),
            LIST_NOMINATED => MockReply::list(&self.nominated_pods),
            LIST_BOUND => MockReply::list(&self.bound_pods.pop_front().unwrap_or_default()),
            PATCH_NODE | PATCH_STATUS => self.patch(&request.body),
            other => MockReply::status(400, &format!("unexpected request: {other}")),
        }
    }

    fn patch(&mut self, patch: &Value) -> MockReply {
        if self.conflicts > 0 {
            self.conflicts -= 1;
            self.advance_version();
        }
        let precondition = &patch["metadata"]["resourceVersion"];
        if !precondition.is_null() && *precondition != self.node["metadata"]["resourceVersion"] {
            return MockReply::status(409, "the object has been modified");
        }

        json_patch::merge(&mut self.node, patch);
        if self.admission_works {
            self.admit();
        }
        self.advance_version();
        MockReply::ok(self.node.clone())
    }

    /// Copies the amplified CPU from the annotations into the status.
    fn admit(&mut self) {
        for field in SizeField::ALL {
            let key = names::overcommit(field, Resource::Cpu);
            let amplified = self.node["metadata"]["annotations"][key.as_str()].as_str();
            if let Some(amplified) = amplified.map(Value::from) {
                self.node["status"][field.name()]["cpu"] = amplified;
            }
        }
    }

    fn advance_version(&mut self) {
        self.set_version(self.version + 1);
    }

    fn set_version(&mut self, version: u32) {
        self.version = version;
        self.node["metadata"]["resourceVersion"] = version.to_string().into();
    }
}

/// A writer, and the mock API server that it writes to.
struct Fixture {
    state: Arc<Mutex<ApiState>>,
    server: MockServer,
    writer: NodeWriter,
}

impl Fixture {
    /// Starts with a Node of its real size, at resource version 1.
    fn new() -> Self {
        let real = json!({"cpu": REAL_CORES.to_string(), "memory": "1Gi"});
        let state = Arc::new(Mutex::new(ApiState {
            node: json!({
                "metadata": {"name": "a", "resourceVersion": "1"},
                "status": {"capacity": real, "allocatable": real},
            }),
            version: 1,
            admission_works: true,
            conflicts: 0,
            nominated_pods: Vec::new(),
            bound_pods: VecDeque::new(),
        }));

        let served = Arc::clone(&state);
        let server = MockServer::new(move |request| served.lock().unwrap().answer(request));
        let writer = NodeWriter::new(&server.client, TaintKeys::Usual);
        Self {
            state,
            server,
            writer,
        }
    }

    /// Starts with a Node that an earlier agent has brought to this state, at resource version 1.
    async fn starting_at(initial: &DesiredNode) -> Self {
        let mut fixture = Self::new();
        fixture.reconcile(initial).await;
        fixture.state().set_version(1);
        fixture.writer = NodeWriter::new(&fixture.server.client, TaintKeys::Usual);
        fixture
    }

    fn state(&self) -> MutexGuard<'_, ApiState> {
        self.state.lock().unwrap()
    }

    fn node(&self) -> Node {
        let object = serde_json::from_value(self.state().node.clone()).unwrap();
        parse_node(&object).unwrap()
    }

    async fn try_reconcile(&mut self, desired: &DesiredNode) -> Result<()> {
        let watched = self.node();
        let claimed = Taint::ALL.into();
        self.writer.reconcile(&watched, desired, &claimed).await
    }

    /// Returns the requests that were made.
    async fn reconcile(&mut self, desired: &DesiredNode) -> Vec<MockRequest> {
        self.try_reconcile(desired).await.unwrap();
        self.server.take_requests()
    }
}

fn size(cores: u64) -> NodeSize {
    let resources = Resources {
        cpu: Millicores(cores * 1000),
        memory: Bytes(1 << 30),
    };
    NodeSize {
        capacity: resources,
        allocatable: resources,
    }
}

/// A size of so many cores, under a policy whose static ratio for CPU is 2.
fn amplified_to(cores: u64) -> DesiredNode {
    let mut breakdown = SizeBreakdown::unamplified(size(REAL_CORES));
    breakdown.static_ratio.cpu = Ratio(2.0);
    breakdown.ratio.cpu = Ratio(cores as f64 / REAL_CORES as f64);

    let size = size(cores);
    DesiredNode {
        size: DesiredSize::Amplified(Box::new(AmplifiedSize { size, breakdown })),
        ..DesiredNode::default()
    }
}

fn tainted(desired: DesiredNode) -> DesiredNode {
    let taints = [Taint::Load].into();
    DesiredNode { taints, ..desired }
}

fn pod(uid: &str, cores: u64) -> Value {
    let resources = json!({"requests": {"cpu": cores.to_string()}});
    json!({
        "metadata": {"name": uid, "uid": uid},
        "spec": {"containers": [{"name": "main", "resources": resources}]},
    })
}

fn load_taint_patch(version: &str) -> Value {
    json!({
        "metadata": {"resourceVersion": version},
        "spec": {"taints": [{"key": "plimsoll.dev/load", "effect": "NoSchedule"}]},
    })
}

/// The patch that changes the amplified CPU, and leaves the status to admission.
fn resize_patch(version: &str, cores: &str) -> Value {
    let annotations = json!({
        "katalyst.kubewharf.io/overcommit_allocatable_cpu": cores,
        "katalyst.kubewharf.io/overcommit_capacity_cpu": cores,
    });
    json!({"metadata": {"resourceVersion": version, "annotations": annotations}, "status": {}})
}

/// A cut writes the status too.
fn cut_patch(version: &str, cores: &str) -> Value {
    let mut patch = resize_patch(version, cores);
    patch["status"] = json!({"capacity": {"cpu": cores}, "allocatable": {"cpu": cores}});
    patch
}

#[tokio::test]
async fn a_node_that_is_as_desired_gets_no_request() {
    for desired in [DesiredNode::default(), amplified_to(8)] {
        let mut fixture = Fixture::starting_at(&desired).await;

        let requests = fixture.reconcile(&desired).await;

        assert!(requests.is_empty(), "{requests:?}");
    }
}

#[tokio::test]
async fn a_tainted_node_is_read_once_to_check_its_keys_and_again_when_they_change() {
    let desired = tainted(DesiredNode::default());
    let mut fixture = Fixture::starting_at(&desired).await;

    assert_eq!(lines(&fixture.reconcile(&desired).await), [GET_NODE]);
    assert!(fixture.reconcile(&desired).await.is_empty());

    fixture.writer.set_taint_keys(TaintKeys::Autoscaler);
    let requests = fixture.reconcile(&desired).await;

    assert_eq!(lines(&requests), [GET_NODE, PATCH_NODE]);
}

#[tokio::test(start_paused = true)]
async fn a_rise_comes_after_its_taint_and_kubelet_gets_time_before_the_taint_goes() {
    let mut fixture = Fixture::starting_at(&amplified_to(6)).await;

    let rise = fixture.reconcile(&tainted(amplified_to(8))).await;

    assert_eq!(lines(&rise), [GET_NODE, PATCH_NODE, PATCH_STATUS]);
    assert_eq!(rise[1].body, load_taint_patch("1"));
    assert_eq!(rise[2].body, resize_patch("2", "8"));

    let risen_at = Instant::now();
    let untaint = fixture.reconcile(&amplified_to(8)).await;

    assert_eq!(lines(&untaint), [GET_NODE, PATCH_NODE]);
    assert!(risen_at.elapsed() > Duration::from_secs(1));
}

#[tokio::test]
async fn the_first_amplification_records_the_real_size_and_the_ratios() {
    let mut fixture = Fixture::new();

    let requests = fixture.reconcile(&amplified_to(8)).await;

    assert_eq!(lines(&requests), [GET_NODE, PATCH_STATUS]);
    let annotations = json!({
        "katalyst.kubewharf.io/cpu_overcommit_ratio": "2",
        "katalyst.kubewharf.io/memory_overcommit_ratio": "1",
        "katalyst.kubewharf.io/original_allocatable_cpu": "4",
        "katalyst.kubewharf.io/original_allocatable_memory": "1048576Ki",
        "katalyst.kubewharf.io/original_capacity_cpu": "4",
        "katalyst.kubewharf.io/original_capacity_memory": "1048576Ki",
        "katalyst.kubewharf.io/overcommit_allocatable_cpu": "8",
        "katalyst.kubewharf.io/overcommit_allocatable_memory": "1048576Ki",
        "katalyst.kubewharf.io/overcommit_capacity_cpu": "8",
        "katalyst.kubewharf.io/overcommit_capacity_memory": "1048576Ki",
        "plimsoll.dev/computed-for-cpu": "4",
        "plimsoll.dev/computed-for-memory": "1048576Ki",
    });
    let metadata = json!({"resourceVersion": "1", "annotations": annotations});
    assert_eq!(
        requests[1].body,
        json!({"metadata": metadata, "status": {}})
    );
}

#[tokio::test]
async fn a_cut_on_a_node_without_the_taint_writes_only_the_taint() {
    let mut fixture = Fixture::starting_at(&amplified_to(8)).await;

    let requests = fixture.reconcile(&tainted(amplified_to(6))).await;

    assert_eq!(lines(&requests), [GET_NODE, PATCH_NODE]);
    assert_eq!(requests[1].body, load_taint_patch("1"));
    assert_eq!(fixture.node().status, size(8));
}

#[tokio::test]
async fn a_cut_counts_the_pods_before_and_after_and_a_pod_in_both_lists_counts_once() {
    let mut fixture = Fixture::starting_at(&tainted(amplified_to(8))).await;
    fixture.state().nominated_pods = vec![pod("web", 5)];
    fixture.state().bound_pods = [vec![pod("web", 5)], vec![pod("web", 5)]].into();

    let requests = fixture.reconcile(&tainted(amplified_to(6))).await;

    let expected = [
        GET_NODE,
        LIST_NOMINATED,
        LIST_BOUND,
        PATCH_STATUS,
        LIST_NOMINATED,
        LIST_BOUND,
    ];
    assert_eq!(lines(&requests), expected);
    assert_eq!(requests[3].body, cut_patch("1", "6"));
}

#[tokio::test]
async fn a_pod_that_is_bound_during_a_cut_raises_the_size_but_not_above_the_old_one() {
    for (late_cores, raised_to) in [(2, "7"), (9, "8")] {
        let mut fixture = Fixture::starting_at(&tainted(amplified_to(8))).await;
        let before = vec![pod("web", 5)];
        let after = vec![pod("web", 5), pod("late", late_cores)];
        fixture.state().bound_pods = [before, after].into();

        let requests = fixture.reconcile(&tainted(amplified_to(6))).await;

        let pass = [LIST_NOMINATED, LIST_BOUND, PATCH_STATUS];
        assert_eq!(lines(&requests), [&[GET_NODE][..], &pass, &pass].concat());
        assert_eq!(requests[3].body, cut_patch("1", "6"));
        assert_eq!(requests[6].body, resize_patch("2", raised_to));
    }
}

#[tokio::test]
async fn a_conflict_starts_the_write_over_from_the_new_version() {
    let mut fixture = Fixture::new();
    fixture.state().conflicts = 1;

    let requests = fixture.reconcile(&tainted(DesiredNode::default())).await;

    assert_eq!(lines(&requests), [GET_NODE, PATCH_NODE].repeat(2));
    assert_eq!(requests[1].body, load_taint_patch("1"));
    assert_eq!(requests[3].body, load_taint_patch("2"));
}

#[tokio::test]
async fn the_third_conflict_fails_the_write() {
    let mut fixture = Fixture::new();
    fixture.state().conflicts = 3;

    let error = fixture.try_reconcile(&amplified_to(8)).await.unwrap_err();

    assert!(has_status(&error, 409), "{error}");
    let requests = fixture.server.take_requests();
    assert_eq!(lines(&requests), [GET_NODE, PATCH_STATUS].repeat(3));
}

#[tokio::test]
async fn a_size_that_admission_does_not_publish_is_readmitted_and_reported() {
    let desired = amplified_to(8);
    let mut fixture = Fixture::new();
    fixture.state().admission_works = false;
    fixture.reconcile(&desired).await;

    let error = fixture.try_reconcile(&desired).await.unwrap_err();

    assert_eq!(
        error.to_string(),
        "the amplified size does not reach the status; \
         install Plimsoll's admission policy or webhook"
    );
    let requests = fixture.server.take_requests();
    assert_eq!(lines(&requests), [PATCH_STATUS]);
    assert_eq!(requests[0].body, json!({}));

    let during_backoff = fixture.reconcile(&desired).await;
    assert!(during_backoff.is_empty(), "{during_backoff:?}");
}

#[tokio::test]
async fn only_force_takes_an_amplified_node_straight_to_its_real_size() {
    let mut fixture = Fixture::starting_at(&amplified_to(8)).await;
    let real = DesiredNode {
        size: DesiredSize::Real,
        ..DesiredNode::default()
    };
    assert_eq!(lines(&fixture.reconcile(&real).await), [GET_NODE]);

    let watched = fixture.node();
    fixture.writer.force_real_size(&watched).await.unwrap();

    let requests = fixture.server.take_requests();
    assert_eq!(lines(&requests), [GET_NODE, GET_NODE, PATCH_STATUS]);
    assert_eq!(fixture.node().status, size(REAL_CORES));
    assert_eq!(fixture.node().annotations, BTreeMap::new());
}

#[tokio::test]
async fn the_next_write_swaps_a_cordon_back_for_the_suspended_taints() {
    let desired = tainted(DesiredNode::default());
    let mut fixture = Fixture::starting_at(&desired).await;
    fixture.reconcile(&desired).await;

    let suspension = fixture.writer.suspend_taints("a", &desired.taints);
    suspension.await.unwrap();

    let cordoned = json!({"taints": [], "unschedulable": true});
    assert_eq!(fixture.state().node["spec"], cordoned);

    let requests = fixture.reconcile(&desired).await;

    assert_eq!(lines(&requests), [GET_NODE, PATCH_NODE].repeat(2));
    assert_eq!(fixture.state().node["spec"], load_taint_patch("")["spec"]);
    assert_eq!(fixture.node().annotations, BTreeMap::new());
}
