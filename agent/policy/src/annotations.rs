//! The annotations that Plimsoll reads on a policy object, whatever its kind.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostics::Diagnostics;

/// The annotation that makes a policy report what it would do, and change nothing.
pub const OBSERVE_ANNOTATION: &str = "plimsoll.dev/observe";
/// The annotation that carries an object's last good version across restarts and to new nodes.
pub const LAST_GOOD_ANNOTATION: &str = "plimsoll.dev/last-good";
pub(crate) const AMPLIFY_AUTOSCALED_ANNOTATION: &str = "plimsoll.dev/amplify-autoscaled";
pub(crate) const AMPLIFY_STATIC_CPUS_ANNOTATION: &str = "plimsoll.dev/amplify-static-cpus";

/// The annotations that change what a policy does.
///
/// The last-good annotation stores this struct, so its serialized form must not change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PolicyAnnotations {
    /// Whether the policy is a dry run.
    pub observe: bool,
    /// Whether to amplify even the nodes that Karpenter or Cluster Autoscaler may scale.
    pub amplify_autoscaled: bool,
    /// Whether to amplify CPU even under kubelet's static CPU manager.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub amplify_static_cpus: bool,
}

impl PolicyAnnotations {
    /// Parses `metadata.annotations`. A value that is no boolean counts as the safer choice.
    pub(crate) fn parse(annotations: &Value, diagnostics: &mut Diagnostics) -> Self {
        let mut parse_flag = |key: &str| {
            let value = &annotations[key];
            if let Some(flag) = parse_boolean(value) {
                return flag;
            }

            // Observing is safer than acting, and not amplifying is safer than amplifying.
            let assumed = key == OBSERVE_ANNOTATION;
            let problem = format!("{value} counts as \"{assumed}\"; write \"true\" or \"false\"");
            diagnostics.warn(&format!("metadata.annotations.{key}"), problem);
            assumed
        };

        Self {
            observe: parse_flag(OBSERVE_ANNOTATION),
            amplify_autoscaled: parse_flag(AMPLIFY_AUTOSCALED_ANNOTATION),
            amplify_static_cpus: parse_flag(AMPLIFY_STATIC_CPUS_ANNOTATION),
        }
    }

    /// Combines two sets of annotations, and takes the safer value of each.
    pub(crate) fn safer_of(self, other: Self) -> Self {
        Self {
            observe: self.observe || other.observe,
            amplify_autoscaled: self.amplify_autoscaled && other.amplify_autoscaled,
            amplify_static_cpus: self.amplify_static_cpus && other.amplify_static_cpus,
        }
    }
}

/// Parses a boolean, with or without quotes. A missing annotation is false.
fn parse_boolean(value: &Value) -> Option<bool> {
    match value {
        Value::Null => Some(false),
        Value::Bool(flag) => Some(*flag),
        Value::String(text) => text.parse().ok(),
        _ => None,
    }
}
