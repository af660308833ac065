//! Pods that arrive, burst, leak, resize and leave.

use std::sync::Arc;

use super::{
    cluster::Cluster,
    kernel::{Kernel, Process},
    protection,
    timeline::Timeline,
};
use plimsoll_core::model::{
    Amount, BurstAllowance, BurstRequest, DoNotEvict, Millicores, Pod, PodUid, Qos, Resource,
    Resources, Workload,
};

const MOST_PODS: usize = 110;

/// How one node's tenants behave.
#[derive(Debug)]
pub(crate) struct Tenants {
    /// How many pods of the usual size fill the real node.
    fill: f64,
    /// The most of its requests that a pod uses.
    thirst: f64,
    /// Chances a second.
    arrival: f64,
    burst: f64,
    leak: f64,
    made: u64,
}

impl Tenants {
    pub(crate) fn pick(dice: &mut Timeline) -> Self {
        Self {
            fill: dice.one_of([4.0, 8.0, 16.0]),
            thirst: dice.one_of([0.3, 0.6, 1.0]),
            arrival: dice.one_of([0.02, 0.2, 1.0]),
            burst: dice.one_of([0.0, 0.01, 0.1]),
            leak: dice.one_of([0.0, 0.001, 0.003]),
            made: 0,
        }
    }

    /// A steady stream of small, quiet pods, so that a bind is nearly always in flight.
    pub(crate) fn queueing() -> Self {
        Self {
            fill: 16.0,
            thirst: 0.2,
            arrival: 1.0,
            burst: 0.0,
            leak: 0.0,
            made: 0,
        }
    }

    /// One second.
    pub(crate) fn act(&mut self, time: &mut Timeline, kernel: &mut Kernel, cluster: &mut Cluster) {
        if time.chance(self.arrival) && kernel.processes.len() < MOST_PODS {
            let process = self.make(time, kernel);
            cluster.schedule(time, kernel, process);
        }
        let (index, roll) = (time.below(kernel.processes.len()), time.within(0.0..=1.0));
        let Some(mut it) = kernel
            .processes
            .get(index)
            .filter(|_| roll < self.burst + self.leak + 0.004)
            .cloned()
        else {
            return;
        };
        let real = |each| kernel.hardware.allocatable(each);
        if roll < self.burst {
            let most = if it.pod.wants_whole_cores {
                it.pod.requests.cpu.as_f64()
            } else {
                real(Resource::Cpu)
            };
            let seconds = time.one_of([0.05, 0.3, 2.0, 30.0, 600.0]);
            it.calms = Some((
                time.later(seconds..=1.5 * seconds),
                it.calms.map_or(it.cpu, |calm| calm.1),
            ));
            it.cpu = most * time.within(0.1..=0.9);
            time.log(format!(
                "{} bursts to {:.0}m for {seconds} s or so",
                it.pod.name, it.cpu
            ));
        } else if roll < self.burst + self.leak {
            let rate = real(Resource::Memory) / time.one_of([40.0, 120.0, 600.0]);
            (it.growth, it.stops_at) = (rate, it.memory + 800.0 * rate);
            time.log(format!(
                "{} leaks {} a second",
                it.pod.name,
                Resource::Memory.format_amount(rate)
            ));
        } else if it.pod.qos == Qos::Burstable && it.pod.daemon_set.is_none() && it.growth == 0.0 {
            let (before, factor) = (it.pod.requests, time.one_of([0.5, 1.5]));
            let after = Resources::from_fn(|each| before.get(each) * factor);
            if cluster.allows_resize(time, kernel, after - before) {
                Arc::make_mut(&mut it.pod).requests = after;
                if factor < 1.0 && !it.pod.cpu_limit_is_shrinking {
                    Arc::make_mut(&mut it.pod).cpu_limit_is_shrinking = true;
                    it.resize = (0, time.now);
                }
                cluster.version += 1;
                time.log(format!("{} is resized to {after}", it.pod.name));
            }
        }
        kernel.processes[index] = it;
        kernel.recount();
    }

    fn make(&mut self, time: &mut Timeline, kernel: &Kernel) -> Process {
        self.made += 1;
        let (name, kind) = (format!("pod-{}", self.made), time.below(20));
        let scale = time.within(0.3..=1.7) / self.fill * if kind < 2 { 0.1 } else { 1.0 };
        let mut size = Resources::from_fn(|each| kernel.hardware.allocatable(each) * scale);
        let mut pod = Pod {
            uid: PodUid(name.clone()),
            cgroup_uid: PodUid(name.clone()),
            workload: Workload {
                namespace: format!("team-{kind}"),
                kind: "Deployment".into(),
                name: "app".into(),
            },
            namespace: format!("team-{kind}"),
            name,
            declared_evictable: time.chance(0.6),
            priority: time.one_of([0, 0, 100]),
            ..Pod::default()
        };
        match kind {
            0 if self.made < 20 => {
                (pod.daemon_set, size) = (
                    Some(pod.name.clone()),
                    Resources::from_fn(|each| size.get(each) / 4.0),
                )
            }
            1 => (pod.critical, pod.qos) = (true, time.one_of([Qos::BestEffort, Qos::Burstable])),
            2..=5 => (pod.qos, pod.volcano_best_effort) = (Qos::BestEffort, time.chance(0.6)),
            6..=7 => {
                (pod.qos, pod.wants_whole_cores, size.cpu) = (
                    Qos::Guaranteed,
                    true,
                    Millicores(size.cpu.0.div_ceil(1000) * 1000),
                )
            }
            _ => {}
        }
        if !pod.declared_evictable {
            pod.do_not_evict = self
                .made
                .is_multiple_of(5)
                .then_some(DoNotEvict::NoController);
            pod.has_local_data = self.made.is_multiple_of(3);
        }
        let is_batch = kind == 2 || kind == 3;
        pod.batch = is_batch.then(|| protection::convert(size)?.batch).flatten();
        pod.burst_request = self
            .made
            .is_multiple_of(2)
            .then_some(BurstRequest::On(BurstAllowance::FULL));
        pod.requests = if pod.qos == Qos::BestEffort {
            Resources::default()
        } else {
            size
        };
        let mut used = |each| size.get(each) * time.within(0.1..=1.0) * self.thirst;
        let (cpu, memory) = (used(Resource::Cpu), used(Resource::Memory));
        Process {
            cpu: if pod.qos == Qos::BestEffort {
                4.0 * cpu
            } else {
                cpu
            },
            growth: memory / time.within(3.0..=30.0),
            stops_at: memory,
            confined: pod.wants_whole_cores && kernel.hardware.exclusive_cores && time.chance(0.5),
            ends_at: (pod.daemon_set.is_none()).then(|| time.later(30.0..=2400.0)),

            pod: pod.into(),
            ..Process::default()
        }
    }
}

/// Ends the bursts and the pods whose time has come.
pub(crate) fn expire(time: &mut Timeline, kernel: &mut Kernel, cluster: &mut Cluster) {
    for it in &mut kernel.processes {
        it.cpu = it
            .calms
            .take_if(|calm| calm.0 <= time.now)
            .map_or(it.cpu, |calm| calm.1);
    }
    for gone in kernel
        .processes
        .extract_if(.., |it| it.ends_at.is_some_and(|end| end <= time.now))
        .collect::<Vec<_>>()
    {
        time.log(format!("{} has gone", gone.pod.name));
        cluster.version += 1;
    }
    kernel.recount();
}
