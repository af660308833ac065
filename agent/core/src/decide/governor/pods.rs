//! Runs the features that act on single pods.
//!
//! `decide::pods` holds the rules for CPU burst, for reclaiming best-effort page cache, and for
//! pods that wait too long for a CPU. This module takes their readings, and hands their decisions
//! to the driver.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{
    driver::{Action, Clock, Driver},
    effective_policy::EffectivePolicy,
    policy_tracker::PolicyTracker,
};
use crate::{
    decide::{
        input::{ClusterView, PodList, Snapshot},
        pods::{
            PodFeatures, PodsStatus,
            cache::{CacheReclaimPlanner, ReclaimContext},
            waits::WaitRules,
        },
        pressure::eviction::EvictionOrder,
        reason::{Event, EventReason, EventSubject},
        taints::Taints,
    },
    model::{Moment, Pod, PodUid, Qos, Taint},
    policy::enforced_rule,
};

/// The state of the per-pod features.
#[derive(Default)]
pub(super) struct PodSupervisor {
    features: PodFeatures,
    /// The node's pods at the end of the last cycle.
    reviewed_pods: Vec<Arc<Pod>>,
    /// Writing the bursts has shown something that their plan did not allow for.
    burst_plan_is_stale: bool,
    /// The batch pods that have had their one warning.
    warned_batch_pods: BTreeSet<PodUid>,
}

impl PodSupervisor {
    /// Reclaims best-effort page cache, if a reading `is_due` and shows too little free memory.
    pub(super) fn trim_cache(
        &mut self,
        is_due: bool,
        policy: &PolicyTracker,
        taints: &Taints,
        driver: &mut dyn Driver,
    ) {
        let rule = policy.effective().pod_rule(|rules| rules.cache_first);
        let (Some(rule), Some(view)) = (rule, policy.view()) else {
            self.features.cache = CacheReclaimPlanner::default();
            return;
        };
        if !is_due {
            return;
        }
        let Some(sample) = driver.sensors().page_cache() else {
            return;
        };

        let taints = taints.wanted();
        let is_under_pressure =
            taints.contains(&Taint::MemoryPressure) || taints.contains(&Taint::NumaPressure);
        let context = ReclaimContext {
            now: driver.clock().now,
            real_memory: view.node.real.allocatable.memory,
            is_under_pressure,
        };
        let decision = self.features.cache.plan(sample, context, &rule);

        if let Some(event) = decision.event {
            driver.emit(event, EventSubject::PageCache);
        }
        if let Some(amount) = decision.amount {
            driver.perform(Action::ReclaimCache(amount));
        }
    }

    /// Takes the snapshot that ends a cycle, and looks for slow or starving pods if that is due.
    pub(super) fn observe_cycle(
        &mut self,
        snapshot: &Snapshot,
        policy: &PolicyTracker,
        taints: &Taints,
        driver: &mut dyn Driver,
    ) {
        let has_cpu_pressure = taints.wanted().contains(&Taint::CpuPressure);
        self.features
            .bursts
            .observe_cycle(snapshot, has_cpu_pressure);

        let pods = snapshot.pods.iter().map(|usage| usage.pod.clone());
        self.reviewed_pods = pods.collect();

        if self.features.waits.is_reading_due(driver.clock().now) {
            self.check_waits(policy.effective(), driver);
        }
    }

    fn check_waits(&mut self, policy: &EffectivePolicy, driver: &mut dyn Driver) {
        let times = driver.sensors().pod_cpu_times(&self.reviewed_pods);

        // Slow pods are reported by default. But with no policy the agent writes nothing, Events
        // included.
        let has_policy =
            policy.rules.protection.is_some() || !policy.rules.resource_rule_sources().is_empty();
        let slow_pods = if has_policy && !policy.lock_held_by_other {
            let configured = policy.pod_rule(|rules| rules.slow_pods);
            Some(configured.map(|sourced| sourced.rule).unwrap_or_default())
        } else {
            None
        };
        let starvation = policy.pod_rule(|rules| rules.starvation);
        let rules = WaitRules {
            slow_pods,
            starvation: starvation.as_ref(),
        };

        let events = self
            .features
            .waits
            .observe(times, rules, driver.clock().now);
        for (event, subject) in events {
            driver.emit(event, subject);
        }
    }

