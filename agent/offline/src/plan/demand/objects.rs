//! How the objects in some manifests bear on one another: owners, autoscalers and borrowed templates.

use std::collections::BTreeMap;

use serde_json::Value;

use super::templates::{self, Template};
use plimsoll_policy::Document;

pub(super) const AUTOSCALERS: [&str; 2] = ["HorizontalPodAutoscaler", "ScaledObject"];
/// KEDA's default.
const USUAL_MOST: u64 = 100;

/// A namespace, a kind and a name.
pub(super) type Identity<'a> = [&'a str; 3];

pub(super) fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"]
        .as_str()
        .unwrap_or("default")
}

/// Of what a reference in this object names. Its kind is Deployment if it is left out.
fn referred<'a>(object: &'a Value, reference: &'a Value) -> Option<Identity<'a>> {
    Some([
        namespace(object),
        reference["kind"].as_str().unwrap_or("Deployment"),
        reference["name"].as_str()?,
    ])
}

fn identity(object: &Value) -> Option<Identity<'_>> {
    Some([
        namespace(object),
        object["kind"].as_str()?,
        object["metadata"]["name"].as_str()?,
    ])
}

pub(super) struct Objects<'a> {
    /// Those that make pods. Of two with one name in one API group, the later counts.
    pub workloads: Vec<&'a Document>,
    named: BTreeMap<Identity<'a>, &'a Document>,
    /// By their targets.
    autoscalers: BTreeMap<Identity<'a>, &'a Document>,
    /// Those that a Rollout scales down once it has taken over.
    replaced: Vec<Identity<'a>>,
}

impl<'a> Objects<'a> {
    pub(super) fn among(documents: &'a [Document]) -> Self {
        let (mut distinct, mut autoscalers, mut replaced) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (index, document @ Document { value: object, .. }) in documents.iter().enumerate() {
            let (spec, borrowed) = (&object["spec"], &object["spec"]["workloadRef"]);
            if AUTOSCALERS.iter().any(|kind| object["kind"] == *kind) {
                autoscalers.extend(
                    referred(object, &spec["scaleTargetRef"]).map(|target| (target, document)),
                );
            } else if is_workload(object) {
                let group = object["apiVersion"]
                    .as_str()
                    .and_then(|it| it.split_once('/'))
                    .map(|it| it.0);
                distinct.insert((identity(object).ok_or(index), group), document);
                let scales_down = borrowed["scaleDown"]
                    .as_str()
                    .is_some_and(|it| it != "never");
                replaced.extend(referred(object, borrowed).filter(|_| scales_down));
            }
        }
        let named = distinct
            .iter()
            .filter_map(|((identity, _), it)| Some((identity.ok()?, *it)))
            .collect();
        Self {
            workloads: distinct.into_values().collect(),
            named,
            autoscalers,
            replaced,
        }
    }

    pub(super) fn has(&self, identity: Identity) -> bool {
        self.named.contains_key(&identity)
    }

    /// Whether its pods are another object's to count.
    pub(super) fn is_counted_elsewhere(&self, object: &Value) -> bool {
        let mut owners = object["metadata"]["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten();
        owners.any(|owner| referred(object, owner).is_some_and(|it| self.has(it)))
            || identity(object).is_some_and(|it| self.replaced.contains(&it))
    }

    /// Empty if it borrows that of an object which is not there.
    pub(super) fn templates(&self, object: &'a Value) -> Vec<Template<'a>> {
        let Some(lender) = referred(object, &object["spec"]["workloadRef"]) else {
            return templates::of(object);
        };
        let counts = Vec::from_iter(Some(&object["spec"]["replicas"]).filter(|it| !it.is_null()));
        let lent = self
            .named
            .get(&lender)
            .into_iter()
            .flat_map(|it| templates::of(&it.value));
        lent.map(|it| Template {
            counts: counts.clone(),
            ..it
        })
        .collect()
    }

    /// The least and the most replicas under its autoscaler, and how many that last wanted.
    pub(super) fn autoscaled(&self, object: &Value) -> Option<(u64, u64, Option<u64>)> {
        let scaler = &self.autoscalers.get(&identity(object)?)?.value;
        let number = |names: [&str; 2]| names.iter().find_map(|name| scaler["spec"][name].as_u64());
        let least = number(["minReplicas", "minReplicaCount"]).unwrap_or(1);
        let most = number(["maxReplicas", "maxReplicaCount"]).unwrap_or(USUAL_MOST);
        Some((
            least,
            most.max(least),
            scaler["status"]["desiredReplicas"].as_u64(),
        ))
    }

    pub(super) fn idle_autoscalers(&self) -> impl Iterator<Item = &Document> {
        self.autoscalers
            .iter()
            .filter(|(target, _)| !self.has(**target))
            .map(|it| *it.1)
    }
}

pub(super) fn is_workload(object: &Value) -> bool {
    let kinds = ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"];
    kinds.iter().any(|kind| object["kind"] == *kind)
        || object["spec"]["workloadRef"].is_object()
        || !templates::of(object).is_empty()
}
