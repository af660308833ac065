//! Loads an eBPF object, and attaches its programs to their tracepoints.
//!
//! The programs are compiled by rustc, which emits no CO-RE relocations. So the loader looks the
//! offsets of kernel fields up in the running kernel's BTF, and passes them in as constants.

#![expect(
    unsafe_code,
    reason = "aya and the allocator offer no safe form of what is used here"
)]

use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, programs::BtfTracePoint};
use bytemuck::Pod;
use plimsoll_common::{KubepodsIds, ProgramConfig};
use plimsoll_core::report::EbpfObstacle;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{
    btf::{self, BtfIndex},
    host,
};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
const KERNEL_BTF_DIR: &str = "/sys/kernel/btf";

/// A pod's record is sent after this much runtime for each online CPU, which keeps a full machine
/// of any size near 1,000 records a second.
const RECORD_RUNTIME_PER_CPU_NS: u64 = 1_000_000;

/// A wrapper that lets aya copy a plain type to and from a map or a global.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub(super) T);

// SAFETY: `Pod` promises what aya's trait asks: no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// A program of an object, and the tracepoint that it attaches to.
pub(super) struct Attachment {
    pub(super) program: &'static str,
    pub(super) tracepoint: &'static str,
}

impl Attachment {
    pub(super) const fn new(program: &'static str, tracepoint: &'static str) -> Self {
        Self {
            program,
            tracepoint,
        }
    }
}

/// Gives the heap's free pages back to the system.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call only returns pages that are already free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The running kernel's description of its own types.
pub(super) struct KernelBtf {
    index: BtfIndex,
}

impl KernelBtf {
    /// Reads the BTF for `load`, and afterwards gives its megabytes back to the system.
    pub(super) fn with<T>(load: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let outcome = Self::read().and_then(load);
        trim_heap();
        outcome.map_err(explain_lockdown)
    }

    fn read() -> Result<Self> {
        let raw = fs::read(KERNEL_BTF).with_context(|| {
            format!("cannot read {KERNEL_BTF}; the kernel needs CONFIG_DEBUG_INFO_BTF")
        })?;
        let index = BtfIndex::parse(raw).context(KERNEL_BTF)?;
        Ok(Self { index })
    }

    /// Runs one of the lookups in [`btf`], and names the file in its error.
    pub(super) fn look_up<T>(&self, lookup: fn(&BtfIndex) -> Result<T>) -> Result<T> {
        lookup(&self.index).context(KERNEL_BTF)
    }

    /// The constants that both objects need, for these trees in the CPU and memory hierarchies.
    pub(super) fn program_config(
        &self,
        cpu: KubepodsIds,
        memory: KubepodsIds,
    ) -> Result<Plain<ProgramConfig>> {
        let cpus = host::online_cpus().unwrap_or_else(host::possible_cpus);
        Ok(Plain(ProgramConfig {
            offsets: self.look_up(btf::kernel_offsets)?,
            cpu,
            memory,
            send_quantum_ns: u64::from(cpus) * RECORD_RUNTIME_PER_CPU_NS,
        }))
    }

    /// Loads each program into the kernel, and then attaches them in the given order.
    pub(super) fn attach(self, object: &mut Ebpf, attachments: &[Attachment]) -> Result<()> {
        // Aya gets only the tracepoints' IDs, since it would copy every type of the whole BTF.
        let tracepoints = attachments.iter().map(|attachment| attachment.tracepoint);
        let outline = btf::tracepoint_outline(&self.index, tracepoints).context(KERNEL_BTF)?;
        drop(self);
        let outline = Btf::parse(&outline, Endianness::default()).context(KERNEL_BTF)?;

        // All are verified before any runs, so that they begin to count at nearly one moment.
        for attachment in attachments {
            let name = attachment.program;
            program(object, name)?
                .load(attachment.tracepoint, &outline)
                .with_context(|| format!("cannot load {name}"))?;
        }
        for attachment in attachments {
            let name = attachment.program;
            let tracepoint = attachment.tracepoint;
            program(object, name)?
                .attach()
                .with_context(|| format!("cannot attach {name} to {tracepoint}"))?;
        }
        Ok(())
    }
}

/// Makes an aya loader that has not read the kernel's BTF.
///
/// Aya's constructor copies every type of the kernel, some 20 MiB, for relocations that these objects
/// do not have. So it runs on a thread from which that file cannot be seen. If that fails, it runs
/// as usual.
pub(super) fn new_loader<'a>() -> EbpfLoader<'a> {
    let construct_in_chroot = || {
        // SAFETY: the thread gets a root directory of its own, and goes on sharing descriptors.
        unsafe { unshare_unsafe(UnshareFlags::FS) }.ok()?;
        rustix::process::chroot(KERNEL_BTF_DIR).ok()?;
        Some(EbpfLoader::new())
    };

    let loader = thread::scope(|scope| {
        let builder = thread::Builder::new();
        let thread = builder.spawn_scoped(scope, construct_in_chroot).ok()?;
        thread.join().ok()?
    });
    loader.unwrap_or_default()
}

/// Parses an object and creates its maps. Its programs are loaded by [`KernelBtf::attach`].
pub(super) fn open_object(loader: &mut EbpfLoader, object: &[u8]) -> Result<Ebpf> {
    loader
        .btf(None)
        .load(object)
        .context("cannot create the maps; run as root, or in a privileged container")
}

fn program<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut BtfTracePoint> {
    let program = object.program_mut(name).with_context(|| name.to_owned())?;
    Ok(program.try_into()?)
}

/// Replaces an error by [`EbpfObstacle::Lockdown`] if that is its cause.
///
/// A container cannot see the lockdown mode, but the verifier's log then denies a helper that every
/// supported kernel has.
fn explain_lockdown(error: anyhow::Error) -> anyhow::Error {
    let verifier_log = format!("{error:#}");
    let is_denied = verifier_log.contains("unknown func bpf_probe_read")
        || verifier_log.contains("cannot use helper bpf_probe_read");

    if is_denied {
        anyhow!(EbpfObstacle::Lockdown)
    } else {
        error
    }
}
