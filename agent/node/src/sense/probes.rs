//! The agent's end of the eBPF programs in `ebpf/`: it loads them, and reads their maps and ring
//! buffers. Nothing is pinned, so they go when [`Probes`] is dropped or the process dies.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, include_bytes_aligned,
    maps::{Array, HashMap, Map, MapData, MapError, RingBuf},
};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use plimsoll_common::{
    AgentProcess, Alert, Band, CgroupId, CpuRecord, KubepodsIds, MemoryRecord, NodeTotals,
    ShardedRuntime, Tracked,
};
use plimsoll_core::policy::DEFAULT_DELAY_TARGET;

use super::{
    btf, host,
    loader::{self, Attachment, KernelBtf, Plain},
    unsliced::UnslicedThreads,
};

const OBJECT: &[u8] = include_bytes_aligned!("../../ebpf/plimsoll.bpf.o");
const LONG_WAIT_MAP: &str = "plimsoll_long_wait";

const ATTACHMENTS: [Attachment; 10] = [
    Attachment::new("plimsoll_rmdir", "cgroup_rmdir"),
    Attachment::new("plimsoll_mkdir", "cgroup_mkdir"),
    Attachment::new("plimsoll_run", "sched_stat_runtime"),
    Attachment::new("plimsoll_dr_out", "mm_vmscan_direct_reclaim_end"),
    Attachment::new("plimsoll_mr_out", "mm_vmscan_memcg_reclaim_end"),
    Attachment::new("plimsoll_dr_in", "mm_vmscan_direct_reclaim_begin"),
    Attachment::new("plimsoll_mr_in", "mm_vmscan_memcg_reclaim_begin"),
    Attachment::new("plimsoll_kswapd", "mm_vmscan_kswapd_wake"),
    Attachment::new("plimsoll_signal", "signal_generate"),
    Attachment::new("plimsoll_oom", "mark_victim"),
];

/// How many threads' run-queue delays are remembered on a machine of any size.
const TRACKED_THREADS: u32 = 8192;
/// An LRU map sets this many free entries aside for each CPU, so the map is larger by that much.
const LRU_RESERVE_PER_CPU: u32 = 128;
/// This bound on the length of a long wait keeps the programs' arithmetic from overflowing.
const MAX_LONG_WAIT: Duration = Duration::from_secs(60);

/// A value for the CPU cgroup hierarchy, and one for the memory hierarchy. On cgroup v1 a pod has
/// another ID in each.
#[derive(Clone, Copy, PartialEq)]
pub struct PerHierarchy<T> {
    pub cpu: T,
    pub memory: T,
}

/// A map of each pod's totals, and the ring buffer on which the kernel sends copies of them.
///
/// The map's values have `SIZE` bytes. The agent never reads them from there.
struct RecordStream<const SIZE: usize> {
    totals: HashMap<MapData, Plain<CgroupId>, [u8; SIZE]>,
    ring: RingBuf<MapData>,
}

/// The loaded eBPF programs, and their maps.
pub struct Probes {
    cpu: RecordStream<{ size_of::<Tracked<CpuRecord>>() }>,
    memory: RecordStream<{ size_of::<Tracked<MemoryRecord>>() }>,
    alerts: RingBuf<MapData>,
    node: Array<MapData, Plain<NodeTotals>>,
    runtimes: Array<MapData, Plain<ShardedRuntime>>,
    band: Array<MapData, Plain<Band>>,
    long_wait_ns: Array<MapData, u64>,
    /// This is `None` once it has been handed to the Enforcer.
    pub(super) unsliced_threads: Option<UnslicedThreads>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// Dropping the object detaches its programs.
    _object: Ebpf,
}

impl Probes {
    /// Loads and attaches the programs, for the kubepods tree with these top cgroups.
    pub(super) fn load(roots: PerHierarchy<KubepodsIds>) -> Result<Self> {
        KernelBtf::with(|kernel| {
            let mut object = open_object(&kernel, roots)?;
            let logger = EbpfLogger::init(&mut object)?;
            set_default_long_wait(&mut object)?;
            kernel.attach(&mut object, &ATTACHMENTS)?;

            Ok(Self {
                cpu: RecordStream {
                    totals: take_map(&mut object, "plimsoll_cpu")?,
                    ring: take_map(&mut object, "plimsoll_cpu_rb")?,
                },
                memory: RecordStream {
                    totals: take_map(&mut object, "plimsoll_mem")?,
                    ring: take_map(&mut object, "plimsoll_mem_rb")?,
                },
                alerts: take_map(&mut object, "plimsoll_alerts")?,
                node: take_map(&mut object, "plimsoll_node")?,
                runtimes: take_map(&mut object, "plimsoll_totals")?,
                band: take_map(&mut object, "plimsoll_band")?,
                long_wait_ns: take_map(&mut object, LONG_WAIT_MAP)?,
                unsliced_threads: Some(UnslicedThreads {
                    is_wanted: take_map(&mut object, "plimsoll_slicing")?,
                    pod_by_thread: take_map(&mut object, "plimsoll_unsliced")?,
                }),
                logger,
                _object: object,
            })
        })
    }

