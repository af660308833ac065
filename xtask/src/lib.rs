//! Plimsoll's development commands, which `cargo xtask` runs.
//!
//! Each public module is one command, or something that the tests share with the commands. They
//! form a library so that the suites in `tests/` can drive the [`lab`], a real Kubernetes cluster.

pub mod bench;
mod cache;
mod cargo;
pub mod demo;
mod digest;
pub mod ebpf;
mod files;
mod helm;
pub mod image;
pub mod installs;
pub mod kernels;
pub mod lab;
pub mod lab_command;
pub mod manifests;
pub mod released;
mod run;
pub mod sim;
pub mod suites;
mod tools;

pub use files::workspace;
pub use helm::Helm;
