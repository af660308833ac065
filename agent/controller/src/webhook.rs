//! Does what the chart's admission policies do, for clusters without that API.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, StatusCode, body::Incoming};
use k8s_openapi::api::core::v1 as api;
use kube::{
    Client, ResourceExt,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use prometheus::{IntCounter, Opts, Registry};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};

use super::{
    PASS,
    certificates::Certificates,
    conversion::{self, Conversions},
};
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{Mirror, write::NodeWriter};
use plimsoll_core::model::{self, Node, Resource, SizeField, TaintKeys, names, quantity};
use plimsoll_runtime::serve::http;
use plimsoll_runtime::serve::http::Limits;
use plimsoll_runtime::serve::http::Response;

/// Twice the largest object that etcd stores by default.
const MAX_BODY_BYTES: usize = 3 << 20;
/// The API server drops an idle connection after 90 s, and must be the first to: it does not repeat
/// a call that crosses our closing, and would store the real size.
const LIMITS: Limits = Limits {
    connections: 1024,
    idle: Duration::from_secs(120),
    life: Duration::from_secs(600),
};
/// How often kubelet reports a plain Node.
const HEARTBEAT_SECONDS: i64 = 300;
/// How many nodes are put right at a time after an outage.
const REPAIRS: usize = 16;

/// One of a Node's figures.
fn figure(node: &api::Node, field: SizeField, resource: Resource) -> Option<&String> {
    model::quantity_text(field.of(node.status.as_ref()?), resource.name())
}

/// Kubelet sends an amplified Node's status every 10 s, since it always differs from its own. With
/// the stored heartbeats put back, the update changes nothing and is not stored.
fn old_heartbeats(sent: &api::Node, stored: &api::Node) -> Option<Vec<Value>> {
    let (sent, stored) = (sent.status.as_ref()?, stored.status.as_ref()?);
    let (sent, stored) = sent.conditions.as_ref().zip(stored.conditions.as_ref())?;
    let restore = |(index, (new, old)): (usize, (&api::NodeCondition, &api::NodeCondition))| {
        let (beat, last_heartbeat_time) = (
            new.last_heartbeat_time.as_ref()?,
            old.last_heartbeat_time.clone(),
        );
        let age = beat
            .0
            .duration_since(last_heartbeat_time.as_ref()?.0)
            .as_secs();
        let path = format!("/status/conditions/{index}/lastHeartbeatTime");
        let step = json!({"op": "add", "path": path, "value": last_heartbeat_time});
        let same = api::NodeCondition {
            last_heartbeat_time,
            ..new.clone()
        } == *old;
        (same && (0..HEARTBEAT_SECONDS).contains(&age)).then_some(step)
    };
    let changed = sent
        .iter()
        .zip(stored)
        .enumerate()
        .filter(|(_, (new, old))| new != old);
    (sent.len() == stored.len()).then(|| changed.map(restore).collect())?
}

/// The JSON patch; absent if an annotation is missing or unreadable.
fn patch(update: &AdmissionRequest<api::Node>) -> Option<Vec<Value>> {
    let (sent, stored) = update.object.as_ref().zip(update.old_object.as_ref())?;
    let (notes, mut patch) = (sent.annotations(), Vec::new());
    if !notes.contains_key(&names::computed_for(Resource::Cpu)) {
        return Some(patch);
    }
    let from_kubelet = update
        .user_info
        .groups
        .iter()
        .flatten()
        .any(|it| it == "system:nodes");
    let mut add = |path, value| patch.push(json!({"op": "add", "path": path, "value": value}));
    for each in Resource::ALL {
        let amount = |text: &String| quantity::cpu(text).ok();
        // A figure is kubelet's own only if kubelet sent it, and did not just send back the stored one.
        let reported = |field| {
            let sent = figure(sent, field, each);
            sent.filter(|_| from_kubelet && sent != figure(stored, field, each))
        };
        let original = notes.get(&names::original(SizeField::Allocatable, each));
        let real = reported(SizeField::Allocatable).or(original)?;
        let shrunk = amount(real)? < amount(notes.get(&names::computed_for(each))?)?;
        for field in SizeField::ALL {
            if let Some(value) = reported(field) {
                let key = names::original(field, each).replace('/', "~1");
                add(format!("/metadata/annotations/{key}"), value);
            }
            let stored = figure(stored, field, each)?;
            let wanted = notes.get(&names::overcommit(field, each))?;
            let value = if amount(wanted)? > amount(stored)? && shrunk {
                stored
            } else {
                wanted
            };
            add(format!("/status/{}/{each}", field.name()), value);
        }
    }
    if patch.iter().any(|step| {
        step["path"]
            .as_str()
            .is_some_and(|it| it.starts_with("/metadata"))
    }) {
        patch.extend(old_heartbeats(sent, stored).into_iter().flatten());
    }
    Some(patch)
}

