//! How much memory is left before kubelet evicts, the OOM killer strikes, or the policy's own
//! threshold is reached.
//!
//! The agent cannot read kubelet's configuration, so it infers kubelet's limits from the Node and
//! from the limit of the kubepods cgroup.

use crate::{
    decide::{input::MemorySample, reason::MemoryLimit},
    model::{Amount, Bytes},
};

/// The limits whose headroom the memory pressure rule watches.
pub(super) const LIMITS: [MemoryLimit; 3] = [
    MemoryLimit::PodsAllocatable,
    MemoryLimit::KubeletThreshold,
    MemoryLimit::PolicyThreshold,
];

/// Kubelet's default hard eviction threshold for `memory.available`.
const DEFAULT_EVICTION_THRESHOLD: Bytes = Bytes(100 << 20);
/// A cgroup's limit is a whole number of pages, and a capacity need not be.
const ROUNDING: Bytes = Bytes(1 << 20);

/// The memory that is left under one limit.
#[derive(Clone, Copy)]
pub(super) struct Headroom {
    pub(super) limit: MemoryLimit,
    /// The bytes that are left, which are negative once the limit is passed.
    pub(super) bytes: f64,
    /// For a limit that is only inferred, the bytes that are left before the OOM killer strikes.
    before_oom_kill: Option<f64>,
}

impl Headroom {
    /// The headroom to act on.
    ///
    /// Past one of kubelet's inferred limits, either kubelet is already evicting or the inference is
    /// wrong. Only the kernel's own limit is then left to go by.
    pub(super) fn effective(self) -> Self {
        match self.before_oom_kill {
            Some(bytes) if self.bytes <= 0.0 => Self {
                limit: MemoryLimit::OomKill,
                bytes: bytes.max(1.0),
                before_oom_kill: None,
            },
            Some(_) | None => self,
        }
    }
}

/// Returns the headroom under one of [`LIMITS`], or `None` if the node has no such limit.
///
/// `least_free` is the policy's threshold, which is off at zero.
pub(super) fn headroom(
    sample: &MemorySample,
    limit: MemoryLimit,
    min_free: Bytes,
) -> Option<Headroom> {
    let available = sample.available.as_f64();
    let used_by_pods = sample.pods.as_f64();

    match limit {
        MemoryLimit::PodsAllocatable if sample.kubelet_enforces_allocatable() => {
            let cgroup_limit = sample.pods_limit_without_huge_pages()?;
            Some(Headroom {
                limit,
                bytes: cgroup_limit.min(sample.node.allocatable).as_f64() - used_by_pods,
                before_oom_kill: Some(cgroup_limit.as_f64() - used_by_pods),
            })
        }
        MemoryLimit::KubeletThreshold => Some(Headroom {
            limit,
            bytes: available - sample.kubelet_eviction_threshold().as_f64(),
            before_oom_kill: Some(available),
        }),
        MemoryLimit::PolicyThreshold if min_free > Bytes(0) => Some(Headroom {
            limit,
            bytes: available - min_free.as_f64(),
            before_oom_kill: None,
        }),
        MemoryLimit::PodsAllocatable | MemoryLimit::PolicyThreshold | MemoryLimit::OomKill => None,
    }
}

impl MemorySample {
    /// What pods may use besides huge pages. Kubelet takes those off the allocatable, but not off the
    /// limit of the kubepods cgroup.
    pub(super) fn pods_limit_without_huge_pages(&self) -> Option<Bytes> {
        self.pods_limit.map(|limit| limit - self.node.huge_pages)
    }

    /// Where kubelet does not enforce allocatable, it sets the limit of kubepods to the capacity.
    fn kubelet_enforces_allocatable(&self) -> bool {
        let capacity = self.node.capacity;
        self.pods_limit
            .is_some_and(|limit| capacity == Bytes(0) || limit + ROUNDING < capacity)
    }

    /// Infers kubelet's eviction threshold, which is the gap between the limit of kubepods and the
    /// allocatable.
    fn kubelet_eviction_threshold(&self) -> Bytes {
        let node = &self.node;
        let limit = self.pods_limit_without_huge_pages();
        let gap = limit.unwrap_or(node.capacity) - node.allocatable;

        let capacity_is_known = node.capacity != Bytes(0);
        if capacity_is_known && self.kubelet_enforces_allocatable() {
            return gap;
        }

        // Otherwise the gap may hold kubelet's reservations too, and is only an upper bound.
        let assumed = node.eviction_threshold;
        gap.min(assumed.unwrap_or(DEFAULT_EVICTION_THRESHOLD))
    }
}
