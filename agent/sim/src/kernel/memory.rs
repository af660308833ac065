//! The simulated kernel's memory: what is left of it, its NUMA nodes, swap, and the OOM killer.
//!
//! Amounts are in bytes.

use std::time::Duration;

use plimsoll_core::{
    decide::NumaNode,
    model::{Amount, Bytes, NumaId, Resource},
};

use super::{RunningPod, SimKernel};

/// The kernel's `min` and `low` watermarks, as shares of a NUMA node.
const MIN_WATERMARK: f64 = 0.003;
const LOW_WATERMARK: f64 = 0.004;
/// A NUMA node fills to this share, between its watermarks, before the next one is used.
const NUMA_SPILL_SHARE: f64 = 0.9965;
/// Tasks stall in reclaim once less than this share of the memory is left before the OOM killer.
const STALL_SHARE: f64 = 0.001;

impl SimKernel {
    /// The node's available memory. The system's daemons use half of their reservation.
    pub(super) fn available_memory(&self) -> f64 {
        let hardware = self.hardware;
        hardware.memory - hardware.huge_pages - hardware.reserved_memory / 2.0 - self.totals.memory
    }

    /// The memory that is left before the kernel kills.
    fn headroom_before_oom(&self) -> f64 {
        let limit = self.hardware.kubepods_memory_limit();
        let under_limit = limit - self.hardware.huge_pages - self.totals.memory;
        under_limit.min(self.available_memory())
    }

    /// The memory that is left before kubelet evicts.
    pub(crate) fn memory_headroom(&self) -> f64 {
        let on_node = self.available_memory() - self.hardware.eviction_threshold;
        if !self.hardware.enforces_allocatable {
            return on_node;
        }
        let for_pods = self.hardware.allocatable(Resource::Memory) - self.totals.memory;
        for_pods.min(on_node)
    }

    /// The NUMA nodes. Memory fills one after another, as a task that stays on its socket does.
    pub(super) fn numa_nodes(&self) -> impl Iterator<Item = NumaNode> {
        let count = self.hardware.numa_nodes;
        let usable = self.hardware.memory - self.hardware.huge_pages;
        let node_size = usable / f64::from(count);
        let confined = self.totals.confined_memory.unwrap_or(0.0);
        let mut unplaced = usable - self.available_memory() - confined;

        (0..count).map(move |id| {
            let is_last = id + 1 == count;
            let used = if is_last {
                unplaced + confined
            } else {
                unplaced.min(NUMA_SPILL_SHARE * node_size)
            };
            unplaced -= used;

            NumaNode {
                id: NumaId(id),
                total: Bytes::from_f64(node_size),
                free: Bytes::from_f64(node_size - used),
                min: Bytes::from_f64(MIN_WATERMARK * node_size),
                low: Bytes::from_f64(LOW_WATERMARK * node_size),
                cache: Bytes(0),
            }
        })
    }

    /// Whether the last NUMA node is full, so that there is none to spill over to.
    pub(crate) fn has_numa_pressure(&self) -> bool {
        self.numa_nodes()
            .last()
            .is_some_and(|node| node.free < node.low)
    }

    pub(super) fn grow_memory(&mut self, elapsed: Duration) {
        for running in &mut self.pods {
            if running.growth_rate > 0.0 {
                running.grow(elapsed, self.now);
            }
        }
        self.update_totals();

        let headroom = self.headroom_before_oom();
        if headroom < STALL_SHARE * self.hardware.memory {
            let whole_node_is_full = headroom == self.available_memory();
            if whole_node_is_full {
                self.reclaim_stalls.node += elapsed / 2;
            } else {
                self.reclaim_stalls.kubepods += elapsed / 2;
            }
        }
    }

    /// Swaps out of the largest pod what does not fit. If that cannot be done, kills the pod's
    /// process, and returns the pod as it was.
    pub(crate) fn swap_or_kill(&mut self) -> Option<RunningPod> {
        let shortfall = -self.headroom_before_oom();
        if shortfall <= 1.0 {
            return None;
        }

        let free_swap = self.hardware.swap - self.totals.swapped;
        let largest = self
            .pods
            .iter_mut()
            .max_by(|left, right| left.memory.total_cmp(&right.memory))?;

        let mut killed = None;
        if shortfall <= free_swap && shortfall <= largest.memory {
            largest.memory -= shortfall;
            largest.swapped += shortfall;
        } else {
            killed = Some(largest.clone());
            largest.memory = 0.0;
            largest.swapped = 0.0;
            largest.growth_rate = 0.0;
            largest.leaking_since = None;
        }
        self.update_totals();
        killed
    }
}
