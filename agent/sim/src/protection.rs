//! What goes on in single pods: their bursts, their cache and their waits, and the checks of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    hardware::MIB,
    kernel::{Kernel, Process},
    plan::{Plan, RECLAIM_MIB, STARVED_SECONDS, STARVED_SHARE},
    timeline::Timeline,
};
use plimsoll_core::{
    decide::{
        BurstOutcome, Bursts, Event, EvictionOrder, PageCacheSample, PodCpuTimes, RunQueueWaits,
    },
    model::{Amount, BurstRequest, Bytes, Moment, Pod, PodUid, Qos, Resource, Resources},
    policy::protection::PodSelection,
};
use plimsoll_policy::{BatchNodes, Conversion};

/// As the guard waits for a silent agent, and kubelet between two tries at a limit.
const LEASE: Duration = Duration::from_secs(6);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Pods {
    pub bursts: Bursts,
    renewed_at: Moment,
    refused: Vec<PodUid>,
    pressed_since: Option<Moment>,
    calm_since: Moment,
    /// When no pod lacked a burst that it should have.
    satisfied_at: Moment,
    /// Of the best-effort pods, in bytes.
    cache: f64,
    /// The most that the cache has been, and whether it passed that in the last second.
    most_cache: f64,
    pub cache_is_filling: bool,
    /// What has been reclaimed beyond the policy's rate.
    overdraft: f64,
    cache_was_safe: Moment,
    times: BTreeMap<PodUid, Times>,
}

#[derive(Default)]
struct Times {
    ran: f64,
    waited: f64,
    /// For how many seconds on end it has starved, and when it last did.
    starved: f64,
    starved_at: Moment,
    is_told: bool,
}

fn protects(plan: Plan) -> bool {
    plan.live().colocate.is_some_and(|it| it.protects)
}

/// The pod that admission makes of one with these requests.
pub(crate) fn convert(requests: Resources) -> Option<Pod> {
    let amounts = json!({"cpu": requests.cpu.to_string(), "memory": requests.memory.0.to_string()});
    let pod =
        json!({"spec": {"containers": [{"name": "main", "resources": {"requests": amounts}}]}});
    let (mut pod, namespaces) = (serde_json::from_value(pod).ok()?, ["jobs".into()].into());
    let pods = PodSelection {
        namespaces,
        ..PodSelection::default()
    };
    let nodes = BatchNodes {
        cpu_millis: requests.cpu,
        memory_bytes: requests.memory,
        ..BatchNodes::default()
    };
    Conversion {
        pods,
        observe: false,
        nodes: Some(nodes),
    }
    .apply("a", "jobs", &mut pod);
    Pod::from_api(&pod)
}

impl Pods {
    /// One second goes by: the guard looks at the lease, and kubelet tries the lower limits. Says
    /// whether a pod has changed.
    pub(crate) fn live(&mut self, time: &Timeline, kernel: &mut Kernel) -> Result<bool> {
        if time.now.since(self.renewed_at) > LEASE {
            self.bursts = Bursts::default();
        }
        let (mut resized, mut before) = (false, std::mem::take(&mut self.times));
        for it in kernel
            .processes
            .iter_mut()
            .filter(|it| it.pod.cpu_limit_is_shrinking && it.resize.1 <= time.now)
        {
            Arc::make_mut(&mut it.pod).cpu_limit_is_shrinking =
                self.bursts.contains_key(&it.pod.uid);
            resized |= !it.pod.cpu_limit_is_shrinking;
            self.refused
                .extend(it.pod.cpu_limit_is_shrinking.then(|| it.pod.uid.clone()));
            it.resize = (it.resize.0 + 1, time.now + RETRY);
            ensure!(
                !it.pod.cpu_limit_is_shrinking || it.resize.0 < 2,
                "promise 1: a burst keeps {} from a lower limit",
                it.pod.name
            );
        }
        for it in &kernel.processes {
            let mut times = before.remove(&it.pod.uid).unwrap_or_default();
            let got = kernel.cpu_of(it);
            let lack = if kernel.contended && !it.is_best_effort() {
                it.cpu
            } else {
                it.cpu - got
            };
            (times.ran, times.waited) = (times.ran + got / 1e3, times.waited + lack.max(0.0) / 1e3);
            let least = STARVED_SHARE * it.batch().cpu.as_f64();
            times.starved = if got < 0.9 * least && it.cpu > 1.1 * least {
                times.starved + 1.0
            } else {
                0.0
            };
            times.starved_at = if got < least && lack > 0.0 {
                time.now
            } else {
                times.starved_at
            };
            self.times.insert(it.pod.uid.clone(), times);
        }
        // Best-effort pods stream files, at half the rate that may be reclaimed.
        let streams = kernel.processes.iter().any(Process::is_best_effort);
        let rate = RECLAIM_MIB * MIB;
        self.cache = if streams {
            (self.cache + rate / 2.0).min(kernel.room().max(0.0))
        } else {
            0.0
        };
        self.cache_is_filling = self.cache > self.most_cache;
        self.most_cache = if streams {
            self.most_cache.max(self.cache)
        } else {
            0.0
        };
        self.overdraft = (self.overdraft - rate).max(0.0);
        Ok(resized)
    }

