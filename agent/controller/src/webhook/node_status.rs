//! The patch that keeps an amplified Node's size in its status.
//!
//! Kubelet keeps reporting the node's real capacity and allocatable. If those were stored, a
//! kubelet that restarts would reject the pods that fit only the amplified size. So every update of
//! the status is patched, by way of these annotations:
//!
//! - `overcommit_*` holds the amplified values, which the agent writes. They replace the values in
//!   the status.
//! - `original_*` holds kubelet's own values, which this patch saves there.
//! - `computed-for-*` holds the real allocatable from which the agent computed the amplified
//!   values.
//!
//! The chart's `admission-policy.yaml` has the same rules in CEL, and the two must agree.
//!
//! The patch names each value that it sets, and is not computed as a diff. So it cannot remove a
//! field that this build's Node type does not know.

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::apis::meta::v1::Time};
use kube::{ResourceExt, core::admission::AdmissionRequest};
use plimsoll_core::model::{self, Resource, SizeField, names, quantity};
use serde::Serialize;
use serde_json::json;

/// The group of every kubelet's user.
const KUBELET_GROUP: &str = "system:nodes";
/// How often kubelet reports the status of a Node that is not amplified, if nothing changes.
const HEARTBEAT_INTERVAL_SECONDS: i64 = 300;

/// Returns the patch for an update of a Node's status, which is empty unless the Node is amplified.
/// Returns `None` if an annotation or a value of the status is missing or unreadable.
pub(super) fn patch(request: &AdmissionRequest<api::Node>) -> Option<Patch> {
    let groups = request.user_info.groups.as_deref().unwrap_or_default();
    let update = StatusUpdate {
        sent: request.object.as_ref()?,
        stored: request.old_object.as_ref()?,
        is_from_kubelet: groups.iter().any(|group| group == KUBELET_GROUP),
    };

    let is_amplified = update
        .annotation(&names::computed_for(Resource::Cpu))
        .is_some();
    if !is_amplified {
        return Some(Patch::default());
    }

    let mut operations = Vec::new();
    let mut kubelet_reported_its_size = false;

    for resource in Resource::ALL {
        for field in SizeField::ALL {
            if let Some(real) = update.reported_by_kubelet(field, resource) {
                let key = names::original(field, resource);
                operations.push(set(&["metadata", "annotations", &key], real));
                kubelet_reported_its_size = true;
            }

            let published = update.value_to_publish(field, resource)?;
            operations.push(set(&["status", field.name(), resource.name()], published));
        }
    }

    if kubelet_reported_its_size
        && let Some(heartbeats) = restore_heartbeats(update.sent, update.stored)
    {
        operations.extend(heartbeats);
    }
    Some(Patch(operations))
}

/// An update of one Node's status.
struct StatusUpdate<'a> {
    /// The Node as the client wants it.
    sent: &'a api::Node,
    /// The Node as the API server has it.
    stored: &'a api::Node,
    is_from_kubelet: bool,
}

impl StatusUpdate<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.sent.annotations().get(key).map(String::as_str)
    }

    /// Returns the value in the update if it is kubelet's own. That is so only if kubelet sent it,
    /// and did not just send back the stored value.
    fn reported_by_kubelet(&self, field: SizeField, resource: Resource) -> Option<&str> {
        let sent = status_value(self.sent, field, resource);
        let stored = status_value(self.stored, field, resource);

        if self.is_from_kubelet && sent != stored {
            sent
        } else {
            None
        }
    }

    /// Returns the value that the status should have, which is normally the amplified one.
    fn value_to_publish(&self, field: SizeField, resource: Resource) -> Option<&str> {
        let stored = status_value(self.stored, field, resource)?;
        let amplified = self.annotation(&names::overcommit(field, resource))?;

        // A node that has shrunk must not grow by values that were computed for its former size.
        let has_shrunk = self.has_shrunk(resource)?;
        let would_grow = parse_quantity(amplified)? > parse_quantity(stored)?;
        if has_shrunk && would_grow {
            Some(stored)
        } else {
            Some(amplified)
        }
    }

    /// Whether the real allocatable is below that for which the amplified values were computed.
    fn has_shrunk(&self, resource: Resource) -> Option<bool> {
        let real = match self.reported_by_kubelet(SizeField::Allocatable, resource) {
            Some(reported) => reported,
            None => self.annotation(&names::original(SizeField::Allocatable, resource))?,
        };
        let computed_for = self.annotation(&names::computed_for(resource))?;

        Some(parse_quantity(real)? < parse_quantity(computed_for)?)
    }
}

/// Returns the text of one quantity in the Node's capacity or allocatable.
fn status_value(node: &api::Node, field: SizeField, resource: Resource) -> Option<&str> {
    let quantities = field.of(node.status.as_ref()?);
    model::quantity_text(quantities, resource.name()).map(String::as_str)
}

/// Parses a quantity of CPU or of memory, in thousandths of its unit, for comparisons.
fn parse_quantity(text: &str) -> Option<u64> {
    let thousandths = quantity::cpu(text).ok()?;
    Some(thousandths.0)
}

/// Returns the operations that put back the stored heartbeat time of each condition.
///
/// Kubelet sends an amplified Node's status every 10 s, since it always differs from its own. With
/// the heartbeats put back, such an update changes nothing, and the API server does not store it.
///
/// Returns `None` if kubelet would have sent the update anyway: because a condition has changed, or
/// because a heartbeat is due.
pub(super) fn restore_heartbeats(
    sent: &api::Node,
    stored: &api::Node,
) -> Option<Vec<PatchOperation>> {
    let sent_conditions = sent.status.as_ref()?.conditions.as_ref()?;
    let stored_conditions = stored.status.as_ref()?.conditions.as_ref()?;
    if sent_conditions.len() != stored_conditions.len() {
        return None;
    }

    let mut operations = Vec::new();
    for (index, (new, old)) in sent_conditions.iter().zip(stored_conditions).enumerate() {
        if new != old {
            let heartbeat = heartbeat_to_keep(new, old)?;
            let index = index.to_string();
            let path = ["status", "conditions", &index, "lastHeartbeatTime"];
            operations.push(set(&path, heartbeat));
        }
    }
    Some(operations)
}

/// Returns the old heartbeat time, if it is still fresh and nothing else in the condition changed.
fn heartbeat_to_keep<'a>(
    new: &api::NodeCondition,
    old: &'a api::NodeCondition,
) -> Option<&'a Time> {
    let new_heartbeat = new.last_heartbeat_time.as_ref()?;
    let old_heartbeat = old.last_heartbeat_time.as_ref()?;

    let age_seconds = new_heartbeat.0.duration_since(old_heartbeat.0).as_secs();
    let is_fresh = (0..HEARTBEAT_INTERVAL_SECONDS).contains(&age_seconds);

    let with_old_heartbeat = api::NodeCondition {
        last_heartbeat_time: Some(old_heartbeat.clone()),
        ..new.clone()
    };
    if is_fresh && with_old_heartbeat == *old {
        Some(old_heartbeat)
    } else {
        None
    }
}

/// Returns an operation that sets a member of an object. JSON Patch's `add` does that whether or
/// not the member exists.
pub(super) fn set(path: &[&str], value: impl Serialize) -> PatchOperation {
    PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(path.iter().copied()),
        value: json!(value),
    })
}
