//! The Deployments of a simulated pool: their pods, their HPAs, and the traffic that each pod gets.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use plimsoll_core::{
    decide::Clock,
    model::{Amount, Bytes, Millicores, Moment, Pod, PodUid, Qos, Resources, Workload},
};
use plimsoll_scheduler::PodInfo;

use super::services::{Scaling, Service};
use crate::autoscalers::{Cluster, ModelPod, NodeId, PodId, WorkloadId, Zone};

/// How long a pod takes to become ready.
const STARTUP_TIME: Duration = Duration::from_secs(20);
/// The CPU that a pod uses meanwhile, unless it requests less.
const STARTUP_CPU: Millicores = Millicores(1000);
/// However much traffic a pod gets, it uses at most this many times its request.
const MAX_USE_OF_REQUEST: f64 = 2.0;
/// An HPA ignores a load that is within this share of its target.
const HPA_TOLERANCE: f64 = 0.1;
/// A disruption budget lets one pod in this many be unavailable, and at least one.
const PODS_PER_DISRUPTION: usize = 4;

/// What the world knows of a pod, beyond what an autoscaler sees.
pub(super) struct PodRecord {
    pub(super) model: ModelPod,
    /// The pod as an agent sees it.
    pub(super) pod: Arc<Pod>,
    pub(super) node: Option<NodeId>,
    is_ready: bool,
    /// A roll-out has yet to replace the pod.
    is_outdated: bool,
    /// When Plimsoll last evicted a pod that this one is the successor of.
    pub(super) evicted_at: Option<Moment>,
}

struct Deployment {
    service: Service,
    pods: Vec<PodId>,
    ready: usize,
    /// The CPU that the service needs now, in millicores.
    demand: f64,
    /// The number of pods that the last slot called for. An HPA scales down only that far.
    last_recommendation: usize,
}

impl Deployment {
    fn may_disrupt(&self) -> bool {
        let unavailable = self.pods.len() - self.ready;
        unavailable < (self.pods.len() / PODS_PER_DISRUPTION).max(1)
    }
}

/// How a scenario changes the services' traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Traffic {
    Usual,
    /// Every third service gets three times its traffic, and scales out for it.
    Burst,
    /// Every service gets half as much again, and none scales out.
    UpByHalf,
    /// Every service is scaled to zero.
    None,
}

/// All the Deployments, and every pod that they have ever had.
pub(super) struct Workloads {
    deployments: Vec<Deployment>,
    records: Vec<PodRecord>,
    /// The pods that are starting, with the time at which each is ready.
    starting: VecDeque<(Moment, PodId)>,
    /// The zones in which new pods may run.
    pub(super) zones: Vec<Zone>,
    /// Some pod's use or readiness has changed since this was last cleared.
    pub(super) has_changed: bool,
    is_rolling_out: bool,
}

impl Workloads {
    pub(super) fn new(services: &[Service], zones: Vec<Zone>) -> Self {
        let deployment = |service: &Service| Deployment {
            service: service.clone(),
            pods: Vec::new(),
            ready: 0,
            demand: 0.0,
            last_recommendation: 0,
        };
        Self {
            deployments: services.iter().map(deployment).collect(),
            records: Vec::new(),
            starting: VecDeque::new(),
            zones,
            has_changed: true,
            is_rolling_out: false,
        }
    }

    pub(super) fn record(&self, pod: PodId) -> &PodRecord {
        &self.records[pod.0 as usize]
    }

    fn record_mut(&mut self, pod: PodId) -> &mut PodRecord {
        &mut self.records[pod.0 as usize]
    }

    pub(super) fn pod_count(&self) -> usize {
        let counts = self
            .deployments
            .iter()
            .map(|deployment| deployment.pods.len());
        counts.sum()
    }

    pub(super) fn replicas_of(&self, workload: &Workload) -> usize {
        let deployment = workload
            .name
            .parse()
            .ok()
            .and_then(|index: usize| self.deployments.get(index));
        deployment.map_or(0, |deployment| deployment.pods.len())
    }

