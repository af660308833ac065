//! The maps through which the programs talk to the agent, and helpers to update them.
//!
//! There are two kinds of ring buffer. A *record* is a copy of a pod's cumulative totals. It wakes
//! nobody, and the next one makes up for it if it is lost. An *alert* wakes the agent at once.
//! Alerts have a ring buffer of their own, so that records cannot crowd them out.
//!
//! The node's CPU runtime, from which the quota is decided, is in none of these maps. It is in
//! `plimsoll_totals`, in `cpu/node_runtime.rs`.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, HashMap, RingBuf},
};
use plimsoll_common::{Alert, Band, CgroupId, CpuRecord, MemoryRecord, NodeTotals, Tracked};

use crate::map_value::{atomic_add, borrow_value};

const MAX_PODS: u32 = 4096;
const KIB: u32 = 1024;

/// The totals of the whole node other than its CPU runtime, in a single entry.
#[map]
static plimsoll_node: Array<NodeTotals> = Array::with_max_entries(1, 0);

/// The range of CPU demand in which the agent need not be woken. The agent writes this map.
#[map]
pub(crate) static plimsoll_band: Array<Band> = Array::with_max_entries(1, 0);

/// Each pod's CPU totals, by its cgroup's ID in the hierarchy of the `cpu` controller.
#[map]
pub(crate) static plimsoll_cpu: HashMap<CgroupId, Tracked<CpuRecord>> =
    HashMap::with_max_entries(MAX_PODS, 0);

/// Each pod's memory totals, by its cgroup's ID in the hierarchy of the `memory` controller.
#[map]
pub(crate) static plimsoll_mem: HashMap<CgroupId, Tracked<MemoryRecord>> =
    HashMap::with_max_entries(MAX_PODS, 0);

/// The ring buffer of [`CpuRecord`]s.
#[map]
pub(crate) static plimsoll_cpu_rb: RingBuf = RingBuf::with_byte_size(256 * KIB, 0);

/// The ring buffer of [`MemoryRecord`]s.
#[map]
pub(crate) static plimsoll_mem_rb: RingBuf = RingBuf::with_byte_size(64 * KIB, 0);

/// The ring buffer of [`Alert`]s.
#[map]
static plimsoll_alerts: RingBuf = RingBuf::with_byte_size(64 * KIB, 0);

/// Looks up the node's totals. The entry always exists, but the verifier requires the check.
#[inline(always)]
pub(crate) fn node_totals<'run>() -> Option<&'run mut NodeTotals> {
    borrow_value(plimsoll_node.get_ptr_mut(0))
}

/// Gives a pod an entry in the map, unless it has one. Returns `false` if the map is full.
#[inline(always)]
pub(crate) fn ensure_entry<R: Default>(map: &HashMap<CgroupId, Tracked<R>>, pod: CgroupId) -> bool {
    if map.get_ptr(pod).is_some() {
        return true;
    }

    // The insertion also fails if another CPU got there first, so look the entry up again.
    let _ = map.insert(pod, Tracked::default(), BPF_NOEXIST.into());
    let has_entry = map.get_ptr(pod).is_some();

    if !has_entry && let Some(node) = node_totals() {
        atomic_add(&mut node.dropped_updates, 1);
    }
    has_entry
}

/// Queues a record without waking the agent. Returns `false` if the ring buffer is full.
#[inline(always)]
pub(crate) fn send_record<R>(ring: &RingBuf, record: &R) -> bool {
    output(ring, record, BPF_RB_NO_WAKEUP)
}

/// Queues an alert, and wakes the agent.
#[inline(always)]
pub(crate) fn send_alert(alert: Alert) {
    output(&plimsoll_alerts, &alert, BPF_RB_FORCE_WAKEUP);
}

/// Writes to a ring buffer, and counts a failure in the node's totals.
#[inline(always)]
fn output<R>(ring: &RingBuf, record: &R, flags: u32) -> bool {
    let was_sent = ring.output::<R>(record, flags.into()).is_ok();

    if !was_sent && let Some(node) = node_totals() {
        atomic_add(&mut node.dropped_records, 1);
    }
    was_sent
}
