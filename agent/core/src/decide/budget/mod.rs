//! The eviction budget: the rules of its slots, and one node's standing with it.

pub mod slots;
pub(crate) mod standing;
