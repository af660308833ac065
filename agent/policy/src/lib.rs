//! Turns CRDs, the ConfigMap and files into one [`NodePolicy`]. Foreign schemas end here.
//!
//! `schema` reads one object, `store` keeps its last good version, `set` judges objects against
//! each other, and `resolve` picks the winners for a node. Only [`files`] and [`crds`] do I/O.

mod api_resource;
mod clashes;
mod conversion;
pub mod crds;
mod document;
mod empty_sections;
pub mod files;
mod findings;
mod install_options;
pub mod karpenter;
mod labels;
mod requirement;
mod resolve;
mod schema;
mod selector;
mod set;
mod settings;
mod store;
mod target;
#[cfg(test)]
mod tests;

pub use api_resource::KindExt;
pub use conversion::{BatchNodes, Conversion, Obstacle, cores_to_millicores};
pub use document::Document;
pub use empty_sections::restore_empty_sections;
pub use findings::Report;
use plimsoll_core::policy::*;
pub use requirement::Requirement;

pub use install_options::InstallOptions;
pub use schema::overlay::Overlay;
pub use set::PolicySet;
pub use settings::Settings;
pub use settings::percent;
pub use store::{LAST_GOOD_ANNOTATION, OBSERVE_ANNOTATION};
pub use target::{Note, NoteReason, Resolution, Target};
