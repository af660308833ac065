//! Turns CRDs, the ConfigMap and files into one [`NodePolicy`]. Foreign schemas end here.
//!
//! `schema` reads one object, `store` keeps its last good version, `set` judges objects against
//! each other, and `resolve` picks the winners for a node. Only [`files`] and [`crds`] do I/O.

mod clashes;
mod conversion;
pub mod crds;
mod document;
mod empty_sections;
pub mod files;
mod findings;
mod kind;
mod labels;
pub(crate) mod protection;
mod requirement;
mod resolve;
pub(crate) mod rules;
mod schema;
mod selector;
mod set;
mod settings;
mod source;
mod store;
mod target;
#[cfg(test)]
mod tests;

pub(crate) use conversion::{BatchNodes, Conversion, Obstacle, cores_to_millicores};
pub use document::Document;
pub use findings::Report;
pub(crate) use kind::AnyKind;
pub use kind::{Kind, VOLCANO_CONFIG_MAP, VOLCANO_NAMESPACES};
pub(crate) use protection::Protection;
pub use requirement::Requirement;
pub(crate) use resolve::Resolved;
pub use rules::{
    Amplification, Batch, CpuPressure, Governed, MemoryPressure, NodePolicy, NumaPressure, Rank,
    Scope, StopLine, Throttling, Victims, Watermarks,
};
pub(crate) use rules::{Balance, Cause, Origin, Unasked, live};
pub use schema::overlay::Overlay;
pub use set::PolicySet;
pub use settings::Settings;
pub(crate) use settings::percent;
pub use source::Source;
pub use store::{LAST_GOOD_ANNOTATION, OBSERVE_ANNOTATION};
pub use target::{Note, NoteReason, Resolution, Target};
