//! The services that run in a simulated pool: made up, or taken from a trace.

use std::{f64::consts::TAU, sync::Arc};

use plimsoll_core::{
    decide::SLOTS_PER_DAY,
    model::{Amount, BYTES_PER_GIB, Bytes, Millicores, Resources},
};
use plimsoll_offline::replay::{UsageSample, UsageTrace};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

const GIB: f64 = BYTES_PER_GIB as f64;
/// The slot of the day in which most made-up services peak.
pub(super) const PEAK_SLOT: usize = 14 * 12;
/// The most memory that a traced workload may request, so that it fits every machine.
const MAX_TRACED_MEMORY: Bytes = Bytes(48 << 30);
/// The share of its memory request that a traced workload uses. A trace of virtual machines shows
/// far less, which would flatter the amplification of memory.
const TRACED_MEMORY_SHARE: f64 = 0.6;

/// A Deployment, and the traffic that its ready pods share.
#[derive(Clone, Debug)]
pub(super) struct Service {
    pub(super) requests: Resources,
    pub(super) scaling: Scaling,
    /// The CPU that the service needs in each slot of five minutes, in millicores. It repeats.
    pub(super) demand: Arc<[f64]>,
    /// The share of its memory request that each pod uses.
    pub(super) memory_share: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Scaling {
    Fixed {
        replicas: usize,
    },
    /// A HorizontalPodAutoscaler that aims at this share of the CPU request.
    Hpa {
        min_replicas: usize,
        target: f64,
    },
}

impl Service {
    pub(super) fn demand_in(&self, slot: usize) -> f64 {
        self.demand[slot % self.demand.len()]
    }

    /// The number of pods that this demand calls for.
    pub(super) fn replicas_for(&self, demand: f64) -> usize {
        match self.scaling {
            Scaling::Fixed { replicas } => replicas,
            Scaling::Hpa {
                min_replicas,
                target,
            } => {
                let needed = demand / (target * self.requests.cpu.as_f64());
                min_replicas.max(needed.ceil() as usize)
            }
        }
    }

    /// What the service's pods request together at its peak.
    pub(super) fn peak_requests(&self) -> Resources {
        let peak = self.demand.iter().copied().fold(0.0, f64::max);
        let replicas = self.replicas_for(peak) as f64;
        Resources::from_fn(|resource| replicas * self.requests.get(resource))
    }

    /// Returns the service with the demand of one slot, all day.
    pub(super) fn held_at(&self, slot: usize) -> Self {
        Self {
            demand: [self.demand_in(slot)].into(),
            ..self.clone()
        }
    }

    /// Returns a service of two mostly idle pods that each request this much CPU.
    pub(super) fn with_large_pods(cpu: Millicores) -> Self {
        Self {
            requests: Resources {
                cpu,
                memory: Bytes::from_f64(GIB * cpu.cores()),
            },
            scaling: Scaling::Fixed { replicas: 2 },
            demand: [0.4 * cpu.as_f64()].into(),
            memory_share: 0.5,
        }
    }
}

/// Makes up services that request about `cores` together at their peak.
///
/// Half have an HPA that aims at 50 or 60% of the request. The others have a fixed number of pods,
/// which peak at 10 to 30% of theirs.
pub(super) fn made_up(seed: u64, cores: f64) -> Vec<Service> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut services: Vec<Service> = Vec::new();
    let mut requested = 0.0;

    while requested < cores {
        let millicores = *[500, 1000, 1000, 2000, 2000, 4000]
            .choose(&mut rng)
            .unwrap_or(&1000);
        let cpu = Millicores(millicores);
        let replicas = 3 * rng.random_range(1..=6_usize);

        let (scaling, peak_share) = if services.len().is_multiple_of(2) {
            let target = if rng.random() { 0.5 } else { 0.6 };
            let min_replicas = 3;
            (
                Scaling::Hpa {
                    min_replicas,
                    target,
                },
                target,
            )
        } else {
            (Scaling::Fixed { replicas }, rng.random_range(0.1..=0.3))
        };
        let peak = peak_share * cpu.as_f64() * replicas as f64;

        services.push(Service {
            requests: Resources {
                cpu,
                memory: Bytes::from_f64(GIB * cpu.cores() * rng.random_range(1.0..=2.5)),
            },
            scaling,
            demand: weekly_demand(&mut rng, peak),
            memory_share: rng.random_range(0.45..=0.65),
        });
        requested += cpu.cores() * replicas as f64;
    }
    services
}

/// A week of a daily wave with noise. Its crest is within three hours of the other services'.
fn weekly_demand(rng: &mut SmallRng, peak: f64) -> Arc<[f64]> {
    let peak_slot = PEAK_SLOT as f64 + rng.random_range(-36.0..=36.0);
    let trough = rng.random_range(0.3..=0.6);

    let mut demand = Vec::new();
    for _day in 0..7 {
        let crest = peak * rng.random_range(0.9..=1.0);
        for slot in 0..SLOTS_PER_DAY {
            let angle = TAU * (slot as f64 - peak_slot) / SLOTS_PER_DAY as f64;
            let wave = trough + (1.0 - trough) * f64::midpoint(1.0, angle.cos());
            demand.push(crest * wave * rng.random_range(0.96..=1.04));
        }
    }
    demand.into()
}

/// Makes each workload of a trace a service of `replicas` pods that all follow it. A gap counts as no
/// use.
pub(super) fn from_trace(trace: &UsageTrace, replicas: usize) -> Vec<Service> {
    let mut services = Vec::new();
    for workload in &trace.workloads {
        let timeline = &workload.timeline;
        let changes = timeline.request_changes.iter();
        let mut requests = changes
            .map(|change| change.requests)
            .fold(Resources::default(), Resources::max);
        requests.memory = requests.memory.min(MAX_TRACED_MEMORY);

        let demand_in = |step| {
            let used = timeline.at(step).and_then(UsageSample::cpu);
            used.unwrap_or_default().as_f64() * replicas as f64
        };
        services.push(Service {
            requests,
            scaling: Scaling::Fixed { replicas },
            demand: (0..trace.steps.max(1)).map(demand_in).collect(),
            memory_share: TRACED_MEMORY_SHARE,
        });
    }
    services
}
