//! Sends the requests for the agent's part in the size guard.
//!
//! Kubelet reports a Node's real size, and admission amplifies each report. While the webhook is
//! down, the *size guard*, an admission policy, refuses the reports that would take the amplified
//! size away. A rebooted node has to report all the same, to become Ready. The agent then opens a
//! short window for one report, and writes the amplified size back. `decide::size_guard` chooses
//! each action.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1 as api};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use plimsoll_cluster::{self as cluster, ApiFailureLog, with_timeout};
use plimsoll_core::{
    decide::{
        Event, EventReason, EventSubject,
        size_guard::{GuardedNode, REPORT_WINDOW, SizeGuardAction, is_steady_renewal},
    },
    model::{
        Node, NodeSize, Resource, SizeField,
        names::{self, objects},
    },
};
use plimsoll_node::state::Recorder;
use prometheus::{IntGauge, Registry};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";
const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";

/// The wait after a failure, and between two passes over a Node that does not change.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// The time between two dry runs for a Ready Node whose status is stale.
const DRY_RUN_INTERVAL: Duration = Duration::from_secs(60);
/// The longest gap between two readings of kubelet's Lease that still shows a renewal to be fresh.
const MAX_READING_GAP: Duration = POLL_INTERVAL.saturating_mul(3);

/// The task that carries out each [`SizeGuardAction`].
pub(crate) struct SizeGuard {
    nodes: Api<api::Node>,
    leases: Api<Lease>,
    recorder: Recorder,
    refused_gauge: IntGauge,
    last_dry_run_at: Option<Instant>,
    last_lease_reading: Option<LeaseReading>,
}

/// A reading of kubelet's Lease.
struct LeaseReading {
    renew_time: Timestamp,
    read_at: Instant,
}

impl SizeGuard {
    pub(crate) fn new(client: &Client, recorder: Recorder, registry: &Registry) -> Result<Self> {
        let refused_gauge = IntGauge::new(
            "plimsoll_node_status_refused",
            "Whether the size guard refuses kubelet's status reports.",
        )?;
        registry.register(Box::new(refused_gauge.clone()))?;

        Ok(Self {
            nodes: Api::all(client.clone()),
            leases: Api::namespaced(client.clone(), NODE_LEASE_NAMESPACE),
            recorder,
            refused_gauge,
            last_dry_run_at: None,
            last_lease_reading: None,
        })
    }

    /// Acts on each change of the Node, and at each interval, until the watch ends.
    pub(crate) async fn run(mut self, mut node_watch: watch::Receiver<Option<GuardedNode>>) {
        let boot_id = fs::read_to_string(BOOT_ID_FILE).ok();
        let boot_id = boot_id.as_deref().map(str::trim);
        let mut failure_log = ApiFailureLog::default();

        loop {
            let guarded = node_watch.borrow_and_update().clone();
            if let Some(guarded) = guarded {
                let action = guarded.next_action(boot_id, Timestamp::now());
                let result = with_timeout(self.perform(action, &guarded.node)).await;

                // A conflict needs no backoff, since the watch is about to bring the newer Node.
                if !result.as_ref().is_err_and(is_conflict) {
                    let has_failed = result.is_err();
                    failure_log.report("guard the Node's size", result);
                    if has_failed {
                        sleep(POLL_INTERVAL).await;
                        continue;
                    }
                }
            }

            if let Ok(Err(_closed)) = timeout(POLL_INTERVAL, node_watch.changed()).await {
                return;
            }
        }
    }

    async fn perform(&mut self, action: SizeGuardAction, node: &Node) -> Result<()> {
        match action {
            SizeGuardAction::Nothing => {
                self.refused_gauge.set(0);
                Ok(())
            }
            SizeGuardAction::MarkOverfull => {
                self.annotate(node, names::OVERFULL, Some("true")).await
            }
            SizeGuardAction::UnmarkOverfull => self.annotate(node, names::OVERFULL, None).await,
            SizeGuardAction::CheckReports => self.refresh_gauge_if_due(node).await,
            SizeGuardAction::LetReportThrough => self.open_window_if_needed(node).await,
            SizeGuardAction::Restore { status, real } => self.restore(node, status, real).await,
            SizeGuardAction::CloseWindow => self.annotate(node, names::REPORT_UNTIL, None).await,
        }
    }

