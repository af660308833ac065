//! The behaviour of the node's tenants, whose pods arrive, spike, leak, resize and leave.

use std::sync::Arc;

use plimsoll_core::{
    model::{
        Amount, BurstAllowance, BurstRequest, DoNotEvict, Millicores, Pod, PodUid, Qos, Resource,
        Resources, Workload,
    },
    policy::protection::PodSelection,
};
use plimsoll_policy::{BatchNodes, Conversion};
use serde_json::json;

use crate::{
    cluster::SimCluster,
    kernel::{CpuSpike, LimitCut, RunningPod, SimKernel},
    timeline::Timeline,
};

const MAX_PODS: usize = 110;
/// Each pod belongs to one of this many teams, and the team decides its kind.
pub(crate) const TEAMS: usize = 20;
/// Only the first pods to be created can be a DaemonSet's.
const DAEMON_SET_CUTOFF: u64 = 20;
/// The chance in each second that a pod is resized in place.
const RESIZE_CHANCE: f64 = 0.004;
/// A leak stops by itself after this long.
const LEAK_SECONDS: f64 = 800.0;
/// A best-effort pod wants this many times the CPU of an online pod of its size.
const BEST_EFFORT_DEMAND_FACTOR: f64 = 4.0;

/// How one node's tenants behave. The chances are for each second.
#[derive(Debug)]
pub(crate) struct Tenants {
    /// How many pods of the usual size fill the real node.
    pods_to_fill_node: f64,
    /// The largest share of its requests that a pod normally uses.
    max_utilization: f64,
    arrival_chance: f64,
    spike_chance: f64,
    leak_chance: f64,
    pods_created: u64,
}

impl Tenants {
    pub(crate) fn random(time: &mut Timeline) -> Self {
        Self {
            pods_to_fill_node: time.one_of([4.0, 8.0, 16.0]),
            max_utilization: time.one_of([0.3, 0.6, 1.0]),
            arrival_chance: time.one_of([0.02, 0.2, 1.0]),
            spike_chance: time.one_of([0.0, 0.01, 0.1]),
            leak_chance: time.one_of([0.0, 0.001, 0.003]),
            pods_created: 0,
        }
    }

    /// A steady stream of small, quiet pods, so that a bind is nearly always in flight.
    pub(crate) fn steady_stream() -> Self {
        Self {
            pods_to_fill_node: 16.0,
            max_utilization: 0.2,
            arrival_chance: 1.0,
            spike_chance: 0.0,
            leak_chance: 0.0,
            pods_created: 0,
        }
    }

    /// Acts for one second, in which one pod may arrive and one may change.
    pub(crate) fn act(
        &mut self,
        time: &mut Timeline,
        kernel: &mut SimKernel,
        cluster: &mut SimCluster,
    ) {
        if time.chance(self.arrival_chance) && kernel.pods.len() < MAX_PODS {
            let running = self.create_pod(time, kernel);
            cluster.schedule(time, kernel, running);
        }

        let index = time.random_index(kernel.pods.len());
        let roll = time.random_in(0.0..=1.0);
        if kernel.pods.is_empty() || roll >= self.spike_chance + self.leak_chance + RESIZE_CHANCE {
            return;
        }

        let mut running = kernel.pods[index].clone();
        if roll < self.spike_chance {
            start_cpu_spike(&mut running, time, kernel);
        } else if roll < self.spike_chance + self.leak_chance {
            start_leak(&mut running, time, kernel);
        } else {
            try_resize(&mut running, time, kernel, cluster);
        }
        kernel.pods[index] = running;
        kernel.update_totals();
    }

