//! The schema of each kind of object, and how an object of that kind becomes rules.
//!
//! Each kind has two types. Its `…Spec` mirrors the YAML, and the CRD is generated from it. The
//! type that is named after the kind holds the validated result, and implements [`Policy`].
//!
//! The doc comments of the types that mirror the YAML are the CRD's descriptions, which
//! `kubectl explain` prints. A comment for developers is therefore written with `//`.

pub(crate) mod allow_list;
pub(crate) mod balance;
pub(crate) mod colocation;
pub(crate) mod eviction;
pub(crate) mod node_overcommit;
pub(crate) mod overcommit;
pub(crate) mod overlay;
mod pods;
pub(crate) mod scheduling;
pub(crate) mod status;
mod thresholds;
pub(crate) mod volcano;

use plimsoll_core::policy::Kind;
use serde_json::Value;

use crate::{diagnostics::Diagnostics, settings::PolicySettings, target::Target};

/// The validated body of one object, ready to be matched against many nodes.
pub(crate) trait Policy: Sized {
    const KIND: Kind;
    /// Whether an object without a body is valid, and means the defaults.
    const BODY_IS_OPTIONAL: bool = false;

    /// Parses and validates the object's `spec`, or a ConfigMap's `data`.
    ///
    /// The result counts only if no error was added to `diagnostics`.
    fn parse(
        body: &Value,
        settings: &PolicySettings,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self>;

    /// Whether the policy selects `target`.
    fn matches(&self, target: &Target) -> bool;

    /// Explains why the policy does not select `target`.
    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(None)
    }

    /// Returns the priority. Among the objects of one kind that match a node, the highest wins.
    fn priority(&self) -> i64 {
        0
    }

    /// Whether this version is paused. It is then not adopted, and the one before stays in force.
    fn is_paused(&self) -> bool {
        false
    }
}
