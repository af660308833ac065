//! What the unit tests of several crates share.

#![cfg_attr(
    not(test),
    expect(clippy::unwrap_used, reason = "only tests call this crate")
)]

pub mod fuzz;
pub mod released;
