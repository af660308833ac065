//! Sections that turn something on by being there, and that were written with nothing under them.
//!
//! YAML reads such a section as null, and Kubernetes drops a null. Its author may have meant the
//! defaults or nothing at all, so it is never passed over in silence.

use serde_json::Value;

use super::{Kind, findings::Findings};

const FIX: &str = "is empty, so it counts as left out; write {} for its defaults, or remove it";

/// Each such section as a JSON pointer, and whether leaving it out takes a guard off a node.
fn optional_sections(kind: Kind) -> &'static [(&'static str, bool)] {
    match kind {
        Kind::AdminQoSConfiguration => &[(
            "/spec/config/evictionConfig/memoryPressureEvictionConfig",
            true,
        )],
        Kind::ColocationPolicy => &[
            ("/spec/batch", false),
            ("/spec/batch/starvation", false),
            ("/spec/burst", false),
            ("/spec/burst/pods", false),
            ("/spec/cacheFirst", false),
        ],
        _ => &[],
    }
}

/// An empty section that guards nodes is an error, so that the last good version stays in force.
pub(super) fn report_empty_sections(kind: Kind, object: &Value, findings: &mut Findings) {
    for (pointer, is_guard) in optional_sections(kind) {
        if !object.pointer(pointer).is_some_and(Value::is_null) {
            continue;
        }
        let path = pointer.trim_start_matches('/').replace('/', ".");
        if *is_guard {
            findings.error(&path, FIX);
        } else {
            findings.warn(&path, FIX);
        }
    }
}

/// Puts the empty sections of the manifest that was `applied` back into the stored object.
pub fn restore_empty_sections(kind: Kind, stored: &mut Value, applied: &Value) {
    for (pointer, _) in optional_sections(kind) {
        if applied.pointer(pointer).is_some_and(Value::is_null)
            && let Some((parent, name)) = pointer.rsplit_once('/')
            && let Some(Value::Object(fields)) = stored.pointer_mut(parent)
        {
            fields.entry(name).or_insert(Value::Null);
        }
    }
}
