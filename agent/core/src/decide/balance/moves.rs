//! The agent's side of rebalancing: which pods an overloaded node offers to the controller, and its
//! answer to the controller's request to move one of them.

use std::{collections::BTreeMap, time::Duration};

use super::load::{MovablePod, NodeLoad, moving_average, to_resources};
use crate::{
    decide::{
        input::{Load, Snapshot},
        pressure::{
            eviction::EvictionOrder,
            exemption::may_evict,
            request::SparedPods,
            victim::{Candidate, MoveLimit},
        },
        reason::{EvictionReason, VictimUsage},
    },
    model::{Moment, MoveRequest, Pod, PodUid, Resource, Resources},
    policy::{Balance, EvictionCause, EvictionScope, NodePolicy, Sourced},
};

/// After any eviction, the averaged load needs this long to show it.
const EVICTION_COOLDOWN: Duration = Duration::from_secs(120);
/// A request rests on other nodes' loads, which are out of date after this time.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// After a request has ended, the node offers no pod for this long.
const NODE_BACKOFF: Duration = Duration::from_secs(60);
/// The pod of that request is not offered again for this long.
const POD_BACKOFF: Duration = Duration::from_secs(300);
const MAX_OFFERED_PODS: usize = 20;

/// Tracks the pods that a node could give up, and the controller's request.
#[derive(Default)]
pub(crate) struct MoveTracker {
    last_cycle: Option<Moment>,
    /// Each pod's averaged use. It is kept only while the node is busy and may move pods.
    average_use: Option<BTreeMap<PodUid, Load>>,
    /// The request in the Node's annotation.
    request: Option<MoveRequest>,
    request_valid_until: Moment,
    /// When the request for each pod ended.
    ended_requests: BTreeMap<PodUid, Moment>,
}

impl MoveTracker {
    /// Whether the next snapshot should have each pod's memory.
    pub(crate) fn needs_pod_memory(&self) -> bool {
        self.average_use.is_some()
    }

    /// Ends the present request, which has been carried out or turned down.
    pub(crate) fn end_request(&mut self, now: Moment) {
        self.request_valid_until = Moment::default();
        if let Some(request) = &self.request {
            self.ended_requests.insert(request.pod.clone(), now);
        }
    }

    /// Runs one cycle. Adds the pods on offer to `load`, and returns the order for the controller's
    /// request if its pod is still among them.
    pub(super) fn evaluate(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        balance: &Sourced<Balance>,
        load: Option<&mut NodeLoad>,
        last_eviction_age: Option<Duration>,
    ) -> Option<EvictionOrder> {
        let now = snapshot.now;
        let elapsed = now.since(self.last_cycle.unwrap_or(now));
        self.observe_request(snapshot);
        self.last_cycle = Some(now);

        let earlier_averages = self.average_use.take().unwrap_or_default();
        let load = load.filter(|load| load.busy)?;
        let rebalance_after = balance.rule.rebalance_after?;
        self.average_use = Some(average_pod_use(snapshot, &earlier_averages, elapsed));

        // The average lags, so the present reading must be above the threshold too.
        let resource = load.overloaded_resource()?;
        let threshold = load.threshold_amount(resource);
        let is_above_now = snapshot.load()[resource].is_some_and(|used| used > threshold);
        let has_lasted = load.above_seconds >= rebalance_after.as_secs();
        load.move_is_due =
            has_lasted && is_above_now && !self.is_backing_off(last_eviction_age, now);
        if !load.move_is_due {
            return None;
        }

        let scopes = move_scopes(policy, resource, balance.observe);
        load.movable = self.movable_pods(snapshot, resource, &scopes, rebalance_after);

        if balance.observe {
            return None;
        }
        self.order_for_request(snapshot, load)
    }

    fn observe_request(&mut self, snapshot: &Snapshot) {
        let now = snapshot.now;

        // A request that is there in the first cycle may be of any age, so it is never carried out.
        let request = snapshot.node.requested_move();
        if request != self.request && self.last_cycle.is_some() {
            self.request_valid_until = now + REQUEST_TIMEOUT;
        }
        self.request = request;

        self.ended_requests
            .retain(|_, ended_at| now.since(*ended_at) < POD_BACKOFF);
    }

    fn is_backing_off(&self, last_eviction_age: Option<Duration>, now: Moment) -> bool {
        let just_evicted = last_eviction_age.is_some_and(|age| age < EVICTION_COOLDOWN);
        let mut ended_at = self.ended_requests.values();
        just_evicted || ended_at.any(|at| now.since(*at) < NODE_BACKOFF)
    }

