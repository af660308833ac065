//! Plimsoll's development commands, as a library so that the tests can drive the lab.

mod cargo;
pub mod demo;
mod digest;
pub mod ebpf;
mod files;
mod run;
mod tools;

pub use files::workspace;
