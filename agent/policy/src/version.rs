//! A valid version of a policy object, and the form in which it is stored.
//!
//! The annotation `plimsoll.dev/last-good` holds the last version that was accepted. By it an agent
//! that starts after a bad edit enforces the same rules as the agents that saw the good version.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    annotations::{LAST_GOOD_ANNOTATION, PolicyAnnotations},
    diagnostics::Diagnostics,
    schema::Policy,
    settings::PolicySettings,
};

/// The version of the annotation's format. An annotation with any other is ignored.
const FORMAT_VERSION: u32 = 1;

/// The JSON in the last-good annotation. Released agents have written it, so it must not change.
#[derive(Debug, Serialize, Deserialize)]
struct StoredVersion {
    #[serde(rename = "version")]
    format_version: u32,
    #[serde(flatten)]
    annotations: PolicyAnnotations,
    /// The object's `spec`, or a ConfigMap's `data`.
    body: Value,
}

/// A version of an object that is valid in itself, though it may conflict with other objects.
#[derive(Debug)]
pub(crate) struct ValidVersion<P> {
    pub policy: P,
    stored: StoredVersion,
}

impl<P: Policy> ValidVersion<P> {
    /// Parses an object's body. Any error in `diagnostics`, even an earlier one, makes it invalid.
    pub(crate) fn parse(
        body: Value,
        annotations: PolicyAnnotations,
        settings: &PolicySettings,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let policy = P::parse(&body, settings, diagnostics)?;
        if !diagnostics.errors.is_empty() {
            return None;
        }

        let stored = StoredVersion {
            format_version: FORMAT_VERSION,
            annotations,
            body,
        };
        Some(Self { policy, stored })
    }

    /// Recovers the last good version from an object's `metadata.annotations`.
    ///
    /// The version is validated again, like any other input.
    pub(crate) fn from_annotations(annotations: &Value, settings: &PolicySettings) -> Option<Self> {
        let text = annotations[LAST_GOOD_ANNOTATION].as_str()?;
        let stored: StoredVersion = serde_json::from_str(text).ok()?;
        if stored.format_version != FORMAT_VERSION {
            return None;
        }

        let mut diagnostics = Diagnostics::default();
        Self::parse(stored.body, stored.annotations, settings, &mut diagnostics)
    }

    /// Returns the value of a last-good annotation that holds this version.
    pub(crate) fn to_annotation(&self) -> Option<String> {
        serde_json::to_string(&self.stored).ok()
    }

    /// Returns the annotations that the object had in this version.
    pub(crate) fn annotations(&self) -> PolicyAnnotations {
        self.stored.annotations
    }

    pub(crate) fn has_same_body(&self, other: &Self) -> bool {
        self.stored.body == other.stored.body
    }
}
