//! The burst guard, which undoes the cgroup settings that must not outlast the agent.
//!
//! There are two. A pod's CPU burst would make the kernel refuse a lower limit for it, and the last
//! quota on best-effort pods would never be lifted. The guard is a process of its own, in a
//! container of its own, and needs no API server.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use plimsoll_cluster::ApiFailureLog;
use plimsoll_common::CgroupId;
use plimsoll_core::text::pluralize;
use plimsoll_node::enforce::{OrphanedQuota, burst::BurstLease};
use plimsoll_runtime::clock;
use plimsoll_runtime::serve;
use tokio::time::timeout;
use tracing::warn;

use crate::host::HostPaths;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the guard until SIGTERM or SIGINT. The bursts are withdrawn when it stops, too.
pub async fn guard_bursts(host: HostPaths) -> Result<()> {
    let mut shutdown = pin!(serve::shutdown()?);
    let mut failure_log = ApiFailureLog::default();
    let mut guard = None;
    loop {
        if !guard.as_ref().is_some_and(BurstGuard::has_current_tree) {
            guard = failure_log.report("guard the CPU bursts", BurstGuard::open(&host));
        }

        let is_stopping = timeout(CHECK_INTERVAL, &mut shutdown).await.is_ok();

        if let Some(guard) = &mut guard {
            let withdrawn = guard.withdraw_bursts_if_due(is_stopping);
            failure_log.report("withdraw the CPU bursts", withdrawn);

            let lifted = guard.lift_quota_if_due(is_stopping);
            failure_log.report("lift the best-effort quota", lifted);
        }
        if is_stopping {
            return Ok(());
        }
    }
}

/// The guard of one kubepods tree.
struct BurstGuard {
    /// The ID that the kubepods cgroup had when the guard opened it.
    kubepods_id: Option<CgroupId>,
    /// The lease that a living agent keeps renewing.
    lease: BurstLease,
    quota: OrphanedQuota,
}

impl BurstGuard {
    fn open(host: &HostPaths) -> Result<Self> {
        let tree = host.find_tree()?;
        let guard = Self {
            kubepods_id: tree.mounts.cpu.id_of(&tree.kubepods),
            quota: OrphanedQuota::watch(tree.clone())?,
            lease: BurstLease::open(tree)?,
        };

        guard.lease.register_guard()?;
        Ok(guard)
    }

    /// Whether the tree is still the one that was opened. Kubelet creates it anew after some
    /// changes of its configuration.
    fn has_current_tree(&self) -> bool {
        let tree = self.lease.tree();
        tree.mounts.cpu.id_of(&tree.kubepods) == self.kubepods_id
    }

    fn withdraw_bursts_if_due(&self, is_stopping: bool) -> Result<()> {
        let cause = if is_stopping {
            self.lease.unregister_guard()?;
            "the guard is stopping"
        } else if self.lease.has_expired(clock::now()) {
            "the agent is silent"
        } else {
            return Ok(());
        };

        let pod_count = self.lease.withdraw_all()?;
        if pod_count > 0 {
            let pods = pluralize(pod_count, "pod");
            warn!("{cause}, so the CPU burst is withdrawn from {pods}");
        }
        Ok(())
    }

    fn lift_quota_if_due(&mut self, is_stopping: bool) -> Result<()> {
        let was_lifted = self.quota.lift_if_due(clock::now(), is_stopping)?;
        if was_lifted {
            warn!("the agent has died, so its last best-effort quota is lifted");
        }
        Ok(())
    }
}