    /// The pods that may move to relieve `resource`, those that use most of it first.
    fn movable_pods(
        &self,
        snapshot: &Snapshot,
        resource: Resource,
        scopes: &[EvictionScope],
        min_age: Duration,
    ) -> Vec<MovablePod> {
        let spared = SparedPods {
            best_effort: snapshot.best_effort_is_held_back && resource == Resource::Cpu,
            exclusive: true,
            ..SparedPods::default()
        };
        let may_move = |pod: &Pod| {
            let is_evictable = scopes
                .iter()
                .any(|scope| may_evict(pod, *scope, EvictionCause::Rebalance, snapshot.wall));
            let is_old_enough = pod.started.is_some_and(|started| {
                snapshot.wall.duration_since(started).as_secs_f64() >= min_age.as_secs_f64()
            });

            is_evictable
                && is_old_enough
                && pod.workload.is_replicated()
                && !spared.includes(snapshot, pod)
                && !self.ended_requests.contains_key(&pod.uid)
        };

        let mut movable: Vec<_> = snapshot
            .pods
            .iter()
            .filter(|usage| may_move(&usage.pod))
            .filter_map(|usage| self.describe_movable(&usage.pod))
            .collect();
        movable.sort_by(|a, b| b.used.get(resource).total_cmp(&a.used.get(resource)));
        movable.truncate(MAX_OFFERED_PODS);
        movable
    }

    /// Returns `None` if the pod's use is not known.
    fn describe_movable(&self, pod: &Pod) -> Option<MovablePod> {
        let average = self.average_use.as_ref()?.get(&pod.uid)?;
        Some(MovablePod {
            uid: pod.uid.clone(),
            name: pod.name.clone(),
            workload: pod.workload.clone(),
            priority: pod.priority,
            used: to_resources(*average)?,
        })
    }

    fn order_for_request(&self, snapshot: &Snapshot, load: &NodeLoad) -> Option<EvictionOrder> {
        let request = self.request.as_ref()?;
        if snapshot.now >= self.request_valid_until {
            return None;
        }

        let offered = load.movable.iter().find(|pod| pod.uid == request.pod)?;
        let mut pods = snapshot.pods.iter().map(|usage| &usage.pod);
        let pod = pods.find(|pod| pod.uid == request.pod)?;

        Some(EvictionOrder {
            cause: EvictionCause::Rebalance,
            source: load.policy.clone(),
            reason: EvictionReason::Rebalance {
                seconds_above_threshold: load.above_seconds,
                load: load.summary(Resources::default()),
                destination: request.reason.clone(),
            },
            candidates: vec![Candidate {
                pod: pod.clone(),
                usage: VictimUsage::Mean(offered.used),
                grace: None,
                // The controller has checked that before it asked for the move.
                needs_ready_replica: false,
                move_limit: MoveLimit::Enforced,
            }],
        })
    }
}

/// Adds this cycle's readings to each pod's moving average.
fn average_pod_use(
    snapshot: &Snapshot,
    earlier: &BTreeMap<PodUid, Load>,
    elapsed: Duration,
) -> BTreeMap<PodUid, Load> {
    let mut averages = BTreeMap::new();
    for usage in &snapshot.pods {
        let uid = &usage.pod.uid;
        let average = earlier.get(uid).copied().unwrap_or_default();
        let reading = Load::from_fn(|resource| usage.get(resource));
        averages.insert(uid.clone(), moving_average(average, reading, elapsed));
    }
    averages
}

/// Returns the scopes of the rules that evict for `resource`. A pod may be moved only if one of them
/// could evict it.
///
/// A rule that only observes allows no real move, so it counts only if the move is observed too.
pub fn move_scopes(
    policy: &NodePolicy,
    resource: Resource,
    move_is_observed: bool,
) -> Vec<EvictionScope> {
    let mut scopes = Vec::new();
    let mut add = |rule_observes: bool, scope| {
        if move_is_observed || !rule_observes {
            scopes.push(scope);
        }
    };

    if resource == Resource::Cpu
        && let Some(pressure) = &policy.cpu_pressure
    {
        add(pressure.observe, pressure.rule.victims.scope);
    }
    if resource == Resource::Memory
        && let Some(pressure) = &policy.memory_pressure
    {
        add(pressure.observe, pressure.rule.victims.scope);
    }
    if let Some(watermarks) = &policy.watermarks {
        add(watermarks.observe, EvictionScope::VolcanoBestEffort);
    }
    scopes
}
