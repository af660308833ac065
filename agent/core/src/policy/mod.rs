//! The rules that apply to one node, after every policy object has been parsed and resolved.
//!
//! The `plimsoll-policy` crate reads the objects, whichever project's schema they have, and
//! produces a [`NodePolicy`]. The types here are only settings: `decide` evaluates them.
//!
//! Three terms recur. *Real allocatable* is the allocatable that kubelet reports, before any
//! amplification. *Best-effort* pods are those of the BestEffort QoS class, and *online* pods are
//! all the others.

mod eviction;
pub(crate) mod flattened;
mod kind;
mod node_policy;
pub mod protection;
mod settings;
mod source;
mod sourced;

pub use eviction::{
    CpuPressure, EvictionCause, EvictionScope, MemoryPressure, NumaPressure, VictimRank,
    VictimSelection, Watermarks,
};
pub use kind::{Kind, VOLCANO_CONFIG_MAP, VOLCANO_NAMESPACES};
pub use node_policy::NodePolicy;
pub use protection::PodProtection;
pub use settings::{Amplification, Balance, Batch, DEFAULT_DELAY_TARGET, StopLine, Throttling};
pub use source::{Source, SourceObject};
pub use sourced::{RuleOrigin, Sourced, enforced_rule};
