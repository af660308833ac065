//! Evicts pods through the Eviction API, which honours disruption budgets.
//!
//! Every attempt is counted in a metric and reported as an Event on the pod.

#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
};
use plimsoll_core::{
    decide::{Candidate, Event, EventReason, EvictionOrder, EvictionOutcome, budget::DryRunResult},
    model::Pod,
    policy::EvictionCause,
};
use prometheus::{IntCounterVec, Opts};

use super::replicas::has_other_ready_replica;
use crate::{
    error::{describe_error, status_code},
    failures::with_timeout,
};

/// An order that is this old is not passed on to another candidate.
const MAX_ORDER_AGE: Duration = Duration::from_secs(20);

/// What came of an eviction order.
pub struct EvictionReport {
    pub outcome: EvictionOutcome,
    /// The pod that was evicted, or may have been.
    pub victim: Option<Arc<Pod>>,
}

/// Carries out eviction orders.
pub struct Evictor {
    client: Client,
    /// The attempts, by reason and outcome. The caller registers this metric.
    pub counters: IntCounterVec,
}

impl Evictor {
    pub fn new(client: &Client) -> prometheus::Result<Self> {
        let options = Opts::new(
            "plimsoll_evictions_total",
            "Evictions asked for, by reason and outcome.",
        );
        let counters = IntCounterVec::new(options, &["reason", "outcome"])?;

        // Every series starts at 0. One that started at 1 would hide its first eviction from
        // PromQL's `increase`.
        for cause in EvictionCause::PRESSURES.iter().chain(&EvictionCause::MOVES) {
            for reply in EvictionReply::ALL {
                counters.with_label_values(&[cause.name(), reply.label()]);
            }
        }

        Ok(Self {
            client: client.clone(),
            counters,
        })
    }

    /// Evicts at most one pod: the first of the order's candidates that the API server lets go.
    /// `emit` gets an Event for each attempt.
    pub async fn evict(
        &self,
        order: &EvictionOrder,
        mut emit: impl FnMut(Event, &Arc<Pod>),
    ) -> EvictionReport {
        let started = Instant::now();

        for candidate in &order.candidates {
            let result = self.post_eviction(candidate, PostParams::default()).await;
            let reply = EvictionReply::of(&result);
            let event = attempt_event(order, candidate, &result);
            self.count(order, reply);
            emit(event, &candidate.pod);

            let outcome = match reply {
                EvictionReply::Evicted => EvictionOutcome::Evicted,
                EvictionReply::Unknown => EvictionOutcome::Unknown(candidate.pod.uid.clone()),
                EvictionReply::Protected | EvictionReply::Refused
                    if started.elapsed() < MAX_ORDER_AGE =>
                {
                    continue;
                }
                // The load may have gone meanwhile, which the next cycle will show.
                EvictionReply::Protected | EvictionReply::Refused | EvictionReply::Gone => break,
            };
            let victim = Some(Arc::clone(&candidate.pod));
            return EvictionReport { outcome, victim };
        }

        EvictionReport {
            outcome: EvictionOutcome::Rejected,
            victim: None,
        }
    }

    /// Asks whether a candidate could be evicted. Only a failure is counted and reported.
    pub(super) async fn dry_run(
        &self,
        order: &EvictionOrder,
        candidate: &Candidate,
        emit: &mut impl FnMut(Event, &Arc<Pod>),
    ) -> DryRunResult {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let result = self.post_eviction(candidate, params).await;
        let reply = EvictionReply::of(&result);

        if let Err(error) = &result {
            self.count(order, reply);
            emit(failure_event(order, candidate, error), &candidate.pod);
        }

        match reply {
            EvictionReply::Evicted => DryRunResult::Allowed,
            EvictionReply::Protected | EvictionReply::Refused => DryRunResult::Denied,
            EvictionReply::Gone | EvictionReply::Unknown => DryRunResult::Inconclusive,
        }
    }