    /// The descriptor that becomes readable when there is an alert.
    pub(super) fn alert_fd(&self) -> BorrowedFd<'_> {
        self.alerts.as_fd()
    }

    /// Takes the waiting alerts. The programs' log messages are passed on at the same time.
    pub(super) fn alerts(&mut self) -> impl Iterator<Item = Alert> {
        self.logger.flush();
        drain(&mut self.alerts)
    }

    pub(super) fn cpu_records(&mut self) -> impl Iterator<Item = CpuRecord> {
        drain(&mut self.cpu.ring)
    }

    pub(super) fn memory_records(&mut self) -> impl Iterator<Item = MemoryRecord> {
        drain(&mut self.memory.ring)
    }

    /// Reads the node's totals. The kernel keeps runtime in shards, so that CPUs do not contend for
    /// one cache line, and they are added up here.
    pub(super) fn node_totals(&self) -> Result<NodeTotals> {
        let Plain(runtime) = self.runtimes.get(&0, 0)?;
        let Plain(mut totals) = self.node.get(&0, 0)?;

        let mut prompt_ns = 0u64;
        let mut late_ns = 0u64;
        let mut best_effort_ns = 0u64;
        for shard in &runtime.shards {
            prompt_ns = prompt_ns.wrapping_add(shard.online_prompt_ns);
            late_ns = late_ns.wrapping_add(shard.online_late_ns);
            best_effort_ns = best_effort_ns.wrapping_add(shard.best_effort_ns);
        }

        totals.online_ns = prompt_ns.wrapping_add(late_ns);
        totals.online_late_ns = late_ns;
        totals.best_effort_ns = best_effort_ns;
        Ok(totals)
    }

    /// Reads the count of changes to the kubepods tree, which is cheaper than all of the totals.
    pub(super) fn tree_changes(&self) -> Result<u64> {
        let Plain(totals) = self.node.get(&0, 0)?;
        Ok(totals.tree_changes)
    }

    pub(super) fn set_band(&mut self, band: Band) -> Result<()> {
        Ok(self.band.set(0, Plain(band), 0)?)
    }

    /// Sets the length above which the programs count a wait for a CPU as long.
    pub(super) fn set_long_wait(&mut self, length: Duration) -> Result<()> {
        let nanos = length.min(MAX_LONG_WAIT).as_nanos() as u64;
        Ok(self.long_wait_ns.set(0, nanos, 0)?)
    }

    /// The cgroups that have an entry in each per-pod map.
    pub fn map_keys(&self) -> PerHierarchy<Vec<CgroupId>> {
        PerHierarchy {
            cpu: self.cpu.keys(),
            memory: self.memory.keys(),
        }
    }

    pub(super) fn remove_entries(&mut self, keys: &PerHierarchy<Vec<CgroupId>>) {
        self.cpu.remove(&keys.cpu);
        self.memory.remove(&keys.memory);
    }
}

impl<const SIZE: usize> RecordStream<SIZE> {
    fn keys(&self) -> Vec<CgroupId> {
        let keys = self.totals.keys().map_while(Result::ok);
        keys.map(|Plain(id)| id).collect()
    }

    fn remove(&mut self, ids: &[CgroupId]) {
        for &id in ids {
            // An entry that is gone already is no error.
            let _ = self.totals.remove(&Plain(id));
        }
    }
}

/// Opens the object with its constants set for this kernel and this machine.
fn open_object(kernel: &KernelBtf, roots: PerHierarchy<KubepodsIds>) -> Result<Ebpf> {
    let config = kernel.program_config(roots.cpu, roots.memory)?;
    let task_runtime_offset = kernel.look_up(btf::task_runtime_offset)?;
    let agent = Plain(this_process());

    let possible_cpus = host::possible_cpus();
    let online_cpus = host::online_cpus().unwrap_or(possible_cpus);
    let tracked_threads = TRACKED_THREADS + LRU_RESERVE_PER_CPU * online_cpus;

    // With the level as a constant, the verifier removes the messages that nobody would read.
    let log_level = log::max_level() as u8;

    let mut loader = loader::new_loader();
    loader
        .map_max_entries("plimsoll_waits", tracked_threads)
        .override_global("PLIMSOLL_CONFIG", &config, true)
        .override_global("PLIMSOLL_AGENT", &agent, true)
        .override_global("PLIMSOLL_CPUS", &possible_cpus, true)
        .override_global("PLIMSOLL_TASK_RUNTIME", &task_runtime_offset, true)
        .override_global(aya_log::LEVEL, &log_level, true);
    loader::open_object(&mut loader, OBJECT)
}

/// Sets the length of a long wait before the programs run, since they would count every wait.
fn set_default_long_wait(object: &mut Ebpf) -> Result<()> {
    let map = object.map_mut(LONG_WAIT_MAP).context(LONG_WAIT_MAP)?;
    let nanos = DEFAULT_DELAY_TARGET.as_nanos() as u64;
    Ok(Array::try_from(map)?.set(0, nanos, 0)?)
}

fn take_map<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &'static str) -> Result<T> {
    let map = object.take_map(name).context(name)?;
    Ok(map.try_into()?)
}

fn drain<R: Pod>(ring: &mut RingBuf<MapData>) -> impl Iterator<Item = R> {
    std::iter::from_fn(|| {
        let bytes = ring.next()?;
        bytemuck::try_pod_read_unaligned(&bytes).ok()
    })
}

/// Identifies this process to the programs. Its PID means something only with its PID namespace.
fn this_process() -> AgentProcess {
    let namespace = rustix::fs::stat("/proc/self/ns/pid").ok();
    AgentProcess {
        namespace_device: namespace.as_ref().map_or(0, |file| file.st_dev),
        namespace_inode: namespace.as_ref().map_or(0, |file| file.st_ino),
        pid: std::process::id().into(),
    }
}
