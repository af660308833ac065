//! Values in maps, which other CPUs write too.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

/// Borrows a map's value for the rest of this run.
#[inline(always)]
pub fn value<'run, T>(found: Option<*mut T>) -> Option<&'run mut T> {
    // SAFETY: the kernel keeps a map's value valid until the program returns. Other CPUs may
    // write it meanwhile: counters go through `add`, and a torn hint costs one record or alert.
    found.map(|value| unsafe { &mut *value })
}

/// Adds to a counter that all CPUs share.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: the reference is valid and aligned. With the result unused this is the plain
    // atomic add, which every kernel's JIT has.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}
