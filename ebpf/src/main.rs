//! Plimsoll's kernel programs. They only observe: every action is the agent's.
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

mod atomic;
mod cgroups;
mod cpu;
mod kernel;
mod license;
mod maps;
mod memory;