    /// Finds a pod by the UID that agents know it by.
    pub(super) fn id_of(pod: &Pod) -> Option<PodId> {
        pod.uid.0.parse().ok().map(PodId)
    }

    /// Whether the pod's disruption budget allows its eviction. A pod that is not ready may always go.
    pub(super) fn may_evict(&self, pod: PodId) -> bool {
        let record = self.record(pod);
        !record.is_ready || self.deployments[record.model.workload.0].may_disrupt()
    }

    pub(super) fn has_other_ready_replica(&self, pod: PodId) -> bool {
        let record = self.record(pod);
        self.deployments[record.model.workload.0].ready > usize::from(record.is_ready)
    }

    /// What a pod that is on a live node uses now.
    pub(super) fn use_of(&self, pod: &ModelPod) -> Resources {
        let deployment = &self.deployments[pod.workload.0];
        let requests = pod.requests();

        let cpu = if self.record(pod.id).is_ready {
            let share = deployment.demand / deployment.ready as f64;
            Millicores::from_f64(share).min(requests.cpu.scale(MAX_USE_OF_REQUEST))
        } else {
            STARTUP_CPU.min(requests.cpu)
        };
        let memory: Bytes = requests.memory.scale(deployment.service.memory_share);
        Resources { cpu, memory }
    }

    pub(super) fn set_demand(&mut self, slot: usize, traffic: Traffic) {
        for (index, deployment) in self.deployments.iter_mut().enumerate() {
            deployment.demand = deployment.service.demand_in(slot) * traffic.factor(index);
        }
        self.has_changed = true;
    }

    /// Lets each HPA act on the present demand, and creates and deletes pods to match.
    pub(super) fn scale(&mut self, traffic: Traffic, cluster: &mut Cluster, now: Moment) {
        for index in 0..self.deployments.len() {
            let wanted = self.deployments[index].wanted_replicas(traffic, index);

            while self.deployments[index].pods.len() < wanted {
                let position = self.deployments[index].pods.len();
                let pod = self.create(WorkloadId(index), position, cluster, now);
                self.deployments[index].pods.push(pod);
            }
            for pod in self.deployments[index].pods.split_off(wanted) {
                self.delete(pod, cluster, now);
            }
        }
    }

    /// Deletes a pod, and returns the one that its Deployment creates in its place.
    pub(super) fn replace(&mut self, pod: PodId, cluster: &mut Cluster, now: Moment) -> PodId {
        let workload = self.record(pod).model.workload;
        let pods = &self.deployments[workload.0].pods;
        let Some(position) = pods.iter().position(|other| *other == pod) else {
            return pod;
        };

        self.delete(pod, cluster, now);
        let successor = self.create(workload, position, cluster, now);
        self.deployments[workload.0].pods[position] = successor;
        self.record_mut(successor).evicted_at = self.record(pod).evicted_at;
        successor
    }

    /// Replaces a pod that Plimsoll evicts.
    pub(super) fn evict(&mut self, pod: PodId, cluster: &mut Cluster, now: Moment) {
        self.record_mut(pod).evicted_at = Some(now);
        self.replace(pod, cluster, now);
    }

    pub(super) fn bind(
        &mut self,
        pod: ModelPod,
        node: NodeId,
        cluster: &mut Cluster,
        clock: Clock,
    ) {
        let record = self.record_mut(pod.id);
        record.node = Some(node);
        Arc::make_mut(&mut record.pod).started = Some(clock.wall);

        self.starting.push_back((clock.now + STARTUP_TIME, pod.id));
        cluster.bind(pod, node, clock.now);
        self.has_changed = true;
    }

    /// Takes a pod out of service, as when its machine has died.
    pub(super) fn set_unready(&mut self, pod: PodId) {
        self.starting.retain(|(_, starting)| *starting != pod);

        let record = self.record_mut(pod);
        if std::mem::take(&mut record.is_ready) {
            let workload = record.model.workload;
            self.deployments[workload.0].ready -= 1;
        }
        self.has_changed = true;
    }

