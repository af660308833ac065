//! Access to the values in eBPF maps, which programs on other CPUs may be writing too.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

/// Turns the result of a map lookup into a reference, for the rest of this run of the program.
#[inline(always)]
pub(crate) fn borrow_value<'run, T>(lookup: Option<*mut T>) -> Option<&'run mut T> {
    // SAFETY: the kernel keeps a map's value valid until the program returns. Other CPUs may write
    // the value meanwhile. Shared counters therefore go through `atomic_add`, and a race on any
    // other field costs one record or alert.
    lookup.map(|value| unsafe { &mut *value })
}

/// Adds to a counter that several CPUs share.
#[inline(always)]
pub(crate) fn atomic_add(counter: &mut u64, amount: u64) {
    // SAFETY: the reference is valid and aligned. With the result unused, this compiles to the
    // plain atomic add, which every kernel's JIT supports.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}
