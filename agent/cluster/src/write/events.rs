//! Publishes the agent's Events on the Node, and on the pod that they concern.
//!
//! Kube's own `Recorder` is not used. It folds all Events with one reason into the first for six
//! minutes, and so would lose the later ones' messages.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use plimsoll_core::{
    decide::{Event, EventSubject, Severity},
    model::Pod,
};
use tokio::sync::mpsc;
use tracing::warn;

use crate::error::api_message;

/// A warning's message is not published again within this time.
const REPEAT_INTERVAL: Duration = Duration::from_secs(300);

/// Publishes each Event from the channel, except repeated warnings, until the channel is closed.
pub async fn publish_events(
    client: Client,
    node: String,
    mut events: mpsc::Receiver<(Event, EventSubject)>,
) {
    let mut recent_warnings = HashMap::<String, Instant>::new();

    while let Some((event, subject)) = events.recv().await {
        recent_warnings.retain(|_, published_at| published_at.elapsed() < REPEAT_INTERVAL);
        if recent_warnings.contains_key(&event.message) {
            continue;
        }
        if event.severity == Severity::Warning {
            recent_warnings.insert(event.message.clone(), Instant::now());
        }

        let pod = match &subject {
            EventSubject::Pod(pod) => Some(pod.as_ref()),
            EventSubject::Node | EventSubject::PageCache => None,
        };
        publish_event(&client, &node, &event, pod).await;
    }
}

/// Publishes one Event on the pod, if there is one, and on the Node, unless it is routine. A failure
/// is only logged.
pub async fn publish_event(client: &Client, node: &str, event: &Event, pod: Option<&Pod>) {
    if event.severity == Severity::Routine {
        return;
    }
    if let Some(pod) = pod {
        create(client, api_event(event, pod_reference(pod), node)).await;
    }
    create(client, api_event(event, node_reference(node), node)).await;
}

async fn create(client: &Client, event: api::Event) {
    let namespace = event.involved_object.namespace.as_deref();
    let events = Api::namespaced(client.clone(), namespace.unwrap_or("default"));

    if let Err(error) = events.create(&PostParams::default(), &event).await {
        warn!("cannot publish an Event: {}", api_message(&error));
    }
}

fn pod_reference(pod: &Pod) -> api::ObjectReference {
    api::ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.namespace.clone()),
        name: Some(pod.name.clone()),
        uid: Some(pod.uid.0.clone()),
        ..api::ObjectReference::default()
    }
}

fn node_reference(node: &str) -> api::ObjectReference {
    api::ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Node".into()),
        name: Some(node.into()),
        // Kubelet gives a Node's name as its UID, and `kubectl describe` looks for that.
        uid: Some(node.into()),
        ..api::ObjectReference::default()
    }
}

fn api_event(event: &Event, involved_object: api::ObjectReference, node: &str) -> api::Event {
    let now = Time(Timestamp::now());
    let event_type = if event.severity == Severity::Warning {
        "Warning"
    } else {
        "Normal"
    };

    api::Event {
        metadata: ObjectMeta {
            generate_name: Some("plimsoll-".into()),
            ..ObjectMeta::default()
        },
        involved_object,
        reason: Some(format!("{:?}", event.reason)),
        message: Some(event.to_string()),
        type_: Some(event_type.into()),
        source: Some(api::EventSource {
            component: Some("plimsoll".into()),
            host: Some(node.into()),
        }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..api::Event::default()
    }
}
