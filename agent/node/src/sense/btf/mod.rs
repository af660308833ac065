//! Looks up what the eBPF programs need in the kernel's BTF, its description of its own types.
//!
//! The reader is our own because aya keeps struct members private, and the general BTF libraries
//! build an owned copy of every type, which takes more memory than the rest of the agent.
//!
//! `offsets` finds the fields that the main programs and those of `plimsoll why` read. `outline`
//! writes a cut-down BTF for aya to load in place of the kernel's.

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
