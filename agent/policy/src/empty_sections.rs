//! Detects optional sections that were written with nothing under them, such as a bare `batch:`.
//!
//! These sections turn a feature on by being present. YAML reads an empty one as null, and
//! Kubernetes drops a null. Its author may have meant the defaults or nothing at all, so an empty
//! section is always reported.

use plimsoll_core::policy::Kind;
use serde_json::Value;

use crate::diagnostics::Diagnostics;

const PROBLEM: &str = "is empty, so it counts as left out; write {} for its defaults, or remove it";

/// A section that turns a feature on by being present.
struct OptionalSection {
    /// The JSON pointer to the section, from the root of the object.
    pointer: &'static str,
    /// Whether leaving the section out takes a safeguard off the nodes.
    is_safeguard: bool,
}

impl OptionalSection {
    const fn feature(pointer: &'static str) -> Self {
        Self {
            pointer,
            is_safeguard: false,
        }
    }

    fn is_null_in(&self, object: &Value) -> bool {
        object.pointer(self.pointer).is_some_and(Value::is_null)
    }

    /// Returns the section's path as messages write it, such as `spec.batch`.
    fn field_path(&self) -> String {
        self.pointer.trim_start_matches('/').replace('/', ".")
    }
}

const EVICTION_SECTIONS: &[OptionalSection] = &[OptionalSection {
    pointer: "/spec/config/evictionConfig/memoryPressureEvictionConfig",
    is_safeguard: true,
}];

const COLOCATION_SECTIONS: &[OptionalSection] = &[
    OptionalSection::feature("/spec/batch"),
    OptionalSection::feature("/spec/batch/starvation"),
    OptionalSection::feature("/spec/burst"),
    OptionalSection::feature("/spec/burst/pods"),
    OptionalSection::feature("/spec/cacheFirst"),
];

fn optional_sections(kind: Kind) -> &'static [OptionalSection] {
    match kind {
        Kind::AdminQoSConfiguration => EVICTION_SECTIONS,
        Kind::ColocationPolicy => COLOCATION_SECTIONS,
        _ => &[],
    }
}

/// Reports each empty section of `object`.
///
/// An empty safeguard is an error, so that the last good version stays in force.
pub(crate) fn report_empty_sections(kind: Kind, object: &Value, diagnostics: &mut Diagnostics) {
    for section in optional_sections(kind) {
        if !section.is_null_in(object) {
            continue;
        }

        if section.is_safeguard {
            diagnostics.error(&section.field_path(), PROBLEM);
        } else {
            diagnostics.warn(&section.field_path(), PROBLEM);
        }
    }
}

/// Puts back the empty sections that the API server dropped, so that they can be reported.
///
/// `applied` is the manifest as the user applied it, and `stored` is what the API server kept.
pub fn restore_empty_sections(kind: Kind, stored: &mut Value, applied: &Value) {
    for section in optional_sections(kind) {
        if section.is_null_in(applied)
            && let Some((parent, name)) = section.pointer.rsplit_once('/')
            && let Some(Value::Object(fields)) = stored.pointer_mut(parent)
        {
            fields.entry(name).or_insert(Value::Null);
        }
    }
}