    fn create_pod(&mut self, time: &mut Timeline, kernel: &SimKernel) -> RunningPod {
        self.pods_created += 1;
        let team = time.random_index(TEAMS);

        // The first two teams run the system's pods, which are small.
        let mut share_of_node = time.random_in(0.3..=1.7) / self.pods_to_fill_node;
        if team < 2 {
            share_of_node *= 0.1;
        }
        let mut size =
            Resources::from_fn(|resource| kernel.hardware.allocatable(resource) * share_of_node);

        let mut pod = self.ordinary_pod(team, time);
        // The first teams each run one special kind of pod, and the rest run Burstable ones.
        match team {
            0 if self.pods_created < DAEMON_SET_CUTOFF => {
                pod.daemon_set = Some(pod.name.clone());
                size = Resources::from_fn(|resource| size.get(resource) / 4.0);
            }
            1 => {
                pod.critical = true;
                pod.qos = time.one_of([Qos::BestEffort, Qos::Burstable]);
            }
            2..=5 => {
                pod.qos = Qos::BestEffort;
                pod.volcano_best_effort = time.chance(0.6);
                if team <= 3 {
                    pod.batch = convert_to_batch(size).and_then(|converted| converted.batch);
                }
            }
            6..=7 => {
                pod.qos = Qos::Guaranteed;
                pod.wants_whole_cores = true;
                size.cpu = Millicores(size.cpu.0.next_multiple_of(1000));
            }
            _ => {}
        }
        if pod.qos != Qos::BestEffort {
            pod.requests = size;
        }
        self.with_random_use(pod, size, time, kernel)
    }

    /// Makes a Deployment's pod that has no requests yet.
    fn ordinary_pod(&self, team: usize, time: &mut Timeline) -> Pod {
        let number = self.pods_created;
        let name = format!("pod-{number}");
        let workload = team_workload(team);
        let mut pod = Pod {
            uid: PodUid(name.clone()),
            cgroup_uid: PodUid(name.clone()),
            namespace: workload.namespace.clone(),
            workload,
            name,
            declared_evictable: time.chance(0.6),
            priority: time.one_of([0, 0, 100]),
            ..Pod::default()
        };

        if !pod.declared_evictable {
            pod.has_local_data = number.is_multiple_of(3);
            if number.is_multiple_of(5) {
                pod.do_not_evict = Some(DoNotEvict::NoController);
            }
        }
        if number.is_multiple_of(2) {
            pod.burst_request = Some(BurstRequest::On(BurstAllowance::FULL));
        }
        pod
    }

    /// Draws what a pod of this size will use, and how long it will run.
    fn with_random_use(
        &self,
        pod: Pod,
        size: Resources,
        time: &mut Timeline,
        kernel: &SimKernel,
    ) -> RunningPod {
        let mut random_use =
            |resource| size.get(resource) * time.random_in(0.1..=1.0) * self.max_utilization;
        let mut cpu_demand = random_use(Resource::Cpu);
        let memory_target = random_use(Resource::Memory);
        if pod.qos == Qos::BestEffort {
            cpu_demand *= BEST_EFFORT_DEMAND_FACTOR;
        }

        let warm_up_seconds = time.random_in(3.0..=30.0);
        let is_pinned = pod.wants_whole_cores && kernel.hardware.exclusive_cores;
        let is_numa_confined = is_pinned && time.chance(0.5);
        let exits_at = match pod.daemon_set {
            Some(_) => None,
            None => Some(time.random_moment_in(30.0..=2400.0)),
        };

        RunningPod {
            pod: Arc::new(pod),
            cpu_demand,
            growth_rate: memory_target / warm_up_seconds,
            memory_target,
            is_numa_confined,
            exits_at,
            ..RunningPod::default()
        }
    }
}

/// The one workload that a team has.
pub(crate) fn team_workload(team: usize) -> Workload {
    Workload {
        namespace: format!("team-{team}"),
        kind: "Deployment".into(),
        name: "app".into(),
    }
}

