//! Amounts of all the resources that the scheduler counts.

use std::{collections::BTreeMap, fmt};

use plimsoll_core::model::{Bytes, Millicores, Resources};

/// Amounts of the resources other than CPU, memory and pods, such as GPUs and huge pages, by name.
pub type ExtendedResources = BTreeMap<String, u64>;

/// The name of one resource in a [`ResourceList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceName<'a> {
    Cpu,
    Memory,
    Extended(&'a str),
    Pods,
}

impl<'a> ResourceName<'a> {
    /// The name as Kubernetes writes it.
    pub fn as_str(self) -> &'a str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Extended(name) => name,
            Self::Pods => "pods",
        }
    }
}

impl fmt::Display for ResourceName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// An amount of every resource: what a pod requests, or what a node offers. Arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceList {
    pub cpu: Millicores,
    pub memory: Bytes,
    /// A resource that is missing here has an amount of zero.
    pub extended: ExtendedResources,
    /// The number of pods, which is one in a pod's requests, and the pod limit on a node.
    pub pods: u64,
}

impl ResourceList {
    /// Makes a list without extended resources.
    pub fn new(cpu_and_memory: Resources, pods: u64) -> Self {
        Self {
            cpu: cpu_and_memory.cpu,
            memory: cpu_and_memory.memory,
            extended: ExtendedResources::new(),
            pods,
        }
    }

    /// Makes the requests of one pod.
    pub fn for_pod(cpu_and_memory: Resources) -> Self {
        Self::new(cpu_and_memory, 1)
    }

    #[must_use]
    pub fn with_extended(self, extended: ExtendedResources) -> Self {
        Self { extended, ..self }
    }

    pub fn cpu_and_memory(&self) -> Resources {
        Resources {
            cpu: self.cpu,
            memory: self.memory,
        }
    }

    pub fn set_cpu_and_memory(&mut self, amounts: Resources) {
        self.cpu = amounts.cpu;
        self.memory = amounts.memory;
    }

    /// The amount of one resource, in millicores, bytes or whole units.
    pub fn get(&self, resource: ResourceName) -> u64 {
        match resource {
            ResourceName::Cpu => self.cpu.0,
            ResourceName::Memory => self.memory.0,
            ResourceName::Extended(name) => self.extended.get(name).copied().unwrap_or(0),
            ResourceName::Pods => self.pods,
        }
    }

    /// The resources in the list: CPU, memory, the extended ones by name, and then pods.
    pub fn names(&self) -> impl Iterator<Item = ResourceName<'_>> {
        let extended = self
            .extended
            .keys()
            .map(|name| ResourceName::Extended(name));
        [ResourceName::Cpu, ResourceName::Memory]
            .into_iter()
            .chain(extended)
            .chain([ResourceName::Pods])
    }

    /// Adds `other` to the list `times` times.
    pub fn add_multiple(&mut self, other: &Self, times: u64) {
        self.cpu = self.cpu + Millicores(other.cpu.0.saturating_mul(times));
        self.memory = self.memory + Bytes(other.memory.0.saturating_mul(times));
        self.pods = self.pods.saturating_add(other.pods.saturating_mul(times));

        for (name, amount) in &other.extended {
            let total = self.extended.entry(name.clone()).or_default();
            *total = total.saturating_add(amount.saturating_mul(times));
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.cpu = self.cpu - other.cpu;
        self.memory = self.memory - other.memory;
        self.pods = self.pods.saturating_sub(other.pods);

        for (name, amount) in &other.extended {
            if let Some(total) = self.extended.get_mut(name) {
                *total = total.saturating_sub(*amount);
            }
        }
    }

    /// Raises each amount that is less than that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.set_cpu_and_memory(self.cpu_and_memory().max(other.cpu_and_memory()));
        self.pods = self.pods.max(other.pods);

        for (name, amount) in &other.extended {
            let own = self.extended.entry(name.clone()).or_default();
            *own = (*own).max(*amount);
        }
    }

    /// The smaller amount of each resource.
    #[must_use]
    pub fn min_by_resource(&self, other: &Self) -> Self {
        let mut extended = ExtendedResources::new();
        for (name, amount) in &self.extended {
            if let Some(other_amount) = other.extended.get(name) {
                extended.insert(name.clone(), *amount.min(other_amount));
            }
        }

        Self {
            cpu: self.cpu.min(other.cpu),
            memory: self.memory.min(other.memory),
            extended,
            pods: self.pods.min(other.pods),
        }
    }
}
