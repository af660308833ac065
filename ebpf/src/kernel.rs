//! Reading of kernel structures, and wrappers for BPF helpers.
//!
//! The layout of a structure differs between kernels, and rustc emits no CO-RE relocations. So the
//! programs use untyped pointers, with field offsets that the agent has found in the running
//! kernel's BTF.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns, bpf_probe_read_kernel};
use plimsoll_common::CgroupId;

use crate::globals::config;

/// An untyped pointer to a kernel structure.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct KernelPtr(pub(crate) *const u8);

impl KernelPtr {
    /// Reads a field with a direct load, which is many times cheaper than [`Self::probe_read`].
    ///
    /// # Safety
    /// The verifier must know the type of this structure, as it does for a tracepoint's argument
    /// and for pointers that were loaded from one. `offset` must be that of a field of type `T`.
    #[inline(always)]
    pub(crate) unsafe fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the caller upholds the contract above, and the verifier checks it.
        unsafe { self.0.add(offset as usize).cast::<T>().read() }
    }

    /// Reads a field with `bpf_probe_read_kernel`. A bad address gives zero.
    #[inline(always)]
    pub(crate) fn probe_read<T: Default>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast::<T>();

        // SAFETY: the helper catches faults, and every `T` used here consists only of integers.
        unsafe { bpf_probe_read_kernel(field) }.unwrap_or_default()
    }

    /// Reads a field that points to another structure. A bad address gives a null pointer.
    #[inline(always)]
    pub(crate) fn follow(self, offset: u32) -> Self {
        Self(self.probe_read::<usize>(offset) as *const u8)
    }
}

/// Reads `task->pid`, which is the thread ID.
#[inline(always)]
pub(crate) fn task_pid(task: KernelPtr) -> u32 {
    task.probe_read(config!(offsets.task_pid))
}

/// Reads `css->cgroup->kn->id`, or returns zero if `css` is null.
///
/// `css` points to a `cgroup_subsys_state`. It may also point to a `cgroup`, a `task_group` or a
/// `mem_cgroup`, each of which begins with one.
#[inline(always)]
pub(crate) fn cgroup_id(css: KernelPtr) -> CgroupId {
    let cgroup = css.follow(config!(offsets.css_cgroup));
    let kernfs_node = cgroup.follow(config!(offsets.cgroup_kn));
    CgroupId(kernfs_node.probe_read(config!(offsets.kernfs_node_id)))
}

/// Returns the time on the monotonic clock.
#[inline(always)]
pub(crate) fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub(crate) fn current_cpu() -> u32 {
    // SAFETY: the helper takes no arguments, and any program may call it.
    unsafe { bpf_get_smp_processor_id() }
}