    pub(crate) fn cache(&self, kernel: &Kernel) -> PageCacheSample {
        let [free, best_effort] = [kernel.room() - self.cache, self.cache].map(Bytes::from_f64);
        PageCacheSample {
            free,
            best_effort,
            reclaimable: true,
        }
    }

    pub(crate) fn times(&self, pods: Vec<Arc<Pod>>, ebpf: bool) -> Vec<(Arc<Pod>, PodCpuTimes)> {
        let read = |pod: Arc<Pod>| {
            let Times { ran, waited, .. } = *self.times.get(&pod.uid)?;
            // Each wait is 20 ms.
            let waited = ebpf.then(|| RunQueueWaits {
                total: Duration::from_secs_f64(waited),
                count: (50.0 * waited) as u64,
            });
            Some((
                pod,
                PodCpuTimes {
                    ran: Duration::from_secs_f64(ran),
                    waited,
                    ..PodCpuTimes::default()
                },
            ))
        };
        pods.into_iter().filter_map(read).collect()
    }

    pub(crate) fn set_bursts(
        &mut self,
        bursts: Bursts,
        (time, kernel): (&Timeline, &Kernel),
        plan: Plan,
    ) -> Result<BurstOutcome> {
        let allowed = plan
            .live()
            .colocate
            .is_some_and(|it| it.protects || it.volcano);
        for it in kernel
            .processes
            .iter()
            .filter(|it| bursts.contains_key(&it.pod.uid))
        {
            ensure!(
                allowed && asks(it),
                "promise 1: {} gets a burst that it and a policy have not both asked for",
                it.pod.name
            );
        }
        let refused = std::mem::take(&mut self.refused);
        (self.bursts, self.renewed_at) = (bursts, time.now);
        Arc::make_mut(&mut self.bursts).retain(|pod, _| !refused.contains(pod));
        Ok(BurstOutcome {
            pods: self.bursts.len(),
            obstacle: None,
            refused,
        })
    }

    pub(crate) fn reclaim(&mut self, amount: Bytes, kernel: &Kernel, plan: Plan) -> Result<()> {
        let real = kernel.hardware.allocatable(Resource::Memory);
        ensure!(
            protects(plan),
            "promise 3: cache is reclaimed with no policy"
        );
        ensure!(
            kernel.room() - self.cache < 0.2 * real,
            "its job: cache is reclaimed with memory to spare"
        );
        self.overdraft += amount.as_f64();
        ensure!(
            self.overdraft <= 2.1 * RECLAIM_MIB * MIB,
            "its job: cache is reclaimed too fast"
        );
        self.cache = (self.cache - amount.as_f64()).max(0.0);
        Ok(())
    }

