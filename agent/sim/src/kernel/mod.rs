//! The simulated node's kernel: what the pods really use, and the cgroup settings that limit them.
//!
//! This file has the CPU, `memory` has the memory, and `readings` what the agent can read of both.

mod memory;
mod readings;
mod running_pod;

use plimsoll_common::{Band, BandDetector, Crossing, RuntimeSample};
use plimsoll_core::{
    decide::ReclaimStalls,
    model::{Amount, CpuBandwidth, Millicores, Moment, PodUid, Resource},
};

pub(crate) use self::running_pod::{CpuSpike, LimitCut, PodTotals, RunningPod};
use crate::{hardware::Hardware, timeline::START};

/// The true state of the simulated node.
pub(crate) struct SimKernel {
    pub hardware: Hardware,
    /// The pods, in the order of their arrival. Call [`Self::update_totals`] after any change.
    pub pods: Vec<RunningPod>,
    pub totals: PodTotals,
    /// The CPU quota of the best-effort root cgroup.
    pub quota: Option<Millicores>,
    /// The best-effort root cgroup is in the idle class.
    pub idle: bool,
    /// Best-effort work makes online pods wait for a CPU.
    pub is_contended: bool,
    /// The agent is woken when the online pods' CPU use leaves this band.
    pub wake_up_band: Band,
    /// A crossing of the band that the agent has not yet read.
    pub cpu_band_crossing: Option<Crossing>,
    /// The code by which the eBPF programs detect a crossing.
    band_detector: BandDetector,
    now: Moment,
    cpu_time: CpuCounters,
    reclaim_stalls: ReclaimStalls,
}

/// The CPU time that has been used as of the last tick, in nanoseconds.
#[derive(Default)]
struct CpuCounters {
    online: f64,
    best_effort: f64,
    whole_node: f64,
}

impl SimKernel {
    pub(crate) fn new(hardware: Hardware) -> Self {
        Self {
            hardware,
            pods: Vec::new(),
            totals: PodTotals::default(),
            quota: None,
            idle: false,
            is_contended: false,
            wake_up_band: Band::default(),
            cpu_band_crossing: None,
            band_detector: BandDetector::default(),
            now: START,
            cpu_time: CpuCounters::default(),
            reclaim_stalls: ReclaimStalls::default(),
        }
    }

    pub(crate) fn pod_mut(&mut self, uid: &PodUid) -> Option<&mut RunningPod> {
        self.pods.iter_mut().find(|running| running.pod.uid == *uid)
    }

    pub(crate) fn update_totals(&mut self) {
        let mut totals = PodTotals::default();
        for running in &self.pods {
            totals.add(running, self.now);
        }
        totals.online_cpu = totals.online_cpu.min(self.cpu_for_pods());
        self.totals = totals;
    }

    /// The CPU that the system's daemons use, which is half of their reservation.
    pub(crate) fn system_cpu(&self) -> f64 {
        self.hardware.reserved_cpu / 2.0
    }

    fn cpu_for_pods(&self) -> f64 {
        self.hardware.capacity(Resource::Cpu) - self.system_cpu()
    }

    /// The CPU that best-effort pods get: what the others leave, up to the quota.
    pub(crate) fn best_effort_cpu(&self) -> f64 {
        let free = self.cpu_for_pods() - self.totals.online_cpu;
        let quota = self.quota.map_or(free, Amount::as_f64);
        self.totals.best_effort_demand.min(free).min(quota)
    }

    /// The CPU that one pod gets. Best-effort pods share theirs in proportion to their demand.
    pub(crate) fn cpu_use_of(&self, running: &RunningPod) -> f64 {
        if !running.is_best_effort() {
            return running.cpu_demand;
        }
        let satisfied_share = self.best_effort_cpu() / self.totals.best_effort_demand.max(1.0);
        running.cpu_demand * satisfied_share
    }

    /// Whether the best-effort root cgroup has a quota or the idle class.
    pub(crate) fn is_throttling(&self) -> bool {
        self.quota.is_some() || self.idle
    }

    pub(crate) fn clear_throttling(&mut self) {
        self.quota = None;
        self.idle = false;
    }

    pub(crate) fn set_quota(&mut self, quota: Option<CpuBandwidth>) {
        // A write refills the bucket, in the middle of a period on average.
        if let Some(CpuBandwidth { limit, period }) = quota {
            let free = self.cpu_for_pods() - self.totals.online_cpu;
            let unmet_demand = self.totals.best_effort_demand.min(free) - self.best_effort_cpu();

            // Microseconds times millicores give nanoseconds of CPU time.
            let half_period_micros = period.as_micros() as f64 / 2.0;
            self.cpu_time.best_effort += half_period_micros * limit.as_f64().min(unmet_demand);
        }
        self.quota = quota.map(|quota| quota.limit);
    }

    /// Runs to the `deadline`, or until a crossing wakes the agent. Returns the time reached.
    pub(crate) fn run_until(&mut self, deadline: Moment) -> Moment {
        let start = self.now;
        let tick_ns = self.hardware.tick.as_nanos() as u64;
        let online_cpu = self.totals.online_cpu;
        let best_effort_cpu = self.best_effort_cpu();
        let node_cpu = online_cpu + best_effort_cpu + self.system_cpu();

        // Single ticks need to be simulated only while one of them may find a crossing.
        let may_cross = self.is_outside_band();
        while self.now < deadline && self.cpu_band_crossing.is_none() {
            let previous_tick_ns = self.now.as_nanos() / tick_ns * tick_ns;
            self.now = if may_cross {
                deadline.min(Moment::from_nanos(previous_tick_ns + tick_ns))
            } else {
                deadline
            };
            let latest_tick_ns = self.now.as_nanos() / tick_ns * tick_ns;

            let elapsed_micros = (latest_tick_ns - previous_tick_ns) as f64 / 1000.0;
            self.cpu_time.online += elapsed_micros * online_cpu;
            self.cpu_time.best_effort += elapsed_micros * best_effort_cpu;
            self.cpu_time.whole_node += elapsed_micros * node_cpu;

            let sample = RuntimeSample {
                at_ns: latest_tick_ns,
                runtime_ns: self.cpu_time.online as u64,
            };
            self.cpu_band_crossing = self.band_detector.observe(&self.wake_up_band, sample);
        }

        if self.totals.memory_is_growing() {
            self.grow_memory(self.now.since(start));
        }
        self.now
    }

    fn is_outside_band(&self) -> bool {
        let band = self.wake_up_band;
        let inside = band.low_millicores as f64..=band.high_millicores as f64;
        band != Band::default() && !inside.contains(&self.totals.online_cpu)
    }
}
