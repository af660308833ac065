//! Looks up what the eBPF programs need in the kernel's BTF, its description of its own types.
//!
//! The reader is our own because aya keeps struct members private, and the general BTF libraries
//! build an owned copy of every type, which takes more memory than the rest of the agent.

mod format;
mod index;
mod offsets;
mod outline;
#[cfg(test)]
mod tests;

pub(super) use self::{
    index::BtfIndex,
    offsets::{kernel_offsets, task_runtime_offset, trace_offsets},
    outline::tracepoint_outline,
};
