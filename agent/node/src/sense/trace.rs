//! Traces whom one pod waits for. The programs go when this is dropped.

use std::time::Duration;

use anyhow::{Context, Result};
use aya::{Ebpf, include_bytes_aligned, maps::HashMap};
use plimsoll_common::{CgroupId, Holder, Roots, Traced};

use super::{
    btf,
    loader::{Kernel, Plain},
};

const OBJECT: &[u8] = include_bytes_aligned!("../../ebpf/trace.bpf.o");

/// What ends a wait is attached before what begins one.
const PROGRAMS: [(&str, &str); 4] = [
    ("plimsoll_switch", "sched_switch"),
    ("plimsoll_moved", "sched_migrate_task"),
    ("plimsoll_wakeup", "sched_wakeup"),
    ("plimsoll_forked", "sched_wakeup_new"),
];

pub struct Tracer(Ebpf);

impl Tracer {
    pub fn start(cpu: Roots, pod: CgroupId) -> Result<Self> {
        let attach = |kernel: Kernel| {
            let config = kernel.config(cpu, Roots::default())?;
            let traced = Plain(Traced {
                pod,
                offsets: kernel.offsets(btf::trace_offsets)?,
            });
            let mut loader = Kernel::loader();
            loader
                .override_global("PLIMSOLL_CONFIG", &config, true)
                .override_global("PLIMSOLL_TRACED", &traced, true)
                .map_max_entries("plimsoll_queues", Kernel::cpus());
            let mut programs = Kernel::load(&mut loader, OBJECT)?;
            kernel.attach(&mut programs, &PROGRAMS)?;
            Ok(Self(programs))
        };
        Kernel::with(attach).map_err(super::with_lockdown)
    }

    /// How long the pod's tasks have waited for each holder.
    pub fn finish(self) -> Result<Vec<(Holder, Duration)>> {
        let map = self
            .0
            .map("plimsoll_blame")
            .context("the trace has no totals")?;
        let totals = HashMap::<_, Plain<Holder>, u64>::try_from(map)?;
        let entries = totals
            .iter()
            .map(|it| it.map(|(key, nanos)| (key.0, Duration::from_nanos(nanos))));
        Ok(entries.collect::<Result<_, _>>()?)
    }
}
