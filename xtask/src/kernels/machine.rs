//! The machines that `cargo xtask kernels` emulates, and the kernel that each boots.

use std::path::Path;
use std::process::Command;

use super::debian::KernelPackage;
use crate::lab::CPU_MODEL;
use crate::tools::Tool;

const TIMEOUT_SECONDS: &str = "600";
const MEMORY_MIB: &str = "2048";
/// The other CPUs are started by `init`, which says why.
const KERNEL_PARAMETERS: &str =
    "loglevel=5 panic=-1 maxcpus=1 mitigations=off tsc=reliable no_timer_check";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Machine {
    /// Debian 11's Linux 5.10, as a lower bound for 5.15
    #[value(name = "5.10")]
    Linux5_10,
    /// Debian 12's Linux 6.1
    #[value(name = "6.1")]
    Linux6_1,
    /// Debian 12's Linux 6.12
    #[value(name = "6.12")]
    Linux6_12,
    /// The newest Linux of Debian 13's backports
    Backports,
    /// Linux 6.12 on arm64
    Arm64,
    /// Linux 6.12 on 16 CPUs, which are the threads of 8 cores
    Smt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub(super) fn debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub(super) fn emulator(self) -> Tool<'static> {
        match self {
            Self::Amd64 => ("qemu-system-x86_64", "qemu-system-x86"),
            Self::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
        }
    }
}

impl Machine {
    pub(super) fn architecture(self) -> Architecture {
        if self == Self::Arm64 {
            Architecture::Arm64
        } else {
            Architecture::Amd64
        }
    }

    pub(super) fn kernel(self) -> KernelPackage {
        let (suite, metapackage) = match self {
            Self::Linux5_10 => ("bullseye-security", "linux-image-cloud-amd64"),
            Self::Linux6_1 => ("bookworm-security", "linux-image-cloud-amd64"),
            Self::Linux6_12 | Self::Smt => ("bookworm-security", "linux-image-6.12-cloud-amd64"),
            Self::Backports => ("trixie-backports", "linux-image-cloud-amd64"),
            Self::Arm64 => ("bookworm-security", "linux-image-6.12-cloud-arm64"),
        };
        KernelPackage {
            suite,
            metapackage,
            architecture: self.architecture(),
        }
    }

    /// Linux 5.10 has neither the idle class nor the slice, and the last two repeat 6.12.
    pub(super) fn counts_wake_ups(self) -> bool {
        matches!(self, Self::Linux6_1 | Self::Linux6_12 | Self::Backports)
    }

    /// Returns a command that boots the machine, and prints its console until it powers off.
    pub(super) fn qemu_command(self, kernel: &Path, initramfs: &Path) -> Command {
        let (emulator, _package) = self.architecture().emulator();

        // Linux 7.3 crashes on a CPU that shows AVX and lacks `xsave`. QEMU shows hardware threads
        // only on an Intel CPU.
        let x86_cpu = format!("{CPU_MODEL},avx=off,vendor=GenuineIntel");
        let (hardware, console) = match self.architecture() {
            Architecture::Amd64 => (["-machine", "pc", "-cpu", &x86_cpu], "ttyS0"),
            Architecture::Arm64 => (["-machine", "virt", "-cpu", "cortex-a72"], "ttyAMA0"),
        };

        let mut qemu = Command::new("timeout");
        qemu.args(["--signal=KILL", TIMEOUT_SECONDS, emulator])
            .args(["-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-serial", "stdio", "-accel", "tcg,thread=multi"])
            .args(hardware)
            .args(["-m", MEMORY_MIB])
            .args(["-append", &format!("console={console} {KERNEL_PARAMETERS}")]);
        if self == Self::Smt {
            qemu.args(["-smp", "16,cores=8,threads=2"]);
        } else {
            qemu.args(["-smp", "2"]);
        }

        qemu.arg("-kernel").arg(kernel);
        qemu.arg("-initrd").arg(initramfs);
        qemu
    }
}
