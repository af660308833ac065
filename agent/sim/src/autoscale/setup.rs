//! The description of one simulated pool: its services, its machines, its autoscaler and its policy.

use std::{fmt, time::Duration};

use plimsoll_core::model::{Amount, Autoscaler, Bytes, Millicores, NodeSize, Resources, Survive};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::SliceRandom};

use super::{
    remedy::Remedy,
    scenario::Scenario,
    services::{self, PEAK_SLOT, Scaling, Service},
};
use crate::autoscalers::{
    AutoscalerModel, ClusterAutoscaler, ClusterAutoscalerSettings, Karpenter, KarpenterSettings,
    MachineType, Zone,
};

/// What the DaemonSets request on each node.
pub(super) const DAEMON_SET_REQUESTS: Resources = Resources {
    cpu: Millicores(400),
    memory: Bytes(1 << 30),
};
/// The threshold that `plimsoll doctor` asks for. The runs without Plimsoll have it too.
const ADVISED_UTILIZATION_THRESHOLD: f64 = 0.85;
/// The pool may grow to this many times the cores that its pods request at their peak.
const LIMIT_FACTOR: f64 = 5.0;

/// A series of machines that have the same memory for each core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Family {
    pub(super) gib_per_core: u64,
    price_per_core: f64,
}

impl Family {
    /// The shapes and the on-demand prices of AWS's c6i, m6i and r6i.
    pub(super) const ALL: [Self; 3] = [
        Self::new(2, 0.0425),
        Self::new(4, 0.048),
        Self::new(8, 0.063),
    ];

    const fn new(gib_per_core: u64, price_per_core: f64) -> Self {
        Self {
            gib_per_core,
            price_per_core,
        }
    }

    fn machine(self, cores: u64) -> MachineType {
        let capacity = Resources {
            cpu: Millicores(1000 * cores),
            memory: Bytes((cores * self.gib_per_core) << 30),
        };
        let allocatable = Resources {
            cpu: capacity.cpu - Millicores(150),
            memory: capacity.memory.scale(0.9),
        };
        MachineType {
            real: NodeSize {
                capacity,
                allocatable,
            },
            max_pods: 234,
            price: self.price_per_core * cores as f64,
        }
    }
}

/// The fields of the `OvercommitPolicy` that differ between pools.
#[derive(Clone, Copy, Debug)]
pub(super) struct PolicyChoice {
    pub(super) max_cpu_ratio: f64,
    pub(super) cpu_target_percent: u8,
    pub(super) max_memory_ratio: f64,
    pub(super) survive: Survive,
}

impl PolicyChoice {
    /// The policy in `deploy/examples/overcommit.yaml`.
    pub(super) const EXAMPLE: Self = Self {
        max_cpu_ratio: 2.0,
        cpu_target_percent: 70,
        max_memory_ratio: 1.25,
        survive: Survive::Auto,
    };
}

/// One pool, and what happens to it.
#[derive(Clone)]
pub(super) struct Setup {
    pub(super) seed: u64,
    pub(super) autoscaler: Autoscaler,
    pub(super) scenario: Scenario,
    pub(super) duration: Duration,
    /// The costs and the overload are counted from this time on.
    pub(super) measured_from: Duration,
    pub(super) services: Vec<Service>,
    pub(super) is_from_trace: bool,
    pub(super) zones: u8,
    /// The families that Karpenter may use. Cluster Autoscaler uses the first.
    pub(super) families: Vec<Family>,
    /// The cores of the largest machine. Karpenter may also use machines of half and a quarter that.
    pub(super) cores: u64,
    /// `None` runs the pool without Plimsoll.
    pub(super) policy: Option<PolicyChoice>,
    pub(super) undone: Option<Remedy>,
}

impl Setup {
    /// Picks a small pool. The scenarios take turns, and so do the autoscalers where both apply.
    /// With `traced` services, every third round of scenarios draws its pool from those.
    pub(super) fn from_seed(seed: u64, traced: Option<&[Service]>) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let scenario_count = Scenario::ALL.len() as u64;
        let scenario = Scenario::ALL[(seed % scenario_count) as usize];
        let round = seed / scenario_count;

        let autoscaler =
            if scenario.needs_karpenter() || (seed % scenario_count + round).is_multiple_of(2) {
                Autoscaler::Karpenter
            } else {
                Autoscaler::ClusterAutoscaler
            };
        let has_zones = scenario == Scenario::ZoneLoss || rng.random();
        let cores_requested = rng.random_range(400.0..=600.0);

