//! Evicts through the Eviction API, which honours disruption budgets.

use std::{
    iter::repeat,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
};
use prometheus::{IntCounterVec, Opts};

use crate as cluster;
use crate::with_timeout;
use plimsoll_core::{
    decide::{Candidate, Event, EventReason, EvictionCause, EvictionOrder, EvictionOutcome},
    model::Pod,
};

/// An order this old is passed on to no further candidate.
const STALE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Evicted,
    /// A disruption budget protects the pod, or several budgets match it.
    Protected,
    /// The pod has gone, or another has its name.
    Gone,
    Refused,
    /// The API server is busy or away, so the pod may even have been evicted.
    Unknown,
}

impl Outcome {
    const ALL: [Self; 5] = [
        Self::Evicted,
        Self::Protected,
        Self::Gone,
        Self::Refused,
        Self::Unknown,
    ];

    fn of(error: &anyhow::Error) -> Self {
        let about_budgets = error
            .to_string()
            .to_lowercase()
            .replace(' ', "")
            .contains("disruptionbudget");
        match error.downcast_ref().and_then(cluster::code) {
            Some(403 | 429 | 500) if about_budgets => Self::Protected,
            Some(404 | 409) => Self::Gone,
            Some(400..=428) => Self::Refused,
            _ => Self::Unknown,
        }
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub struct Evictor {
    client: Client,
    /// By reason and outcome.
    pub counters: IntCounterVec,
}

impl Evictor {
    pub fn new(client: &Client) -> prometheus::Result<Self> {
        let about = Opts::new(
            "plimsoll_evictions_total",
            "Evictions asked for, by reason and outcome.",
        );
        let counters = IntCounterVec::new(about, &["reason", "outcome"])?;
        // A series that starts at 1 would hide the first eviction from `increase`.
        let reasons = EvictionCause::PRESSURES
            .into_iter()
            .chain(EvictionCause::MOVES)
            .map(EvictionCause::name);
        for (reason, outcome) in reasons.flat_map(|it| repeat(it).zip(Outcome::ALL)) {
            counters.with_label_values(&[reason, &outcome.name()]);
        }
        Ok(Self {
            client: client.clone(),
            counters,
        })
    }

    /// Evicts at most one pod. Returns the outcome, with the pod that was evicted or may have been.
    /// `tell` hears of each attempt.
    pub async fn carry_out(
        &self,
        order: &EvictionOrder,
        mut tell: impl FnMut(Event, &Arc<Pod>),
    ) -> (EvictionOutcome, Option<Arc<Pod>>) {
        let start = Instant::now();
        for candidate in &order.candidates {
            match self.attempt(order, candidate, false, &mut tell).await {
                Outcome::Evicted => return (EvictionOutcome::Evicted, Some(candidate.pod.clone())),
                Outcome::Unknown => {
                    let outcome = EvictionOutcome::Unknown(candidate.pod.uid.clone());
                    return (outcome, Some(candidate.pod.clone()));
                }
                Outcome::Protected | Outcome::Refused if start.elapsed() < STALE => {}
                // The load may have gone meanwhile: the next cycle will tell.
                Outcome::Protected | Outcome::Refused | Outcome::Gone => break,
            }
        }
        (EvictionOutcome::Rejected, None)
    }

    /// A dry run that succeeds is neither counted nor told.
    pub(super) async fn attempt(
        &self,
        order: &EvictionOrder,
        candidate @ Candidate { pod, usage, .. }: &Candidate,
        dry_run: bool,
        tell: &mut impl FnMut(Event, &Arc<Pod>),
    ) -> Outcome {
        let result = with_timeout(self.evict(candidate, dry_run)).await;
        let outcome = result
            .as_ref()
            .map_or_else(Outcome::of, |()| Outcome::Evicted);
        let (name, reason) = (pod.full_name(), order.cause.name());
        let message = match result.map_err(|error| cluster::describe(&error)) {
            Ok(()) if dry_run => return outcome,
            Ok(()) => format!(
                "evicted {name}, which used {usage}: {}; the rule is {reason}",
                order.reason
            ),
            Err(why) if outcome == Outcome::Unknown && !dry_run => {
                format!(
                    "cannot tell whether {name} was evicted, so its rule waits as if it was: {why}"
                )
            }
            Err(why) => format!("cannot evict {name}: {why}"),
        };
        self.counters
            .with_label_values(&[reason, &outcome.name()])
            .inc();
        let action = if outcome == Outcome::Evicted {
            EventReason::Evict
        } else {
            EventReason::EvictionFailed
        };
        tell(Event::new(action, message).with_source(&order.source), pod);
        outcome
    }

    async fn evict(&self, candidate: &Candidate, dry_run: bool) -> anyhow::Result<()> {
        let Candidate { pod, grace, .. } = candidate;
        let uid = Preconditions {
            uid: Some(pod.uid.0.clone()),
            resource_version: None,
        };
        let mut options = DeleteParams::default().preconditions(uid);
        options.grace_period_seconds = grace.map(|it| it.as_secs().try_into().unwrap_or(u32::MAX));
        options.dry_run = dry_run;
        let post_options = PostParams {
            dry_run,
            ..PostParams::default()
        };
        let params = EvictParams {
            delete_options: Some(options),
            post_options,
        };
        let pods = Api::<api::Pod>::namespaced(self.client.clone(), &pod.namespace);
        Ok(pods.evict(&pod.name, &params).await.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::mpsc};

    use hyper::{Request, Response};
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;
    use plimsoll_core::{model::PodUid, policy::Source};

    /// Orders the eviction of `a`, or else `b`, from a server that gives `a` this reply. Returns
    /// whether a pod went, the requests, and the count of `outcome`.
    async fn order_with_reply(
        code: u16,
        message: &'static str,
        outcome: &str,
    ) -> (bool, Vec<Value>, u64) {
        let (sent, requests) = mpsc::channel();
        let server = tower::service_fn(move |request: Request<Body>| {
            let sent = sent.clone();
            async move {
                let code = if request.uri().path().ends_with("/a/eviction") {
                    code
                } else {
                    201
                };
                let body = request.into_body().collect_bytes().await.unwrap();
                sent.send(serde_json::from_slice(&body).unwrap()).unwrap();
                let status =
                    json!({"kind": "Status", "code": code, "message": message}).to_string();
                Ok::<_, Infallible>(
                    Response::builder()
                        .status(code)
                        .body(Body::from(status.into_bytes()))
                        .unwrap(),
                )
            }
        });
        let evictor = Evictor::new(&Client::new(server, "default")).unwrap();
        let candidates = ["a", "b"].map(|name| Candidate {
            pod: Arc::new(Pod {
                name: name.into(),
                namespace: "team".into(),
                uid: PodUid(format!("uid-{name}")),
                ..Pod::default()
            }),
            usage: plimsoll_core::decide::VictimUsage::Requests(Default::default()),
            grace: Some(Duration::from_secs(7)),
        });
        let source = Source::Flag("test".into());
        let reason = plimsoll_core::decide::EvictionReason::Drain {
            node: String::new(),
        };
        let order = EvictionOrder {
            cause: EvictionCause::Watermark,
            source,
            reason,
            candidates: candidates.into(),
        };
        let (_, victim) = evictor.carry_out(&order, |_, _| ()).await;
        (
            victim.is_some(),
            requests.try_iter().collect(),
            evictor
                .counters
                .with_label_values(&["watermark", outcome])
                .get(),
        )
    }

    #[tokio::test]
    async fn only_a_refusal_of_that_pod_passes_the_order_on() {
        for (code, message, outcome, evicted, requests) in [
            (201, "", "evicted", true, 1),
            (
                429,
                "it would violate the pod's disruption budget",
                "protected",
                true,
                2,
            ),
            (
                500,
                "This pod has more than one PodDisruptionBudget",
                "protected",
                true,
                2,
            ),
            (403, "a webhook denied it", "refused", true, 2),
            (404, "not found", "gone", false, 1),
            (
                409,
                "the UID in the precondition does not match",
                "gone",
                false,
                1,
            ),
            (429, "too many requests", "unknown", true, 1),
            (500, "etcd is away", "unknown", true, 1),
        ] {
            let found = order_with_reply(code, message, outcome).await;
            assert_eq!(
                (found.0, found.1.len(), found.2),
                (evicted, requests, 1),
                "{code} {message}"
            );
            let options = json!({"gracePeriodSeconds": 7, "preconditions": {"uid": "uid-a"}});
            assert_eq!(found.1[0]["deleteOptions"], options);
        }
    }
}
