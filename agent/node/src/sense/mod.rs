//! Takes the Governor's readings of a real node.
//!
//! [`Sensor`] reads CPU runtime and memory events from the eBPF programs, and the rest from cgroup
//! files and procfs. Where eBPF cannot load, cgroup files stand in for it, with no alerts and no
//! run-queue delay. [`Tracer`] is the separate trace behind `plimsoll why`.

mod btf;
mod crosscheck;
mod host;
mod loader;
mod memory;
mod pods;
mod probes;
mod readings;
mod run_queue_delay;
mod sensor;
mod trace;
mod unsliced;
mod zones;

pub use self::{
    host::machine_profile,
    loader::trim_heap,
    pods::PodTotals,
    probes::{PerHierarchy, Probes},
    sensor::{Sensor, SensorSource},
    trace::Tracer,
    unsliced::UnslicedThreads,
    zones::numa_nodes,
};
