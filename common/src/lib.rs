//! What Plimsoll's kernel programs and its agent share: settings, totals and ring-buffer records.
//!
//! Every total is cumulative, so a lost record costs freshness and nothing else. Times are
//! nanoseconds on the monotonic clock.
#![no_std]

mod band;
mod config;
mod records;
mod trace;

pub use band::{Band, Crossing, Direction, Reading, Watch};
pub use config::{Config, Offsets, Roots};
pub use records::{Alert, AlertKind, CgroupId, CpuRecord, MemoryRecord, NodeTotals, Tracked};
#[doc(hidden)]
pub use {
    config::Process,
    records::{Runtimes, Shard},
    trace::{Holder, TraceOffsets, Traced},
};
