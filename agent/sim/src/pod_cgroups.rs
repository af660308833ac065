//! What goes on in single pods' cgroups: CPU burst, page cache, and waits for a CPU.
//!
//! This part of the node's model advances once a second. `checks::pod_features` checks it.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::{
    decide::{BurstOutcome, Bursts, PageCacheSample, PodCpuTimes, RunQueueWaits},
    model::{Amount, Bytes, Moment, Pod, PodUid},
};

use crate::{
    hardware::MIB,
    kernel::{RunningPod, SimKernel},
    plan::{RECLAIM_MIB_PER_SECOND, STARVATION_SHARE},
    timeline::Timeline,
};

/// The burst guard takes all bursts away once the agent has been silent for this long.
const BURST_LEASE: Duration = Duration::from_secs(6);
/// Kubelet waits this long between two attempts to lower a limit.
const LIMIT_RETRY_DELAY: Duration = Duration::from_secs(10);
/// Each wait for a CPU lasts 20 ms.
const WAITS_PER_SECOND: f64 = 50.0;

/// The state of the pods' own cgroups.
#[derive(Default)]
pub(crate) struct PodCgroups {
    pub bursts: Bursts,
    bursts_renewed_at: Moment,
    /// The pods whose burst has made kubelet fail to lower a limit since the agent last set bursts.
    blocked_resizes: Vec<PodUid>,
    /// The best-effort pods' page cache, in bytes.
    pub cache: f64,
    peak_cache: f64,
    /// The cache passed its peak in the last second.
    pub cache_is_filling: bool,
    pub cpu_accounts: BTreeMap<PodUid, CpuAccount>,
}

/// How much CPU one pod has had, and has lacked.
#[derive(Default)]
pub(crate) struct CpuAccount {
    ran_seconds: f64,
    pub waited_seconds: f64,
    /// The seconds on end in which the pod has starved beyond doubt.
    pub starved_seconds: f64,
    /// When the pod last starved, however slightly.
    pub last_starved_at: Moment,
}

impl PodCgroups {
    /// Lets one second go by. Returns whether kubelet has changed a Pod object.
    pub(crate) fn advance_one_second(
        &mut self,
        time: &Timeline,
        kernel: &mut SimKernel,
    ) -> Result<bool> {
        if time.now.since(self.bursts_renewed_at) > BURST_LEASE {
            self.bursts = Bursts::default();
        }
        let finished_resize = self.lower_limits(time.now, kernel)?;
        self.account_cpu(time.now, kernel);
        self.fill_cache(kernel);
        Ok(finished_resize)
    }

    /// Makes kubelet's attempts to lower CPU limits, which fail on a pod that has a burst. Returns
    /// whether any succeeded.
    fn lower_limits(&mut self, now: Moment, kernel: &mut SimKernel) -> Result<bool> {
        let mut any_succeeded = false;
        for running in &mut kernel.pods {
            let cut = &mut running.limit_cut;
            if !running.pod.cpu_limit_is_shrinking || now < cut.next_attempt_at {
                continue;
            }
            cut.attempts += 1;
            cut.next_attempt_at = now + LIMIT_RETRY_DELAY;

            if self.bursts.contains_key(&running.pod.uid) {
                self.blocked_resizes.push(running.pod.uid.clone());
                ensure!(
                    cut.attempts < 2,
                    "promise 1: a burst keeps {} from a lower limit",
                    running.pod.name
                );
            } else {
                Arc::make_mut(&mut running.pod).cpu_limit_is_shrinking = false;
                any_succeeded = true;
            }
        }
        Ok(any_succeeded)
    }

    /// Adds a second to each pod's account, and drops the accounts of pods that have gone.
    fn account_cpu(&mut self, now: Moment, kernel: &SimKernel) {
        let mut previous = mem::take(&mut self.cpu_accounts);
        for running in &kernel.pods {
            let mut account = previous.remove(&running.pod.uid).unwrap_or_default();
            account.add_second(running, kernel, now);
            self.cpu_accounts.insert(running.pod.uid.clone(), account);
        }
    }

    /// Best-effort pods stream files, at half the rate at which cache may be reclaimed.
    fn fill_cache(&mut self, kernel: &SimKernel) {
        if kernel.pods.iter().any(RunningPod::is_best_effort) {
            let streamed = RECLAIM_MIB_PER_SECOND * MIB / 2.0;
            self.cache = (self.cache + streamed).min(kernel.memory_headroom().max(0.0));
        } else {
            self.cache = 0.0;
            self.peak_cache = 0.0;
        }
        self.cache_is_filling = self.cache > self.peak_cache;
        self.peak_cache = self.peak_cache.max(self.cache);
    }

    /// The memory headroom that the page cache does not take up, in bytes.
    pub(crate) fn free_memory(&self, kernel: &SimKernel) -> f64 {
        kernel.memory_headroom() - self.cache
    }

    pub(crate) fn read_cache(&self, kernel: &SimKernel) -> PageCacheSample {
        PageCacheSample {
            free: Bytes::from_f64(self.free_memory(kernel)),
            best_effort: Bytes::from_f64(self.cache),
            reclaimable: true,
        }
    }

    pub(crate) fn reclaim_cache(&mut self, amount: Bytes) {
        self.cache = (self.cache - amount.as_f64()).max(0.0);
    }

    /// Reads a pod's CPU times. Its waits can be measured only with eBPF.
    pub(crate) fn read_cpu_times(&self, pod: &Pod, kernel: &SimKernel) -> Option<PodCpuTimes> {
        let account = self.cpu_accounts.get(&pod.uid)?;
        let waits = RunQueueWaits {
            total: Duration::from_secs_f64(account.waited_seconds),
            count: (WAITS_PER_SECOND * account.waited_seconds) as u64,
        };
        Some(PodCpuTimes {
            ran: Duration::from_secs_f64(account.ran_seconds),
            waited: kernel.hardware.ebpf.then_some(waits),
            ..PodCpuTimes::default()
        })
    }

    /// Replaces all bursts, and renews their lease. A pod whose resize was blocked is left out.
    pub(crate) fn set_bursts(&mut self, mut bursts: Bursts, now: Moment) -> BurstOutcome {
        let refused = mem::take(&mut self.blocked_resizes);
        Arc::make_mut(&mut bursts).retain(|pod, _| !refused.contains(pod));

        self.bursts = bursts;
        self.bursts_renewed_at = now;
        BurstOutcome {
            pods: self.bursts.len(),
            obstacle: None,
            refused,
        }
    }
}

impl CpuAccount {
    fn add_second(&mut self, running: &RunningPod, kernel: &SimKernel, now: Moment) {
        let demand = running.cpu_demand;
        let used = kernel.cpu_use_of(running);
        // Under contention an online pod waits for as long as it runs.
        let is_delayed = kernel.is_contended && !running.is_best_effort();
        let waiting = if is_delayed { demand } else { demand - used };
        self.ran_seconds += used / 1000.0;
        self.waited_seconds += waiting.max(0.0) / 1000.0;

        let threshold = STARVATION_SHARE * running.batch_requests().cpu.as_f64();
        let clearly_starves = used < 0.9 * threshold && demand > 1.1 * threshold;
        if clearly_starves {
            self.starved_seconds += 1.0;
        } else {
            self.starved_seconds = 0.0;
        }
        if used < threshold && waiting > 0.0 {
            self.last_starved_at = now;
        }
    }
}
