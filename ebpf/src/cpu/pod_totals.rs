//! The sending of a pod's CPU totals to the agent, which a CPU considers whenever it has added a
//! batch of runtime to them.

use plimsoll_common::{CgroupId, CpuRecord, RuntimeSample, Tracked};

use crate::{
    globals::config,
    maps::{self, plimsoll_cpu_rb},
};

/// The runtime that a CPU collects before it updates a pod's totals: less than a tick at 250 Hz.
pub(super) const POD_BATCH_NS: u64 = 3_000_000;

/// How often the record of a pod with at least one batch of unsent runtime is sent.
const SEND_INTERVAL_NS: u64 = 100_000_000;
/// How often the record of a pod with less than that is sent.
const QUIET_SEND_INTERVAL_NS: u64 = 1_000_000_000;

/// Sends a copy of a pod's totals to the agent, if enough runtime or time has gone unreported.
#[inline(always)]
pub(super) fn send_if_due(totals: &mut Tracked<CpuRecord>, pod: CgroupId, now_ns: u64) {
    let record = CpuRecord {
        cgroup: pod,
        ..totals.record
    };

    let unsent_ns = record.runtime_ns.wrapping_sub(totals.last_sent.runtime_ns);
    let interval_ns = if unsent_ns < POD_BATCH_NS {
        QUIET_SEND_INTERVAL_NS
    } else {
        SEND_INTERVAL_NS
    };
    let is_due = unsent_ns >= config!(send_quantum_ns)
        || now_ns.wrapping_sub(totals.last_sent.at_ns) >= interval_ns;
    if !is_due {
        return;
    }

    // A record that finds the ring buffer full stays due, so the next flush tries again.
    if maps::send_record(&plimsoll_cpu_rb, &record) {
        totals.last_sent = RuntimeSample {
            at_ns: now_ns,
            runtime_ns: record.runtime_ns,
        };
    }
}
