//! Takes the CPU bursts away when their agent stops renewing them, so that no limit is refused.
//!
//! It is a process of its own, in a container of its own, and needs nothing but the cgroups.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use tokio::time::timeout;
use tracing::warn;

use super::host::Host;
use crate::{act::burst::Lease, cluster::FailureLog, sense, serve, text::counted};

const INTERVAL: Duration = Duration::from_secs(1);

/// Runs until SIGTERM or SIGINT, and takes the bursts with it.
pub(crate) async fn guard_bursts(host: Host) -> Result<()> {
    let (mut stop, mut failure_log) = (pin!(serve::shutdown()?), FailureLog::default());
    let id = |lease: &Lease| lease.tree.mounts.cpu.id_of(&lease.tree.kubepods);
    let open = || -> Result<_> {
        let lease = Lease::on(host.find_tree()?)?;
        lease.stand_guard()?;
        Ok((id(&lease), lease))
    };
    let mut guarded = None;
    loop {
        // Kubelet makes the tree again after some changes of its configuration.
        guarded = (guarded.filter(|(known, lease)| *known == id(lease)))
            .or_else(|| failure_log.report("guard the CPU bursts", open()));
        let stops = timeout(INTERVAL, &mut stop).await.is_ok();
        if let Some((_, lease)) =
            guarded.as_ref().filter(|it| stops || it.1.has_run_out(sense::now()))
        {
            stops.then(|| lease.stand_down()).transpose()?;
            let withdrawn = lease.withdraw_all().map_err(Into::into);
            if let Some(pods @ 1..) = failure_log.report("withdraw the CPU bursts", withdrawn) {
                let who = if stops { "the guard is stopping" } else { "the agent is silent" };
                warn!("{who}, so the CPU burst is withdrawn from {}", counted(pods, "pod"));
            }
        }
        if stops {
            return Ok(());
        }
    }
}
