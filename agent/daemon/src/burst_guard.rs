//! Undoes what must not outlast an agent: CPU bursts, which would get a lower limit refused, and
//! the last best-effort quota.
//!
//! It is a process of its own, in a container of its own, and needs no API server.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use plimsoll_common::CgroupId;
use tokio::time::timeout;
use tracing::warn;

use super::host::Host;
use plimsoll_cluster::FailureLog;
use plimsoll_core::text::pluralize;
use plimsoll_node::{
    enforce::{OrphanedQuota, burst::BurstLease},
    sense,
};
use plimsoll_runtime::serve;

const INTERVAL: Duration = Duration::from_secs(1);

/// The guard of one kubepods tree.
struct Guard {
    kubepods: Option<CgroupId>,
    lease: BurstLease,
    quota: OrphanedQuota,
}

impl Guard {
    fn open(host: &Host) -> Result<Self> {
        let tree = host.find_tree()?;
        let guard = Self {
            kubepods: tree.mounts.cpu.id_of(&tree.kubepods),
            quota: OrphanedQuota::watch(tree.clone())?,
            lease: BurstLease::open(tree)?,
        };
        guard.lease.register_guard()?;
        Ok(guard)
    }

    /// Kubelet makes the tree again after some changes of its configuration.
    fn is_current(&self) -> bool {
        let tree = self.lease.tree();
        tree.mounts.cpu.id_of(&tree.kubepods) == self.kubepods
    }

    fn withdraw_bursts(&self, is_stopping: bool) -> Result<()> {
        if is_stopping {
            self.lease.unregister_guard()?;
        } else if !self.lease.has_expired(sense::now()) {
            return Ok(());
        }

        let pods = self.lease.withdraw_all()?;
        if pods > 0 {
            let why = if is_stopping {
                "the guard is stopping"
            } else {
                "the agent is silent"
            };
            warn!(
                "{why}, so the CPU burst is withdrawn from {}",
                pluralize(pods, "pod")
            );
        }
        Ok(())
    }

    fn lift_quota(&mut self, is_stopping: bool) -> Result<()> {
        if self.quota.lift_if_due(sense::now(), is_stopping)? {
            warn!("the agent has died, so its last best-effort quota is lifted");
        }
        Ok(())
    }
}

/// Runs until SIGTERM or SIGINT, and takes the bursts with it.
pub async fn guard_bursts(host: Host) -> Result<()> {
    let mut stop = pin!(serve::shutdown()?);
    let mut failure_log = FailureLog::default();
    let mut guard = None;
    loop {
        if !guard.as_ref().is_some_and(Guard::is_current) {
            guard = failure_log.report("guard the CPU bursts", Guard::open(&host));
        }

        let is_stopping = timeout(INTERVAL, &mut stop).await.is_ok();
        if let Some(guard) = &mut guard {
            failure_log.report(
                "withdraw the CPU bursts",
                guard.withdraw_bursts(is_stopping),
            );
            failure_log.report("lift the best-effort quota", guard.lift_quota(is_stopping));
        }
        if is_stopping {
            return Ok(());
        }
    }
}
