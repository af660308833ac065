//! The agent's requests to the eviction budget and to the Eviction API, which take time, may be
//! refused, and may go unanswered.

use std::{sync::Arc, time::Duration};

use plimsoll_core::{
    decide::{
        Candidate, EvictionCause, EvictionOrder, EvictionOutcome, Grant, budget::DryRunResult,
    },
    model::{Moment, Pod},
};

use crate::{cluster::NODE_NAME, environment::Environment};

/// The chance that no PodDisruptionBudget protects a candidate.
const UNPROTECTED_CHANCE: f64 = 0.85;
/// The chance that a flaky API server never carried out a request that it did not answer.
const LOST_REQUEST_CHANCE: f64 = 0.5;
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The eviction orders that are on their way to the API server.
#[derive(Default)]
pub(super) struct SimEvictor {
    in_flight: Vec<SentOrder>,
    /// The order that asks the budget for its slots. The Governor asks for one at a time.
    reservation: Option<SentOrder>,
}

struct SentOrder {
    arrives_at: Moment,
    order: EvictionOrder,
}

/// What the agent learns of an order.
pub(super) struct EvictionReply {
    pub cause: EvictionCause,
    pub outcome: EvictionOutcome,
}

impl SimEvictor {
    pub(super) fn send(&mut self, order: EvictionOrder, env: &mut Environment) {
        let arrives_at = env.cluster.request_arrival(&mut env.time);
        self.in_flight.push(SentOrder { arrives_at, order });
    }

    pub(super) fn next_arrival(&self) -> Option<Moment> {
        let all_sent = self.in_flight.iter().chain(&self.reservation);
        all_sent.map(|sent| sent.arrives_at).min()
    }

    pub(super) fn send_reservation(&mut self, order: EvictionOrder, env: &mut Environment) {
        let arrives_at = env.cluster.request_arrival(&mut env.time);
        self.reservation = Some(SentOrder { arrives_at, order });
    }

    /// Puts a reservation that has arrived to the budget, and returns the budget's answer.
    pub(super) fn deliver_reservation(&mut self, env: &mut Environment) -> Option<Grant> {
        let sent = self
            .reservation
            .take_if(|sent| sent.arrives_at <= env.time.now)?;
        let budget = env.budget.as_mut()?;

        let grant = if env.cluster.request_fails(&mut env.time) {
            budget.unavailable()
        } else {
            let now = env.time.true_wall_time();
            let dry_run = |pod: &Pod| {
                if env.kernel.pod_mut(&pod.uid).is_none() {
                    DryRunResult::Inconclusive
                } else if env.time.chance(UNPROTECTED_CHANCE) {
                    DryRunResult::Allowed
                } else {
                    DryRunResult::Denied
                }
            };
            budget.reserve(NODE_NAME, &sent.order, now, dry_run)
        };

        env.checks.on_grant(&env.time, sent.order.cause, &grant);
        Some(grant)
    }

    /// Carries out one order that has arrived, if there is one.
    pub(super) fn deliver_next(&mut self, env: &mut Environment) -> Option<EvictionReply> {
        let index = self
            .in_flight
            .iter()
            .position(|sent| sent.arrives_at <= env.time.now)?;
        let order = self.in_flight.remove(index).order;

        Some(EvictionReply {
            cause: order.cause,
            outcome: carry_out(&order, env),
        })
    }

    /// Carries out every order at once, with nobody left to hear the replies.
    pub(super) fn deliver_all(self, env: &mut Environment) {
        for sent in self.in_flight {
            carry_out(&sent.order, env);
        }
    }
}

/// Evicts the first candidate that may be evicted, and returns what the agent learns of that.
fn carry_out(order: &EvictionOrder, env: &mut Environment) -> EvictionOutcome {
    let is_unanswered = env.cluster.request_fails(&mut env.time);
    let is_lost = is_unanswered
        && (env.cluster.is_down(env.time.now) || env.time.chance(LOST_REQUEST_CHANCE));
    if is_lost {
        return match order.candidates.first() {
            Some(first) => EvictionOutcome::Unknown(first.pod.uid.clone()),
            None => EvictionOutcome::Rejected,
        };
    }

    env.cluster.watch_version += 1;
    let chosen = order
        .candidates
        .iter()
        .find(|_| env.time.chance(UNPROTECTED_CHANCE));
    let was_evicted = chosen.is_some_and(|candidate| terminate(candidate, order, env));
    env.kernel.update_totals();

    match chosen {
        Some(candidate) if is_unanswered => EvictionOutcome::Unknown(candidate.pod.uid.clone()),
        _ if was_evicted => EvictionOutcome::Evicted,
        _ => EvictionOutcome::Rejected,
    }
}

/// Starts the candidate's grace period. Returns false if the pod has gone already.
fn terminate(candidate: &Candidate, order: &EvictionOrder, env: &mut Environment) -> bool {
    let Some(victim) = env.kernel.pod_mut(&candidate.pod.uid) else {
        return false;
    };

    let grace = candidate.grace.unwrap_or(DEFAULT_GRACE_PERIOD);
    victim.exits_at = Some(env.time.random_moment_in(0.5..=grace.as_secs_f64() + 1.5));
    Arc::make_mut(&mut victim.pod).termination_deadline = Some(env.time.clock().wall + grace);

    env.time.log(format!(
        "{} is evicted for {}: {}",
        victim.pod.name,
        order.cause.name(),
        order.reason
    ));
    env.checks.on_pod_evicted(&env.time, order.cause);
    if let Some(budget) = &mut env.budget {
        budget.on_pod_evicted(&victim.pod, order.cause, &env.time);
    }
    true
}
