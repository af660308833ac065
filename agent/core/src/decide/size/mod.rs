//! Decides the node's size: its amplified allocatable, and the batch resources that it advertises.
//!
//! [`Sizer`] runs once a cycle. `predict` and `breakdown` compute the ratio from history and present
//! use, `allocatable` and `batch` decide what to publish now, and `resize` orders each change around
//! the load taint.

mod allocatable;
mod batch;
mod batch_damping;
pub(crate) mod breakdown;
pub(crate) mod desired;
pub(crate) mod formula;
pub(crate) mod from_totals;
pub(crate) mod history;
mod pace;
mod pool_sample;
pub(crate) mod predict;
mod resize;
mod restart_floor;
mod shared_load;
mod smoothing;
pub(crate) mod weekly_sum;
mod window;

use std::time::Duration;

use self::{
    allocatable::AllocatablePublisher,
    batch::BatchAdvertiser,
    breakdown::{ExplainedRatios, SizeBreakdown},
    desired::DesiredNode,
    pool_sample::PoolSampler,
    predict::Predictor,
    smoothing::RatioSmoother,
};
use super::{
    input::{Permissions, Snapshot},
    reason::{Derivations, Event, ResizeReason},
    taints::TaintRequest,
};
use crate::{
    model::{NodeSample, Resource},
    policy::{Amplification, Batch, NodePolicy, Sourced},
};

/// How long a node takes no pods after kubelet has had no exclusive cores for one. It is short,
/// since a pod that no node can hold taints one node after another.
const REJECTION_TAINT_DURATION: Duration = Duration::from_secs(120);

/// What one cycle decides about the node's size.
pub(super) struct Sizing {
    /// The desired Node, still without its taints.
    pub(super) node: DesiredNode,
    /// How the ratios came about, if a policy amplifies the node or observes doing so.
    pub(super) breakdown: Option<SizeBreakdown>,
    /// The reasons for the load taint.
    pub(super) taint_requests: Vec<TaintRequest>,
}

/// Keeps the state of a node's sizing from one cycle to the next.
#[derive(Default)]
pub(super) struct Sizer {
    smoother: RatioSmoother,
    pool_sampler: PoolSampler,
    allocatable: AllocatablePublisher,
    batch: BatchAdvertiser,
    // A policy that only observes gets a publisher and an advertiser of its own. Meanwhile the real
    // ones run with no policy, so that what Plimsoll published earlier comes down.
    observed_allocatable: Option<AllocatablePublisher>,
    observed_batch: Option<BatchAdvertiser>,
}

