//! Runs the agent's decision code over a trace, as if its workloads were one node's pods.

pub mod chart;
mod sample;
mod summary;
mod timeline;
mod trace;

use std::sync::Arc;

use jiff::Timestamp;
pub use sample::UsageSample;
use serde::Serialize;
pub use summary::ReplaySummary;
pub use timeline::{PodTimeline, RequestChange};
pub use trace::{MAX_SAMPLES, TracedWorkload, UsageTrace, WorkloadLimit};

use plimsoll_core::{
    decide::{HistorySlot, OfflineGovernor, PodUsage, Snapshot, Usage, input::Load},
    model::{Node, NodeSize, PerResource, Pod, Ratio, Resource, Resources, Workload},
    policy::{Amplification, NodePolicy, Source, Sourced},
};

/// One resource at one step, in millicores or bytes.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub requests: f64,
    pub usage: Option<f64>,
    /// For the next 24 hours. Absent while no pod has a day of history.
    pub predicted_peak: Option<f64>,
    pub ratio: Ratio,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Step {
    pub step: u64,
    #[serde(flatten)]
    pub figures: PerResource<Figures>,
}

/// Each step's settled figures, from the rows up to it alone. With no `allocatable`, the node is
/// one that the pods fill at the static ratio.
pub fn run(trace: &UsageTrace, rule: &Amplification, allocatable: Load) -> Vec<Step> {
    let mut pods: Vec<_> = trace
        .workloads
        .iter()
        .map(|workload| Arc::new(pod(&workload.name)))
        .collect();
    let (mut governor, mut snapshot) = (OfflineGovernor::default(), Snapshot::default());
    let (source, observe) = (Source::Flag("replay".into()), false);
    let amplification = Some(Sourced {
        source,
        observe,
        rule: rule.clone(),
    });
    let policy = NodePolicy {
        amplification,
        ..NodePolicy::default()
    };
    let steps = (0..trace.steps).map(|step| {
        snapshot.pods.clear();
        for (pod, workload) in pods.iter_mut().zip(&trace.workloads) {
            let Some(sample) = workload.timeline.at(step) else {
                continue;
            };
            Arc::make_mut(pod).requests = workload.timeline.requests_at(step);
            let (cpu, memory) = (sample.cpu(), sample.memory());
            snapshot.pods.push(PodUsage {
                cpu,
                memory,
                ..PodUsage::unread(pod.clone())
            });
        }
        let requests = snapshot.requests();
        let real = Resources::from_fn(|each| {
            allocatable[each].unwrap_or(requests.get(each) / rule.static_ratio[each].0)
        });
        snapshot.node = Node {
            real: NodeSize {
                capacity: real,
                allocatable: real,
            },
            ..Node::default()
        };
        snapshot.usage = Usage {
            online_cpu: snapshot.pods.iter().map(|each| each.cpu).sum(),
            online_memory: snapshot.pods.iter().map(|each| each.memory).sum(),
            ..Usage::default()
        };
        snapshot.wall = HistorySlot(step as i64).start();
        let slot = governor.replay_slot(&mut snapshot, &policy);
        let figures = PerResource::from_fn(|each: Resource| Figures {
            requests: requests.get(each),
            usage: snapshot.usage.online()[each],
            predicted_peak: slot.peaks[each]
                .filter(|it| it.is_from_history())
                .map(|it| it.formula.usage),
            ratio: slot.steady_state.breakdown.ratio[each],
        });
        Step {
            step: trace.first_step + step as u64,
            figures,
        }
    });
    steps.collect()
}

/// The namespace and the kind of a trace's workloads. Empty strings are slow to compare.
pub const TRACED: &str = "-";

pub fn pod(name: &str) -> Pod {
    let workload = Workload {
        namespace: TRACED.into(),
        kind: TRACED.into(),
        name: name.into(),
    };
    // A row is the mean of five minutes, by which time a pod is no longer young.
    Pod {
        workload,
        started: Some(Timestamp::MIN),
        ..Pod::default()
    }
}
