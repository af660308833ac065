//! The simulated machine, and how its kubelet is configured.

use std::time::Duration;

use plimsoll_core::{
    decide::MachineProfile,
    model::{BYTES_PER_MIB, NodeSize, Resource, Resources},
};

use crate::timeline::Timeline;

pub(crate) const MIB: f64 = BYTES_PER_MIB as f64;
pub(crate) const GIB: f64 = 1024.0 * MIB;

/// A machine and its kubelet's settings. Amounts are in millicores and bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    pub cpus: u32,
    /// The interval of the kernel's scheduler tick.
    pub tick: Duration,
    pub numa_nodes: u32,
    pub memory: f64,
    pub huge_pages: f64,
    pub swap: f64,
    pub reserved_cpu: f64,
    pub reserved_memory: f64,
    /// Kubelet's hard eviction threshold for available memory.
    pub eviction_threshold: f64,
    /// Kubelet limits the kubepods cgroup to the allocatable.
    pub enforces_allocatable: bool,
    /// Kubelet runs the static CPU manager.
    pub exclusive_cores: bool,
    /// A quota stops a task even in kernel mode, as it does before Linux 6.18.
    pub throttles_in_kernel: bool,
    /// The agent's eBPF programs can be loaded.
    pub ebpf: bool,
}

impl Hardware {
    pub(crate) fn random(time: &mut Timeline) -> Self {
        let cpus = time.one_of([2, 4, 8, 16, 32, 64, 96, 128, 256]);
        let gib_per_cpu = time.one_of([2.0, 4.0, 8.0, 16.0]);
        let memory = f64::from(cpus) * gib_per_cpu * GIB;
        let ticks_per_second = time.one_of([100, 250, 300, 1000]);

        Self {
            cpus,
            tick: Duration::from_secs(1) / ticks_per_second,
            numa_nodes: time.one_of([1, 1, 2, 2, 4, 8]).min(cpus),
            memory,
            huge_pages: floor_to_mib(memory * time.one_of([0.0, 0.0, 0.1, 0.5])),
            swap: memory * time.one_of([0.0, 0.0, 0.0, 0.25]),
            reserved_cpu: random_cpu_reservation(cpus, time),
            reserved_memory: floor_to_mib(memory * time.one_of([0.0, 0.02, 0.15])),
            eviction_threshold: floor_to_mib(time.one_of([
                100.0 * MIB,
                100.0 * MIB,
                0.05 * memory,
            ])),
            enforces_allocatable: time.chance(0.85),
            exclusive_cores: time.chance(0.3),
            throttles_in_kernel: time.chance(0.7),
            ebpf: time.chance(0.85),
        }
    }

    pub(crate) fn capacity(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => 1000.0 * f64::from(self.cpus),
            Resource::Memory => self.memory,
        }
    }

    /// The real allocatable, before any amplification.
    pub(crate) fn allocatable(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.capacity(Resource::Cpu) - self.reserved_cpu,
            Resource::Memory => {
                self.memory - self.huge_pages - self.reserved_memory - self.eviction_threshold
            }
        }
    }

    /// The node's size as kubelet reports it.
    pub(crate) fn size(&self) -> NodeSize {
        NodeSize {
            capacity: Resources::from_fn(|resource| self.capacity(resource)),
            allocatable: Resources::from_fn(|resource| self.allocatable(resource)),
        }
    }

    /// The memory limit of the kubepods cgroup, which kubelet does not lower for huge pages.
    pub(crate) fn kubepods_memory_limit(&self) -> f64 {
        if self.enforces_allocatable {
            self.memory - self.reserved_memory
        } else {
            self.memory
        }
    }

    /// What the agent learns of the machine when it opens the cgroups.
    pub(crate) fn profile(&self) -> MachineProfile {
        MachineProfile {
            cpus: Some(self.cpus),
            kernel_tick: self.tick,
            throttles_in_kernel: self.throttles_in_kernel,
            ..MachineProfile::default()
        }
    }
}

/// Draws the millicores that kubelet reserves for the system.
pub(crate) fn random_cpu_reservation(cpus: u32, time: &mut Timeline) -> f64 {
    let millicores_per_cpu = time.one_of([0.0, 20.0, 100.0]);
    f64::from(cpus) * millicores_per_cpu
}

fn floor_to_mib(bytes: f64) -> f64 {
    (bytes / MIB).floor() * MIB
}
