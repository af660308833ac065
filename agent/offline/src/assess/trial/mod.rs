//! One trial of the search: a stretch of a pool's history, replayed on a given number of nodes under
//! one policy.
//!
//! At each step of five minutes, pods come, go and are resized as they did. `scheduling` places them,
//! and `agents` has each node's agent publish its size and taints, and evict. The trial fails as soon
//! as it is past one of its [`TrialLimits`].

mod agents;
mod outcome;
mod scheduling;

use std::{collections::BTreeSet, mem, ops::Range};

use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::{PerResource, Qos, Resource},
    policy::{EvictionScope, NodePolicy},
};
use plimsoll_scheduler::{NodeInfo, ResourceList};

use self::agents::ModelAgent;
pub(super) use self::outcome::{Bottleneck, TrialLimits, TrialOutcome};
use super::{
    loads::{PoolLoads, ReplicaChange},
    pool::{PoolHistory, PoolNode, ReplicaHistory},
};
use crate::{
    cluster::{ModelCluster, ModelNode, Replica},
    replay::UsageSample,
};

/// The default eviction budget lets one node in this many evict at a time.
const NODES_PER_EVICTING_NODE: usize = 10;

/// How a replica's CPU counts toward its node's load.
#[derive(Clone, Copy, PartialEq)]
enum CpuClaim {
    /// The pod takes what it uses.
    Shared,
    /// A best-effort pod yields its CPU, and so counts for nothing.
    Yields,
    /// No other pod gets these millicores, whatever the pod uses.
    Exclusive(f32),
}

/// The state of one trial.
pub(super) struct Trial<'a> {
    pool: &'a PoolHistory,
    loads: &'a PoolLoads,
    policy: &'a NodePolicy,
    limits: TrialLimits,
    cluster: ModelCluster,
    /// Each node's agent, by the node's index.
    agents: Vec<ModelAgent>,
    /// Each replica's claim, by its index.
    cpu_claims: Vec<CpuClaim>,
    step: usize,
    /// The node at which the scheduler goes on scoring.
    next_scored_node: usize,
    outcome: TrialOutcome,
}

impl<'a> Trial<'a> {
    /// Prepares a trial on the pool's first `node_count` nodes, which begin empty as after a drain.
    pub(super) fn new(
        pool: &'a PoolHistory,
        loads: &'a PoolLoads,
        policy: &'a NodePolicy,
        node_count: usize,
        limits: TrialLimits,
    ) -> Self {
        let requested_names = pool.requested_extended_resources();
        let nodes: Vec<_> = pool.nodes[..node_count.min(pool.nodes.len())]
            .iter()
            .map(|node| model_node(node, &requested_names))
            .collect();
        let agents = nodes.iter().map(|_| ModelAgent::new(loads)).collect();

        Self {
            cluster: ModelCluster {
                nodes,
                replicas: pool.replicas.iter().map(model_replica).collect(),
            },
            agents,
            cpu_claims: pool
                .replicas
                .iter()
                .map(|replica| cpu_claim(pool, replica))
                .collect(),
            step: 0,
            next_scored_node: 0,
            outcome: TrialOutcome::default(),
            pool,
            loads,
            policy,
            limits,
        }
    }

    /// Replays `steps`, and returns what went wrong how often, or what made the trial fail.
    pub(super) fn run(mut self, steps: Range<usize>) -> Result<TrialOutcome, Bottleneck> {
        let has_reading = |step: &usize| self.loads.totals[*step].is_some();
        let counted_steps = steps.clone().filter(has_reading).count();
        let node_steps = (counted_steps * self.cluster.nodes.len()).max(1) as f64;
        let max_evictions = self.max_evictions(counted_steps);
        let eviction_threshold = self.eviction_threshold();
        let evictions_per_step = self.cluster.nodes.len().div_ceil(NODES_PER_EVICTING_NODE);

        let mut steps_short_of = PerResource::<f64>::default();
        let mut steps_overloaded = 0.0;
        let mut changes = self.pods_present_at(steps.start);

        for step in steps.clone() {
            self.step = step;
            if step > steps.start {
                changes.extend(&self.loads.changes[step]);
            }
            self.apply_changes(mem::take(&mut changes))?;
            if self.loads.totals[step].is_none() {
                continue;
            }

            for node in 0..self.cluster.nodes.len() {
                let load = self.load_of(node);
                if load.cpu > 1.0 || load.memory > 1.0 {
                    steps_overloaded += 1.0;
                }
                for resource in Resource::ALL {
                    if load[resource] > 1.0 {
                        steps_short_of[resource] += 1.0;
                    }
                    if steps_short_of[resource] > self.limits.overloaded[resource] * node_steps {
                        return Err(Bottleneck::Usage(resource));
                    }
                }

                // A victim stays for the rest of the step, and is scheduled again in the next.
                if load.cpu >= eviction_threshold
                    && changes.len() < evictions_per_step
                    && let Some(replica) = self.choose_victim(node)
                {
                    let requests = Some(self.cluster.replicas[replica].pod.requests);
                    changes.push(ReplicaChange { replica, requests });
                }
            }

            self.outcome.evictions += changes.len();
            if self.outcome.evictions as f64 > max_evictions {
                return Err(Bottleneck::Usage(Resource::Cpu));
            }
        }

        Ok(TrialOutcome {
            overloaded: steps_overloaded / node_steps,
            out_of_memory: steps_short_of.memory / node_steps,
            ..self.outcome
        })
    }

