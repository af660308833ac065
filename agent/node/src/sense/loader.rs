//! Loads an object of kernel programs, and attaches them.

#![expect(
    unsafe_code,
    reason = "aya and the allocator offer no safe form of what is used here"
)]

use std::{fs, thread};

use anyhow::{Context, Result};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, programs::BtfTracePoint};
use bytemuck::Pod;
use plimsoll_common::{Config, Roots};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// Lets aya copy a plain type to and from a map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Plain<T>(pub T);

// SAFETY: `Pod` promises what aya's trait asks: no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// Gives the heap's free pages back to the system.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns pages that are already free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The running kernel's description of its own types.
pub(super) struct Kernel(Vec<u8>);

impl Kernel {
    /// Gives back to the system what `job` needed only for a moment.
    pub(super) fn with<T>(job: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        let raw = fs::read(KERNEL_BTF).with_context(|| {
            format!("cannot read {KERNEL_BTF}; the kernel needs CONFIG_DEBUG_INFO_BTF")
        });
        let outcome = raw.and_then(|raw| job(Self(raw)));
        trim_heap();
        outcome
    }

    pub(super) fn offsets<T>(&self, find: fn(&[u8]) -> Result<T>) -> Result<T> {
        find(&self.0).context(KERNEL_BTF)
    }

    /// The possible CPUs, which bound a CPU's number. Some hypervisors declare hundreds.
    pub(super) fn cpus() -> u32 {
        aya::util::nr_cpus().map_or(1, |cpus| cpus as u32)
    }

    pub(super) fn online_cpus() -> Option<u32> {
        aya::util::online_cpus().ok()?.len().try_into().ok()
    }

    pub(super) fn config(&self, cpu: Roots, memory: Roots) -> Result<Plain<Config>> {
        let offsets = self.offsets(super::btf::offsets)?;
        // A millisecond for each CPU keeps a full machine near 1,000 records a second.
        let cpus = Self::online_cpus().unwrap_or_else(Self::cpus);
        let send_quantum_ns = u64::from(cpus) * 1_000_000;
        Ok(Plain(Config {
            offsets,
            cpu,
            memory,
            send_quantum_ns,
        }))
    }

    /// Aya's constructor copies every type of the kernel, some 20 MiB, for relocations that these
    /// objects do not have. So it runs on a thread from which that file cannot be seen.
    pub(super) fn loader<'a>() -> EbpfLoader<'a> {
        let blind = || {
            // SAFETY: the thread gets a root folder of its own, and goes on sharing descriptors.
            let hidden = unsafe { unshare_unsafe(UnshareFlags::FS) };
            hidden
                .and_then(|()| rustix::process::chroot("/sys/kernel/btf"))
                .map(|()| EbpfLoader::new())
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, blind)
                .ok()?
                .join()
                .ok()?
                .ok()
        })
        .unwrap_or_default()
    }

    pub(super) fn load(loader: &mut EbpfLoader, object: &[u8]) -> Result<Ebpf> {
        let loaded = loader.btf(None).load(object);
        loaded.context("cannot create the maps; run as root, or in a privileged container")
    }

    /// Attaches each program to its tracepoint, in this order.
    pub(super) fn attach(self, loaded: &mut Ebpf, programs: &[(&str, &str)]) -> Result<()> {
        let outline =
            super::btf::outline(&self.0, programs.iter().map(|it| it.1)).context(KERNEL_BTF)?;
        drop(self);
        let btf = Btf::parse(&outline, Endianness::default()).context(KERNEL_BTF)?;
        // All are verified before any runs, so that they begin to count at nearly one moment.
        for &(name, tracepoint) in programs {
            let outcome = program(loaded, name)?.load(tracepoint, &btf);
            outcome.with_context(|| format!("cannot load {name}"))?;
        }
        for &(name, tracepoint) in programs {
            let outcome = program(loaded, name)?.attach();
            outcome.with_context(|| format!("cannot attach {name} to {tracepoint}"))?;
        }
        Ok(())
    }
}

fn program<'a>(loaded: &'a mut Ebpf, name: &str) -> Result<&'a mut BtfTracePoint> {
    Ok(loaded
        .program_mut(name)
        .with_context(|| name.to_owned())?
        .try_into()?)
}
