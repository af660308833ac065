//! The kernel programs' reports of best-effort threads that run without the long time slice.

use anyhow::Result;
use aya::maps::{Array, HashMap, MapData};
use plimsoll_common::CgroupId;

use super::loader::Plain;

/// A thread that has the default scheduling policy, and the cgroup of its best-effort pod.
pub(crate) struct UnslicedThread {
    /// The thread's ID in the host's PID namespace.
    pub(crate) thread_id: u32,
    pub(crate) pod: CgroupId,
}

/// The agent's end of `ebpf/src/cpu/long_slice.rs`.
pub struct UnslicedThreads {
    pub(super) is_wanted: Array<MapData, u32>,
    pub(super) pod_by_thread: HashMap<MapData, u32, Plain<CgroupId>>,
}

impl UnslicedThreads {
    /// Turns the reports on or off.
    pub(crate) fn set_wanted(&mut self, is_wanted: bool) -> Result<()> {
        Ok(self.is_wanted.set(0, u32::from(is_wanted), 0)?)
    }

    /// Takes the threads that have been reported since the last call.
    pub(crate) fn take(&mut self) -> Vec<UnslicedThread> {
        let entries = self.pod_by_thread.iter().map_while(Result::ok);
        let threads: Vec<_> = entries
            .map(|(thread_id, Plain(pod))| UnslicedThread { thread_id, pod })
            .collect();

        // A removal while iterating would send the kernel back to the first key.
        for thread in &threads {
            let _ = self.pod_by_thread.remove(&thread.thread_id);
        }
        threads
    }
}