    /// `connected` is how long the agent has been working under this plan.
    pub(crate) fn check(
        &mut self,
        (time, kernel): (&Timeline, &Kernel),
        plan: Plan,
        connected: f64,
    ) -> Result<()> {
        let [cpu, memory] = Resource::ALL.map(|each| kernel.hardware.allocatable(each));
        let load = kernel.totals.online_cpu / cpu;
        self.pressed_since = self
            .pressed_since
            .or(Some(time.now))
            .filter(|_| load > 0.93);
        let pressed = self
            .pressed_since
            .map_or(0.0, |since| time.seconds_since(since))
            .min(connected);
        ensure!(
            pressed < 12.0 || self.bursts.is_empty(),
            "its job: bursts outlast CPU pressure"
        );

        // An eviction policy's own bound may be as low as 70% of the node.
        self.calm_since = if super::truth::cpu_load(kernel, true) > 0.65 {
            time.now
        } else {
            self.calm_since
        };
        let lacks = |it: &Process| {
            asks(it)
                && it.resize.0 == 0
                && !it.pod.cpu_limit_is_shrinking
                && !self.bursts.contains_key(&it.pod.uid)
        };
        let is_due = protects(plan) && time.seconds_since(self.calm_since).min(connected) > 130.0;
        self.satisfied_at = if is_due && kernel.processes.iter().any(lacks) {
            self.satisfied_at
        } else {
            time.now
        };
        ensure!(
            time.seconds_since(self.satisfied_at) < 10.0,
            "its job: a pod that asks gets no burst"
        );

        let (totals, free) = (kernel.totals, kernel.room() - self.cache);
        // Best-effort pods keep some cache, and on a small node add much to it in one second.
        let allowed = (0.08 * memory).max(0.05 * memory + RECLAIM_MIB * MIB);
        let is_full = self.cache > allowed && free < MIB && totals.leak + totals.to_fill == 0.0;
        self.cache_was_safe = if is_full && protects(plan) {
            self.cache_was_safe
        } else {
            time.now
        };
        ensure!(
            time.seconds_since(self.cache_was_safe).min(connected) < 20.0,
            "its job: best-effort cache fills the node"
        );

        let is_silent =
            |it: &&Times| !it.is_told && it.starved.min(connected) > STARVED_SECONDS + 100.0;
        let silent = self
            .times
            .values()
            .find(is_silent)
            .filter(|_| protects(plan) && kernel.hardware.ebpf);
        ensure!(silent.is_none(), "its job: a batch pod starves in silence");
        Ok(())
    }

    /// A note about a pod's waits.
    pub(crate) fn told(&mut self, note: &Event, pod: &Pod, time: &Timeline) -> Result<()> {
        let Some(times) = self.times.get_mut(&pod.uid) else {
            return Ok(());
        };
        let is_true = pod.qos != Qos::BestEffort || time.seconds_since(times.starved_at) < 32.0;
        ensure!(
            is_true && times.waited > 1.0,
            "promise 6: this is not so: {note}"
        );
        times.is_told = true;
        Ok(())
    }

    pub(crate) fn order(&self, order: &EvictionOrder, time: &Timeline, plan: Plan) -> Result<()> {
        for pod in order.candidates.iter().map(|it| &it.pod) {
            let is_exempt = pod.critical || pod.do_not_evict.is_some() || pod.has_local_data;
            let allowed = protects(plan) && !plan.paused && pod.batch.is_some() && !is_exempt;
            ensure!(
                allowed,
                "promise 3: policy does not let {} be evicted for starving",
                pod.name
            );
            let starves = self
                .times
                .get(&pod.uid)
                .is_none_or(|it| time.seconds_since(it.starved_at) < 90.0);
            ensure!(
                starves,
                "its job: {} is evicted, and does not starve",
                pod.name
            );
        }
        Ok(())
    }
}

fn asks(it: &Process) -> bool {
    matches!(it.pod.burst_request, Some(BurstRequest::On(_))) && !it.is_best_effort()
}
