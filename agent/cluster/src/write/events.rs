//! Publishes notes as Events on the Node, and on the pod that they concern.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event as ApiEvent, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::mpsc;
use tracing::warn;

use crate as cluster;
use plimsoll_core::{
    decide::{Event, EventReason, EventSubject},
    model::Pod,
};

/// The same message is not published again within this time.
const REPEAT: Duration = Duration::from_secs(300);

pub async fn publish_events(
    client: Client,
    node: String,
    mut notes: mpsc::Receiver<(Event, EventSubject)>,
) {
    let mut recent = HashMap::<String, Instant>::new();
    while let Some((note, topic)) = notes.recv().await {
        recent.retain(|_, at| at.elapsed() < REPEAT);
        if recent.contains_key(&note.message) {
            continue;
        }
        if is_warning(note.reason) {
            recent.insert(note.message.clone(), Instant::now());
        }
        let pod = if let EventSubject::Pod(pod) = &topic {
            Some(&**pod)
        } else {
            None
        };
        publish_event(&client, &node, &note, pod).await;
    }
}

pub async fn publish_event(client: &Client, node: &str, note: &Event, pod: Option<&Pod>) {
    // Kubelet gives a Node's name as its UID, and `kubectl describe` looks for that.
    let on_node = reference("Node", None, node, node);
    let on_pod = pod.map(|pod| reference("Pod", Some(&pod.namespace), &pod.name, &pod.uid.0));
    for subject in on_pod.into_iter().chain([on_node]) {
        let events = Api::namespaced(
            client.clone(),
            subject.namespace.as_deref().unwrap_or("default"),
        );
        let event = event(note, subject, node);
        if let Err(error) = events.create(&PostParams::default(), &event).await {
            warn!("cannot publish an Event: {}", cluster::reason(&error));
        }
    }
}

fn is_warning(action: EventReason) -> bool {
    use EventReason::*;
    matches!(
        action,
        BatchUnits | BatchNotEnforced | Evict | EvictionFailed | NothingToEvict | Policy | Degraded
    )
}

fn reference(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

fn event(note: &Event, subject: ObjectReference, node: &str) -> ApiEvent {
    let now = Time(Timestamp::now());
    ApiEvent {
        metadata: ObjectMeta {
            generate_name: Some("plimsoll-".into()),
            ..ObjectMeta::default()
        },
        involved_object: subject,
        reason: Some(format!("{:?}", note.reason)),
        message: Some(note.to_string()),
        type_: Some(
            if is_warning(note.reason) {
                "Warning"
            } else {
                "Normal"
            }
            .into(),
        ),
        source: Some(EventSource {
            component: Some("plimsoll".into()),
            host: Some(node.into()),
        }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..ApiEvent::default()
    }
}
