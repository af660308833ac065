//! Samples the node's memory for the memory pressure rules.
//!
//! The other rules are evaluated once a cycle. These get a sample on every tick, and whenever the
//! kernel reports reclaim, so that an alarm can start a review at once.

use std::time::Duration;

use super::{
    driver::{Action, Driver},
    policy_tracker::PolicyTracker,
    review::Reviewer,
    sampler::UsageSampler,
};
use crate::{
    decide::{
        input::{
            ClusterView, MemoryByPod, MemorySample, NodeMemory, PodList, nodes_under_pressure,
        },
        pressure::{growth::GrowthTracker, rule::OptionalReading},
    },
    model::Moment,
    policy::NodePolicy,
};

/// An alarm starts a review at most this often, since each one reads every pod's memory.
const MIN_REACTION_INTERVAL: Duration = Duration::from_millis(900);

/// The state of the memory watch between turns.
#[derive(Default)]
pub(super) struct MemoryMonitor {
    agent_is_locked_in_memory: bool,
    /// When an alarm last started a review.
    reacted_at: Moment,
}

impl MemoryMonitor {
    /// Takes a sample, and gives it to the rules. Returns whether an alarm calls for a review now.
    pub(super) fn watch(
        &mut self,
        is_tick: bool,
        policy: &PolicyTracker,
        sampler: &UsageSampler,
        reviewer: &mut Reviewer,
        driver: &mut dyn Driver,
    ) -> bool {
        let rules = &policy.effective().rules;
        let mut sample = self.read_node(policy, driver);

        // Each pod's memory is costly to read, so a calm node's is read only now and then.
        let now = driver.clock().now;
        let growth_is_due = is_tick && growth_sample_is_due(rules, reviewer, sampler, now);
        if growth_is_due || rule_wants_pods(sample.as_ref(), rules, reviewer) {
            let by_pod = read_pods(policy.view(), &mut reviewer.growth, driver);
            if let Some(sample) = &mut sample {
                sample.by_pod = by_pod;
            }
        }

        self.evaluate(sample.as_ref(), rules, reviewer, driver.clock().now)
    }

    /// Samples the node's memory, if a rule watches it.
    fn read_node(
        &mut self,
        policy: &PolicyTracker,
        driver: &mut dyn Driver,
    ) -> Option<MemorySample> {
        if !watches_node_memory(&policy.effective().rules) {
            return None;
        }

        if !self.agent_is_locked_in_memory {
            self.agent_is_locked_in_memory = true;
            driver.perform(Action::LockMemory);
        }

        let mut sample = driver.sensors().node_memory()?;
        sample.numa_under_pressure = nodes_under_pressure(&sample.numa, &sample.cpuset_mems);
        sample.node = policy.view().map(NodeMemory::of).unwrap_or_default();
        Some(sample)
    }

    /// Gives the sample to each rule that watches memory. Returns whether to review the node now.
    fn evaluate(
        &mut self,
        sample: Option<&MemorySample>,
        rules: &NodePolicy,
        reviewer: &mut Reviewer,
        now: Moment,
    ) -> bool {
        let mut is_alarmed = false;
        for (watcher, settings) in reviewer.rules.memory_watchers(rules) {
            watcher.observe(sample.cloned(), settings);
            is_alarmed |= watcher.is_alarmed();
        }

        let must_react = is_alarmed && now.since(self.reacted_at) >= MIN_REACTION_INTERVAL;
        if must_react {
            self.reacted_at = now;
        }
        must_react
    }
}

fn watches_node_memory(rules: &NodePolicy) -> bool {
    rules.memory_pressure.is_some() || rules.default_memory_taint.is_some()
}

/// Whether it is time for one of the regular samples by which a leaking pod is found.
fn growth_sample_is_due(
    rules: &NodePolicy,
    reviewer: &Reviewer,
    sampler: &UsageSampler,
    now: Moment,
) -> bool {
    let follows_growth = watches_node_memory(rules) || rules.numa_pressure.is_some();
    if !follows_growth {
        return false;
    }

    let is_needed_for_review =
        reviewer.rules.need(OptionalReading::PodGrowth, rules) && sampler.cycle_is_over(now);
    reviewer.growth.is_due(now) || is_needed_for_review
}

/// Whether a rule needs each pod's memory to make sense of this sample of the node's.
fn rule_wants_pods(
    sample: Option<&MemorySample>,
    rules: &NodePolicy,
    reviewer: &mut Reviewer,
) -> bool {
    let Some(sample) = sample else {
        return false;
    };
    let watchers = reviewer.rules.memory_watchers(rules);
    watchers
        .into_iter()
        .any(|(watcher, settings)| watcher.wants_pods(sample, settings))
}

/// Reads what each pod holds, records it in `growth`, and returns it with the pods' requests.
fn read_pods(
    view: Option<&ClusterView>,
    growth: &mut GrowthTracker,
    driver: &mut dyn Driver,
) -> Option<MemoryByPod> {
    let mut by_pod = driver.sensors().memory_by_pod()?;
    growth.observe(&by_pod, driver.clock().now);

    add_requests(&mut by_pod, &view?.pods);
    Some(by_pod)
}

fn add_requests(by_pod: &mut MemoryByPod, pods: &PodList) {
    // A pod that the watch has yet to show may well be warming up, so its growth is no trend. It
    // is taken to request all that it holds.
    if *pods != PodList::FromCgroups {
        for memory in by_pod.values_mut() {
            memory.request = memory.held;
        }
    }

    for pod in pods.watched() {
        if let Some(memory) = by_pod.get_mut(&pod.cgroup_uid) {
            memory.request = pod.memory_request();
        }
    }
}
