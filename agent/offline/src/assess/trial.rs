//! One stretch of a pool's history on a given number of nodes, under one policy.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use super::{
    loads::PoolLoads,
    pool::{PoolHistory, PoolNode, ReplicaHistory},
};
use crate::replay::UsageSample;
use plimsoll_core::{
    decide::{HistorySlot, OfflineGovernor, PodUsage, SLOTS_PER_DAY, Snapshot, Usage},
    model::{Bytes, Millicores, Moment, Node, PerResource, Pod, Qos, Resource, Resources, Taint},
    policy::{EvictionScope, NodePolicy},
};
use plimsoll_scheduler::{Score, on_node};

/// The scheduler of a large cluster scores this many nodes for a pod.
const SCORED: usize = 100;
/// The default budget lets one node in this many evict at a time.
const BUDGET: usize = 10;

/// What keeps a pool from being smaller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bound {
    /// Selectors, taints, anti-affinity or host ports.
    Placement,
    Pods,
    Extended(String),
    /// The nodes are amplified as far as the policy may.
    Cap(Resource),
    /// What the pods use, or are predicted to.
    Use(Resource),
}

/// A trial ends as soon as it is past one of these.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Shares of node-time.
    pub overloaded: PerResource<f64>,
    /// For each pod and day.
    pub evictions: f64,
    /// Use counts as this many times what it was.
    pub growth: f32,
    /// A pod that no node takes is put on one all the same.
    pub forces: bool,
}

impl Limits {
    /// But that each pod finds a node at once.
    pub(super) const NONE: Self = Self {
        overloaded: PerResource {
            cpu: 1.0,
            memory: 1.0,
        },
        evictions: f64::INFINITY,
        growth: 1.0,
        forces: false,
    };
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcome {
    /// The share of node-time in which either resource is short, and in which memory is.
    pub overloaded: f64,
    pub out_of_memory: f64,
    pub evictions: usize,
    pub forced: usize,
    /// The most that was requested of a node, in its real size.
    pub ratio: PerResource<f64>,
}

/// A host, with what its agent last published.
struct Seat<'a> {
    host: &'a PoolNode,
    replicas: Vec<usize>,
    requests: Resources,
    governor: OfflineGovernor,
    allocatable: Resources,
    taints: BTreeSet<Taint>,
    /// The step for which it published, unless its pods have changed since.
    published: Option<usize>,
}

