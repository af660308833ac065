//! Explanations: why a value is what it is, and why an action was taken.
//!
//! A decision carries its reason as a typed value. `Display` turns that into words only when it goes
//! into an [`Event`] or the agent's status, and nothing parses the words back.

mod derivation;
mod event;
mod eviction;
mod expression;
mod pressure;
mod resize;

pub use self::{
    derivation::Derivation,
    event::{Event, EventReason, EventSubject, Severity},
    eviction::{EvictionReason, RankedBy, Ranking, RunnerUp, VictimUsage},
    expression::Expression,
    pressure::{
        CpuLoad, Depletion, Leak, LoadSummary, MemoryLimit, MemoryShortage, NodeUse, PressureReason,
    },
};
pub(crate) use self::{derivation::Derivations, resize::ResizeReason};
