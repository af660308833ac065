//! Leader election by a Lease. Expiry is judged by this process's own clock, since clocks differ.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{PostParams, entry::CommitError},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::info;

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_core::model::names::objects::CONTROLLER as NAME;

const DURATION: Duration = Duration::from_secs(30);
/// A leader whose renewal takes longer steps down, well before another could take over.
const RENEWAL: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    leading: watch::Sender<bool>,
    /// The lease as last read, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub(crate) fn new(client: &Client, namespace: &str, identity: String) -> Self {
        let leases = Api::namespaced(client.clone(), namespace);
        Self {
            leases,
            identity,
            leading: watch::Sender::new(false),
            seen: None,
        }
    }

    pub(crate) fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    pub(crate) async fn run(&mut self) {
        let mut failure_log = FailureLog::default();
        loop {
            let claim = async { timeout(RENEWAL, self.claim()).await? };
            let leads = failure_log.report("renew the lease", claim.await) == Some(true);
            if self.leading.send_replace(leads) != leads {
                info!(
                    "{} {}",
                    self.identity,
                    if leads { "leads" } else { "no longer leads" }
                );
            }
            sleep(INTERVAL).await;
        }
    }

    /// Lets another replica take over at once.
    pub(crate) async fn resign(&mut self) -> Result<()> {
        self.leading.send_replace(false);
        let mut lease = self.leases.get(NAME).await?;
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.take().as_ref() == Some(&self.identity) {
            self.leases
                .replace(NAME, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<bool> {
        let mut entry = self.leases.entry(NAME).await?.or_insert(Lease::default);
        let spec = entry.get().spec.clone().unwrap_or_default();
        let since = self
            .seen
            .take()
            .filter(|seen| seen.0 == spec)
            .map_or(Instant::now(), |seen| seen.1);
        self.seen = Some((spec.clone(), since));
        let claimed = claimed(spec, &self.identity, since.elapsed(), Timestamp::now());
        let Some(spec) = claimed else {
            return Ok(false);
        };
        entry.get_mut().spec = Some(spec);
        match entry.commit(&PostParams::default()).await {
            // Another replica wrote first, as one does when two start together.
            Err(CommitError::Save(error)) if cluster::code(&error) == Some(409) => Ok(false),
            written => Ok(written.map(|()| true)?),
        }
    }
}

/// The lease in this replica's name, unless another still holds it.
fn claimed(
    mut spec: LeaseSpec,
    identity: &str,
    unchanged_for: Duration,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let holder = spec
        .holder_identity
        .replace(identity.into())
        .unwrap_or_default();
    if holder != identity {
        if !holder.is_empty() && unchanged_for < DURATION {
            return None;
        }
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(
            spec.lease_transitions
                .map_or(0, |count| count.saturating_add(1)),
        );
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
    Some(spec)
}

#[cfg(test)]
mod tests {
    use hyper::{Method, Request, Response};
    use kube::client::Body;

    use super::*;

    #[tokio::test]
    async fn losing_the_race_for_the_lease_is_no_error() {
        for (refusal, outcome) in [(409, Some(false)), (403, None)] {
            let server = tower::service_fn(move |request: Request<Body>| async move {
                let (code, reason) = if request.method() == Method::GET {
                    (404, "NotFound")
                } else {
                    (refusal, "")
                };
                let status = serde_json::json!({"kind": "Status", "code": code, "reason": reason});
                Response::builder()
                    .status(code)
                    .body(Body::from(status.to_string().into_bytes()))
            });
            let mut election = Election::new(&Client::new(server, "test"), "test", "a".into());
            assert_eq!(election.claim().await.ok(), outcome, "{refusal}");
        }
    }

    #[test]
    fn a_lease_is_taken_only_when_free_or_silent_for_its_duration() {
        let claim = |spec, identity, seconds| {
            claimed(
                spec,
                identity,
                Duration::from_secs(seconds),
                Timestamp::UNIX_EPOCH,
            )
        };
        let held = claim(LeaseSpec::default(), "a", 0).unwrap();
        assert_eq!(
            claim(held.clone(), "a", 0).unwrap().lease_transitions,
            Some(0)
        );
        assert_eq!(claim(held.clone(), "b", 29), None);
        let taken = claim(held, "b", 30).unwrap();
        assert_eq!(
            (taken.holder_identity.as_deref(), taken.lease_transitions),
            (Some("b"), Some(1))
        );
    }
}
