//! The nodes of a trial: their load, and the size and taints that their agents publish.
//!
//! A node keeps the totals of its pods up to date as they come and go, and gives those to the
//! agent's own formulas.

use plimsoll_core::{
    decide::{DailyPeaks, PodTotals, SLOTS_PER_DAY, SLOTS_PER_WEEK, ratio_from_totals},
    model::{PerResource, Resource, Resources, Taint, TaintKeys},
    policy::NodePolicy,
};
use plimsoll_scheduler::{AllocationEstimate, NodeInfo, api_taint};

use super::{Sizing, Trial};
use crate::{
    assess::model::{DaemonLoad, SmtYield},
    cluster::ModelNode,
    replay::UsageSample,
};

/// A load may pass a node's size by this share, which is the error of adding up small floats.
const ROUNDING: f32 = 1e-5;
/// A busy node is cool again under this share of its threshold.
const COOL_SHARE: f64 = 0.9;

/// Whether a pod's use shows on its node as soon as it is bound.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arrival {
    /// It does, as when nodes are drained one pod at a time.
    Settled,
    /// It does not, so the other pods of the same step are placed without knowing it.
    WarmingUp,
}

/// One node's load, and the state of its agent.
pub(super) struct TrialNode<'a> {
    /// The pool's node that this one is, or is a copy of.
    pub(super) source: usize,
    /// An autoscaler has not removed the node.
    pub(super) exists: bool,
    pub(super) added_at: usize,
    size: UsageSample,
    smt: SmtYield,
    daemons: &'a DaemonLoad,

    /// The work and the memory of the node's pods in this step, without those that warm up.
    work: UsageSample,
    warming_up_work: UsageSample,
    warming_up_requests: Resources,

    /// The known week of the pods that have a day of history, added up. It is empty until one does.
    week: Vec<UsageSample>,
    known_pods: usize,
    /// The peaks of that week, or `None` if it has changed since they were found.
    peaks: Option<PerResource<DailyPeaks>>,
    pub(super) without_history: Resources,

    /// The step for which the agent has published, or `None` if the node has changed since.
    pub(super) published_at: Option<usize>,
    /// How much of what it published is requested.
    pub(super) allocation: AllocationEstimate,
    /// The resource for which the agent has tainted the node, so that it takes no new pod.
    pub(super) closed_by: Option<Resource>,
    /// An autoscaled node stays tainted until this step.
    pub(super) closed_until: usize,
    /// Since which step the load has been above the steering threshold.
    pub(super) above_threshold_since: Option<usize>,
    /// The agent gives up no pod before this step.
    pub(super) next_relief: usize,
}

impl TrialNode<'_> {
    /// The use that the node's agent measures.
    pub(super) fn usage(&self) -> UsageSample {
        UsageSample {
            millicores: self
                .smt
                .time_for(self.work.millicores, self.size.millicores),
            ..self.work
        }
    }

    /// That use as a share of the real size.
    pub(super) fn load(&self) -> PerResource<f64> {
        let usage = self.usage();
        PerResource {
            cpu: (usage.millicores / self.size.millicores).into(),
            memory: (usage.mib / self.size.mib).into(),
        }
    }

    /// How many times as long work takes here as on an idle node.
    pub(super) fn slowdown(&self) -> f32 {
        self.usage().millicores / self.work.millicores.max(1.0)
    }

    pub(super) fn is_short(&self) -> PerResource<bool> {
        let load = self.load();
        PerResource::from_fn(|resource| load[resource] > f64::from(1.0 + ROUNDING))
    }

    /// Whether the load is above `factor` times the steering threshold of `policy`.
    pub(super) fn is_above_steering(&self, policy: &NodePolicy, factor: f64) -> bool {
        let Some(balance) = &policy.balance else {
            return false;
        };
        let load = self.load();
        let is_above = |resource| load[resource] > factor * balance.rule.threshold[resource].0;
        Resource::ALL.into_iter().any(is_above)
    }

    /// Adds a pod's week to the node's, or with a `sign` of -1 takes it away.
    fn add_week(&mut self, week: &[UsageSample], sign: f32) {
        self.week.resize(SLOTS_PER_WEEK, UsageSample::default());
        for (total, sample) in self.week.iter_mut().zip(week) {
            *total += *sample * sign;
        }
        self.peaks = None;
    }

    fn peaks(&mut self) -> Option<PerResource<DailyPeaks>> {
        if self.known_pods == 0 {
            return None;
        }

        if self.peaks.is_none() {
            let mut peaks = PerResource::<DailyPeaks>::default();
            for day in self.week.chunks(SLOTS_PER_DAY) {
                let mut peak = UsageSample::peak_of(day);
                peak.millicores = self.smt.time_for(peak.millicores, self.size.millicores);
                for resource in Resource::ALL {
                    peaks[resource].add_day(peak.get(resource));
                }
            }
            self.peaks = Some(peaks);
        }
        self.peaks
    }
}

