//! The memory footprint of a process, including its eBPF maps and programs.

use std::fs;

use anyhow::{Context, Result};

use super::ebpf_stats;
use super::proc_stats::numeric_field;

const KIB_PER_MIB: f64 = 1024.0;
const BYTES_PER_MIB: f64 = 1024.0 * 1024.0;

/// A process's memory in MiB, by the kernel's own accounting.
pub(super) struct Footprint {
    pub resident: f64,
    pub peak_resident: f64,
    /// The resident memory that no file backs, and that is thus shared with no other process.
    pub private: f64,
    /// The kernel memory of the process's eBPF maps and programs.
    pub ebpf: f64,
}

impl Footprint {
    pub(super) fn read(pid: u32) -> Result<Self> {
        let path = format!("/proc/{pid}/status");
        let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let ebpf_bytes = ebpf_stats::memory_bytes(pid)?;

        let status_mib = |field: &str| -> Result<f64> {
            let kib =
                numeric_field(&status, field).with_context(|| format!("{path} has no {field}"))?;
            Ok(kib as f64 / KIB_PER_MIB)
        };
        Ok(Self {
            resident: status_mib("VmRSS")?,
            peak_resident: status_mib("VmHWM")?,
            private: status_mib("RssAnon")?,
            ebpf: ebpf_bytes as f64 / BYTES_PER_MIB,
        })
    }

    /// Returns resident and eBPF memory together.
    ///
    /// The pages of a ring buffer are in both, so this errs against the agent.
    pub(super) fn total(&self) -> f64 {
        self.resident + self.ebpf
    }

    /// Returns the total, with resident memory at its peak.
    pub(super) fn peak_total(&self) -> f64 {
        self.peak_resident + self.ebpf
    }
}