/// The batch pod that the real admission code makes of a pod with these requests.
fn convert_to_batch(requests: Resources) -> Option<Pod> {
    let amounts = json!({"cpu": requests.cpu.to_string(), "memory": requests.memory.0.to_string()});
    let container = json!({"name": "main", "resources": {"requests": amounts}});
    let mut pod = serde_json::from_value(json!({"spec": {"containers": [container]}})).ok()?;

    let conversion = Conversion {
        pods: PodSelection {
            namespaces: ["jobs".into()].into(),
            ..PodSelection::default()
        },
        observe: false,
        nodes: Some(BatchNodes {
            cpu_millis: requests.cpu,
            memory_bytes: requests.memory,
            ..BatchNodes::default()
        }),
    };
    conversion.apply("any-policy", "jobs", &mut pod);
    Pod::from_api(&pod)
}

fn start_cpu_spike(running: &mut RunningPod, time: &mut Timeline, kernel: &SimKernel) {
    let ceiling = if running.pod.wants_whole_cores {
        running.pod.requests.cpu.as_f64()
    } else {
        kernel.hardware.allocatable(Resource::Cpu)
    };
    let seconds = time.one_of([0.05, 0.3, 2.0, 30.0, 600.0]);
    let usual_demand = running
        .cpu_spike
        .map_or(running.cpu_demand, |spike| spike.usual_demand);

    running.cpu_spike = Some(CpuSpike {
        ends_at: time.random_moment_in(seconds..=1.5 * seconds),
        usual_demand,
    });
    running.cpu_demand = ceiling * time.random_in(0.1..=0.9);
    time.log(format!(
        "{} bursts to {:.0}m for {seconds} s or so",
        running.pod.name, running.cpu_demand
    ));
}

fn start_leak(running: &mut RunningPod, time: &mut Timeline, kernel: &SimKernel) {
    let seconds_to_fill_node = time.one_of([40.0, 120.0, 600.0]);
    running.growth_rate = kernel.hardware.allocatable(Resource::Memory) / seconds_to_fill_node;
    running.memory_target = running.memory + LEAK_SECONDS * running.growth_rate;

    let rate = Resource::Memory.format_amount(running.growth_rate);
    time.log(format!("{} leaks {rate} a second", running.pod.name));
}

/// Resizes a Burstable pod in place, if kubelet allows it.
fn try_resize(
    running: &mut RunningPod,
    time: &mut Timeline,
    kernel: &SimKernel,
    cluster: &mut SimCluster,
) {
    let memory_is_steady = running.growth_rate == 0.0;
    let is_resizable =
        running.pod.qos == Qos::Burstable && running.pod.daemon_set.is_none() && memory_is_steady;
    if !is_resizable {
        return;
    }

    let factor = time.one_of([0.5, 1.5]);
    let before = running.pod.requests;
    let after = Resources::from_fn(|resource| before.get(resource) * factor);
    if !cluster.allows_resize(time, kernel, after - before) {
        return;
    }

    let pod = Arc::make_mut(&mut running.pod);
    pod.requests = after;
    if factor < 1.0 && !pod.cpu_limit_is_shrinking {
        pod.cpu_limit_is_shrinking = true;
        running.limit_cut = LimitCut {
            attempts: 0,
            next_attempt_at: time.now,
        };
    }
    cluster.watch_version += 1;
    time.log(format!("{} is resized to {after}", pod.name));
}

/// Ends the CPU spikes and the pods whose time has come.
pub(crate) fn expire(time: &mut Timeline, kernel: &mut SimKernel, cluster: &mut SimCluster) {
    let now = time.now;
    for running in &mut kernel.pods {
        if let Some(spike) = running.cpu_spike.take_if(|spike| spike.ends_at <= now) {
            running.cpu_demand = spike.usual_demand;
        }
    }

    let has_exited = |running: &mut RunningPod| running.exits_at.is_some_and(|exit| exit <= now);
    for exited in kernel.pods.extract_if(.., has_exited) {
        time.log(format!("{} has gone", exited.pod.name));
        cluster.watch_version += 1;
    }
    kernel.update_totals();
}
