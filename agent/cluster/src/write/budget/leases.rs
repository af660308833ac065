//! Each slot of the budget is a Lease. Every write names the version that it replaces, so of two
//! nodes that want one slot the API server lets one succeed.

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

use crate as cluster;
use plimsoll_core::{
    decide::slots::{Pool, Slot},
    model::{Workload, names},
};

/// The format's version, which is the value of the label.
const VERSION: &str = "1";
const NEXT: &str = "plimsoll.dev/next";
/// How long a slot that has run out is left, which covers a clock that is somewhat wrong.
const LINGER: Duration = Duration::from_mins(30);
const DELETIONS: usize = 50;

/// A slot's place, and what was there.
#[derive(Clone)]
pub(super) struct Found {
    pub index: usize,
    name: String,
    version: Option<String>,
    pub slot: Option<Slot>,
}

pub struct Leases(Api<Lease>);

/// The slots that are held.
pub struct Held(BTreeSet<String>);

impl Held {
    pub fn has_moved(&self, workload: &Workload) -> bool {
        self.0.contains(&name(&Pool::Moves(workload.clone()), 0))
    }
}

/// Two workloads that come to one name share their slots, which only narrows the budget.
fn name(pool: &Pool, index: usize) -> String {
    let (
        pool,
        Workload {
            namespace,
            kind,
            name,
        },
    ) = match pool {
        Pool::Nodes => return format!("plimsoll-budget-nodes-{index}"),
        Pool::Pods(workload) => ("pods", workload),
        Pool::Moves(workload) => ("moves", workload),
    };
    let part = |text: &String| {
        let plain = |c: char| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '-'
            }
        };
        let part: String = text.chars().take(63).map(plain).collect();
        Some(part.trim_matches('-'))
            .filter(|part| !part.is_empty())
            .unwrap_or("x")
            .to_owned()
    };
    format!(
        "plimsoll-budget-{pool}.{}-{index}",
        [namespace, kind, name].map(part).join(".")
    )
}

fn slot(lease: &Lease) -> Option<Slot> {
    let spec = lease.spec.as_ref()?;
    let since = spec.renew_time.as_ref()?.0;
    let length = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    Some(Slot {
        holder: spec.holder_identity.clone()?,
        since,
        until: since.saturating_add(length).ok()?,
        next: lease.annotations().get(NEXT).cloned(),
    })
}

/// Whether the write went through, or another came first.
fn won<T>(outcome: kube::Result<T>) -> Result<bool> {
    match outcome {
        Err(error) if matches!(cluster::code(&error), Some(404 | 409)) => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

impl Leases {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self(Api::namespaced(client.clone(), namespace))
    }

    /// From the API server's cache. If that lags, the write fails.
    pub(super) async fn read(&self, pool: &Pool, index: usize) -> Result<Found> {
        let name = name(pool, index);
        let lease = match self.0.get_with(&name, &GetParams::any()).await {
            Err(error) if cluster::code(&error) == Some(404) => Lease::default(),
            lease => lease?,
        };
        Ok(Found {
            index,
            name,
            version: lease.resource_version(),
            slot: slot(&lease),
        })
    }

    /// Says whether the slot was still as found.
    pub(super) async fn write(&self, found: &Found, slot: Slot) -> Result<bool> {
        let metadata = ObjectMeta {
            name: Some(found.name.clone()),
            resource_version: found.version.clone(),
            labels: Some([(names::BUDGET.into(), VERSION.into())].into()),
            annotations: slot.next.map(|next| [(NEXT.into(), next)].into()),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: Some(slot.holder),
            renew_time: Some(MicroTime(slot.since)),
            lease_duration_seconds: slot
                .until
                .duration_since(slot.since)
                .as_secs()
                .try_into()
                .ok(),
            ..LeaseSpec::default()
        };
        let (lease, params) = (
            Lease {
                metadata,
                spec: Some(spec),
            },
            PostParams::default(),
        );
        won(match found.version {
            Some(_) => self.0.replace(&found.name, &params, &lease).await,
            None => self.0.create(&params, &lease).await,
        })
    }

    /// Deletes some of the slots that have long run out.
    pub async fn sweep(&self, now: Timestamp) -> Result<Held> {
        let leases = self
            .0
            .list(&ListParams::default().labels(names::BUDGET).match_any())
            .await?;
        let over_for = |lease| slot(lease).map(|it| now.duration_since(it.until).as_secs_f64());
        let is_old = |it: &_| over_for(*it).is_none_or(|over| over > LINGER.as_secs_f64());
        for lease in leases.iter().filter(is_old).take(DELETIONS) {
            let same = Preconditions {
                uid: None,
                resource_version: lease.resource_version(),
            };
            let params = DeleteParams::default().preconditions(same);
            won(self.0.delete(&lease.name_any(), &params).await)?;
        }
        let held = leases
            .iter()
            .filter(|it| over_for(it).is_some_and(|over| over < 0.0));
        Ok(Held(held.map(ResourceExt::name_any).collect()))
    }

    pub async fn delete_all(&self) -> Result<()> {
        let ours = ListParams::default().labels(names::BUDGET);
        won(self
            .0
            .delete_collection(&DeleteParams::default(), &ours)
            .await)
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_testing::released;

    #[test]
    fn the_second_releases_leases_keep_their_names_and_open_whole() {
        let list = released::read(released::SECOND, "leases.json");
        let leases: Vec<Lease> = serde_json::from_value(list["items"].clone()).unwrap();
        let workload = |name: &str| Workload {
            namespace: "default".into(),
            kind: "Deployment".into(),
            name: name.into(),
        };

        for pool in [
            Pool::Nodes,
            Pool::Pods(workload("search")),
            Pool::Moves(workload("search")),
        ] {
            let lease = leases
                .iter()
                .find(|lease| lease.name_any() == name(&pool, 0))
                .unwrap();
            assert_eq!(lease.labels()[names::BUDGET], VERSION);

            let slot = slot(lease).unwrap();
            let spec = lease.spec.clone().unwrap();
            let seconds = slot.until.duration_since(slot.since).as_secs();
            assert_eq!(Some(slot.holder), spec.holder_identity);
            assert_eq!(Some(MicroTime(slot.since)), spec.renew_time);
            assert_eq!(Some(seconds), spec.lease_duration_seconds.map(i64::from));
            assert_eq!(slot.next.as_ref(), lease.annotations().values().next());
        }
    }

    #[test]
    fn any_owners_name_gives_a_valid_leases_name() {
        let of = |name: &str| {
            let (namespace, kind) = ("team".into(), "StatefulSet".into());
            super::name(
                &Pool::Pods(Workload {
                    namespace,
                    kind,
                    name: name.into(),
                }),
                7,
            )
        };
        assert_eq!(
            of("web.v2"),
            "plimsoll-budget-pods.team.statefulset.web-v2-7"
        );
        assert_eq!(of("../ü?"), "plimsoll-budget-pods.team.statefulset.x-7");
        assert!(of(&"a".repeat(300)).len() < 253);
    }
}
