//! Loads the kernel programs and reads their maps. They are gone when this is dropped, or when
//! the process dies.
#![expect(unsafe_code, reason = "aya and the allocator offer no safe form of what is used here")]

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness, include_bytes_aligned,
    maps::{Array, HashMap, Map, MapData, RingBuf},
    programs::BtfTracePoint,
};
use aya_log::EbpfLogger;
use bytemuck::Pod;
use plimsoll_common::{
    Alert, Band, CgroupId, Config, CpuRecord, MemoryRecord, NodeTotals, Roots, Tracked,
};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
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

/// Lets aya copy a plain type to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `Pod` promises what aya's trait asks: no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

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
    band: Array<MapData, Plain<Band>>,
    logger: EbpfLogger<&'static dyn log::Log>,
    /// Dropping it detaches the programs.
    _programs: Ebpf,
}

impl Probes {
    pub fn load(cpu: Roots, memory: Roots) -> Result<Self> {
        let probes = Self::attach(cpu, memory);
        release_freed_memory();
        probes
    }

    fn attach(cpu: Roots, memory: Roots) -> Result<Self> {
        let raw = fs::read(KERNEL_BTF).with_context(|| {
            format!("cannot read {KERNEL_BTF}; the kernel needs CONFIG_DEBUG_INFO_BTF")
        })?;
        let offsets = super::btf::offsets(&raw).context(KERNEL_BTF)?;
        let cpus = aya::util::nr_cpus().map_or(1, |cpus| cpus as u64);
        // A millisecond for each CPU keeps a full machine near 1,000 records a second.
        let config = Plain(Config { offsets, cpu, memory, send_quantum_ns: cpus * 1_000_000 });
        // The verifier then removes the messages that nobody would read.
        let level = log::max_level() as u8;
        let mut programs = (EbpfLoader::new().btf(None))
            .override_global("PLIMSOLL_CONFIG", &config, true)
            .override_global(aya_log::LEVEL, &level, true)
            .load(OBJECT)
            .context("cannot create the maps; run as root, or in a privileged container")?;
        let logger = EbpfLogger::init(&mut programs)?;

        let btf = Btf::parse(&raw, Endianness::default()).context(KERNEL_BTF)?;
        for (name, tracepoint) in PROGRAMS {
            let program = programs.program_mut(name).context(name)?;
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, &btf).with_context(|| format!("cannot load {name}"))?;
            program.attach().with_context(|| format!("cannot attach {name} to {tracepoint}"))?;
        }

        let mut take =
            |name: &'static str| -> Result<Map> { programs.take_map(name).context(name) };
        let mut stream = |totals, ring| -> Result<Stream> {
            Ok(Stream { totals: take(totals)?.try_into()?, ring: take(ring)?.try_into()? })
        };
        Ok(Self {
            cpu: stream("plimsoll_cpu", "plimsoll_cpu_rb")?,
            memory: stream("plimsoll_mem", "plimsoll_mem_rb")?,
            alerts: take("plimsoll_alerts")?.try_into()?,
            node: take("plimsoll_node")?.try_into()?,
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
        Ok(self.node.get(&0, 0)?.0)
    }

    pub fn set_band(&mut self, band: Band) -> Result<()> {
        Ok(self.band.set(0, Plain(band), 0)?)
    }

    /// The cgroups that have an entry in the CPU map, and in the memory map.
    pub fn tracked(&self) -> [Vec<CgroupId>; 2] {
        [&self.cpu, &self.memory]
            .map(|stream| stream.totals.keys().map_while(Result::ok).map(|id| id.0).collect())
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

/// Reading the kernel's BTF takes tens of megabytes for a moment, which glibc would keep.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns pages that are already free.
    unsafe {
        libc::malloc_trim(0)
    };
}
