//! Which pods a hot node offers, and its answer to the controller's request to move one.

use std::{
    collections::BTreeMap,
    mem::{replace, take},
    time::Duration,
};

use super::heat::{Heat, Movable, smooth, whole};
use crate::{
    decide::{
        input::{Load, PodUse},
        pressure::{
            eviction::EvictionOrder,
            relief::Spared,
            rule::Facts,
            victim::{Candidate, may_evict},
        },
    },
    model::{Moment, MoveRequest, Pod, PodUid, Resource, Resources},
    policy::{Balance, EvictionCause, EvictionScope, NodePolicy, Sourced},
};

/// After any eviction, the smoothed load needs this long to show it.
const SETTLE: Duration = Duration::from_secs(120);
/// A request rests on other nodes' figures, which are old after this time.
const REQUEST_LIFE: Duration = Duration::from_secs(60);
/// How long the node offers nothing after a request, and how long it does not offer that pod.
const REST: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(300));
const OFFERED: usize = 20;

#[derive(Default)]
pub(crate) struct Moves {
    at: Option<Moment>,
    /// Each pod's smoothed use, while the node is busy and may move pods.
    pods: Option<BTreeMap<PodUid, Load>>,
    request: Option<MoveRequest>,
    open_until: Moment,
    tried: BTreeMap<PodUid, Moment>,
}

impl Moves {
    pub(crate) fn needs_pod_memory(&self) -> bool {
        self.pods.is_some()
    }

    /// The request has been carried out or turned down.
    pub(crate) fn close(&mut self, now: Moment) {
        self.open_until = Moment::default();
        self.tried.extend(
            self.request
                .as_ref()
                .map(|request| (request.pod.clone(), now)),
        );
    }

    /// Adds the offer to `heat`. It orders only a move that it would offer now.
    pub(super) fn step(
        &mut self,
        (facts, policy): (&Facts, &NodePolicy),
        balance: &Sourced<Balance>,
        heat: Option<&mut Heat>,
        last_eviction: Option<Moment>,
    ) -> Option<EvictionOrder> {
        let (snapshot, now) = (facts.snapshot, facts.snapshot.now);
        let before = self.at.replace(now);
        let request = snapshot.node.requested_move();
        // One that is there at the start may be of any age.
        if replace(&mut self.request, request) != self.request && before.is_some() {
            self.open_until = now + REQUEST_LIFE;
        }
        self.tried.retain(|_, at| now.since(*at) < REST.1);

        let earlier = take(&mut self.pods).unwrap_or_default();
        let (heat, after) = heat
            .filter(|heat| heat.busy)
            .zip(balance.rule.rebalance_after)?;
        let smoothed = |each: &PodUse| {
            let average = earlier.get(&each.pod.uid).copied().unwrap_or_default();
            let reading = Load::from_fn(|resource| each.get(resource));
            (
                each.pod.uid.clone(),
                smooth(average, reading, now.since(before.unwrap_or(now))),
            )
        };
        let pods = self
            .pods
            .insert(snapshot.pods.iter().map(smoothed).collect());

        let short = heat.short()?;
        heat.due = heat.above_seconds >= after.as_secs()
            && facts.load[short].is_some_and(|load| heat.excess(short, load, 1.0) > 0.0)
            && last_eviction.is_none_or(|at| now.since(at) >= SETTLE)
            && self.tried.values().all(|at| now.since(*at) >= REST.0);
        heat.due.then_some(())?;

        let best_effort = facts.throttled && short == Resource::Cpu;
        let spared = Spared {
            best_effort,
            exclusive: true,
            ..Spared::default()
        };
        let scopes = scopes(policy, short, balance.observe);
        let may_move = |pod: &Pod| {
            let age = pod
                .started
                .map(|at| snapshot.wall.duration_since(at).as_secs_f64());
            scopes
                .iter()
                .any(|scope| may_evict(pod, *scope, EvictionCause::Rebalance, snapshot.wall))
                && pod.workload.is_replicated()
                && age.is_some_and(|age| age >= after.as_secs_f64())
                && !spared.includes(snapshot, pod)
                && !self.tried.contains_key(&pod.uid)
        };
        let offer = |pod: &Pod| {
            let (uid, name, workload) = (pod.uid.clone(), pod.name.clone(), pod.workload.clone());
            let used = whole(*pods.get(&uid)?)?;
            Some(Movable {
                uid,
                name,
                workload,
                priority: pod.priority,
                used,
            })
        };
        let all = snapshot.pods.iter().map(|each| &each.pod);
        heat.movable = all
            .clone()
            .filter(|it| may_move(it))
            .filter_map(|it| offer(it))
            .collect();
        heat.movable
            .sort_by(|a, b| b.used.get(short).total_cmp(&a.used.get(short)));
        heat.movable.truncate(OFFERED);

        let request = self
            .request
            .as_ref()
            .filter(|_| now < self.open_until && !heat.observe)?;
        let used = heat
            .movable
            .iter()
            .find(|each| each.uid == request.pod)?
            .used
            .to_string();
        let pod = all.clone().find(|pod| pod.uid == request.pod)?.clone();
        let (load, seconds) = (heat.describe(Resources::default()), heat.above_seconds);
        Some(EvictionOrder {
            cause: EvictionCause::Rebalance,
            source: balance.source.clone(),
            figures: format!(
                "to rebalance, after {seconds} s above the line, at {load}; {}",
                request.reason
            ),
            candidates: vec![Candidate {
                pod,
                used,
                grace: None,
            }],
        })
    }
}

/// Of the rules that evict for this resource. One that only observes allows no real move.
pub fn scopes(policy: &NodePolicy, short: Resource, observing: bool) -> Vec<EvictionScope> {
    let pressure = match short {
        Resource::Cpu => policy
            .cpu_pressure
            .as_ref()
            .map(|it| (it.observe, it.rule.victims.scope)),
        Resource::Memory => policy
            .memory_pressure
            .as_ref()
            .map(|it| (it.observe, it.rule.victims.scope)),
    };
    let watermarks = policy
        .watermarks
        .as_ref()
        .map(|it| (it.observe, EvictionScope::VolcanoBestEffort));
    let all = pressure.into_iter().chain(watermarks);
    all.filter(|(observe, _)| observing || !observe)
        .map(|(_, scope)| scope)
        .collect()
}
