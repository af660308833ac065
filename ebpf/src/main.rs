//! The eBPF programs that the agent keeps loaded: the object `plimsoll.bpf.o`.
//!
//! The programs only observe, and every action is the agent's. They keep cumulative totals of CPU
//! use ([`cpu`]) and memory pressure ([`memory`]) for each pod and for the node, follow the
//! creation and removal of cgroups ([`cgroups`]), and wake the agent when something is urgent.
//!
//! All are BTF tracepoint programs. The agent looks up each program, map and global variable by its
//! name, so those names are part of the interface, as are the types in `plimsoll_common`.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "the BPF target offers atomic addition only as an intrinsic"
)]
#![expect(
    unsafe_code,
    reason = "kernel memory and map values are reached by raw pointers"
)]
#![allow(non_upper_case_globals, reason = "a map's name is what bpftool shows")]

mod cgroups;
mod cpu;
mod globals;
mod kernel;
mod kubepods;
mod license;
mod map_value;
mod maps;
mod memory;