pub(super) struct Trial<'a> {
    pool: &'a PoolHistory,
    loads: &'a PoolLoads,
    policy: &'a NodePolicy,
    limits: Limits,
    seats: Vec<Seat<'a>>,
    /// By replica: its pod as of now, its seat, and the CPU that it holds whatever it uses.
    pods: Vec<Arc<Pod>>,
    places: Vec<Option<usize>>,
    holds: Vec<Option<f32>>,
    may_clash: bool,
    step: usize,
    /// Where the scheduler goes on scoring.
    cursor: usize,
    outcome: Outcome,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        (pool, loads): (&'a PoolHistory, &'a PoolLoads),
        policy: &'a NodePolicy,
        nodes: usize,
        limits: Limits,
    ) -> Self {
        let seat = |host: &'a PoolNode| Seat {
            host,
            replicas: Vec::new(),
            requests: Resources::default(),
            governor: OfflineGovernor::with_history(loads.history.clone()),
            allocatable: host.size.allocatable,
            taints: BTreeSet::new(),
            published: None,
        };
        // Best-effort pods yield their CPU, and nobody else gets an exclusive core.
        let holds = |it: &ReplicaHistory| match &*it.pod {
            pod if pod.qos == Qos::BestEffort => Some(0.0),
            pod => (pool.static_cpu_manager && pod.wants_whole_cores)
                .then_some(pod.requests.cpu.0 as f32),
        };
        Self {
            seats: pool.nodes.iter().take(nodes).map(seat).collect(),
            pods: pool.replicas.iter().map(|it| it.pod.clone()).collect(),
            places: vec![None; pool.replicas.len()],
            holds: pool.replicas.iter().map(holds).collect(),
            may_clash: pool
                .replicas
                .iter()
                .any(|it| it.needs.constraints.can_clash()),
            step: 0,
            cursor: 0,
            outcome: Outcome::default(),
            pool,
            loads,
            policy,
            limits,
        }
    }

    /// It begins with empty nodes, as after a drain.
    pub(super) fn run(mut self, steps: Range<usize>) -> Result<Outcome, Bound> {
        let (loads, limits) = (self.loads, self.limits);
        let counted = steps
            .clone()
            .filter(|step| loads.totals[*step].is_some())
            .count();
        let node_steps = (counted * self.seats.len()).max(1) as f64;
        let most_evictions = limits.evictions
            * (self.pods.len() * counted.max(SLOTS_PER_DAY)) as f64
            / SLOTS_PER_DAY as f64;
        let is_evictable = |scope| {
            scope == EvictionScope::All || self.pods.iter().any(|pod| pod.declared_evictable)
        };
        let rule = self.policy.cpu_pressure.as_ref().map(|it| &it.rule);
        let line = rule
            .filter(|it| is_evictable(it.victims.scope))
            .map_or(f64::INFINITY, |it| it.upper_bound.0);
        let first = |it: &ReplicaHistory| {
            it.timeline
                .at(steps.start)
                .map(|_| it.timeline.requests_at(steps.start))
        };
        let mut changes: Vec<_> = self.pool.replicas.iter().map(first).enumerate().collect();
        let (mut short, mut overloaded) = (PerResource::<f64>::default(), 0.0);
        for step in steps.clone() {
            self.step = step;
            if step > steps.start {
                let in_step = loads.changes[step].iter();
                changes.extend(in_step.map(|change| (change.replica, change.requests)));
            }
            self.apply(std::mem::take(&mut changes))?;
            for seat in (0..self.seats.len()).filter(|_| loads.totals[step].is_some()) {
                let load = self.load(seat);
                let is_short = PerResource::from_fn(|each| load[each] > 1.0);
                overloaded += f64::from(is_short.cpu || is_short.memory);
                for each in Resource::ALL.into_iter().filter(|each| is_short[*each]) {
                    short[each] += 1.0;
                    (short[each] <= limits.overloaded[each] * node_steps)
                        .then_some(())
                        .ok_or(Bound::Use(each))?;
                }
                if load.cpu >= line && changes.len() < self.seats.len().div_ceil(BUDGET) {
                    changes.extend(
                        self.evict(seat)
                            .map(|it| (it, Some(self.pods[it].requests))),
                    );
                }
            }
            self.outcome.evictions += changes.len();
            (self.outcome.evictions as f64 <= most_evictions)
                .then_some(())
                .ok_or(Bound::Use(Resource::Cpu))?;
        }
        Ok(Outcome {
            overloaded: overloaded / node_steps,
            out_of_memory: short.memory / node_steps,
            ..self.outcome
        })
    }

    /// Of two changes to one replica the later counts. Daemons come first, and then the largest.
    fn apply(&mut self, changes: Vec<(usize, Option<Resources>)>) -> Result<(), Bound> {
        let mut coming = Vec::new();
        for (replica, requests) in BTreeMap::from_iter(changes) {
            if let Some(seat) = self.places[replica]
                .take()
                .map(|seat| &mut self.seats[seat])
            {
                seat.replicas.retain(|it| *it != replica);
                (seat.requests, seat.published) =
                    (seat.requests - self.pods[replica].requests, None);
            }
            if let Some(requests) = requests.filter(|it| *it != self.pods[replica].requests) {
                Arc::make_mut(&mut self.pods[replica]).requests = requests;
            }
            coming.extend(requests.map(|_| replica));
        }
        let (hosts, size) = (
            |it: usize| self.pool.replicas[it].pinned_node,
            self.seats[0].host.size.allocatable,
        );
        coming.sort_by_cached_key(|it| {
            Reverse((
                hosts(*it).is_some(),
                Score::of(&BTreeSet::new(), self.pods[*it].requests, size),
            ))
        });
        for replica in coming {
            let seat = match self.pool.replicas[replica]
                .pinned_node
                .map_or_else(|| self.schedule(replica), Ok)
            {
                Ok(seat) if seat >= self.seats.len() => continue,
                Ok(seat) => seat,
                Err(bound) if !self.limits.forces => return Err(bound),
                Err(_) => {
                    self.outcome.forced += 1;
                    (0..self.seats.len())
                        .min_by_key(|seat| self.score(*seat))
                        .unwrap_or(0)
                }
            };
            self.places[replica] = Some(seat);
            let seat = &mut self.seats[seat];
            seat.replicas.push(replica);
            (seat.requests, seat.published) = (seat.requests + self.pods[replica].requests, None);
            let ratio =
                |each| seat.requests.get(each) / seat.host.size.allocatable.get(each).max(1.0);
            self.outcome.ratio =
                PerResource::from_fn(|each| self.outcome.ratio[each].max(ratio(each)));
        }
        Ok(())
    }

    fn score(&self, seat: usize) -> Score {
        let Seat {
            taints,
            requests,
            allocatable,
            ..
        } = &self.seats[seat];
        Score::of(taints, *requests, *allocatable)
    }

    /// Nodes are scored by what they last published, and only the best one's agent is asked afresh.
    fn schedule(&mut self, replica: usize) -> Result<usize, Bound> {
        let (count, mut refusals) = (self.seats.len(), BTreeMap::<_, usize>::new());
        for done in (0..count).step_by(SCORED) {
            let (start, end) = (self.cursor, self.cursor + SCORED.min(count - done));
            self.cursor = end % count;
            let scored = (start..end).map(|seat| Reverse((self.score(seat % count), seat % count)));
            let mut best: BinaryHeap<_> = scored.collect();
            while let Some(Reverse((_, seat))) = best.pop() {
                let bar = self.bar(replica, &self.seats[seat]);
                if bar.is_none() && self.seats[seat].published != Some(self.step) {
                    let has_changed = self.seats[seat].published.is_none();
                    self.publish(seat);
                    if has_changed {
                        best.push(Reverse((self.score(seat), seat)));
                        continue;
                    }
                }
                if let Some(bound) = bar.or_else(|| self.lack(replica, &self.seats[seat])) {
                    *refusals.entry(bound).or_default() += 1;
                } else {
                    return Ok(seat);
                }
            }
        }
        Err(refusals
            .into_iter()
            .max_by_key(|it| it.1)
            .map_or(Bound::Placement, |it| it.0))
    }

    /// What no amplification changes.
    fn bar(&self, replica: usize, Seat { host, replicas, .. }: &Seat) -> Option<Bound> {
        let (needs, others) = (&self.pool.replicas[replica].needs, || {
            replicas.iter().map(|it| &self.pool.replicas[*it].needs)
        });
        let wants = &needs.constraints;
        if wants.misses(on_node(&host.name, &host.labels)).is_some()
            || wants.repelled_by(&host.taints).is_some()
            || !self.pods[replica]
                .requests
                .fits_within(host.size.allocatable)
            || (self.may_clash && others().any(|other| wants.clash(&other.constraints).is_some()))
        {
            return Some(Bound::Placement);
        }
        let is_short = |(name, amount): &(&String, &u64)| {
            let taken = others()
                .filter_map(|it| it.extended.get(*name))
                .fold(**amount, |sum, it| sum.saturating_add(*it));
            host.extended.get(*name).is_some_and(|all| taken > *all)
        };
        let extended = needs
            .extended
            .iter()
            .find(is_short)
            .map(|it| Bound::Extended(it.0.clone()));
        extended.or((replicas.len() as u64 >= host.max_pods).then_some(Bound::Pods))
    }

    fn lack(&self, replica: usize, seat: &Seat) -> Option<Bound> {
        let (wanted, real) = (
            seat.requests + self.pods[replica].requests,
            seat.host.size.allocatable,
        );
        let cap = |each| {
            self.policy
                .amplification
                .as_ref()
                .map_or(1.0, |it| it.rule.static_ratio[each].0)
        };
        let is_exclusive = |it: &usize| self.holds[*it].is_some_and(|held| held > 0.0);
        let cores = || {
            seat.replicas
                .iter()
                .copied()
                .filter(is_exclusive)
                .chain([replica])
                .map(|it| self.pods[it].requests.cpu)
        };
        match Resource::ALL
            .into_iter()
            .find(|each| wanted.get(*each) > seat.allocatable.get(*each))
        {
            Some(each) if wanted.get(each) > real.get(each) * cap(each) => Some(Bound::Cap(each)),
            Some(each) => Some(Bound::Use(each)),
            // Kubelet has only real cores to give.
            None if is_exclusive(&replica) && cores().sum::<Millicores>() > real.cpu => {
                Some(Bound::Use(Resource::Cpu))
            }
            None if seat.taints.is_empty() => None,
            None => {
                let load = self.load_of(seat);
                Some(Bound::Use(if load.memory > load.cpu {
                    Resource::Memory
                } else {
                    Resource::Cpu
                }))
            }
        }
    }

    fn load(&self, seat: usize) -> PerResource<f64> {
        self.load_of(&self.seats[seat])
    }

    /// Online demand, as a share of the real size.
    fn load_of(&self, seat: &Seat) -> PerResource<f64> {
        let (used, mut sum) = (self.loads.usage_at(self.step), UsageSample::default());
        for &replica in &seat.replicas {
            sum.millicores +=
                self.holds[replica].unwrap_or(used[replica].millicores * self.limits.growth);
            sum.mib += used[replica].mib * self.limits.growth;
        }
        let real = UsageSample::from_resources(seat.host.size.allocatable);
        PerResource {
            cpu: (sum.millicores / real.millicores).into(),
            memory: (sum.mib / real.mib).into(),
        }
    }

    fn snapshot(&self, seat: usize) -> Snapshot {
        let (Seat { host, replicas, .. }, used) =
            (&self.seats[seat], self.loads.usage_at(self.step));
        let read = |it: &usize| PodUsage {
            cpu: used[*it].cpu(),
            memory: used[*it].memory(),
            ..PodUsage::unread(self.pods[*it].clone())
        };
        let pods: Vec<_> = replicas.iter().map(read).collect();
        let class = |is_best_effort| {
            pods.iter()
                .filter(move |it| (it.pod.qos == Qos::BestEffort) == is_best_effort)
        };
        let cpu = |of| Some(class(of).filter_map(|it| it.cpu).sum::<Millicores>());
        let memory = |of| Some(class(of).filter_map(|it| it.memory).sum::<Bytes>());
        let wall = HistorySlot(self.step as i64).start();
        Snapshot {
            now: Moment(Duration::from_secs(wall.as_second().unsigned_abs())),
            node: Node {
                real: host.size,
                status: host.size,
                ..Node::default()
            },
            usage: Usage {
                online_cpu: cpu(false),
                best_effort_cpu: cpu(true),
                online_memory: memory(false),
                best_effort_memory: memory(true),
            },
            static_cpu_manager: self.pool.static_cpu_manager,
            wall,
            pods,
            ..Snapshot::default()
        }
    }

    fn publish(&mut self, seat: usize) {
        let (mut snapshot, load) = (self.snapshot(seat), self.load(seat));
        let seat = &mut self.seats[seat];
        (seat.allocatable, seat.published) = (
            seat.governor.steady_allocatable(&snapshot, self.policy),
            Some(self.step),
        );
        // One that orders no eviction in the name of the node's own.
        let taints = || {
            OfflineGovernor::default()
                .evaluate_pressure(&mut snapshot, self.policy)
                .taints
        };
        let lines = self
            .policy
            .stop_line
            .iter()
            .flat_map(|it| [it.rule.threshold.cpu, it.rule.threshold.memory])
            .flatten();
        let lowest = lines
            .chain(
                self.policy
                    .cpu_pressure
                    .iter()
                    .map(|it| it.rule.upper_bound),
            )
            .map(|it| it.0)
            .reduce(f64::min);
        seat.taints = lowest
            .is_some_and(|line| load.cpu.max(load.memory) >= line)
            .then(taints)
            .unwrap_or_default();
    }

    /// The victim stays for the rest of the step.
    fn evict(&mut self, seat: usize) -> Option<usize> {
        let (mut snapshot, seat) = (self.snapshot(seat), &mut self.seats[seat]);
        let order = seat
            .governor
            .evaluate_pressure(&mut snapshot, self.policy)
            .eviction?;
        let victim = &order.candidates.first()?.pod;
        seat.replicas
            .iter()
            .copied()
            .find(|it| Arc::ptr_eq(&self.pods[*it], victim))
    }
}
