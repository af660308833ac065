//! Carries out the agent's part in the size guard, which `decide::size_guard` explains.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1 as api};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use prometheus::{IntGauge, Registry};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::with_timeout;
use plimsoll_core::decide::EventSubject;
use plimsoll_core::{
    decide::{
        Event, EventReason,
        size_guard::{GuardStep, GuardedNode, REPORT_WINDOW, is_steady_renewal},
    },
    model::{
        Node, NodeSize, Resource, SizeField,
        names::{self, objects},
    },
};
use plimsoll_node::state::Recorder;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const NODE_LEASES: &str = "kube-node-lease";
/// The wait after a failure, and between two looks at a Node that does not change.
const TICK: Duration = Duration::from_secs(3);
/// The time between two checks of a Ready Node whose status is stale.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct SizeGuard {
    nodes: Api<api::Node>,
    leases: Api<Lease>,
    recorder: Recorder,
    refused: IntGauge,
    checked_at: Option<Instant>,
    /// The last renewal that was seen of kubelet's Lease, and when it was read.
    renewal: Option<(Timestamp, Instant)>,
}

impl SizeGuard {
    pub(crate) fn new(client: &Client, recorder: Recorder, registry: &Registry) -> Result<Self> {
        let help = "Whether the size guard refuses kubelet's status reports.";
        let refused = IntGauge::new("plimsoll_node_status_refused", help)?;
        registry.register(Box::new(refused.clone()))?;
        Ok(Self {
            nodes: Api::all(client.clone()),
            leases: Api::namespaced(client.clone(), NODE_LEASES),
            recorder,
            refused,
            checked_at: None,
            renewal: None,
        })
    }

    pub(crate) async fn run(mut self, mut watched: watch::Receiver<Option<GuardedNode>>) {
        let boot_id = std::fs::read_to_string(BOOT_ID).ok();
        let boot_id = boot_id.as_deref().map(str::trim);
        let mut failure_log = FailureLog::default();
        loop {
            let seen = watched.borrow_and_update().clone();
            if let Some(seen) = seen {
                let step = seen.next_step(boot_id, Timestamp::now());
                let outcome = with_timeout(self.take(step, &seen.node)).await;
                // After a conflict, the watch brings the newer Node.
                let is_conflict = outcome
                    .as_ref()
                    .is_err_and(|error| error.downcast_ref().and_then(cluster::code) == Some(409));
                if !is_conflict
                    && failure_log
                        .report("guard the Node's size", outcome)
                        .is_none()
                {
                    sleep(TICK).await;
                    continue;
                }
            }

            if let Ok(Err(_closed)) = timeout(TICK, watched.changed()).await {
                return;
            }
        }
    }

    async fn take(&mut self, step: GuardStep, node: &Node) -> Result<()> {
        match step {
            GuardStep::Nothing => self.refused.set(0),
            GuardStep::MarkOverfull(overfull) => {
                self.annotate(node, names::OVERFULL, overfull.then(|| "true".into()))
                    .await?;
            }
            GuardStep::CheckReports => {
                if self
                    .checked_at
                    .is_none_or(|at| at.elapsed() >= CHECK_INTERVAL)
                {
                    self.are_reports_refused(node).await?;
                }
            }
            GuardStep::LetReportThrough => {
                if self.is_kubelet_steady(node).await? && self.are_reports_refused(node).await? {
                    let deadline = Timestamp::now() + REPORT_WINDOW;
                    self.annotate(node, names::REPORT_UNTIL, Some(deadline.to_string()))
                        .await?;
                }
            }
            GuardStep::Restore { status, real } => self.restore(node, status, real).await?,
            GuardStep::CloseWindow => self.annotate(node, names::REPORT_UNTIL, None).await?,
        }
        Ok(())
    }

    /// Whether kubelet has just renewed its Lease, and was running at the renewal before.
    async fn is_kubelet_steady(&mut self, node: &Node) -> Result<bool> {
        let lease = self.leases.get(&node.name).await?.spec.unwrap_or_default();
        let latest = lease
            .renew_time
            .context("kubelet has not renewed its Lease")?
            .0;
        let duration = SignedDuration::from_secs(lease.lease_duration_seconds.unwrap_or(0).into());

        let Some((previous, read_at)) = self.renewal.replace((latest, Instant::now())) else {
            return Ok(false);
        };
        // After a gap in the readings, the latest renewal may be long past.
        let is_recent = read_at.elapsed() < 3 * TICK;
        Ok(is_recent && is_steady_renewal(previous, latest, duration))
    }

    /// Sends the real size as a dry run. The guard refuses that only while nothing amplifies it.
    async fn are_reports_refused(&mut self, node: &Node) -> Result<bool> {
        let report = Patch::Merge(json!({"status": status_of(node.real)}));
        let dry_run = PatchParams::default().dry_run();
        let refused = match self.nodes.patch_status(&node.name, &dry_run, &report).await {
            Ok(_) => false,
            Err(error) if cluster::reason(&error).contains(objects::SIZE_GUARD) => true,
            Err(error) => return Err(error.into()),
        };
        self.checked_at = Some(Instant::now());
        self.refused.set(refused.into());
        Ok(refused)
    }

    async fn restore(&self, node: &Node, status: NodeSize, real: NodeSize) -> Result<()> {
        let mut annotations = json!({names::REPORT_UNTIL: null});
        for field in SizeField::ALL {
            for resource in Resource::ALL {
                let original = names::original(field, resource);
                annotations[original] = real.quantity(field, resource).into();
            }
        }
        let metadata =
            json!({"resourceVersion": node.resource_version, "annotations": annotations});
        let change = json!({"metadata": metadata, "status": status_of(status)});
        cluster::merge_status(&self.nodes, &node.name, &change).await?;

        let message = format!(
            "admission does not amplify this Node, so one report of kubelet's was let through and \
             the allocatable {} written back; run `plimsoll doctor`",
            status.allocatable
        );
        self.recorder.note(
            Event::new(EventReason::Degraded, message),
            EventSubject::Node,
        );
        Ok(())
    }

    /// This avoids the status subresource, where Katalyst's webhook would save the amplified size
    /// as the real one.
    async fn annotate(&self, node: &Node, key: &str, value: Option<String>) -> Result<()> {
        let metadata =
            json!({"resourceVersion": node.resource_version, "annotations": {key: value}});
        cluster::merge(&self.nodes, &node.name, &json!({"metadata": metadata})).await?;
        Ok(())
    }
}

fn status_of(size: NodeSize) -> Value {
    let mut status = json!({});
    for field in SizeField::ALL {
        for resource in Resource::ALL {
            status[field.name()][resource.name()] = size.quantity(field, resource).into();
        }
    }
    status
}