fn read<K: kube::Resource + DeserializeOwned>(body: &[u8]) -> Option<AdmissionRequest<K>> {
    serde_json::from_slice::<AdmissionReview<_>>(body)
        .ok()?
        .try_into()
        .ok()
}

#[derive(Clone)]
pub(crate) struct Counters {
    requests: IntCounter,
    failures: IntCounter,
    microseconds: IntCounter,
}

impl Counters {
    pub(crate) fn register(registry: &Registry) -> Result<Self> {
        let counter = |name, help| -> Result<_> {
            let about = Opts::new(name, help).const_label("type", "nodeAllocatableMutator");
            let counter = IntCounter::with_opts(about)?;
            registry.register(Box::new(counter.clone()))?;
            Ok(counter)
        };
        Ok(Self {
            requests: counter("node_mutator_request_total", "Requests to the webhook.")?,
            failures: counter(
                "node_mutator_request_fail",
                "Requests that it could not mutate.",
            )?,
            microseconds: counter("node_mutator_latency", "Microseconds spent on requests.")?,
        })
    }
}

pub(crate) async fn serve(
    listener: TcpListener,
    certificates: Arc<Certificates>,
    counters: Counters,
    conversions: Conversions,
) {
    let open = |stream| {
        let acceptor = certificates.acceptor();
        async {
            acceptor
                .ok_or(io::ErrorKind::NotConnected)?
                .accept(stream)
                .await
        }
    };
    http::serve(listener, LIMITS, open, move |request| {
        answer(request, counters.clone(), conversions.clone())
    })
    .await;
}

async fn answer(
    request: Request<Incoming>,
    counters: Counters,
    conversions: Conversions,
) -> Response {
    let (start, path) = (Instant::now(), request.uri().path().to_owned());
    let pod_step = conversion::Step::at(&path);
    if request.method() != Method::POST || (path != "/mutate" && pod_step.is_none()) {
        return http::text(
            StatusCode::NOT_FOUND,
            "only POST /mutate and /convert are served\n",
        );
    }
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES)
        .collect()
        .await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    if let Some(step) = pod_step {
        return allow(&body, |request| step.patch(request, &conversions)).0;
    }
    let (response, worked) = allow(&body, patch);
    counters.requests.inc();
    counters.failures.inc_by((!worked).into());
    counters
        .microseconds
        .inc_by(start.elapsed().as_micros() as u64);
    response
}

/// Never refuses, since neither a heartbeat nor a pod must be blocked. Says whether `patch` worked.
fn allow<K: kube::Resource + DeserializeOwned>(
    body: &[u8],
    patch: impl Fn(&AdmissionRequest<K>) -> Option<Vec<Value>>,
) -> (Response, bool) {
    let Some(request) = read(body) else {
        let problem = "expected an admission review, of at most 3 MiB\n";
        return (http::text(StatusCode::BAD_REQUEST, problem), false);
    };
    let allowed = AdmissionResponse::from(&request);
    let patched = patch(&request).and_then(|steps| match steps.is_empty() {
        true => Some(allowed.clone()),
        false => allowed
            .clone()
            .with_patch(serde_json::from_value(steps.into()).ok()?)
            .ok(),
    });
    let worked = patched.is_some();
    (
        http::json(&patched.unwrap_or(allowed).into_review()),
        worked,
    )
}