        let traced = traced.filter(|_| round % 3 == 2);
        let mut services = match traced {
            Some(traced) => draw_services(traced, cores_requested, &mut rng),
            None => services::made_up(seed, cores_requested),
        };
        if autoscaler == Autoscaler::Karpenter && rng.random_bool(0.25) {
            services.push(Service::with_large_pods(Millicores(8000)));
        }
        // Services with an HPA are all about as hot, so only the reserve holds their pool's ratio down.
        if scenario == Scenario::ZoneLoss && traced.is_none() && rng.random() {
            services = services::made_up(seed, 2.0 * cores_requested);
            services.retain(|service| matches!(service.scaling, Scaling::Hpa { .. }));
        }
        if scenario == Scenario::SteadyDemand {
            services = services
                .iter()
                .map(|service| service.held_at(PEAK_SLOT))
                .collect();
        }

        let keeps_reserve = scenario == Scenario::ZoneLoss || rng.random();
        Self {
            seed,
            autoscaler,
            scenario,
            duration: scenario.duration(),
            measured_from: Duration::from_hours(26),
            services,
            is_from_trace: traced.is_some(),
            zones: if has_zones { 3 } else { 1 },
            families: Family::ALL[1..].to_vec(),
            cores: 32,
            policy: Some(PolicyChoice {
                max_cpu_ratio: if rng.random() { 2.0 } else { 3.0 },
                survive: if keeps_reserve {
                    Survive::Auto
                } else {
                    Survive::None
                },
                cpu_target_percent: if rng.random() { 70 } else { 80 },
                ..PolicyChoice::EXAMPLE
            }),
            undone: None,
        }
    }

    /// Returns the same pool and the same events, without Plimsoll.
    pub(super) fn without_plimsoll(&self) -> Self {
        Self {
            policy: None,
            ..self.clone()
        }
    }

    pub(super) fn zones(&self) -> Vec<Zone> {
        (0..self.zones).map(Zone).collect()
    }

    /// The longest that a machine takes from its order to being Ready. The least is a third of it.
    pub(super) fn max_boot_time(&self) -> Duration {
        match self.autoscaler {
            Autoscaler::Karpenter => Duration::from_secs(90),
            Autoscaler::ClusterAutoscaler => Duration::from_secs(240),
        }
    }

    pub(super) fn largest_machine(&self) -> MachineType {
        self.families[0].machine(self.cores)
    }

    pub(super) fn model(&self) -> AutoscalerModel {
        let requests: Resources = self.services.iter().map(Service::peak_requests).sum();
        let cpu_limit = requests.cpu.scale(LIMIT_FACTOR);

        match self.autoscaler {
            Autoscaler::Karpenter => {
                let sizes = [self.cores / 4, self.cores / 2, self.cores];
                let machines = |family: &Family| sizes.map(|cores| family.machine(cores));
                AutoscalerModel::Karpenter(Karpenter::new(KarpenterSettings {
                    machine_types: self.families.iter().flat_map(machines).collect(),
                    cpu_limit,
                    consolidate_after: Duration::from_mins(5),
                }))
            }
            Autoscaler::ClusterAutoscaler => {
                let mut settings =
                    ClusterAutoscalerSettings::new(self.largest_machine(), self.zones());
                settings.cpu_limit = cpu_limit;
                if self.undone != Some(Remedy::UtilizationThreshold) {
                    settings.utilization_threshold = ADVISED_UTILIZATION_THRESHOLD;
                }
                AutoscalerModel::ClusterAutoscaler(ClusterAutoscaler::new(settings, self.seed))
            }
        }
    }
}

/// Draws services of a trace that fit a small pool's machines, until they request `cores`.
fn draw_services(traced: &[Service], cores: f64, rng: &mut SmallRng) -> Vec<Service> {
    let mut shuffled = traced.to_vec();
    shuffled.retain(|service| service.requests.cpu <= Millicores(8000));
    shuffled.shuffle(rng);

    let mut requested = 0.0;
    let take_while_short = shuffled.into_iter().take_while(|service| {
        let is_short = requested < cores;
        requested += service.peak_requests().cpu.cores();
        is_short
    });
    take_while_short.collect()
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = if self.is_from_trace {
            "traced"
        } else {
            "made-up"
        };
        write!(
            f,
            "{:?} under {}, {} {origin} services, {} zones",
            self.scenario,
            self.autoscaler,
            self.services.len(),
            self.zones
        )?;
        match self.policy {
            Some(policy) => write!(f, ", {policy:?}"),
            None => Ok(()),
        }
    }
}
