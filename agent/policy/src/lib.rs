//! Parses and validates policy objects, and resolves them to the rules for one node.
//!
//! Policies come as custom resources, as Volcano's ConfigMap, or in files. Several kinds belong to
//! other projects, such as Katalyst. This crate turns them all into the core crate's
//! [`NodePolicy`](plimsoll_core::policy::NodePolicy), so that no decision depends on a schema.
//!
//! An object passes through four steps:
//!
//! 1. `schema` parses its body, and validates it alone.
//! 2. `object` keeps its last good version, which stays in force after a bad edit.
//! 3. `cross_validation` checks it against the other objects of the [`PolicySet`].
//! 4. `resolver` picks the winners among the objects that match a node.
//!
//! Two parts stand beside these steps: `conversion` rewrites new pods as a `ColocationPolicy` asks,
//! and [`karpenter`] applies overlays to instance types. Only [`files`] and [`crds`] do I/O.

mod annotations;
mod api_resource;
mod clashes;
mod conversion;
pub mod crds;
mod cross_validation;
mod diagnostics;
mod document;
mod empty_sections;
pub mod files;
mod install_options;
mod json;
pub mod karpenter;
mod labels;
mod node_requirement;
mod object;
mod report;
mod resolution;
mod resolver;
mod schema;
mod selector;
mod set;
mod settings;
pub mod status;
mod target;
#[cfg(test)]
mod tests;
mod threshold_order;
mod version;

pub use annotations::{LAST_GOOD_ANNOTATION, OBSERVE_ANNOTATION};
pub use api_resource::KindExt;
pub use conversion::{BatchNodes, Conversion, Obstacle, cores_to_millicores};
pub use document::Document;
pub use empty_sections::restore_empty_sections;
pub use install_options::InstallOptions;
pub use node_requirement::NodeRequirement;
pub use report::ValidationReport;
pub use resolution::{Resolution, WarningReason};
pub use schema::{overcommit::DEFAULT_TARGET, overlay::Overlay};
pub use set::PolicySet;
pub use settings::{PolicySettings, parse_percent};
pub use target::Target;