    async fn refresh_gauge_if_due(&mut self, node: &Node) -> Result<()> {
        let is_due = self
            .last_dry_run_at
            .is_none_or(|time| time.elapsed() >= DRY_RUN_INTERVAL);
        if is_due {
            self.are_reports_refused(node).await?;
        }
        Ok(())
    }

    async fn open_window_if_needed(&mut self, node: &Node) -> Result<()> {
        if self.is_kubelet_steady(node).await? && self.are_reports_refused(node).await? {
            let deadline = (Timestamp::now() + REPORT_WINDOW).to_string();
            self.annotate(node, names::REPORT_UNTIL, Some(&deadline))
                .await?;
        }
        Ok(())
    }

    /// Whether kubelet has just renewed its Lease, and was already running at the renewal before.
    async fn is_kubelet_steady(&mut self, node: &Node) -> Result<bool> {
        let lease = self.leases.get(&node.name).await?.spec.unwrap_or_default();
        let renew_time = lease
            .renew_time
            .context("kubelet has not renewed its Lease")?
            .0;
        let lease_seconds = lease.lease_duration_seconds.unwrap_or(0);
        let lease_duration = SignedDuration::from_secs(lease_seconds.into());

        let reading = LeaseReading {
            renew_time,
            read_at: Instant::now(),
        };
        let Some(previous) = self.last_lease_reading.replace(reading) else {
            return Ok(false);
        };

        // After a gap in the readings, the latest renewal may be long past.
        let is_fresh = previous.read_at.elapsed() < MAX_READING_GAP;
        Ok(is_fresh && is_steady_renewal(previous.renew_time, renew_time, lease_duration))
    }

    /// Sends the real size as a dry run, as kubelet would report it, and sets the gauge by the
    /// result. The guard refuses that size only while nothing amplifies it.
    async fn are_reports_refused(&mut self, node: &Node) -> Result<bool> {
        let report = Patch::Merge(json!({"status": size_as_status(node.real)}));
        let dry_run = PatchParams::default().dry_run();
        let is_refused = match self.nodes.patch_status(&node.name, &dry_run, &report).await {
            Ok(_) => false,
            Err(error) if cluster::api_message(&error).contains(objects::SIZE_GUARD) => true,
            Err(error) => return Err(error.into()),
        };

        self.last_dry_run_at = Some(Instant::now());
        self.refused_gauge.set(is_refused.into());
        Ok(is_refused)
    }

    /// Does in one write what admission would have done with kubelet's report, and closes the
    /// window.
    async fn restore(&self, node: &Node, amplified: NodeSize, real: NodeSize) -> Result<()> {
        let mut annotations = json!({names::REPORT_UNTIL: null});
        for field in SizeField::ALL {
            for resource in Resource::ALL {
                let key = names::original(field, resource);
                annotations[key] = real.quantity(field, resource).into();
            }
        }
        let patch = json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": annotations},
            "status": size_as_status(amplified),
        });
        cluster::merge_patch_status(&self.nodes, &node.name, &patch).await?;

        let message = format!(
            "Plimsoll's admission policy or webhook is not amplifying this Node, so the agent \
             allowed one kubelet status update and then restored the allocatable to {}; run \
             `plimsoll doctor`",
            amplified.allocatable
        );
        let event = Event::new(EventReason::Degraded, message);
        self.recorder.note(event, EventSubject::Node);
        Ok(())
    }

    /// Sets an annotation, or removes it if `value` is `None`.
    ///
    /// The patch avoids the status subresource, where Katalyst's webhook would save the amplified
    /// size as the real one.
    async fn annotate(&self, node: &Node, key: &str, value: Option<&str>) -> Result<()> {
        let patch = json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": {key: value}},
        });
        cluster::merge_patch(&self.nodes, &node.name, &patch).await?;
        Ok(())
    }
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(cluster::status_code) == Some(StatusCode::CONFLICT.as_u16())
}

/// Returns `capacity` and `allocatable` as they are written in a Node's status.
fn size_as_status(size: NodeSize) -> Value {
    let mut status = json!({});
    for field in SizeField::ALL {
        for resource in Resource::ALL {
            status[field.name()][resource.name()] = size.quantity(field, resource).into();
        }
    }
    status
}
