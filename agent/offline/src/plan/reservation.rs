//! What each provider's kubelet keeps back from pods.

use serde::Serialize;

use plimsoll_core::model::{Bytes, Millicores};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Kubelet's own limit.
pub const DEFAULT_MAX_PODS: u64 = 110;

/// Where each tier ends, and its rate in hundredths of a percent.
type Tiers = [(u64, u64)];

const AKS_CPU: &Tiers = &[(1000, 600), (2000, 400), (4000, 200), (u64::MAX, 100)];
const GKE_CPU: &Tiers = &[(1000, 600), (2000, 100), (4000, 50), (u64::MAX, 25)];
const AKS_MEMORY: &Tiers = &[
    (4096, 2500),
    (8192, 2000),
    (16_384, 1000),
    (131_072, 600),
    (u64::MAX, 200),
];
/// GKE documents edges in GiB, but its nodes show these.
const GKE_MEMORY: &Tiers = &[
    (4000, 2500),
    (8000, 2000),
    (16_000, 1000),
    (128_000, 600),
    (u64::MAX, 200),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// AKS before 1.29
    AksLegacy,
    /// A Windows node of AKS before 1.29
    AksLegacyWindows,
    /// AKS from 1.29; depends on the pod limit
    #[value(name = "aks-1.29")]
    Aks129,
    /// GKE, in a pool created up to 1.36
    Gke,
    /// EKS; depends on the pod limit
    Eks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Machine {
    pub cpu: Millicores,
    /// As sold. Reservations are computed on this.
    pub nominal_memory: Bytes,
    /// As kubelet reports it.
    pub capacity_memory: Option<Bytes>,
    pub max_pods: Option<u64>,
    pub disk: Option<Bytes>,
    pub is_arm: bool,
}

/// Where one resource's capacity goes, in millicores or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Split {
    pub capacity: u64,
    pub kube_reserved: u64,
    pub system_reserved: u64,
    pub eviction_threshold: u64,
    pub allocatable: u64,
}

impl Split {
    pub fn new(
        capacity: u64,
        [kube_reserved, system_reserved, eviction_threshold]: [u64; 3],
    ) -> Self {
        let allocatable = [kube_reserved, system_reserved, eviction_threshold]
            .into_iter()
            .fold(capacity, u64::saturating_sub);
        Self {
            capacity,
            kube_reserved,
            system_reserved,
            eviction_threshold,
            allocatable,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Breakdown {
    pub cpu: Split,
    pub memory: Split,
    pub ephemeral_storage: Option<Split>,
    pub pods: u64,
}

impl Profile {
    pub fn breakdown(self, machine: &Machine) -> Breakdown {
        let (nominal, pods) = (
            machine.nominal_memory.0 / MIB,
            machine.max_pods.unwrap_or(DEFAULT_MAX_PODS),
        );
        let for_pods = |each: u64, base| pods.saturating_mul(each).saturating_add(base);
        let (cpu, memory_mib) = match self {
            Self::AksLegacy => (AKS_CPU, [tiered(nominal, AKS_MEMORY), 0, 750]),
            Self::AksLegacyWindows => (AKS_CPU, [tiered(nominal, AKS_MEMORY), 2048, 0]),
            Self::Aks129 => (AKS_CPU, [for_pods(20, 50).min(nominal / 4), 0, 100]),
            Self::Gke if nominal < 1024 => (GKE_CPU, [255, 0, 100]),
            Self::Gke => (GKE_CPU, [tiered(nominal, GKE_MEMORY), 0, 100]),
            Self::Eks => (GKE_CPU, [for_pods(11, 255), 0, 100]),
        };
        let capacity = machine
            .capacity_memory
            .unwrap_or_else(|| estimated_capacity(machine));
        Breakdown {
            cpu: Split::new(machine.cpu.0, [tiered(machine.cpu.0, cpu), 0, 0]),
            memory: Split::new(capacity.0, memory_mib.map(|mib| mib.saturating_mul(MIB))),
            ephemeral_storage: machine.disk.map(|disk| self.storage(disk.0)),
            pods,
        }
    }

    fn storage(self, disk: u64) -> Split {
        // Kubelet holds its 10% as a 32-bit float.
        let threshold = (disk as f64 * f64::from(0.1_f32)) as u64;
        Split::new(
            disk,
            match self {
                Self::AksLegacy | Self::Aks129 => [0, 0, threshold],
                Self::AksLegacyWindows => [0, 0, 0],
                Self::Gke => [
                    (disk / 2)
                        .min(6 * GIB + tiered(disk, &[(u64::MAX, 3500)]))
                        .min(100 * GIB),
                    0,
                    threshold,
                ],
                Self::Eks => [GIB, 0, threshold],
            },
        )
    }
}

/// Karpenter's guess at what the hypervisor and the kernel leave.
fn estimated_capacity(machine: &Machine) -> Bytes {
    let mib = (machine.nominal_memory.0 / MIB).saturating_sub(if machine.is_arm { 64 } else { 0 });
    Bytes((mib - (mib * 75).div_ceil(1000)) * MIB)
}

/// Rounded down.
fn tiered(amount: u64, tiers: &Tiers) -> u64 {
    let starts = [0].into_iter().chain(tiers.iter().map(|tier| tier.0));
    let parts = tiers.iter().zip(starts).map(|(&(end, rate), start)| {
        u128::from(amount.min(end).saturating_sub(start)) * u128::from(rate)
    });
    (parts.sum::<u128>() / 10_000) as u64
}