    async fn post_eviction(&self, candidate: &Candidate, post_options: PostParams) -> Result<()> {
        let pod = &candidate.pod;
        if candidate.needs_ready_replica {
            self.check_other_replica(pod).await?;
        }

        let whole_seconds = |grace: Duration| grace.as_secs().try_into().unwrap_or(u32::MAX);
        let delete_options = DeleteParams {
            dry_run: post_options.dry_run,
            grace_period_seconds: candidate.grace.map(whole_seconds),
            // Another pod may have taken the name since the order was made.
            preconditions: Some(Preconditions {
                uid: Some(pod.uid.0.clone()),
                resource_version: None,
            }),
            ..DeleteParams::default()
        };
        let params = EvictParams {
            delete_options: Some(delete_options),
            post_options,
        };

        let pods = Api::<api::Pod>::namespaced(self.client.clone(), &pod.namespace);
        with_timeout(async {
            pods.evict(&pod.name, &params).await?;
            Ok(())
        })
        .await
    }

    async fn check_other_replica(&self, pod: &Pod) -> Result<(), NoReadyReplica> {
        match with_timeout(has_other_ready_replica(&self.client, pod)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(NoReadyReplica::NoneFound),
            Err(error) => Err(NoReadyReplica::ListFailed(describe_error(&error))),
        }
    }

    fn count(&self, order: &EvictionOrder, reply: EvictionReply) {
        let labels = [order.cause.name(), reply.label()];
        self.counters.with_label_values(&labels).inc();
    }
}

/// The reason why no eviction was requested for a pod that may go only beside a ready replica.
#[derive(Debug, thiserror::Error)]
enum NoReadyReplica {
    #[error("its workload has no other ready replica")]
    NoneFound,
    #[error("its other replicas cannot be listed: {0}")]
    ListFailed(String),
}

/// The meaning of the Eviction API's reply to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EvictionReply {
    Evicted,
    /// A disruption budget protects the pod, several budgets match it, or it is the last replica.
    Protected,
    /// The pod has gone, or another pod has its name.
    Gone,
    /// The request was denied for another reason, as by a webhook.
    Refused,
    /// The API server is busy or unreachable, so the pod may even have been evicted.
    Unknown,
}

impl EvictionReply {
    const ALL: [Self; 5] = [
        Self::Evicted,
        Self::Protected,
        Self::Gone,
        Self::Refused,
        Self::Unknown,
    ];

    fn of(result: &Result<()>) -> Self {
        let Err(error) = result else {
            return Self::Evicted;
        };

        if error.is::<NoReadyReplica>() {
            return Self::Protected;
        }

        // The API server writes both "disruption budget" and "PodDisruptionBudget".
        let squeezed = error.to_string().to_lowercase().replace(' ', "");
        let names_disruption_budget = squeezed.contains("disruptionbudget");

        match error.downcast_ref().and_then(status_code) {
            Some(403 | 429 | 500) if names_disruption_budget => Self::Protected,
            Some(404 | 409) => Self::Gone,
            Some(400..=428) => Self::Refused,
            _ => Self::Unknown,
        }
    }

    /// The value of the metric's label `outcome`.
    fn label(self) -> &'static str {
        match self {
            Self::Evicted => "evicted",
            Self::Protected => "protected",
            Self::Gone => "gone",
            Self::Refused => "refused",
            Self::Unknown => "unknown",
        }
    }
}

/// The Event for an attempt that was not a dry run.
fn attempt_event(order: &EvictionOrder, candidate: &Candidate, result: &Result<()>) -> Event {
    let name = candidate.pod.full_name();
    match result {
        Ok(()) => {
            let message = format!(
                "evicted {name}, which {}: {}; the rule is {}",
                candidate.usage,
                order.reason,
                order.cause.name()
            );
            Event::new(EventReason::Evict, message).with_source(&order.source)
        }
        Err(error) if EvictionReply::of(result) == EvictionReply::Unknown => {
            let why = describe_error(error);
            let message = format!(
                "cannot tell whether {name} was evicted, so the next eviction is delayed as if it \
                 was: {why}"
            );
            Event::new(EventReason::EvictionFailed, message).with_source(&order.source)
        }
        Err(error) => failure_event(order, candidate, error),
    }
}

/// The Event for a pod that has certainly not been evicted.
fn failure_event(order: &EvictionOrder, candidate: &Candidate, error: &anyhow::Error) -> Event {
    let name = candidate.pod.full_name();
    let message = format!("cannot evict {name}: {}", describe_error(error));
    Event::new(EventReason::EvictionFailed, message).with_source(&order.source)
}
