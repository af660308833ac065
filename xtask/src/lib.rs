//! Plimsoll's development commands, as a library so that the tests can drive the lab.

pub mod bench;
mod cargo;
pub mod demo;
mod digest;
pub mod ebpf;
mod files;
mod helm;
pub mod image;
pub mod installs;
pub mod lab;
pub mod manifests;
pub mod released;
mod run;
pub mod sim;
pub mod suites;
mod tools;

pub use files::workspace;
pub use helm::Helm;
