//! Stores each slot of the eviction budget as a Lease.
//!
//! Every write names the version that it replaces. So of two nodes that want one slot, the API
//! server lets only one succeed.
//!
//! The Leases' names and fields are stored data, which agents of different releases share.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, GetParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use plimsoll_core::{
    decide::budget::{BudgetSlot, SlotId, SlotPool, SlotWrite, StoredSlot, WriteResult},
    model::{Workload, names},
};

use crate::error::status_code;

/// The version of the format, which is the value of the label [`names::BUDGET`].
const FORMAT_VERSION: &str = "1";
/// The annotation that names the node that is next in turn.
const NEXT_ANNOTATION: &str = "plimsoll.dev/next";
/// How long an expired slot is kept, which covers a clock that is somewhat wrong.
const RETENTION: Duration = Duration::from_mins(30);
const MAX_DELETIONS_PER_SWEEP: usize = 50;
/// Three parts of this length keep a Lease's name within the limit of 253 characters.
const MAX_NAME_PART_CHARS: usize = 63;

/// The Leases of the eviction budget.
#[derive(Clone)]
pub struct BudgetLeases {
    api: Api<Lease>,
}

/// The slots that had not expired at the time of a sweep.
pub struct HeldSlots {
    lease_names: BTreeSet<String>,
}

impl HeldSlots {
    /// Whether the workload's last move still keeps it from moving again.
    pub fn has_moved(&self, workload: &Workload) -> bool {
        let name = lease_name(&SlotId::for_moves(workload));
        self.lease_names.contains(&name)
    }
}

impl BudgetLeases {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
        }
    }

    /// Reads a slot from the API server's cache. If that lags, the write that follows fails.
    pub(super) async fn read(&self, id: &SlotId) -> Result<StoredSlot> {
        match self.api.get_with(&lease_name(id), &GetParams::any()).await {
            Ok(lease) => Ok(StoredSlot {
                version: lease.resource_version(),
                slot: slot_of(&lease),
            }),
            Err(error) if status_code(&error) == Some(404) => Ok(StoredSlot::default()),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn write(&self, write: SlotWrite) -> Result<WriteResult> {
        let lease = lease_for(write);
        let params = PostParams::default();

        let result = if lease.metadata.resource_version.is_some() {
            self.api.replace(&lease.name_any(), &params, &lease).await
        } else {
            self.api.create(&params, &lease).await
        };
        tolerate_conflict(result)
    }

    /// Deletes some of the Leases that are damaged or expired long ago, and returns the slots that
    /// are held.
    pub async fn sweep(&self, now: Timestamp) -> Result<HeldSlots> {
        let params = ListParams::default().labels(names::BUDGET).match_any();
        let leases = self.api.list(&params).await?;

        let mut held = BTreeSet::new();
        let mut obsolete = Vec::new();
        for lease in &leases {
            let Some(slot) = slot_of(lease) else {
                obsolete.push(lease);
                continue;
            };
            let seconds_since_expiry = now.duration_since(slot.until).as_secs_f64();
            if seconds_since_expiry < 0.0 {
                held.insert(lease.name_any());
            } else if seconds_since_expiry > RETENTION.as_secs_f64() {
                obsolete.push(lease);
            }
        }

        for lease in obsolete.into_iter().take(MAX_DELETIONS_PER_SWEEP) {
            // A node may have taken the slot since it was listed.
            let params = DeleteParams::default().preconditions(Preconditions {
                uid: None,
                resource_version: lease.resource_version(),
            });
            tolerate_conflict(self.api.delete(&lease.name_any(), &params).await)?;
        }
        Ok(HeldSlots { lease_names: held })
    }

    pub async fn delete_all(&self) -> Result<()> {
        let selection = ListParams::default().labels(names::BUDGET);
        let params = DeleteParams::default();

        tolerate_conflict(self.api.delete_collection(&params, &selection).await)?;
        Ok(())
    }
}

/// Tells a write that lost a race, to a change or a deletion, from one that failed.
fn tolerate_conflict<T>(result: kube::Result<T>) -> Result<WriteResult> {
    match result {
        Ok(_) => Ok(WriteResult::Written),
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(WriteResult::Conflict),
        Err(error) => Err(error.into()),
    }
}

/// The name of a slot's Lease. Two workloads that come to the same name share their slots, which
/// only narrows the budget.
fn lease_name(id: &SlotId) -> String {
    let pool = match &id.pool {
        SlotPool::Nodes => "nodes".into(),
        SlotPool::Pods(workload) => format!("pods.{}", workload_name(workload)),
        SlotPool::Moves(workload) => format!("moves.{}", workload_name(workload)),
    };
    format!("plimsoll-budget-{pool}-{}", id.index)
}

fn workload_name(workload: &Workload) -> String {
    let parts = [&workload.namespace, &workload.kind, &workload.name];
    parts.map(|part| dns_label(part)).join(".")
}

/// Turns any text into a valid part of an object's name.
fn dns_label(text: &str) -> String {
    let mut label = String::new();
    for character in text.chars().take(MAX_NAME_PART_CHARS) {
        if character.is_ascii_alphanumeric() {
            label.push(character.to_ascii_lowercase());
        } else {
            label.push('-');
        }
    }

    match label.trim_matches('-') {
        "" => "x".into(),
        trimmed => trimmed.into(),
    }
}

/// Returns `None` if the Lease lacks one of a slot's fields.
fn slot_of(lease: &Lease) -> Option<BudgetSlot> {
    let spec = lease.spec.as_ref()?;
    let MicroTime(since) = spec.renew_time.as_ref()?;
    let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());

    Some(BudgetSlot {
        holder: spec.holder_identity.clone()?,
        since: *since,
        until: since.saturating_add(duration).ok()?,
        next: lease.annotations().get(NEXT_ANNOTATION).cloned(),
    })
}

