//! Helpers that the tests of several crates share: a fuzzer, and access to the files that earlier
//! releases wrote. No shipped code depends on this crate.

#![expect(clippy::unwrap_used, reason = "only tests call this crate")]

pub mod fuzz;
pub mod released;
