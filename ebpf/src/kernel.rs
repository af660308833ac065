//! Reads kernel structures at the offsets that the agent found in BTF.

use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_probe_read_kernel};
use plimsoll_common::{CgroupId, Config, Roots};

/// Deeper than any pod's cgroups nest, a cluster inside a pod included.
const MAX_DEPTH: usize = 24;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers. The loader overwrites it.
pub static PLIMSOLL_CONFIG: Config = unsafe { core::mem::zeroed() };

/// One field of the configuration.
macro_rules! config {
    ($($field:ident).+) => {{
        let field = &raw const $crate::kernel::PLIMSOLL_CONFIG.$($field).+;
        // SAFETY: it points into a static. Volatile keeps the compiler from assuming zero.
        unsafe { field.read_volatile() }
    }};
}
pub(crate) use config;

/// The address of a kernel object.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Object(pub *const u8);

impl Object {
    /// A direct load, many times cheaper than [`Self::read`].
    ///
    /// # Safety
    /// The verifier must know this object's type, as it does for a tracepoint's argument and
    /// for pointers loaded from one, and `offset` must be that of a field of type `T`.
    #[inline(always)]
    pub unsafe fn load<T: Copy>(self, offset: u32) -> T {
        // SAFETY: by the contract above, which the verifier checks.
        unsafe { self.0.add(offset as usize).cast::<T>().read() }
    }

    /// A checked read, which gives zero for a bad address.
    #[inline(always)]
    pub fn read<T: Default>(self, offset: u32) -> T {
        let field = self.0.wrapping_add(offset as usize).cast::<T>();
        // SAFETY: the helper catches faults, and `T` is only ever made of integers.
        unsafe { bpf_probe_read_kernel(field) }.unwrap_or_default()
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read::<usize>(offset) as *const u8)
    }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Class {
    Outside,
    Online,
    BestEffort,
}

/// A cgroup's place in the kubepods tree.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    pub class: Class,
    /// The pod's cgroup, or the QoS class's for a task that is in no pod.
    pub pod: CgroupId,
}

#[inline(always)]
pub fn cgroup_id(css: Object) -> CgroupId {
    let node = css
        .follow(config!(offsets.css_cgroup))
        .follow(config!(offsets.cgroup_node));
    CgroupId(node.read(config!(offsets.node_id)))
}

/// Walks up from a `cgroup_subsys_state`, which is also how a cgroup and a task group begin.
#[inline(always)]
pub fn locate(mut css: Object, roots: &Roots) -> Place {
    let mut pod = cgroup_id(css);
    for _ in 0..MAX_DEPTH {
        let id = cgroup_id(css);
        if id.0 == 0 {
            break;
        } else if id == roots.best_effort {
            return Place {
                class: Class::BestEffort,
                pod,
            };
        } else if id == roots.burstable || id == roots.kubepods {
            return Place {
                class: Class::Online,
                pod,
            };
        }
        pod = id;
        css = css.follow(config!(offsets.css_parent));
    }
    Place {
        class: Class::Outside,
        pod: CgroupId(0),
    }
}