fn lease_for(write: SlotWrite) -> Lease {
    let slot = write.slot;
    let duration = slot.until.duration_since(slot.since);

    Lease {
        metadata: ObjectMeta {
            name: Some(lease_name(&write.id)),
            resource_version: write.replaces_version,
            labels: Some([(names::BUDGET.into(), FORMAT_VERSION.into())].into()),
            annotations: slot
                .next
                .map(|next| [(NEXT_ANNOTATION.into(), next)].into()),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: Some(slot.holder),
            renew_time: Some(MicroTime(slot.since)),
            lease_duration_seconds: duration.as_secs().try_into().ok(),
            ..LeaseSpec::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_testing::released;

    use super::*;

    #[test]
    fn the_second_releases_leases_keep_their_names_and_open_whole() {
        let list = released::read(released::SECOND, "leases.json");
        let leases: Vec<Lease> = serde_json::from_value(list["items"].clone()).unwrap();
        let search: Workload = "default/Deployment/search".parse().unwrap();

        for pool in [
            SlotPool::Nodes,
            SlotPool::Pods(search.clone()),
            SlotPool::Moves(search),
        ] {
            let name = lease_name(&SlotId { pool, index: 0 });
            let lease = leases.iter().find(|lease| lease.name_any() == name);
            let lease = lease.unwrap();
            assert_eq!(lease.labels()[names::BUDGET], FORMAT_VERSION);

            let slot = slot_of(lease).unwrap();

            let spec = lease.spec.clone().unwrap();
            let seconds = slot.until.duration_since(slot.since).as_secs();
            assert_eq!(Some(slot.holder), spec.holder_identity);
            assert_eq!(Some(MicroTime(slot.since)), spec.renew_time);
            assert_eq!(Some(seconds), spec.lease_duration_seconds.map(i64::from));
            assert_eq!(slot.next.as_ref(), lease.annotations().values().next());
        }
    }

    #[test]
    fn any_owners_name_gives_a_valid_lease_name() {
        let name_for = |owner: &str| {
            let pool = SlotPool::Pods(Workload {
                namespace: "team".into(),
                kind: "StatefulSet".into(),
                name: owner.into(),
            });
            lease_name(&SlotId { pool, index: 7 })
        };

        assert_eq!(
            name_for("web.v2"),
            "plimsoll-budget-pods.team.statefulset.web-v2-7"
        );
        assert_eq!(
            name_for("../ü?"),
            "plimsoll-budget-pods.team.statefulset.x-7"
        );
        assert!(name_for(&"a".repeat(300)).len() < 253);
    }
}
