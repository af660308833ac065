//! The machine, and how its kubelet is set up.

use std::time::Duration;

use super::timeline::Timeline;
use plimsoll_core::{
    decide::MachineProfile,
    model::{NodeSize, Resource, Resources},
};

pub(crate) const MIB: f64 = (1 << 20) as f64;
const GIB: f64 = 1024.0 * MIB;

/// In millicores and bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    pub cpus: u32,
    pub tick: Duration,
    pub numa_nodes: u32,
    pub memory: f64,
    pub huge_pages: f64,
    pub swap: f64,
    pub reserved_cpu: f64,
    pub reserved_memory: f64,
    pub eviction_threshold: f64,
    pub enforces_allocatable: bool,
    pub exclusive_cores: bool,
    pub throttles_in_kernel: bool,
    pub ebpf: bool,
}

impl Hardware {
    pub(crate) fn pick(dice: &mut Timeline) -> Self {
        let cpus = dice.one_of([2, 4, 8, 16, 32, 64, 96, 128, 256]);
        let memory = f64::from(cpus) * dice.one_of([2.0, 4.0, 8.0, 16.0]) * GIB;
        let whole_mib = |bytes: f64| (bytes / MIB).floor() * MIB;
        Self {
            cpus,
            tick: Duration::from_secs(1) / dice.one_of([100, 250, 300, 1000]),
            numa_nodes: dice.one_of([1, 1, 2, 2, 4, 8]).min(cpus),
            memory,
            huge_pages: whole_mib(memory * dice.one_of([0.0, 0.0, 0.1, 0.5])),
            swap: memory * dice.one_of([0.0, 0.0, 0.0, 0.25]),
            reserved_cpu: f64::from(cpus) * dice.one_of([0.0, 20.0, 100.0]),
            reserved_memory: whole_mib(memory * dice.one_of([0.0, 0.02, 0.15])),
            eviction_threshold: whole_mib(dice.one_of([100.0 * MIB, 100.0 * MIB, 0.05 * memory])),
            enforces_allocatable: dice.chance(0.85),
            exclusive_cores: dice.chance(0.3),
            throttles_in_kernel: dice.chance(0.7),
            ebpf: dice.chance(0.85),
        }
    }

    pub(crate) fn cpu(&self) -> f64 {
        1000.0 * f64::from(self.cpus)
    }

    pub(crate) fn allocatable(&self, each: Resource) -> f64 {
        match each {
            Resource::Cpu => self.cpu() - self.reserved_cpu,
            Resource::Memory => {
                self.memory - self.huge_pages - self.reserved_memory - self.eviction_threshold
            }
        }
    }

    /// As kubelet reports it.
    pub(crate) fn size(&self) -> NodeSize {
        let capacity = |each| {
            if each == Resource::Cpu {
                self.cpu()
            } else {
                self.memory
            }
        };
        NodeSize {
            capacity: Resources::from_fn(capacity),
            allocatable: Resources::from_fn(|each| self.allocatable(each)),
        }
    }

    /// The limit of the kubepods cgroup, which kubelet does not lower for huge pages.
    pub(crate) fn pods_limit(&self) -> f64 {
        self.memory
            - if self.enforces_allocatable {
                self.reserved_memory
            } else {
                0.0
            }
    }

    pub(crate) fn machine(&self) -> MachineProfile {
        let Self {
            cpus,
            tick,
            throttles_in_kernel,
            ..
        } = *self;
        MachineProfile {
            cpus: Some(cpus),
            tick,
            throttles_in_kernel,
            idles_root: true,
        }
    }
}
