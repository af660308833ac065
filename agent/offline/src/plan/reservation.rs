//! What each cloud provider's kubelet reserves on a machine, and so what it leaves allocatable.

use serde::Serialize;

use plimsoll_core::model::{BYTES_PER_GIB, BYTES_PER_MIB, Bytes, Millicores};

/// Kubelet's default pod limit.
pub const DEFAULT_MAX_PODS: u64 = 110;

/// A bracket of a reservation that works like income tax: each rate applies only to the part of
/// the amount that lies between the previous tier's end and its own.
struct Tier {
    end: u64,
    /// The reserved share, in hundredths of a percent.
    basis_points: u64,
}

const fn tier(end: u64, basis_points: u64) -> Tier {
    Tier { end, basis_points }
}

const AKS_CPU_MILLICORES: [Tier; 4] = [
    tier(1000, 600),
    tier(2000, 400),
    tier(4000, 200),
    tier(u64::MAX, 100),
];
const GKE_CPU_MILLICORES: [Tier; 4] = [
    tier(1000, 600),
    tier(2000, 100),
    tier(4000, 50),
    tier(u64::MAX, 25),
];
const AKS_MEMORY_MIB: [Tier; 5] = [
    tier(4096, 2500),
    tier(8192, 2000),
    tier(16_384, 1000),
    tier(131_072, 600),
    tier(u64::MAX, 200),
];
/// GKE documents its tiers in GiB, but its nodes show that they end at these round numbers.
const GKE_MEMORY_MIB: [Tier; 5] = [
    tier(4000, 2500),
    tier(8000, 2000),
    tier(16_000, 1000),
    tier(128_000, 600),
    tier(u64::MAX, 200),
];
const GKE_DISK_BYTES: [Tier; 1] = [tier(u64::MAX, 3500)];

/// A provider's formulas for what kubelet reserves. The variants' comments are command-line help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReservationProfile {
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

/// The properties of a machine on which its reservations depend.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MachineSpec {
    pub cpu: Millicores,
    /// The memory size as it is sold. Reservations are computed from this.
    pub nominal_memory: Bytes,
    /// The memory capacity that kubelet reports. Without it, the capacity is estimated.
    pub capacity_memory: Option<Bytes>,
    pub max_pods: Option<u64>,
    pub disk: Option<Bytes>,
    pub is_arm: bool,
}

/// Where all of a machine's capacity goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllocatableBreakdown {
    pub cpu: ResourceBreakdown,
    pub memory: ResourceBreakdown,
    pub ephemeral_storage: Option<ResourceBreakdown>,
    pub pods: u64,
}

/// Where the capacity of one resource goes, in millicores or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceBreakdown {
    pub capacity: u64,
    pub kube_reserved: u64,
    pub system_reserved: u64,
    pub eviction_threshold: u64,
    pub allocatable: u64,
}

/// The three parts of one resource that kubelet keeps from pods, in millicores or bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Reserved {
    pub kube: u64,
    pub system: u64,
    pub eviction_threshold: u64,
}

impl Reserved {
    pub(super) fn taken_from(self, capacity: u64) -> ResourceBreakdown {
        let allocatable = capacity
            .saturating_sub(self.kube)
            .saturating_sub(self.system)
            .saturating_sub(self.eviction_threshold);

        ResourceBreakdown {
            capacity,
            kube_reserved: self.kube,
            system_reserved: self.system,
            eviction_threshold: self.eviction_threshold,
            allocatable,
        }
    }
}

impl ReservationProfile {
    pub fn breakdown(self, machine: &MachineSpec) -> AllocatableBreakdown {
        let max_pods = machine.max_pods.unwrap_or(DEFAULT_MAX_PODS);
        let memory_capacity = machine
            .capacity_memory
            .unwrap_or_else(|| estimate_memory_capacity(machine));

        let reserved_cpu = self.reserved_cpu(machine.cpu);
        let reserved_memory = self.reserved_memory(machine.nominal_memory, max_pods);
        AllocatableBreakdown {
            cpu: reserved_cpu.taken_from(machine.cpu.0),
            memory: reserved_memory.taken_from(memory_capacity.0),
            ephemeral_storage: machine
                .disk
                .map(|disk| self.reserved_disk(disk).taken_from(disk.0)),
            pods: max_pods,
        }
    }