impl Sizer {
    /// Runs one cycle.
    pub(super) fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        policy: &NodePolicy,
        permissions: Permissions,
        predictor: &mut Predictor,
        events: &mut Vec<Event>,
    ) -> Sizing {
        let node = &snapshot.node;
        let amplification = policy.amplification.as_ref();
        let batch = policy.batch.as_ref();

        let mut breakdown = None;
        let mut ratio_derivations = Derivations::default();
        if let Some(amplification) = amplification {
            let ratios = self.compute_ratios(snapshot, &amplification.rule, predictor);
            ratio_derivations.add("ratio", ratios.derivations);
            self.pool_sampler.observe(snapshot, &ratios.breakdown);
            breakdown = Some(ratios.breakdown);
        } else {
            self.smoother = RatioSmoother::default();
            self.pool_sampler = PoolSampler::default();
        }

        // The ratios go to the publisher that has the policy.
        let enforced_amplification = amplification.filter(|policy| !policy.observe);
        let goal = match &breakdown {
            Some(breakdown) if enforced_amplification.is_none() => {
                let observer = self.observed_allocatable.get_or_insert_default();
                observer.derivations = ratio_derivations;
                observer.reconcile(snapshot, amplification, breakdown, events);

                self.allocatable.derivations = Derivations::default();
                None
            }
            enforced => {
                self.observed_allocatable = None;
                self.allocatable.derivations = ratio_derivations;
                enforced.clone()
            }
        };
        let goal = goal.unwrap_or_else(|| SizeBreakdown {
            allocatable_only: node.has_real_capacity(),
            ..SizeBreakdown::unamplified(node.real)
        });
        self.observe_batch(snapshot, batch, events);

        let static_cpu_manager = if permissions.read_only {
            node.has_static_cpu_manager()
        } else {
            snapshot.static_cpu_manager && !node.is_released()
        };
        let mut sizing = Sizing {
            node: DesiredNode {
                batch: node.batch,
                static_cpu_manager,
                ..DesiredNode::default()
            },
            breakdown,
            taint_requests: Vec::new(),
        };

        if permissions.size_is_contested {
            // The way down begins afresh, with its Events, once the size is Plimsoll's alone again.
            self.allocatable = AllocatablePublisher::default();
            self.batch = BatchAdvertiser::default();
            return sizing;
        }

        let decision = self
            .allocatable
            .reconcile(snapshot, enforced_amplification, &goal, events);
        sizing.node.size = decision.size;
        if let Some(reason) = decision.taint_reason {
            sizing.request_taint(reason, enforced_amplification);
        }

        let enforced_batch = batch.filter(|policy| !policy.observe);
        let decision = self.batch.reconcile(snapshot, enforced_batch, events);
        sizing.node.batch = decision.offer;
        if decision.needs_taint {
            sizing.request_taint(ResizeReason::BatchChanging, enforced_batch);
        }

        if enforced_amplification.is_some()
            && let Some(reason) = recent_rejection(snapshot)
        {
            sizing.taint_requests.push(TaintRequest::load(reason, None));
        }
        sizing
    }

    fn compute_ratios(
        &mut self,
        snapshot: &Snapshot,
        rule: &Amplification,
        predictor: &mut Predictor,
    ) -> ExplainedRatios {
        predictor.observe(snapshot);
        let mut predicted = predictor.predict(snapshot, snapshot.best_effort_is_held_back, rule);

        // A new node has no history, and present use does not cap its ratio. Without this, Karpenter
        // would fill the node that it has just added for a hot pod.
        let follows_pool = rule.autoscaler.is_some() && snapshot.pool.is_some();
        if follows_pool && let Some(usage) = self.pool_sampler.sustained_usage(snapshot) {
            predict::raise_to(&mut predicted, usage, snapshot, rule);
        }

        let mut ratios =
            ExplainedRatios::compute(snapshot, snapshot.load(), snapshot.swapped, predicted, rule);

        // A pool's ratio is slow already.
        if follows_pool {
            self.smoother = RatioSmoother::default();
        } else {
            self.smoother.smooth(snapshot, rule, &mut ratios);
        }

        if rule.depends_on_pool() && snapshot.pool.is_none() {
            hold_at_published_size(snapshot, &mut ratios);
        }
        if snapshot.memory_is_protected {
            self.smoother.hold_memory_at_real_size(&mut ratios);
        }
        ratios
    }

    pub(super) fn pool_sample(&self) -> Option<NodeSample> {
        self.pool_sampler.sample()
    }

    /// Reports what a batch policy that only observes would advertise.
    fn observe_batch(
        &mut self,
        snapshot: &Snapshot,
        policy: Option<&Sourced<Batch>>,
        events: &mut Vec<Event>,
    ) {
        if policy.is_some_and(|policy| policy.observe) {
            let observer = self.observed_batch.get_or_insert_default();
            observer.reconcile(snapshot, policy, events);
        } else {
            self.observed_batch = None;
        }
    }

    /// How the ratios and the allocatable came about, also where they are only observed.
    pub(super) fn size_derivations(&self) -> &Derivations {
        let publisher = self.observed_allocatable.as_ref();
        &publisher.unwrap_or(&self.allocatable).derivations
    }

    /// How the batch resources came about, also where they are only observed.
    pub(super) fn batch_derivations(&self) -> &Derivations {
        let advertiser = self.observed_batch.as_ref();
        &advertiser.unwrap_or(&self.batch).derivations
    }
}

impl Sizing {
    fn request_taint<R>(&mut self, reason: ResizeReason, policy: Option<&Sourced<R>>) {
        let source = policy.map(|policy| &policy.source);
        self.taint_requests.push(TaintRequest::load(reason, source));
    }
}

/// Keeps the ratios from rising while the controller has published nothing about the node's pool.
fn hold_at_published_size(snapshot: &Snapshot, ratios: &mut ExplainedRatios) {
    let published = snapshot.node.published().allocatable;
    let published = ratios.breakdown.ratio_for(published);

    for resource in Resource::ALL {
        let held = ratios.breakdown.ratio[resource]
            .0
            .min(published[resource].0);
        ratios.override_ratio(resource, "wait for the controller to size the pool", held);
    }
}

/// Returns a reason for the load taint if kubelet has just rejected a pod for lack of exclusive
/// cores. Amplified CPU draws such pods, and their owners replace each one that fails.
fn recent_rejection(snapshot: &Snapshot) -> Option<ResizeReason> {
    let node = &snapshot.node;
    let rejection = snapshot.rejection.as_ref()?;

    let age = snapshot.wall.duration_since(rejection.at).unsigned_abs();
    let cpu_is_amplified = node.status.allocatable.cpu > node.real.allocatable.cpu;
    let published_by_plimsoll = node.computed_for.is_some();
    if !cpu_is_amplified || !published_by_plimsoll || age >= REJECTION_TAINT_DURATION {
        return None;
    }

    let pod = rejection.pod.clone();
    Some(ResizeReason::NoExclusiveCores { pod })
}
