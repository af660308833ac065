//! Elects the leader among the controller's replicas, by a Lease.
//!
//! A Lease expires once this process has seen it unchanged for its duration, by its own clock.
//!
//! `kube-lease-manager` goes by the holder's timestamps, so clocks that differ elect two leaders.

use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::StatusCode;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{PostParams, entry::CommitError},
};
use plimsoll_cluster::{ApiFailureLog, status_code};
use plimsoll_core::model::names::objects::CONTROLLER as LEASE_NAME;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::info;

const LEASE_DURATION: Duration = Duration::from_secs(30);
/// A leader whose renewal takes longer steps down, well before another replica could take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The wait between two attempts to acquire or renew the Lease.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

/// This replica's part in the election.
pub(crate) struct LeaderElection {
    leases: Api<Lease>,
    identity: String,
    is_leader: watch::Sender<bool>,
    observed: Option<ObservedLease>,
}

/// The Lease as it was last read.
struct ObservedLease {
    spec: LeaseSpec,
    unchanged_since: Instant,
}

impl LeaderElection {
    pub(crate) fn new(client: &Client, namespace: &str, identity: String) -> Self {
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            identity,
            is_leader: watch::Sender::new(false),
            observed: None,
        }
    }

    /// Returns a watch of whether this replica is the leader.
    pub(crate) fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_leader.subscribe()
    }

    /// Keeps trying to acquire or renew the Lease, and never returns.
    pub(crate) async fn run(&mut self) {
        let mut failure_log = ApiFailureLog::default();
        loop {
            let result = match timeout(RENEW_DEADLINE, self.try_acquire_or_renew()).await {
                Ok(result) => result,
                Err(elapsed) => Err(elapsed.into()),
            };
            let is_leader = failure_log.report("renew the lease", result) == Some(true);

            let was_leader = self.is_leader.send_replace(is_leader);
            if is_leader != was_leader {
                let role = if is_leader {
                    "leads"
                } else {
                    "no longer leads"
                };
                info!("{} {role}", self.identity);
            }

            sleep(RETRY_PERIOD).await;
        }
    }

    /// Releases the Lease if this replica holds it, so that another can take over at once.
    pub(crate) async fn resign(&mut self) -> Result<()> {
        self.is_leader.send_replace(false);

        let mut lease = self.leases.get(LEASE_NAME).await?;
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            return Ok(());
        }

        spec.holder_identity = None;
        self.leases
            .replace(LEASE_NAME, &PostParams::default(), &lease)
            .await?;
        Ok(())
    }

    /// Returns whether this replica holds the Lease afterwards.
    async fn try_acquire_or_renew(&mut self) -> Result<bool> {
        let entry = self.leases.entry(LEASE_NAME).await?;
        let mut lease = entry.or_insert(Lease::default);
        let spec = lease.get().spec.clone().unwrap_or_default();

        let unchanged_since = match &self.observed {
            Some(observed) if observed.spec == spec => observed.unchanged_since,
            _ => Instant::now(),
        };
        self.observed = Some(ObservedLease {
            spec: spec.clone(),
            unchanged_since,
        });

        let unchanged_for = unchanged_since.elapsed();
        let Some(claimed) = claim(spec, &self.identity, unchanged_for, Timestamp::now()) else {
            return Ok(false);
        };

        lease.get_mut().spec = Some(claimed);
        match lease.commit(&PostParams::default()).await {
            Ok(()) => Ok(true),
            // Another replica wrote first, as one does when two start together.
            Err(CommitError::Save(error)) if is_conflict(&error) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

fn is_conflict(error: &kube::Error) -> bool {
    status_code(error) == Some(StatusCode::CONFLICT.as_u16())
}

/// Returns the Lease acquired or renewed for `identity`, or `None` while another replica holds it.
fn claim(
    mut spec: LeaseSpec,
    identity: &str,
    unchanged_for: Duration,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let holder = spec.holder_identity.as_deref().unwrap_or_default();
    if holder != identity {
        let is_held = !holder.is_empty() && unchanged_for < LEASE_DURATION;
        if is_held {
            return None;
        }

        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = match spec.lease_transitions {
            Some(count) => Some(count.saturating_add(1)),
            None => Some(0),
        };
    }

    spec.holder_identity = Some(identity.into());
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
    Some(spec)
}

#[cfg(test)]
mod tests {
    use hyper::{Method, Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// Returns an election against an API server that has no Lease, and refuses to create one.
    fn election_refused_with(refusal: StatusCode) -> LeaderElection {
        let server = tower::service_fn(move |request: Request<Body>| async move {
            let (code, reason) = if request.method() == Method::GET {
                (StatusCode::NOT_FOUND, "NotFound")
            } else {
                (refusal, "")
            };
            let status = json!({"kind": "Status", "code": code.as_u16(), "reason": reason});
            let body = Body::from(status.to_string().into_bytes());
            Response::builder().status(code).body(body)
        });
        LeaderElection::new(&Client::new(server, "test"), "test", "a".into())
    }

    #[tokio::test]
    async fn losing_the_race_for_the_lease_is_no_error() {
        let mut outrun = election_refused_with(StatusCode::CONFLICT);
        let mut forbidden = election_refused_with(StatusCode::FORBIDDEN);

        assert_eq!(outrun.try_acquire_or_renew().await.ok(), Some(false));
        assert!(forbidden.try_acquire_or_renew().await.is_err());
    }

    #[test]
    fn a_lease_is_taken_only_when_free_or_unchanged_for_its_duration() {
        let claim_after = |seconds, spec: &LeaseSpec, identity| {
            let unchanged_for = Duration::from_secs(seconds);
            claim(spec.clone(), identity, unchanged_for, Timestamp::UNIX_EPOCH)
        };
        let held_by_a = claim_after(0, &LeaseSpec::default(), "a").unwrap();

        let renewed = claim_after(0, &held_by_a, "a").unwrap();
        assert_eq!(renewed.lease_transitions, Some(0));

        assert_eq!(claim_after(29, &held_by_a, "b"), None);

        let taken_over = claim_after(30, &held_by_a, "b").unwrap();
        assert_eq!(taken_over.holder_identity.as_deref(), Some("b"));
        assert_eq!(taken_over.lease_transitions, Some(1));
    }
}