    fn reserved_cpu(self, cpu: Millicores) -> Reserved {
        let tiers = match self {
            Self::AksLegacy | Self::AksLegacyWindows | Self::Aks129 => &AKS_CPU_MILLICORES,
            Self::Gke | Self::Eks => &GKE_CPU_MILLICORES,
        };
        Reserved {
            kube: apply_tiers(tiers, cpu.0),
            ..Reserved::default()
        }
    }

    fn reserved_memory(self, nominal_memory: Bytes, max_pods: u64) -> Reserved {
        let nominal_mib = nominal_memory.0 / BYTES_PER_MIB;
        let kube_mib = match self {
            Self::AksLegacy | Self::AksLegacyWindows => apply_tiers(&AKS_MEMORY_MIB, nominal_mib),
            Self::Aks129 => max_pods
                .saturating_mul(20)
                .saturating_add(50)
                .min(nominal_mib / 4),
            Self::Gke if nominal_mib < 1024 => 255,
            Self::Gke => apply_tiers(&GKE_MEMORY_MIB, nominal_mib),
            Self::Eks => max_pods.saturating_mul(11).saturating_add(255),
        };
        let system_mib = if self == Self::AksLegacyWindows {
            2048
        } else {
            0
        };
        let eviction_threshold_mib = match self {
            Self::AksLegacy => 750,
            Self::AksLegacyWindows => 0,
            Self::Aks129 | Self::Gke | Self::Eks => 100,
        };

        Reserved {
            kube: kube_mib.saturating_mul(BYTES_PER_MIB),
            system: system_mib * BYTES_PER_MIB,
            eviction_threshold: eviction_threshold_mib * BYTES_PER_MIB,
        }
    }

    fn reserved_disk(self, disk: Bytes) -> Reserved {
        let Bytes(disk) = disk;
        let kube = match self {
            Self::AksLegacyWindows => return Reserved::default(),
            Self::AksLegacy | Self::Aks129 => 0,
            Self::Gke => {
                let boot_disk = gke_boot_disk(disk);
                let by_size = 6 * BYTES_PER_GIB + apply_tiers(&GKE_DISK_BYTES, boot_disk);
                by_size.min(boot_disk / 2).min(100 * BYTES_PER_GIB)
            }
            Self::Eks => BYTES_PER_GIB,
        };

        // Kubelet holds its threshold of 10% as a 32-bit float, which shows in the last bytes.
        let eviction_threshold = (disk as f64 * f64::from(0.1_f32)) as u64;
        Reserved {
            kube,
            system: 0,
            eviction_threshold,
        }
    }
}

/// Estimates the size as sold of the boot disk that has this capacity, since GKE reserves by that.
///
/// The node's image takes 4.1 GiB for its other partitions, and the file system 1.7% of the rest.
fn gke_boot_disk(capacity: u64) -> u64 {
    let gib = capacity as f64 / BYTES_PER_GIB as f64 / 0.983 + 4.1;
    (gib.round() as u64).saturating_mul(BYTES_PER_GIB)
}

/// Karpenter's estimate of the memory that the hypervisor and the kernel leave: 7.5% less than the
/// nominal size, after 64 MiB less on ARM.
fn estimate_memory_capacity(machine: &MachineSpec) -> Bytes {
    let mut mib = machine.nominal_memory.0 / BYTES_PER_MIB;
    if machine.is_arm {
        mib = mib.saturating_sub(64);
    }

    let overhead_mib = (mib * 75).div_ceil(1000);
    Bytes((mib - overhead_mib) * BYTES_PER_MIB)
}

/// Computes the reserved part of `amount`, rounded down.
fn apply_tiers(tiers: &[Tier], amount: u64) -> u64 {
    let mut tier_start = 0;
    let mut total = 0_u128;
    for tier in tiers {
        let amount_in_tier = amount.min(tier.end).saturating_sub(tier_start);
        total += u128::from(amount_in_tier) * u128::from(tier.basis_points);
        tier_start = tier.end;
    }
    (total / 10_000) as u64
}
