//! Tests of the crate as a whole, and what the other tests share.

pub mod fuzz;
mod layers;
pub mod released;
