//! What one review comes to.

use std::collections::BTreeSet;

use crate::{
    decide::{
        pressure::eviction::EvictionOrder,
        reason::Note,
        size::{amplify::Breakdown, intent::NodeIntent},
    },
    model::Taint,
};

#[derive(Clone, Debug, Default)]
pub struct Decisions {
    pub node: NodeIntent,
    pub eviction: Option<EvictionOrder>,
    /// How the amplification came about, also where it is only observed.
    pub amplification: Option<Breakdown>,
    /// The taints that rules in observe mode would have set.
    pub observed_taints: BTreeSet<Taint>,
    /// What changed, and why.
    pub notes: Vec<Note>,
}
