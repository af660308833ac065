//! How to find and recognize the status that Plimsoll writes on a policy.
//!
//! The controller writes that status, and `plimsoll release` removes it.

use serde_json::Value;

/// The annotation that holds the status of a policy in a ConfigMap, which has no status field.
pub const STATUS_ANNOTATION: &str = "plimsoll.dev/status";

/// The reason of the condition `Valid` for a policy that is in force as it is written.
pub const ACCEPTED: &str = "Accepted";
/// The reason for an invalid policy whose last good version is in force.
pub const LAST_GOOD_IN_FORCE: &str = "LastGoodVersionInForce";
/// The reason for an invalid policy that has no good version.
pub const NOT_IN_FORCE: &str = "NotInForce";

/// Whether Plimsoll wrote this status, and not Katalyst. Plimsoll's first condition is `Valid`.
pub fn is_own_status(status: &Value) -> bool {
    let reason = status["conditions"][0]["reason"].as_str();
    matches!(reason, Some(ACCEPTED | LAST_GOOD_IN_FORCE | NOT_IN_FORCE))
}
