//! Turns the pods of one pool into its replicas and daemons.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use plimsoll_core::model::{Pod, Workload};
use plimsoll_scheduler::{PodInfo, ResourceList};

use super::{
    attribution::AttributedPod,
    listed_pod::ListedPod,
    nodes::NodeInventory,
    succession::{self, SinglePod},
    usage::RecordedUsage,
};
use crate::{
    assess::history::{Confinement, DaemonHistory, PoolHistory, ReplicaHistory, STEPS_PER_HOUR},
    replay::{PodTimeline, UsageSample},
};

/// A pod with no lasting workload is joined with others of its namespace if it lived in no more
/// steps than this.
const MAX_STEPS_OF_SHORT_POD: usize = 2;

/// What is needed to build one pool's replicas.
pub(super) struct ReplicaBuilder<'a> {
    pub(super) nodes: &'a NodeInventory,
    pub(super) usage: &'a RecordedUsage,
    /// Whether any pod of the cluster has a reading in each step.
    pub(super) has_reading: &'a [bool],
}

/// The pods that can succeed one another have the same key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SuccessionKey {
    Workload {
        workload: Workload,
        zone: Option<String>,
    },
    ShortPods {
        namespace: String,
        requests: Option<ResourceList>,
    },
}

impl ReplicaBuilder<'_> {
    /// Adds `pods` to their pool. Returns what its daemons' pods used at each step, all together.
    pub(super) fn add_pods(
        &self,
        pool: &mut PoolHistory,
        pods: Vec<AttributedPod>,
    ) -> Vec<UsageSample> {
        // These are the names of the nodes' extended resources, such as GPUs.
        let extended: BTreeSet<String> = pool
            .nodes
            .iter()
            .flat_map(|node| node.extended.keys().cloned())
            .collect();
        let mut by_workload = BTreeMap::<Workload, Vec<AttributedPod>>::new();
        for pod in pods {
            by_workload
                .entry(pod.workload.clone())
                .or_default()
                .push(pod);
        }

        let mut used_by_daemons = vec![UsageSample::default(); self.usage.steps];
        let mut by_key = BTreeMap::<SuccessionKey, Vec<SinglePod>>::new();
        for pods in by_workload.into_values() {
            let template = template_of(&pods);
            if let Some(template) = template
                && template.pod.is_per_node()
            {
                self.add_daemon(pool, template, &pods, &mut used_by_daemons);
                continue;
            }

            let running = pods
                .iter()
                .filter(|pod| pod.listed.is_some_and(ListedPod::is_running))
                .count();
            for pod in pods {
                let single = self.single_pod(pod, template, running, &extended);
                by_key
                    .entry(succession_key(&single))
                    .or_default()
                    .push(single);
            }
        }

        pool.replicas
            .extend(by_key.into_values().flat_map(succession::join));
        used_by_daemons
    }

    /// Describes one pod. One that is gone is modelled on its workload's `template`, if it has one.
    fn single_pod(
        &self,
        pod: AttributedPod,
        template: Option<&ListedPod>,
        running_pods: usize,
        extended: &BTreeSet<String>,
    ) -> SinglePod {
        let mut replica = match pod.listed.or(template) {
            Some(model) => ReplicaHistory {
                pod: model.pod.clone(),
                scheduling: model.scheduling.clone(),
                confinement: model.confinement.clone(),
                is_movable: model.is_movable(running_pods),
                has_guessed_requests: false,
                timeline: PodTimeline::default(),
            },
            None => self.replica_without_spec(&pod),
        };

        if pod.listed.is_none() {
            if let Some(requests) = pod.recorded.recorded_requests(extended.iter()) {
                replica.scheduling.requests = requests;
                replica.has_guessed_requests = false;
            }
            // Each of a workload's volumes is in the zone in which its own pod ran.
            let node = pod
                .recorded
                .node
                .as_ref()
                .and_then(|node| self.nodes.find(node));
            if let Confinement::Zone(zone) = &mut replica.confinement
                && let Some(own_zone) = node.and_then(|node| node.zone.as_ref())
            {
                zone.clone_from(own_zone);
            }
        }

        // A running pod holds its requests from its start on, with readings or without. Any pod
        // exists without a break from its first reading to its last.
        replica.timeline = pod.recorded.timeline;
        let running_since = pod.listed.and_then(|listed| listed.running_since);
        if let Some(since) = running_since {
            let steps = self.usage.step_of(since)..self.usage.steps;
            replica.timeline.fill_absences(steps, UsageSample::MISSING);
        }
        replica
            .timeline
            .bridge_absences(max_gap(&replica.pod.workload));
        replica
            .timeline
            .set_requests(0, replica.scheduling.requests.cpu_and_memory());

        SinglePod {
            replica,
            is_running: running_since.is_some(),
            partial_steps: pod.recorded.partial_steps,
        }
    }

    /// Describes a pod of which the API server knows nothing, not even a sibling.
    fn replica_without_spec(&self, pod: &AttributedPod) -> ReplicaHistory {
        let node = pod
            .recorded
            .node
            .as_ref()
            .and_then(|node| self.nodes.find(node));
        let model = Pod {
            namespace: pod.workload.namespace.clone(),
            workload: pod.workload.clone(),
            started: Some(Timestamp::MIN),
            ..Pod::default()
        };

        ReplicaHistory {
            scheduling: PodInfo::unconstrained(model.requests),
            pod: Arc::new(model),
            confinement: node.map_or(Confinement::None, |node| {
                Confinement::Taints(node.taints.clone())
            }),
            is_movable: false,
            has_guessed_requests: true,
            timeline: PodTimeline::default(),
        }
    }

    /// Adds a daemon to each node that runs it now, with the mean use of its pods.
    fn add_daemon(
        &self,
        pool: &mut PoolHistory,
        template: &ListedPod,
        pods: &[AttributedPod],
        used_by_daemons: &mut [UsageSample],
    ) {
        let mut sums = vec![UsageSample::default(); self.usage.steps];
        let mut counts = vec![0_u32; self.usage.steps];
        for (step, sample) in pods.iter().flat_map(|pod| pod.recorded.timeline.samples()) {
            used_by_daemons[step] += sample.or(UsageSample::default());
            if sample.is_complete() {
                sums[step] += sample;
                counts[step] += 1;
            }
        }

        // Today's daemons count as there throughout, also before they were installed.
        let total = sums
            .iter()
            .fold(UsageSample::default(), |total, sum| total + *sum);
        let overall_mean = match counts.iter().sum::<u32>() {
            0 => UsageSample::MISSING,
            count => total * (1.0 / count as f32),
        };
        let mut timeline = PodTimeline::default();
        timeline.set_requests(0, template.pod.requests);
        for (step, has_reading) in self.has_reading.iter().enumerate() {
            let sample = match counts[step] {
                0 if *has_reading => overall_mean,
                0 => UsageSample::MISSING,
                count => sums[step] * (1.0 / count as f32),
            };
            timeline.add(step, sample);
        }

        let index = pool.daemons.len();
        let running = pods
            .iter()
            .filter_map(|pod| pod.listed)
            .filter(|listed| listed.is_running());
        for position in running.filter_map(|listed| self.nodes.find(&listed.node_name)?.position) {
            let daemons = &mut pool.nodes[position].daemons;
            if daemons.last() != Some(&index) {
                daemons.push(index);
            }
        }
        pool.daemons.push(DaemonHistory {
            pod: template.pod.clone(),
            scheduling: template.scheduling.clone(),
            timeline,
        });
    }
}

