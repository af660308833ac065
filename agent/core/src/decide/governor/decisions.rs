//! The result of one review of a node.

use std::collections::BTreeSet;

use crate::{
    decide::{
        pressure::eviction::EvictionOrder,
        reason::Event,
        size::{breakdown::SizeBreakdown, desired::DesiredNode},
    },
    model::Taint,
};

/// Everything that one review decides.
#[derive(Clone, Debug, Default)]
pub struct Decisions {
    pub node: DesiredNode,
    pub eviction: Option<EvictionOrder>,
    /// How the amplification came about, also where it is only observed.
    pub amplification: Option<SizeBreakdown>,
    /// The taints that rules in observe mode would have set.
    pub observed_taints: BTreeSet<Taint>,
    /// What changed, and why.
    pub events: Vec<Event>,
}