    /// The evictions that the limits allow in so many steps. Less than a day counts as a day.
    fn max_evictions(&self, steps: usize) -> f64 {
        let pod_steps = self.cluster.replicas.len() * steps.max(SLOTS_PER_DAY);
        self.limits.evictions_per_pod_day * pod_steps as f64 / SLOTS_PER_DAY as f64
    }

    /// The CPU load from which a node's agent may evict. It is infinite if no pod may be evicted.
    fn eviction_threshold(&self) -> f64 {
        let Some(pressure) = &self.policy.cpu_pressure else {
            return f64::INFINITY;
        };

        let mut pods = self.cluster.replicas.iter().map(|replica| &replica.pod);
        let has_victims = pressure.rule.victims.scope == EvictionScope::All
            || pods.any(|pod| pod.declared_evictable);
        if has_victims {
            pressure.rule.upper_bound.0
        } else {
            f64::INFINITY
        }
    }

    /// The arrival of every pod that runs at the trial's first step.
    fn pods_present_at(&self, step: usize) -> Vec<ReplicaChange> {
        let mut arrivals = Vec::new();
        for (replica, history) in self.pool.replicas.iter().enumerate() {
            if history.timeline.at(step).is_some() {
                let requests = Some(history.timeline.requests_at(step));
                arrivals.push(ReplicaChange { replica, requests });
            }
        }
        arrivals
    }

    /// A node's online demand at this step, as a share of its real size.
    fn load_of(&self, node: usize) -> PerResource<f64> {
        let node = &self.cluster.nodes[node];
        let usage = self.loads.usage_at(self.step);
        let growth = self.limits.growth;

        let mut total = UsageSample::default();
        for &replica in node.replicas() {
            total.millicores += match self.cpu_claims[replica] {
                CpuClaim::Shared => usage[replica].millicores * growth,
                CpuClaim::Yields => 0.0,
                CpuClaim::Exclusive(millicores) => millicores,
            };
            total.mib += usage[replica].mib * growth;
        }

        let real = UsageSample::from_resources(node.real.allocatable);
        PerResource {
            cpu: (total.millicores / real.millicores).into(),
            memory: (total.mib / real.mib).into(),
        }
    }
}

/// `requested` has the names of the extended resources that the pool's pods request.
fn model_node(node: &PoolNode, requested: &BTreeSet<&String>) -> ModelNode {
    // A resource that the node does not list, such as `ephemeral-storage`, is not modelled.
    let mut extended = node.extended.clone();
    for name in requested {
        extended.entry((*name).clone()).or_insert(u64::MAX);
    }

    let allocatable = ResourceList::new(node.size.allocatable, node.max_pods);
    let mut info = NodeInfo::new(allocatable.with_extended(extended));
    info.name.clone_from(&node.name);
    info.labels.clone_from(&node.labels);

    // Soft taints are not modelled either.
    info.taints.clone_from(&node.taints);
    info.taints
        .retain(|taint| taint.effect != "PreferNoSchedule");

    ModelNode::new(node.size, info)
}

fn model_replica(history: &ReplicaHistory) -> Replica {
    Replica::new(history.pod.clone(), history.scheduling.clone())
}

fn cpu_claim(pool: &PoolHistory, replica: &ReplicaHistory) -> CpuClaim {
    let pod = &replica.pod;
    if pod.qos == Qos::BestEffort {
        CpuClaim::Yields
    } else if pool.static_cpu_manager && pod.wants_whole_cores {
        CpuClaim::Exclusive(pod.requests.cpu.0 as f32)
    } else {
        CpuClaim::Shared
    }
}
