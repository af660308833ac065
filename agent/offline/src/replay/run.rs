//! Replays a trace on a [`ModelCluster`] of one node, and records the ratio at each step.

use jiff::Timestamp;
use plimsoll_core::{
    decide::{OfflineGovernor, input::Load},
    model::{NodeSize, PerResource, Pod, Ratio, Resource, Resources, Workload},
    policy::{Amplification, NodePolicy},
};
use plimsoll_scheduler::{NodeInfo, ResourceList};
use serde::Serialize;

use super::{UsageSample, UsageTrace};
use crate::cluster::{ModelCluster, ModelNode, Replica};

/// The namespace and the kind of a trace's workloads. Empty strings are slow to compare.
pub const TRACED: &str = "-";

/// The index of the cluster's only node.
const NODE: usize = 0;

/// One resource at one step, in millicores or bytes.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStep {
    pub requests: f64,
    pub usage: Option<f64>,
    /// The peak of the next 24 hours. There is none while no pod has a day of history.
    pub predicted_peak: Option<f64>,
    pub ratio: Ratio,
}

/// The node at one step of the trace.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ReplayStep {
    pub step: u64,
    #[serde(flatten)]
    pub figures: PerResource<ResourceStep>,
}

/// Returns the node's steady state at each step, from the rows up to that step alone.
///
/// Where `allocatable` is not given, the node is of the size that the pods fill at the static ratio.
pub fn run(trace: &UsageTrace, rule: &Amplification, allocatable: Load) -> Vec<ReplayStep> {
    let policy = NodePolicy::amplifying(rule.clone(), "replay");
    let mut governor = OfflineGovernor::default();
    let mut cluster = cluster_of_one_node(trace);

    let mut steps = Vec::new();
    for step in 0..trace.steps {
        let usage = place_running_workloads(&mut cluster, trace, step);

        let requests = cluster.nodes[NODE].requests();
        let real = Resources::from_fn(|resource| {
            let filled = requests.get(resource) / rule.static_ratio[resource].0;
            allocatable[resource].unwrap_or(filled)
        });
        cluster.nodes[NODE].real = NodeSize {
            capacity: real,
            allocatable: real,
        };

        let mut snapshot = cluster.snapshot(NODE, step, |replica| usage[replica]);
        let slot = governor.replay_slot(&mut snapshot, &policy);

        let figures = PerResource::from_fn(|resource: Resource| {
            let peak = slot.peaks[resource].filter(|peak| peak.is_from_history());
            ResourceStep {
                requests: requests.get(resource),
                usage: snapshot.usage.online()[resource],
                predicted_peak: peak.map(|peak| peak.formula.usage),
                ratio: slot.steady_state.breakdown.ratio[resource],
            }
        });
        steps.push(ReplayStep {
            step: trace.first_step + step as u64,
            figures,
        });
    }
    steps
}

/// Makes the pod that stands for one of a trace's workloads.
pub(crate) fn traced_pod(name: &str) -> Pod {
    Pod {
        workload: Workload {
            namespace: TRACED.into(),
            kind: TRACED.into(),
            name: name.into(),
        },
        // A row is the mean of five minutes, by which time a pod is no longer young.
        started: Some(Timestamp::MIN),
        ..Pod::default()
    }
}

/// No pod is scheduled here, so the node's size is set only at each step.
fn cluster_of_one_node(trace: &UsageTrace) -> ModelCluster {
    let info = NodeInfo::new(ResourceList::default());
    let workloads = trace.workloads.iter();
    ModelCluster {
        nodes: vec![ModelNode::new(NodeSize::default(), info)],
        replicas: workloads
            .map(|workload| Replica::unconstrained(traced_pod(&workload.name)))
            .collect(),
    }
}

/// Puts exactly the workloads that have a row at `step` on the node, and returns every one's use.
fn place_running_workloads(
    cluster: &mut ModelCluster,
    trace: &UsageTrace,
    step: usize,
) -> Vec<UsageSample> {
    let mut usage = Vec::new();
    for (replica, workload) in trace.workloads.iter().enumerate() {
        let sample = workload.timeline.at(step);
        usage.push(sample.unwrap_or_default());

        let wanted = sample.map(|_| workload.timeline.requests_at(step));
        if cluster.replicas[replica].bound_requests() == wanted {
            continue;
        }
        cluster.unbind(replica);
        if let Some(requests) = wanted {
            cluster.set_requests(replica, requests);
            cluster.bind(replica, NODE);
        }
    }
    usage
}