/// Puts right the nodes whose real size was stored during an outage. Every replica does, since
/// the lease may take a while to pass on, and doing it twice changes nothing.
pub(crate) async fn repair(client: Client, nodes: Mirror<Node>, certificates: Arc<Certificates>) {
    let (writer, mut failure_log) = (
        NodeWriter::new(&client, TaintKeys::Usual),
        FailureLog::default(),
    );
    loop {
        sleep(PASS).await;
        if certificates.acceptor().is_none() {
            continue;
        }
        let wrong =
            |(name, node): (&String, &Node)| (!node.status_is_in_sync()).then(|| name.clone());
        let names: Vec<_> = nodes.borrow().iter().flatten().filter_map(wrong).collect();
        // The first failure ends the pass, so that an outage is not met with a flood.
        let all = async {
            let repairs = stream::iter(names).map(|name| writer.readmit(name));
            repairs.buffer_unordered(REPAIRS).try_collect::<()>().await
        };
        failure_log
            .run("restore a node's amplified size", all)
            .await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the allocatable CPU, on a node of 4 cores amplified to 8.
    fn review(group: &str, stored: &str, sent: &str) -> String {
        let mut notes = std::collections::BTreeMap::<_, String>::new();
        for (each, real, amplified) in [(Resource::Cpu, "4", "8"), (Resource::Memory, "1Gi", "2Gi")]
        {
            notes.insert(names::computed_for(each), real.into());
            for field in SizeField::ALL {
                notes.insert(names::original(field, each), real.into());
                notes.insert(names::overcommit(field, each), amplified.into());
            }
        }
        let node = |cpu| {
            let status = json!({"capacity": {"cpu": "8", "memory": "2Gi"}, "allocatable": {"cpu": cpu, "memory": "2Gi"}});
            json!({"metadata": {"annotations": notes}, "status": status})
        };
        let request = json!({
            "uid": "1", "operation": "UPDATE", "userInfo": {"groups": [group]},
            "kind": {"group": "", "version": "v1", "kind": "Node"},
            "resource": {"group": "", "version": "v1", "resource": "nodes"},
            "object": node(sent), "oldObject": node(stored),
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
            .to_string()
    }

    /// What becomes of that figure, and of its original.
    fn admit(group: &str, stored: &str, sent: &str) -> (String, Option<String>) {
        let patch = patch(&read(review(group, stored, sent).as_bytes()).unwrap()).unwrap();
        let value = |end: &str| {
            let found = patch
                .iter()
                .find(|op| op["path"].as_str().unwrap().ends_with(end));
            found.map(|op| op["value"].as_str().unwrap().to_owned())
        };
        (
            value("/status/allocatable/cpu").unwrap(),
            value("original_allocatable_cpu"),
        )
    }

    #[test]
    fn only_kubelets_own_new_figure_becomes_the_original() {
        assert_eq!(
            admit("system:nodes", "8", "4"),
            ("8".into(), Some("4".into()))
        );
        assert_eq!(admit("system:nodes", "8", "8"), ("8".into(), None));
        assert_eq!(admit("system:masters", "8", "16"), ("8".into(), None));
    }

    #[test]
    fn a_heartbeat_is_put_back_only_while_it_is_fresh_and_no_condition_changes() {
        let node = |time: &str, status| -> api::Node {
            let beat = format!("2026-01-01T00:{time}Z");
            let condition =
                |name, status| json!({"type": name, "status": status, "lastHeartbeatTime": beat});
            let conditions = [
                condition("DiskPressure", "False"),
                condition("Ready", status),
            ];
            serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap()
        };
        let restored = |time, status| old_heartbeats(&node(time, status), &node("01:00", "True"));
        let steps = restored("05:59", "True").unwrap();
        assert!(
            steps.len() == 2 && steps[1]["value"] == "2026-01-01T00:01:00Z",
            "{steps:?}"
        );
        for (time, status) in [("06:00", "True"), ("00:59", "True"), ("01:10", "False")] {
            assert_eq!(restored(time, status), None);
        }
    }

    #[test]
    fn a_review_survives_fuzzing() {
        plimsoll_testing::fuzz::run(review("system:nodes", "8", "4").as_bytes(), |bytes| {
            read(bytes).is_some_and(|update| patch(&update).is_some())
        });
    }

    #[test]
    fn a_node_that_has_shrunk_gains_no_room() {
        assert_eq!(
            admit("system:nodes", "4", "3"),
            ("4".into(), Some("3".into()))
        );
        assert_eq!(
            admit("system:nodes", "4", "5"),
            ("8".into(), Some("5".into()))
        );
    }
}
