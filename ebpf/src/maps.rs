//! The maps that the agent reads, and the ways of updating them.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, HashMap, RingBuf},
};
use plimsoll_common::{Alert, Band, CgroupId, CpuRecord, MemoryRecord, NodeTotals, Tracked};

pub use crate::atomic::{add, value};

const MAX_PODS: u32 = 4096;

#[map]
static plimsoll_node: Array<NodeTotals> = Array::with_max_entries(1, 0);
#[map]
pub static plimsoll_band: Array<Band> = Array::with_max_entries(1, 0);
#[map]
pub static plimsoll_cpu: HashMap<CgroupId, Tracked<CpuRecord>> =
    HashMap::with_max_entries(MAX_PODS, 0);
#[map]
pub static plimsoll_mem: HashMap<CgroupId, Tracked<MemoryRecord>> =
    HashMap::with_max_entries(MAX_PODS, 0);
#[map]
pub static plimsoll_cpu_rb: RingBuf = RingBuf::with_byte_size(256 << 10, 0);
#[map]
pub static plimsoll_mem_rb: RingBuf = RingBuf::with_byte_size(64 << 10, 0);
#[map]
static plimsoll_alerts: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

#[inline(always)]
pub fn node<'run>() -> Option<&'run mut NodeTotals> {
    value(plimsoll_node.get_ptr_mut(0))
}

/// Makes sure that a pod has an entry. A full map is counted.
#[inline(always)]
pub fn track<R: Default>(map: &HashMap<CgroupId, Tracked<R>>, pod: CgroupId) -> bool {
    if map.get_ptr(pod).is_some() {
        return true;
    }
    // Another CPU may get there first, so the outcome is looked up.
    let _ = map.insert(pod, Tracked::default(), BPF_NOEXIST.into());
    let tracked = map.get_ptr(pod).is_some();
    if !tracked && let Some(node) = node() {
        add(&mut node.dropped_updates, 1);
    }
    tracked
}

/// Leaves a record for the agent's next look.
#[inline(always)]
pub fn send<R>(ring: &RingBuf, record: &R) -> bool {
    output(ring, record, BPF_RB_NO_WAKEUP)
}

/// Wakes the agent.
#[inline(always)]
pub fn alert(alert: Alert) {
    output(&plimsoll_alerts, &alert, BPF_RB_FORCE_WAKEUP);
}

#[inline(always)]
fn output<R>(ring: &RingBuf, record: &R, flags: u32) -> bool {
    let sent = ring.output::<R>(record, flags.into()).is_ok();
    if !sent && let Some(node) = node() {
        add(&mut node.dropped_records, 1);
    }
    sent
}
