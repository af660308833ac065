//! What a pod's owner has said about evicting it, in the annotations that other evictors honour.
//!
//! The Eviction API heeds only disruption budgets, so each evictor has to look for itself.

use std::fmt;

use super::MetadataExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::names::EVICTABLE;
use crate::text;

/// Karpenter's annotation. Its value is `true`, or a duration from the pod's start.
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Lists, with commas, the local volumes whose data may be lost.
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Why a pod must not be evicted or moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DoNotEvict {
    /// The pod has this annotation, with a value that forbids eviction.
    Annotated(&'static str),
    /// Karpenter's annotation protects the pod until this time.
    Until(Timestamp),
    /// Nothing would create the pod again.
    NoController,
}

impl DoNotEvict {
    pub(super) fn of(pod: &api::Pod) -> Option<Self> {
        if is_true(pod, EVICTABLE) {
            return None;
        }
        for key in [EVICTABLE, SAFE_TO_EVICT] {
            if is_false(pod, key) {
                return Some(Self::Annotated(key));
            }
        }

        let owners = pod.owner_references();
        if !owners.iter().any(|owner| owner.controller == Some(true)) {
            return Some(Self::NoController);
        }

        let value = pod.annotations().get(DO_NOT_DISRUPT)?;
        if is_false(pod, DO_NOT_DISRUPT) {
            return None;
        }
        // A value that is no duration protects the pod for good, since a missed eviction is better
        // than a wrong one.
        Some(protected_until(pod, value).map_or(Self::Annotated(DO_NOT_DISRUPT), Self::Until))
    }

    pub fn holds_at(self, now: Timestamp) -> bool {
        match self {
            Self::Until(end) => now < end,
            Self::Annotated(_) | Self::NoController => true,
        }
    }
}

impl fmt::Display for DoNotEvict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotated(key) => write!(f, "its annotation {key} forbids it"),
            Self::Until(end) => {
                write!(
                    f,
                    "its annotation {DO_NOT_DISRUPT} forbids it until {end:.0}"
                )
            }
            Self::NoController => f.write_str("no controller would replace it"),
        }
    }
}

fn protected_until(pod: &api::Pod, duration: &str) -> Option<Timestamp> {
    let started = pod.status.as_ref()?.start_time.as_ref()?.0;
    started.checked_add(text::duration(duration).ok()?).ok()
}

/// Whether an eviction would lose an `emptyDir` on disk that the pod's owner has not given up.
pub(super) fn has_local_data(pod: &api::Pod) -> bool {
    if is_true(pod, EVICTABLE) || is_true(pod, SAFE_TO_EVICT) {
        return false;
    }

    let listed = pod
        .annotations()
        .get(SAFE_VOLUMES)
        .map_or("", String::as_str);
    let is_listed = |name: &str| listed.split(',').any(|entry| entry.trim() == name);
    let is_on_disk =
        |dir: &api::EmptyDirVolumeSource| dir.medium.as_deref().is_none_or(str::is_empty);

    let mut volumes = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten());
    volumes
        .any(|volume| volume.empty_dir.as_ref().is_some_and(is_on_disk) && !is_listed(&volume.name))
}

/// Consent must be spelt exactly, as the eviction scope requires.
fn is_true(pod: &api::Pod, key: &str) -> bool {
    pod.annotations()
        .get(key)
        .is_some_and(|value| value == "true")
}

/// A refusal counts in any case of letters, since some YAML tools write `False`.
fn is_false(pod: &api::Pod, key: &str) -> bool {
    pod.annotations()
        .get(key)
        .is_some_and(|value| value.eq_ignore_ascii_case("false"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const STARTED: &str = "2026-01-01T00:00:00Z";

    fn pod(annotations: Value, volumes: Value) -> api::Pod {
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": true,
        });
        serde_json::from_value(json!({
            "metadata": {"annotations": annotations, "ownerReferences": [owner]},
            "spec": {"containers": [], "volumes": volumes},
            "status": {"startTime": STARTED},
        }))
        .unwrap()
    }

    #[test]
    fn each_projects_annotation_forbids_eviction_and_evictable_overrides_it() {
        let annotated = |key| Some(DoNotEvict::Annotated(key));
        let after_an_hour = "2026-01-01T01:00:00Z".parse().unwrap();
        for (annotations, expected) in [
            (json!({}), None),
            (json!({DO_NOT_DISRUPT: "true"}), annotated(DO_NOT_DISRUPT)),
            (json!({DO_NOT_DISRUPT: "yes"}), annotated(DO_NOT_DISRUPT)),
            (json!({DO_NOT_DISRUPT: "false"}), None),
            (
                json!({DO_NOT_DISRUPT: "1h"}),
                Some(DoNotEvict::Until(after_an_hour)),
            ),
            (json!({SAFE_TO_EVICT: "false"}), annotated(SAFE_TO_EVICT)),
            (
                json!({SAFE_TO_EVICT: "true", DO_NOT_DISRUPT: "true"}),
                annotated(DO_NOT_DISRUPT),
            ),
            (json!({EVICTABLE: "False"}), annotated(EVICTABLE)),
            (
                json!({EVICTABLE: "true", SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}),
                None,
            ),
        ] {
            let found = DoNotEvict::of(&pod(annotations.clone(), json!([])));
            assert_eq!(found, expected, "{annotations}");
        }
    }

    #[test]
    fn a_pod_with_no_controller_stays_unless_it_is_declared_evictable() {
        for (annotations, expected) in [
            (json!({}), Some(DoNotEvict::NoController)),
            (
                json!({DO_NOT_DISRUPT: "1s"}),
                Some(DoNotEvict::NoController),
            ),
            (json!({EVICTABLE: "true"}), None),
        ] {
            let mut bare = pod(annotations.clone(), json!([]));
            bare.metadata.owner_references = None;
            assert_eq!(DoNotEvict::of(&bare), expected, "{annotations}");
        }
    }

    #[test]
    fn only_an_empty_dir_on_disk_that_nobody_gave_up_is_local_data() {
        let on_disk = json!([{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
        let in_memory = json!([{"name": "a", "emptyDir": {"medium": "Memory"}}]);
        for (annotations, volumes, expected) in [
            (json!({}), &on_disk, true),
            (json!({}), &in_memory, false),
            (json!({EVICTABLE: "true"}), &on_disk, false),
            (json!({SAFE_TO_EVICT: "true"}), &on_disk, false),
            (json!({SAFE_VOLUMES: "a"}), &on_disk, true),
            (json!({SAFE_VOLUMES: "a, b"}), &on_disk, false),
        ] {
            let found = has_local_data(&pod(annotations.clone(), volumes.clone()));
            assert_eq!(found, expected, "{annotations} {volumes}");
        }
    }
}