impl Trial<'_> {
    /// Adds a copy of one of the pool's nodes, with its daemons, and returns its index.
    pub(super) fn add_node(&mut self, source: usize) -> usize {
        let pool = &self.model.pool;
        let pool_node = &pool.nodes[source];
        let real = pool_node.size.allocatable;

        // The node has no labels or taints, since the pods' eligibility has settled those.
        let mut info = NodeInfo::new(pool_node.allocatable());
        for daemon in &pool_node.daemons {
            info.add_pod(&pool.daemons[*daemon].scheduling);
        }
        let caps = self.setup.sizing.caps();
        let amplified = Resources::from_fn(|resource| real.get(resource) * caps[resource].0);
        info.resources.allocatable.set_cpu_and_memory(amplified);
        self.cluster
            .nodes
            .push(ModelNode::new(pool_node.size, info));

        let daemons = self.model.daemons.of_node(source);
        let has_agent = matches!(self.setup.sizing, Sizing::Plimsoll(_));
        self.nodes.push(TrialNode {
            source,
            exists: true,
            added_at: self.step,
            size: UsageSample::from_resources(real),
            smt: self.model.smt,
            daemons,
            work: daemons.at(self.step),
            warming_up_work: UsageSample::default(),
            warming_up_requests: Resources::default(),
            week: if has_agent {
                daemons.week.clone()
            } else {
                Vec::new()
            },
            known_pods: usize::from(!daemons.week.is_empty()),
            peaks: None,
            without_history: daemons.without_history,
            published_at: None,
            allocation: AllocationEstimate::default(),
            closed_by: None,
            closed_until: 0,
            above_threshold_since: None,
            next_relief: 0,
        });
        self.nodes.len() - 1
    }

    /// Adds up each node's use in this step.
    pub(super) fn measure(&mut self) {
        // Use that belongs to no known pod is spread over the nodes by their size.
        let untraced = self.model.pool.untraced.get(self.step).copied();
        let untraced = untraced.unwrap_or_default() * self.limits.growth;
        let existing = self.nodes.iter().filter(|node| node.exists);
        let pool_size: f32 = existing.map(|node| node.size.millicores).sum();

        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let mut work =
                node.daemons.at(self.step) + untraced * (node.size.millicores / pool_size);
            for replica in self.cluster.nodes[index].replicas() {
                work += self.usage_of(*replica);
            }
            self.nodes[index].work = work;
        }
    }

    /// Lets the use of this step's new pods show.
    pub(super) fn end_warm_up(&mut self) {
        for node in &mut self.nodes {
            node.work += node.warming_up_work;
            node.warming_up_work = UsageSample::default();
            node.warming_up_requests = Resources::default();
            node.published_at = None;
        }
    }

    pub(super) fn bind(&mut self, replica: usize, index: usize, arrival: Arrival) {
        self.cluster.bind(replica, index);
        let requests = self.cluster.replicas[replica].pod.requests;
        let usage = self.usage_of(replica);
        let week = self.known_week(replica);

        let node = &mut self.nodes[index];
        node.published_at = None;
        match arrival {
            Arrival::Settled => node.work += usage,
            Arrival::WarmingUp => {
                node.warming_up_work += usage;
                node.warming_up_requests = node.warming_up_requests + requests;
            }
        }
        if let Some(week) = week {
            node.add_week(week, 1.0);
            node.known_pods += 1;
        } else {
            node.without_history = node.without_history + requests;
        }

        let node = &self.cluster.nodes[index];
        for resource in Resource::ALL {
            let real = node.real.allocatable.get(resource).max(1.0);
            let ratio = node.requests().get(resource) / real;
            self.outcome.ratio[resource] = self.outcome.ratio[resource].max(ratio);
        }
    }

    /// Takes a replica off its node, and returns that node if it had one.
    pub(super) fn unbind(&mut self, replica: usize) -> Option<usize> {
        let index = self.cluster.unbind(replica)?;
        let requests = self.cluster.replicas[replica].pod.requests;
        let usage = self.usage_of(replica);
        let week = self.known_week(replica);

        let node = &mut self.nodes[index];
        node.published_at = None;
        node.work = node.work - usage;
        if let Some(week) = week {
            node.add_week(week, -1.0);
            node.known_pods -= 1;
        } else {
            node.without_history = node.without_history - requests;
        }
        Some(index)
    }

    /// Has a node's agent publish its allocatable and its taints, unless it has for this step.
    #[inline]
    pub(super) fn publish(&mut self, index: usize) {
        if self.nodes[index].published_at == Some(self.step) {
            return;
        }
        if let Sizing::Plimsoll(policy) = self.setup.sizing {
            self.run_agent(index, policy);
        }

        let node = &mut self.nodes[index];
        node.allocation = AllocationEstimate::of(&self.cluster.nodes[index].info);
        node.published_at = Some(self.step);
    }

    fn run_agent(&mut self, index: usize, policy: &NodePolicy) {
        let Some(amplification) = &policy.amplification else {
            return;
        };
        let node = &mut self.nodes[index];
        node.closed_by = (self.step < node.closed_until).then_some(Resource::Cpu);

        let cluster_node = &mut self.cluster.nodes[index];
        let real = cluster_node.real.allocatable;
        let requests = cluster_node.requests();
        let usage = node.usage();
        let load = node.load();
        let peaks = node.peaks();
        let rule = &amplification.rule;

        let allocatable = Resources::from_fn(|resource| {
            let totals = PodTotals {
                requests: requests.get(resource),
                usage: usage.get(resource),
                warming_up: node.warming_up_requests.get(resource),
                peaks: peaks.map(|peaks| peaks[resource]),
                without_history: node.without_history.get(resource),
            };
            let steady = ratio_from_totals(rule, &self.pool_state, real, resource, &totals);

            let stop_line = policy.stop_line.as_ref();
            let stop_line = stop_line.and_then(|line| line.rule.threshold[resource]);
            let is_past_stop_line = stop_line.is_some_and(|line| load[resource] >= line.0);
            if is_past_stop_line || (rule.autoscaler.is_some() && steady.is_at_target) {
                node.closed_by = Some(resource);
            }
            real.get(resource) * steady.ratio.0
        });

        // Allocatable is never cut below the pods' requests.
        let info = &mut cluster_node.info;
        info.resources
            .allocatable
            .set_cpu_and_memory(allocatable.max(requests));

        if node.is_above_steering(policy, 1.0) && info.taints.is_empty() {
            info.taints.push(api_taint(Taint::Busy, TaintKeys::Usual));
        } else if !node.is_above_steering(policy, COOL_SHARE) {
            info.taints.clear();
        }
    }
}

impl<'a> Trial<'a> {
    /// The week from which an agent predicts a replica's use. Without agents none is needed.
    pub(super) fn known_week(&self, replica: usize) -> Option<&'a [UsageSample]> {
        match self.setup.sizing {
            Sizing::Plimsoll(_) => self.model.workloads.week_of(replica),
            Sizing::Static(_) | Sizing::Rightsized => None,
        }
    }
}
