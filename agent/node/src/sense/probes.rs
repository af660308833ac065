//! Loads the kernel programs and reads their maps. They are gone when this is dropped, or when
//! the process dies.
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::{
    Ebpf, include_bytes_aligned,
    maps::{Array, HashMap, Map, MapData, RingBuf},
};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use plimsoll_common::{
    Alert, Band, CgroupId, CpuRecord, MemoryRecord, NodeTotals, Process, Roots, Runtimes, Shard,
    Tracked,
};

use super::loader::{Kernel, Plain};

const OBJECT: &[u8] = include_bytes_aligned!("../../ebpf/plimsoll.bpf.o");

/// Each program and its tracepoint.
const PROGRAMS: [(&str, &str); 10] = [
    ("plimsoll_rmdir", "cgroup_rmdir"),
    ("plimsoll_mkdir", "cgroup_mkdir"),
    ("plimsoll_run", "sched_stat_runtime"),
    ("plimsoll_dr_out", "mm_vmscan_direct_reclaim_end"),
    ("plimsoll_mr_out", "mm_vmscan_memcg_reclaim_end"),
    ("plimsoll_dr_in", "mm_vmscan_direct_reclaim_begin"),
    ("plimsoll_mr_in", "mm_vmscan_memcg_reclaim_begin"),
    ("plimsoll_kswapd", "mm_vmscan_kswapd_wake"),
    ("plimsoll_signal", "signal_generate"),
    ("plimsoll_oom", "mark_victim"),
];

/// How many threads' waits are remembered: this many, and more for each CPU, since an LRU map sets
/// 128 free entries aside for each.
const WAITING_THREADS: u32 = 8192;
const WAITING_THREADS_PER_CPU: u32 = 128;

/// The size of a tracked record, which is the same for both kinds and is never read from here.
type TrackedBytes = [u8; size_of::<Tracked<CpuRecord>>()];

/// A map of per-pod totals, and the ring buffer that carries them.
struct Stream {
    totals: HashMap<MapData, Plain<CgroupId>, TrackedBytes>,
    ring: RingBuf<MapData>,
}

pub struct Probes {
    cpu: Stream,
    memory: Stream,
    alerts: RingBuf<MapData>,
    node: Array<MapData, Plain<NodeTotals>>,
    runtimes: Array<MapData, Plain<Runtimes>>,
    band: Array<MapData, Plain<Band>>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// Dropping it detaches the programs.
    _programs: Ebpf,
}

impl Probes {
    pub fn load(cpu: Roots, memory: Roots) -> Result<Self> {
        Kernel::with(|kernel| Self::attach(kernel, cpu, memory))
    }

    fn attach(kernel: Kernel, cpu: Roots, memory: Roots) -> Result<Self> {
        let (config, agent) = (kernel.config(cpu, memory)?, Plain(this_process()));
        let task_runtime = kernel.offsets(super::btf::task_runtime)?;
        // The verifier then removes the messages that nobody would read.
        let (level, cpus) = (log::max_level() as u8, Kernel::cpus());
        let online_cpus = Kernel::online_cpus().unwrap_or(cpus);
        let waiting_threads = WAITING_THREADS + WAITING_THREADS_PER_CPU * online_cpus;
        let mut loader = Kernel::loader();
        loader
            .map_max_entries("plimsoll_waits", waiting_threads)
            .override_global("PLIMSOLL_CONFIG", &config, true)
            .override_global("PLIMSOLL_AGENT", &agent, true)
            .override_global("PLIMSOLL_CPUS", &cpus, true)
            .override_global("PLIMSOLL_TASK_RUNTIME", &task_runtime, true)
            .override_global(aya_log::LEVEL, &level, true);
        let mut programs = Kernel::load(&mut loader, OBJECT)?;
        let logger = EbpfLogger::init(&mut programs)?;
        kernel.attach(&mut programs, &PROGRAMS)?;

        let mut take =
            |name: &'static str| -> Result<Map> { programs.take_map(name).context(name) };
        let mut stream = |totals, ring| -> Result<Stream> {
            Ok(Stream {
                totals: take(totals)?.try_into()?,
                ring: take(ring)?.try_into()?,
            })
        };
        Ok(Self {
            cpu: stream("plimsoll_cpu", "plimsoll_cpu_rb")?,
            memory: stream("plimsoll_mem", "plimsoll_mem_rb")?,
            alerts: take("plimsoll_alerts")?.try_into()?,
            node: take("plimsoll_node")?.try_into()?,
            runtimes: take("plimsoll_totals")?.try_into()?,
            band: take("plimsoll_band")?.try_into()?,
            logger,
            _programs: programs,
        })
    }

    /// Becomes readable when there is an alert.
    pub fn alert_fd(&self) -> BorrowedFd<'_> {
        self.alerts.as_fd()
    }

    pub fn alerts(&mut self) -> impl Iterator<Item = Alert> {
        self.logger.flush();
        drain(&mut self.alerts)
    }

    pub fn cpu_records(&mut self) -> impl Iterator<Item = CpuRecord> {
        drain(&mut self.cpu.ring)
    }

    pub fn memory_records(&mut self) -> impl Iterator<Item = MemoryRecord> {
        drain(&mut self.memory.ring)
    }

    pub fn node_totals(&self) -> Result<NodeTotals> {
        let shards = self.runtimes.get(&0, 0)?.0.shards;
        let sum = |of: fn(&Shard) -> u64| shards.iter().map(of).fold(0, u64::wrapping_add);
        let online_late_ns = sum(|it| it.online_late_ns);
        Ok(NodeTotals {
            online_ns: sum(|it| it.online_ns).wrapping_add(online_late_ns),
            online_late_ns,
            best_effort_ns: sum(|it| it.best_effort_ns),
            ..self.node.get(&0, 0)?.0
        })
    }

    pub fn set_band(&mut self, band: Band) -> Result<()> {
        Ok(self.band.set(0, Plain(band), 0)?)
    }

    /// The cgroups that have an entry in the CPU map, and in the memory map.
    pub fn tracked(&self) -> [Vec<CgroupId>; 2] {
        [&self.cpu, &self.memory].map(|stream| {
            stream
                .totals
                .keys()
                .map_while(Result::ok)
                .map(|id| id.0)
                .collect()
        })
    }

    /// Removes entries, given as by [`Self::tracked`]. One that is gone already is no error.
    pub fn forget(&mut self, ids: [Vec<CgroupId>; 2]) {
        for (stream, ids) in [&mut self.cpu, &mut self.memory].into_iter().zip(ids) {
            for id in ids {
                let _ = stream.totals.remove(&Plain(id));
            }
        }
    }
}

fn drain<R: Pod>(ring: &mut RingBuf<MapData>) -> impl Iterator<Item = R> {
    std::iter::from_fn(|| bytemuck::try_pod_read_unaligned(&ring.next()?).ok())
}

fn this_process() -> Process {
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map(|it| (it.st_dev, it.st_ino));
    let (namespace_device, namespace_inode) = namespace.unwrap_or_default();
    Process {
        namespace_device,
        namespace_inode,
        pid: std::process::id().into(),
    }
}
