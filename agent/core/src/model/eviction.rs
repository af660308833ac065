//! The annotations by which a pod's owner allows or forbids its eviction.
//!
//! Besides [`EVICTABLE`], Plimsoll honours those of Karpenter and Cluster Autoscaler. The Eviction
//! API heeds only disruption budgets, so each evictor has to check the annotations itself.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;

use super::{metadata::MetadataExt, names::EVICTABLE};
use crate::text;

/// Karpenter's annotation. Its value is `true`, or a duration from the pod's start.
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Cluster Autoscaler's annotation, which is `true` or `false`.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Cluster Autoscaler's comma-separated list of the local volumes whose data may be lost.
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// A reason why a pod must not be evicted or moved.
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
        if is_declared_evictable(pod) {
            return None;
        }

        for key in [EVICTABLE, SAFE_TO_EVICT] {
            if is_annotated_false(pod, key) {
                return Some(Self::Annotated(key));
            }
        }

        if pod.controller().is_none() {
            return Some(Self::NoController);
        }

        Self::from_karpenter(pod)
    }

    fn from_karpenter(pod: &api::Pod) -> Option<Self> {
        let value = pod.annotation(DO_NOT_DISRUPT)?;
        if is_annotated_false(pod, DO_NOT_DISRUPT) {
            return None;
        }

        match time_after_start(pod, value) {
            Some(end) => Some(Self::Until(end)),
            // A value that is not a duration protects the pod for good, since a missed eviction is
            // better than a wrong one.
            None => Some(Self::Annotated(DO_NOT_DISRUPT)),
        }
    }

    /// Whether the reason still protects the pod at this time.
    pub fn applies_at(self, now: Timestamp) -> bool {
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
            Self::Until(end) => write!(
                f,
                "its annotation {DO_NOT_DISRUPT} forbids it until {end:.0}"
            ),
            Self::NoController => f.write_str("no controller would replace it"),
        }
    }
}

/// Whether the pod's owner has allowed its eviction. That overrides every other annotation here.
pub(super) fn is_declared_evictable(pod: &api::Pod) -> bool {
    is_annotated_true(pod, EVICTABLE)
}

/// Whether an eviction would lose an `emptyDir` on disk that the pod's owner has not given up.
pub(super) fn has_local_data(pod: &api::Pod) -> bool {
    if is_declared_evictable(pod) || is_annotated_true(pod, SAFE_TO_EVICT) {
        return false;
    }
    let Some(spec) = &pod.spec else {
        return false;
    };

    let safe_volumes = pod.annotation(SAFE_VOLUMES).unwrap_or_default();
    let is_safe = |name: &str| safe_volumes.split(',').any(|entry| entry.trim() == name);

    let mut volumes = spec.volumes.iter().flatten();
    volumes.any(|volume| is_empty_dir_on_disk(volume) && !is_safe(&volume.name))
}

fn is_empty_dir_on_disk(volume: &api::Volume) -> bool {
    let Some(empty_dir) = &volume.empty_dir else {
        return false;
    };
    // The default medium is the node's disk.
    empty_dir.medium.as_deref().is_none_or(str::is_empty)
}

/// Adds `duration` to the pod's start time. Returns `None` if the pod has not started, or the
/// duration is invalid.
fn time_after_start(pod: &api::Pod, duration: &str) -> Option<Timestamp> {
    let start_time = pod.status.as_ref()?.start_time.as_ref()?.0;
    let duration = text::parse_duration(duration).ok()?;
    start_time.checked_add(duration).ok()
}

/// Checks for consent, which must be exactly `true`, as the eviction scope requires.
fn is_annotated_true(pod: &api::Pod, key: &str) -> bool {
    pod.annotation(key) == Some("true")
}

/// Checks for a refusal, ignoring case, since some YAML tools write `False`.
fn is_annotated_false(pod: &api::Pod, key: &str) -> bool {
    pod.annotation(key)
        .is_some_and(|value| value.eq_ignore_ascii_case("false"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const START_TIME: &str = "2026-01-01T00:00:00Z";
    const AN_HOUR_AFTER_START: &str = "2026-01-01T01:00:00Z";

    /// Builds a running pod of a StatefulSet.
    fn pod(annotations: &Value, volumes: &Value) -> api::Pod {
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "name": "db",
            "uid": "u",
            "controller": true,
        });
        let pod = json!({
            "metadata": {"annotations": annotations, "ownerReferences": [owner]},
            "spec": {"containers": [], "volumes": volumes},
            "status": {"startTime": START_TIME},
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn each_projects_annotation_forbids_eviction_and_evictable_overrides_it() {
        let forbidden_by = |key| Some(DoNotEvict::Annotated(key));
        let for_an_hour = Some(DoNotEvict::Until(AN_HOUR_AFTER_START.parse().unwrap()));
        let cases = [
            (json!({}), None),
            (
                json!({DO_NOT_DISRUPT: "true"}),
                forbidden_by(DO_NOT_DISRUPT),
            ),
            (json!({DO_NOT_DISRUPT: "yes"}), forbidden_by(DO_NOT_DISRUPT)),
            (json!({DO_NOT_DISRUPT: "false"}), None),
            (json!({DO_NOT_DISRUPT: "1h"}), for_an_hour),
            (json!({SAFE_TO_EVICT: "false"}), forbidden_by(SAFE_TO_EVICT)),
            (
                json!({SAFE_TO_EVICT: "true", DO_NOT_DISRUPT: "true"}),
                forbidden_by(DO_NOT_DISRUPT),
            ),
            (json!({EVICTABLE: "False"}), forbidden_by(EVICTABLE)),
            (
                json!({EVICTABLE: "true", SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}),
                None,
            ),
        ];

        for (annotations, expected) in cases {
            let pod = pod(&annotations, &json!([]));
            assert_eq!(DoNotEvict::of(&pod), expected, "{annotations}");
        }
    }

    #[test]
    fn a_pod_with_no_controller_stays_unless_it_is_declared_evictable() {
        let cases = [
            (json!({}), Some(DoNotEvict::NoController)),
            (
                json!({DO_NOT_DISRUPT: "1s"}),
                Some(DoNotEvict::NoController),
            ),
            (json!({EVICTABLE: "true"}), None),
        ];

        for (annotations, expected) in cases {
            let mut bare_pod = pod(&annotations, &json!([]));
            bare_pod.metadata.owner_references = None;

            assert_eq!(DoNotEvict::of(&bare_pod), expected, "{annotations}");
        }
    }

    #[test]
    fn only_an_empty_dir_on_disk_that_nobody_gave_up_is_local_data() {
        let on_disk = json!([{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
        let in_memory = json!([{"name": "a", "emptyDir": {"medium": "Memory"}}]);
        let cases = [
            (json!({}), &on_disk, true),
            (json!({}), &in_memory, false),
            (json!({EVICTABLE: "true"}), &on_disk, false),
            (json!({SAFE_TO_EVICT: "true"}), &on_disk, false),
            (json!({SAFE_VOLUMES: "a"}), &on_disk, true),
            (json!({SAFE_VOLUMES: "a, b"}), &on_disk, false),
        ];

        for (annotations, volumes, expected) in cases {
            let pod = pod(&annotations, volumes);
            assert_eq!(has_local_data(&pod), expected, "{annotations} {volumes}");
        }
    }
}
