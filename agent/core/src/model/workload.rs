//! What a pod is a replica of. History follows this, since a pod's name does not outlast it.

use std::{fmt, str::FromStr};

use super::MetadataExt;
use k8s_openapi::api::core::v1 as api;
use serde::{Deserialize, Serialize};

/// A CronJob names each Job by the minutes since 1970, which have had this many digits since 1989.
const SCHEDULE_DIGITS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// Read from the pod alone, by the way that controllers name what they make.
    pub fn of(pod: &api::Pod) -> Self {
        let owner = pod
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        let (kind, name) = match owner.filter(|owner| owner.kind != "Node") {
            None => ("Pod", pod.name_any()),
            Some(owner) => match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
                ("ReplicaSet", Some((name, hash))) if has_template_hash(pod, hash) => {
                    ("Deployment", name.into())
                }
                ("Job", Some((name, minutes)))
                    if minutes.len() == SCHEDULE_DIGITS
                        && minutes.bytes().all(|c| c.is_ascii_digit()) =>
                {
                    ("CronJob", name.into())
                }
                (kind, _) => (kind, owner.name.clone()),
            },
        };
        let namespace = pod.namespace().unwrap_or_else(|| "default".into());
        Self {
            namespace,
            kind: kind.into(),
            name,
        }
    }

    pub fn is_bare_pod(&self) -> bool {
        self.kind == "Pod"
    }

    /// Its controller is known to replace a pod at once, on any node, and no work is lost by it.
    pub fn is_replicated(&self) -> bool {
        [
            "Deployment",
            "ReplicaSet",
            "StatefulSet",
            "ReplicationController",
        ]
        .contains(&&*self.kind)
    }

    /// Its pods come and go, so a day of history has few samples.
    pub fn is_batch(&self) -> bool {
        matches!(self.kind.as_str(), "Job" | "CronJob")
    }
}

/// An Argo Rollout names its ReplicaSets and pods as a Deployment does, and so counts as one. Its
/// label is `rollouts-pod-template-hash`.
fn has_template_hash(pod: &api::Pod, hash: &str) -> bool {
    pod.labels()
        .iter()
        .any(|(key, value)| key.ends_with("pod-template-hash") && value == hash)
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

impl FromStr for Workload {
    type Err = &'static str;

    /// Takes only what Kubernetes allows in names, so each part is safe in a path or a query.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &&str| {
            (1..=253).contains(&part.len())
                && part
                    .bytes()
                    .all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, kind, name] if [namespace, kind, name].iter().all(is_name) => Ok(Self {
                namespace: namespace.into(),
                kind: kind.into(),
                name: name.into(),
            }),
            _ => Err("write a workload as NAMESPACE/KIND/NAME"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_belongs_to_what_outlasts_it() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "web-api-5d9c7b", "team/Deployment/web-api"),
            ("ReplicaSet", "canary-7f6d8c", "team/Deployment/canary"),
            ("ReplicaSet", "web-api", "team/ReplicaSet/web-api"),
            ("StatefulSet", "db-1", "team/StatefulSet/db-1"),
            ("DaemonSet", "logs", "team/DaemonSet/logs"),
            ("Job", "backup-29970720", "team/CronJob/backup"),
            ("Job", "migrate-2", "team/Job/migrate-2"),
            ("Node", "node-1", "team/Pod/p"),
        ] {
            let owner = json!({"apiVersion": "v1", "kind": kind, "name": owner, "uid": "u", "controller": true});
            let labels =
                json!({"pod-template-hash": "5d9c7b", "rollouts-pod-template-hash": "7f6d8c"});
            let metadata = json!({"name": "p", "namespace": "team", "labels": labels, "ownerReferences": [owner]});
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(Ok(Workload::of(&pod)), expected.parse());
        }
    }

    #[test]
    fn a_name_cannot_break_out_of_a_query() {
        for text in [
            "a/Job",
            "a/Job/b/c",
            "a/Job/",
            "a/Job/b\"}",
            "a/Job/b|c",
            "a/Job/é",
        ] {
            assert!(text.parse::<Workload>().is_err(), "{text}");
        }
    }
}