/// The listed pod that best stands for a workload: a running one, and of those the largest.
fn template_of<'a>(pods: &[AttributedPod<'a>]) -> Option<&'a ListedPod> {
    let listed = pods.iter().filter_map(|pod| pod.listed);
    listed.max_by_key(|listed| (listed.is_running(), &listed.scheduling.requests))
}

/// The longest gap in a pod's readings that counts as missing readings. A name that its owner chose,
/// such as a notebook's, can come back on another pod a day later.
fn max_gap(workload: &Workload) -> usize {
    match workload.kind.as_str() {
        "Deployment" | "ReplicaSet" | "Job" | "CronJob" => usize::MAX,
        _ => STEPS_PER_HOUR,
    }
}

fn succession_key(pod: &SinglePod) -> SuccessionKey {
    let replica = &pod.replica;
    let workload = &replica.pod.workload;

    let runs_once = workload.is_bare_pod() || workload.kind == "Job";
    if runs_once && replica.timeline.steps().len() <= MAX_STEPS_OF_SHORT_POD {
        let requests = (!replica.has_guessed_requests).then(|| replica.scheduling.requests.clone());
        return SuccessionKey::ShortPods {
            namespace: workload.namespace.clone(),
            requests,
        };
    }

    let zone = match &replica.confinement {
        Confinement::Zone(zone) => Some(zone.clone()),
        Confinement::None | Confinement::Taints(_) => None,
    };
    SuccessionKey::Workload {
        workload: workload.clone(),
        zone,
    }
}