    /// Returns an order to evict a batch pod that starves, if the policy asks for that. A policy
    /// that only observes gets an event instead.
    pub(super) fn order_for_starvation(
        &mut self,
        policy: &PolicyTracker,
        driver: &mut dyn Driver,
    ) -> Option<EvictionOrder> {
        let rule = policy.effective().pod_rule(|rules| rules.starvation)?;
        let Clock { now, wall } = driver.clock();
        let order = self
            .features
            .waits
            .starvation_order(&self.reviewed_pods, &rule, now, wall)?;
        if !rule.observe {
            return Some(order);
        }

        self.start_starvation_cooldown(now);
        if let Some(event) = order.dry_run_event() {
            driver.emit(event, EventSubject::Node);
        }
        None
    }

    pub(super) fn start_starvation_cooldown(&mut self, now: Moment) {
        self.features.waits.start_eviction_cooldown(now);
    }

    /// Decides which pods get a CPU burst, unless the last plan still holds.
    pub(super) fn plan_bursts(
        &mut self,
        pods_may_have_changed: bool,
        policy: &PolicyTracker,
        driver: &mut dyn Driver,
    ) {
        let Some(view) = policy.view() else {
            return;
        };
        if !pods_may_have_changed && !self.burst_plan_is_stale {
            return;
        }
        self.burst_plan_is_stale = false;

        let pods = if view.pods == PodList::FromCgroups {
            &self.reviewed_pods
        } else {
            view.pods.watched()
        };
        let rule = policy.effective().pod_rule(|rules| rules.burst.clone());

        let now = driver.clock().now;
        let events = self.features.bursts.plan(view, pods, rule.as_ref(), now);
        for (event, subject) in events {
            driver.emit(event, subject);
        }
    }

    /// Has the driver set the planned bursts. This must happen each second, since the burst guard,
    /// a separate process, takes them away from an agent that falls silent.
    pub(super) fn renew_bursts(&mut self, policy: &PolicyTracker, driver: &mut dyn Driver) {
        if policy.view().is_none() {
            return;
        }

        let bursts = self.features.bursts.granted();
        if let Some(outcome) = driver.set_bursts(bursts) {
            let now = driver.clock().now;
            self.burst_plan_is_stale |= self.features.bursts.record_outcome(outcome, now);
        }
    }

    /// Gives each batch pod that does not get what it asks for one Event.
    pub(super) fn warn_batch_pods(
        &mut self,
        snapshot: &Snapshot,
        policy: &EffectivePolicy,
        driver: &mut dyn Driver,
    ) {
        // The set is built afresh, so that pods that have gone drop out of it.
        let already_warned = mem::take(&mut self.warned_batch_pods);
        if enforced_rule(&policy.rules.batch).is_none() {
            return;
        }

        for usage in &snapshot.pods {
            let pod = &usage.pod;
            let Some(warning) = batch_warning(pod) else {
                continue;
            };

            if !already_warned.contains(&pod.uid) {
                driver.emit(warning, EventSubject::Pod(pod.clone()));
            }
            self.warned_batch_pods.insert(pod.uid.clone());
        }
    }

    pub(super) fn status(&self, view: Option<&ClusterView>) -> PodsStatus {
        self.features.status(view)
    }
}

/// Returns a warning if the pod's batch resources are not enforced as its owner would expect.
fn batch_warning(pod: &Pod) -> Option<Event> {
    let batch = pod.batch.as_ref()?;
    let name = pod.full_name();

    if pod.qos != Qos::BestEffort {
        let message = format!(
            "{name} has batch resources but is {:?}, so their limits are not enforced and it \
             counts as online; give every container, injected ones too, batch resources in place \
             of cpu and memory",
            pod.qos
        );
        Some(Event::new(EventReason::BatchNotEnforced, message))
    } else if batch.cpu_is_in_cores {
        let message = format!(
            "{name} has a kubernetes.io/batch-cpu limit under 10, so its values are enforced as \
             cores, while the scheduler counts them as millicores; write 4000 for four cores"
        );
        Some(Event::new(EventReason::BatchUnits, message))
    } else {
        None
    }
}
