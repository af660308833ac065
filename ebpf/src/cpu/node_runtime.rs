//! The node's total CPU runtime, and the check that wakes the agent when demand changes.
//!
//! Runtime is counted separately for online (Guaranteed and Burstable) and for best-effort pods, in
//! shards, so that no cache line is written by every CPU. Every so often, the online total is
//! checked against the *band*: the range of demand in which the agent has nothing to decide.

use aya_ebpf::{macros::map, maps::Array};
use plimsoll_common::{Alert, RuntimeSample, RuntimeShard, ShardedRuntime};

use crate::{
    globals::read_global,
    kernel::{current_cpu, now_ns},
    kubepods::Class,
    map_value::{atomic_add, borrow_value},
    maps::{self, plimsoll_band},
};

/// The band is checked whenever a shard's counter passes a multiple of this runtime.
const RUNTIME_PER_CHECK_NS: u64 = 1_500_000;

/// The number of possible CPUs. The loader sets it.
#[unsafe(no_mangle)]
static PLIMSOLL_CPUS: u32 = 0;

/// The node's runtime, in a single entry.
#[map]
static plimsoll_totals: Array<ShardedRuntime> = Array::with_max_entries(1, 0);

/// Looks up the node's runtime. The entry always exists, but the verifier requires the check.
#[inline(always)]
fn sharded_runtime<'run>() -> Option<&'run mut ShardedRuntime> {
    borrow_value(plimsoll_totals.get_ptr_mut(0))
}

/// Returns the current CPU's shard. A very large machine has several CPUs for each shard.
#[inline(always)]
fn own_shard(totals: &mut ShardedRuntime) -> &mut RuntimeShard {
    let cpu = current_cpu() as usize;
    &mut totals.shards[cpu % totals.shards.len()]
}

/// Adds a pod's runtime to the node's totals, and checks the band if that is due.
#[inline(always)]
pub(super) fn add_runtime(class: Class, runtime_ns: u64) {
    let Some(totals) = sharded_runtime() else {
        return;
    };

    let shard = own_shard(totals);
    let counter = if class == Class::Online {
        &mut shard.online_prompt_ns
    } else {
        &mut shard.best_effort_ns
    };
    atomic_add(counter, runtime_ns);

    // Best-effort runtime leads to a check too. Online pods that have stopped cause no events, so
    // nothing else would notice the fall in their demand.
    let passed_a_multiple = *counter % RUNTIME_PER_CHECK_NS < runtime_ns;
    if passed_a_multiple {
        check_band(totals);
    }
}

/// Adds online runtime that was reported long after it was used. That has a total of its own, so
/// that it cannot be mistaken for a sudden rise in demand.
#[inline(always)]
pub(super) fn add_late_runtime(runtime_ns: u64) {
    if let Some(totals) = sharded_runtime() {
        atomic_add(&mut own_shard(totals).online_late_ns, runtime_ns);
    }
}

/// Feeds the online total to the band detector, and alerts the agent if demand has left the band.
#[inline(never)]
fn check_band(totals: &mut ShardedRuntime) {
    let Some(band) = plimsoll_band.get(0) else {
        return;
    };
    let cpus = read_global(&PLIMSOLL_CPUS);

    let is_disabled = band.high_millicores == 0;
    if is_disabled {
        return;
    }

    // Adding up the shards reads every CPU's cache line, so a large machine limits how often that
    // happens. The first CPU to arrive after the interval does the check.
    let now_ns = now_ns();
    let since_check_ns = now_ns.saturating_sub(totals.band_checked_at_ns);
    if since_check_ns < ShardedRuntime::band_check_interval_ns(cpus) {
        return;
    }
    totals.band_checked_at_ns = now_ns;

    let used_shards = totals.shards.iter().take(cpus as usize);
    let online_ns = used_shards.fold(0, |sum: u64, shard| {
        sum.wrapping_add(shard.online_prompt_ns)
    });
    let sample = RuntimeSample {
        at_ns: now_ns,
        runtime_ns: online_ns,
    };

    let Some(node) = maps::node_totals() else {
        return;
    };
    if let Some(crossing) = node.band_detector.observe(band, sample) {
        maps::send_alert(Alert::from(crossing));
    }
}