    pub(super) fn begin_roll_out(&mut self) {
        for record in &mut self.records {
            record.is_outdated = true;
        }
        self.is_rolling_out = true;
    }

    /// Makes pods ready, goes on with a roll-out, and updates the disruption budgets.
    pub(super) fn step(&mut self, cluster: &mut Cluster, now: Moment) {
        while let Some((_, pod)) = self.starting.pop_front_if(|(ready_at, _)| *ready_at <= now) {
            self.record_mut(pod).is_ready = true;
            let workload = self.record(pod).model.workload;
            self.deployments[workload.0].ready += 1;
            self.has_changed = true;
        }

        if self.is_rolling_out {
            self.roll_out(cluster, now);
        }
        if self.has_changed {
            let indices = 0..self.deployments.len();
            let exhausted = indices.filter(|index| !self.deployments[*index].may_disrupt());
            cluster.exhausted_budgets = exhausted.map(WorkloadId).collect();
        }
    }

    fn roll_out(&mut self, cluster: &mut Cluster, now: Moment) {
        let pods = self
            .deployments
            .iter()
            .flat_map(|deployment| &deployment.pods);
        let outdated: Vec<_> = pods
            .copied()
            .filter(|pod| self.record(*pod).is_outdated)
            .collect();
        self.is_rolling_out = !outdated.is_empty();

        for pod in outdated {
            if self.may_evict(pod) {
                self.replace(pod, cluster, now);
            }
        }
    }

    /// Creates a Pending pod. Its `position` among the replicas spreads them over the zones.
    fn create(
        &mut self,
        workload: WorkloadId,
        position: usize,
        cluster: &mut Cluster,
        now: Moment,
    ) -> PodId {
        let id = PodId(self.records.len() as u32);
        let requests = self.deployments[workload.0].service.requests;

        let model = ModelPod {
            id,
            workload,
            info: PodInfo::unconstrained(requests),
            zone: self.zones[(workload.0 + position) % self.zones.len()],
            created: now,
        };
        let pod = Pod {
            uid: PodUid(id.0.to_string()),
            name: format!("{}-{}", workload.0, id.0),
            workload: Workload {
                namespace: "shop".into(),
                kind: "Deployment".into(),
                name: workload.0.to_string(),
            },
            qos: Qos::Burstable,
            requests,
            ..Pod::default()
        };

        cluster.pending.push(model.clone());
        self.records.push(PodRecord {
            model,
            pod: Arc::new(pod),
            node: None,
            is_ready: false,
            is_outdated: false,
            evicted_at: None,
        });
        self.has_changed = true;
        id
    }

    fn delete(&mut self, pod: PodId, cluster: &mut Cluster, now: Moment) {
        self.set_unready(pod);
        match self.record_mut(pod).node.take() {
            Some(node) => cluster.unbind(pod, node, now),
            None => cluster.pending.retain(|pending| pending.id != pod),
        }
    }
}

impl Deployment {
    fn wanted_replicas(&mut self, traffic: Traffic, index: usize) -> usize {
        let current = self.pods.len();

        match (traffic, self.service.scaling) {
            (Traffic::None, _) => 0,
            (Traffic::UpByHalf, _) => current,
            (_, Scaling::Fixed { replicas }) => replicas * traffic.factor(index) as usize,
            (_, Scaling::Hpa { target, .. }) => {
                let aim = target * self.service.requests.cpu.as_f64() * current as f64;
                let is_near_target = (self.demand - aim).abs() < HPA_TOLERANCE * aim;

                let mut recommendation = self.service.replicas_for(self.demand);
                if is_near_target {
                    recommendation = current;
                }
                let previous = std::mem::replace(&mut self.last_recommendation, recommendation);
                recommendation.max(previous.min(current))
            }
        }
    }
}

impl Traffic {
    /// How many times its usual traffic the service with this index gets.
    fn factor(self, index: usize) -> f64 {
        match self {
            Self::Burst if index.is_multiple_of(3) => 3.0,
            Self::Usual | Self::Burst => 1.0,
            Self::UpByHalf => 1.5,
            Self::None => 0.0,
        }
    }
}
