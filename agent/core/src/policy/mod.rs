//! The rules in force on one node, after every policy has been parsed and resolved.

mod kind;
pub mod protection;
pub mod rules;
mod source;

pub use kind::{Kind, VOLCANO_CONFIG_MAP, VOLCANO_NAMESPACES};
pub use protection::Protection;
pub(crate) use rules::flattened;
pub use rules::{
    Amplification, Balance, Batch, Cause, CpuPressure, Defaulted, Governed, MemoryPressure,
    NodePolicy, NumaPressure, Origin, Rank, Scope, StopLine, Throttling, Victims, Watermarks, live,
};
pub use source::Source;
