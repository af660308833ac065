//! The types that Plimsoll's eBPF programs share with the agent, which loads them.
//!
//! This crate is compiled for both sides. Its `#[repr(C)]` types cross between them as raw bytes:
//! in global variables, in map values and in ring buffers. The compiled programs are committed, so
//! run `cargo xtask build-ebpf` after any change here.
//!
//! Every total is cumulative, so a lost record only leaves the agent with older values. Times are
//! nanoseconds on the monotonic clock. "Online" means the pods that are not best-effort: those of
//! the Guaranteed and Burstable QoS classes.
#![no_std]

mod alert;
mod band;
mod config;
mod records;
mod trace;

pub use alert::{Alert, AlertKind};
pub use band::{Band, BandDetector, Crossing, Direction, RuntimeSample};
pub use config::{AgentProcess, KernelOffsets, KubepodsIds, ProgramConfig};
pub use records::{
    CgroupId, CpuRecord, MemoryRecord, NodeTotals, RuntimeShard, ShardedRuntime, Tracked,
};
pub use trace::{TraceConfig, TraceOffsets, WaitCause};
