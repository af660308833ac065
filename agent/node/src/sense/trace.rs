//! The eBPF trace behind `plimsoll why`, which measures what one pod's tasks wait for when they are
//! runnable. Its hooks on every wake-up and switch are costly, so they are attached only while a
//! [`Tracer`] lives.

use std::time::Duration;

use anyhow::{Context, Result};
use aya::{Ebpf, include_bytes_aligned, maps::HashMap};
use plimsoll_common::{CgroupId, KubepodsIds, TraceConfig, WaitCause};

use super::{
    btf, host,
    loader::{self, Attachment, KernelBtf, Plain},
};

const OBJECT: &[u8] = include_bytes_aligned!("../../ebpf/trace.bpf.o");

/// The programs that end a wait are attached before those that begin one.
const ATTACHMENTS: [Attachment; 4] = [
    Attachment::new("plimsoll_switch", "sched_switch"),
    Attachment::new("plimsoll_moved", "sched_migrate_task"),
    Attachment::new("plimsoll_wakeup", "sched_wakeup"),
    Attachment::new("plimsoll_forked", "sched_wakeup_new"),
];

/// A running trace of one pod.
pub struct Tracer {
    object: Ebpf,
}

impl Tracer {
    /// Starts to trace the pod with the CPU cgroup `pod`, in the tree with these top cgroups.
    pub fn start(cpu_roots: KubepodsIds, pod: CgroupId) -> Result<Self> {
        KernelBtf::with(|kernel| {
            let config = kernel.program_config(cpu_roots, KubepodsIds::default())?;
            let offsets = kernel.look_up(btf::trace_offsets)?;
            let trace_config = Plain(TraceConfig { pod, offsets });

            let mut loader = loader::new_loader();
            loader
                .override_global("PLIMSOLL_CONFIG", &config, true)
                .override_global("PLIMSOLL_TRACED", &trace_config, true)
                .map_max_entries("plimsoll_queues", host::possible_cpus());
            let mut object = loader::open_object(&mut loader, OBJECT)?;

            kernel.attach(&mut object, &ATTACHMENTS)?;
            Ok(Self { object })
        })
    }

    /// Ends the trace, and returns how long the pod's tasks have waited for each cause.
    pub fn finish(self) -> Result<Vec<(WaitCause, Duration)>> {
        let map = self.object.map("plimsoll_blame");
        let map = map.context("the trace has no totals")?;
        let totals = HashMap::<_, Plain<WaitCause>, u64>::try_from(map)?;

        let mut waits = Vec::new();
        for entry in totals.iter() {
            let (Plain(cause), nanos) = entry?;
            waits.push((cause, Duration::from_nanos(nanos)));
        }
        Ok(waits)
    }
}
