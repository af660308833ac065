//! The workload that a pod is a replica of, such as a Deployment or a CronJob.
//!
//! Usage history is kept by workload, since a pod's name does not outlast the pod.

use std::{fmt, str::FromStr};

use k8s_openapi::api::core::v1 as api;
use serde::{Deserialize, Serialize};

use super::{metadata::MetadataExt, pod_names};

/// A CronJob names each Job by the minutes since 1970, which have had this many digits since 1989.
const SCHEDULE_DIGITS: usize = 8;
/// The length limit for the name of a Kubernetes object.
const MAX_NAME_LENGTH: usize = 253;

/// The object that a pod ultimately belongs to. A pod with no controller is its own workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// Infers the workload from the pod alone, by the way that controllers name what they create.
    pub fn of(pod: &api::Pod) -> Self {
        let namespace = pod.namespace_or_default();
        let Some(owner) = pod.controller() else {
            return Self::of_bare_pod(&namespace, &pod.name_any());
        };

        // An Argo Rollout names its ReplicaSets and pods as a Deployment does, and so counts as one.
        // Its label is `rollouts-pod-template-hash`.
        let is_template_hash = |suffix: &str| {
            let mut labels = pod.labels().iter();
            labels.any(|(key, value)| key.ends_with("pod-template-hash") && value == suffix)
        };
        let workload = Self::of_controller(&namespace, &owner.kind, &owner.name, is_template_hash);
        workload.unwrap_or_else(|| Self::of_bare_pod(&namespace, &pod.name_any()))
    }

    /// Infers the workload from a pod's controller, where the pod's labels are not known. Returns
    /// `None` if such a controller is no workload.
    pub fn of_owner(namespace: &str, kind: &str, name: &str) -> Option<Self> {
        Self::of_controller(namespace, kind, name, pod_names::looks_like_template_hash)
    }

    pub fn of_bare_pod(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kind: "Pod".into(),
            name: name.into(),
        }
    }

    /// A Deployment names each ReplicaSet `<name>-<template hash>`, and a CronJob each Job
    /// `<name>-<scheduled minute>`.
    fn of_controller(
        namespace: &str,
        kind: &str,
        name: &str,
        is_template_hash: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let (kind, name) = match (kind, name.rsplit_once('-')) {
            // The controller of a static pod is its Node.
            ("Node", _) => return None,
            ("ReplicaSet", Some((parent, suffix))) if is_template_hash(suffix) => {
                ("Deployment", parent)
            }
            ("Job", Some((parent, suffix))) if is_scheduled_minute(suffix) => ("CronJob", parent),
            _ => (kind, name),
        };

        Some(Self {
            namespace: namespace.into(),
            kind: kind.into(),
            name: name.into(),
        })
    }

    pub fn is_bare_pod(&self) -> bool {
        self.kind == "Pod"
    }

    /// Whether the controller is known to replace a pod at once, on any node, with no work lost.
    pub fn is_replicated(&self) -> bool {
        matches!(
            self.kind.as_str(),
            "Deployment" | "ReplicaSet" | "StatefulSet" | "ReplicationController"
        )
    }

    /// Whether the workload is a Job or a CronJob. Their pods come and go, so a day of history has
    /// few samples.
    pub fn is_batch(&self) -> bool {
        matches!(self.kind.as_str(), "Job" | "CronJob")
    }
}

fn is_scheduled_minute(suffix: &str) -> bool {
    suffix.len() == SCHEDULE_DIGITS && suffix.bytes().all(|byte| byte.is_ascii_digit())
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

impl FromStr for Workload {
    type Err = &'static str;

    /// Accepts only what Kubernetes allows in names, so each part is safe in a path or a query.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = text.split('/').collect();
        match parts[..] {
            [namespace, kind, name] if parts.iter().all(|part| is_valid_name(part)) => Ok(Self {
                namespace: namespace.into(),
                kind: kind.into(),
                name: name.into(),
            }),
            _ => Err("write a workload as NAMESPACE/KIND/NAME"),
        }
    }
}

fn is_valid_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'.';
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Builds the pod `team/p`, with the template hashes of both a Deployment and an Argo Rollout.
    fn pod_controlled_by(kind: &str, name: &str) -> api::Pod {
        let owner =
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": "u", "controller": true});
        let metadata = json!({
            "name": "p",
            "namespace": "team",
            "labels": {"pod-template-hash": "5d9c7b", "rollouts-pod-template-hash": "7f6d8c"},
            "ownerReferences": [owner],
        });
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn the_workload_is_inferred_from_the_pods_controller() {
        let cases = [
            ("ReplicaSet", "web-api-5d9c7b", "team/Deployment/web-api"),
            ("ReplicaSet", "canary-7f6d8c", "team/Deployment/canary"),
            ("ReplicaSet", "web-api", "team/ReplicaSet/web-api"),
            ("StatefulSet", "db-1", "team/StatefulSet/db-1"),
            ("DaemonSet", "logs", "team/DaemonSet/logs"),
            ("Job", "backup-29970720", "team/CronJob/backup"),
            ("Job", "migrate-2", "team/Job/migrate-2"),
            ("Node", "node-1", "team/Pod/p"),
        ];

        for (kind, name, expected) in cases {
            let pod = pod_controlled_by(kind, name);
            assert_eq!(Ok(Workload::of(&pod)), expected.parse());
        }
    }

    #[test]
    fn a_name_cannot_break_out_of_a_query() {
        let invalid = [
            "a/Job",
            "a/Job/b/c",
            "a/Job/",
            "a/Job/b\"}",
            "a/Job/b|c",
            "a/Job/é",
        ];

        for text in invalid {
            assert!(text.parse::<Workload>().is_err(), "{text}");
        }
    }
}
