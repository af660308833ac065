//! Access to the global variables that the agent sets when it loads the programs.
//!
//! Each variable is a `static` whose value in the source is zero. The loader overwrites it in the
//! object's read-only data, so the verifier sees the real value as a constant.

use plimsoll_common::ProgramConfig;

#[unsafe(no_mangle)]
// SAFETY: `ProgramConfig` consists only of integers, for which zero is valid.
pub(crate) static PLIMSOLL_CONFIG: ProgramConfig = unsafe { core::mem::zeroed() };

/// Reads a global variable, or a field of one. A plain read would be compiled to the constant zero.
#[inline(always)]
pub(crate) fn read_global<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid and aligned. Volatile keeps the compiler from assuming zero.
    unsafe { core::ptr::read_volatile(global) }
}

/// Reads one field of [`PLIMSOLL_CONFIG`], as in `config!(offsets.task_pid)`.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::globals::read_global(&$crate::globals::PLIMSOLL_CONFIG.$($field).+)
    };
}
pub(crate) use config;
