//! Boots the lab's guests in QEMU.
//!
//! Each guest has two sockets, and each socket is a NUMA node with one CPU. A guest uses KVM where
//! that works, and is emulated otherwise.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Cgroup, Guest, Lab};
use crate::run::Run;
use crate::{cache, files};

const QEMU: &str = "qemu-system-x86_64";
const NUMA_NODES: usize = 2;
const MIB_PER_NUMA_NODE: usize = 1536;

/// The guest's CPU, which has every feature but those that are slower to emulate than to lack.
pub(crate) const CPU_MODEL: &str = "max,la57=off,smap=off,pku=off,erms=off,fsrm=off,xsave=off";

/// The host's folder `share`, which the guest mounts read-only at `/mnt/host`.
const SHARED_FOLDER: &str = "local,path=share,mount_tag=host,security_model=none,readonly=on";

const KERNEL_PARAMETERS: [&str; 11] = [
    "console=ttyS0",
    // `guest/steady.service` starts the other CPU, and says why.
    "maxcpus=1",
    "mitigations=off",
    "init_on_alloc=0",
    // The fallback, an emulated timer chip, makes each reading of the clock slow.
    "tsc=reliable",
    // On a busy host, the boot-time test of the timer interrupt fails by chance.
    "no_timer_check",
    "systemd.wants=kubelet.service",
    "systemd.mask=getty.target",
    "systemd.mask=timers.target",
    "systemd.mask=e2scrub_reap.service",
    "systemd.mask=systemd-logind.service",
];

/// The kernel command line of the trial boot with KVM, which powers off at once.
const TRIAL_KERNEL_PARAMETERS: &str = "console=ttyS0 quiet panic=-1 rdinit=/bin/poweroff -- -f";
const TRIAL_TIMEOUT_SECONDS: &str = "8";
/// The file whose presence in the cache records that the trial boot succeeded.
const KVM_WORKS_MARKER: &str = "works";

impl Lab {
    /// Starts a guest's QEMU, and returns without waiting for the boot.
    pub(super) fn boot(&mut self, guest: Guest, kernel_dir: &Path, disk: &Path) -> Result<()> {
        let vmlinuz = kernel_dir.join("vmlinuz");
        let initramfs = self.build_initramfs(guest, kernel_dir)?;
        let accelerator = if kvm_works(&vmlinuz, &initramfs)? {
            "kvm"
        } else {
            "tcg,thread=multi"
        };
        let tap_device = guest.tap_device();
        let network = format!("tap,id=net,ifname={tap_device},script=no,downscript=no");

        let mut qemu = self.command_in_namespace(QEMU);
        add_headless_machine(&mut qemu);
        qemu.args(["-accel", accelerator])
            .args(["-serial", &format!("file:{}", console_log(guest))])
            .args(["-smp", &format!("{NUMA_NODES},sockets={NUMA_NODES}")])
            .args(["-m", &(NUMA_NODES * MIB_PER_NUMA_NODE).to_string()])
            .args(["-drive", &snapshot_drive(disk)])
            .args(["-netdev", &network])
            .args(["-device", "virtio-net-pci,netdev=net,romfile="])
            .args(["-virtfs", SHARED_FOLDER])
            .args(["-append", &kernel_command_line(self.options().cgroup)]);
        add_kernel(&mut qemu, &vmlinuz, &initramfs);
        add_numa_nodes(&mut qemu);
        // The guest's writes to its disk go to a temporary file, which belongs in the lab's folder.
        qemu.env("TMPDIR", &self.dir);

        self.start_daemon(&guest.numbered("qemu"), &mut qemu)
    }

    /// Returns whether the console of any guest shows a kernel panic. QEMU keeps running after its
    /// guest has died, so the process does not show it.
    pub(super) fn any_guest_has_panicked(&self) -> bool {
        self.guests().any(|guest| {
            let console = files::read(&self.dir.join(console_log(guest))).unwrap_or_default();
            String::from_utf8_lossy(&console).contains("Kernel panic")
        })
    }
}

/// Returns the path of the guest's console log, relative to the lab's folder.
fn console_log(guest: Guest) -> String {
    format!("logs/{}.log", guest.numbered("console"))
}

/// Returns a `-drive` option that leaves the disk image unchanged, so that guests can share it.
fn snapshot_drive(disk: &Path) -> String {
    // QEMU reads a doubled comma as a plain one.
    let escaped_path = disk.display().to_string().replace(',', ",,");
    format!("file={escaped_path},format=raw,if=virtio,snapshot=on")
}

fn kernel_command_line(cgroup: Cgroup) -> String {
    let mut parameters = KERNEL_PARAMETERS.to_vec();
    if cgroup == Cgroup::V1 {
        parameters.push("systemd.unified_cgroup_hierarchy=0");
        // This stands in for the `AllowedCPUs` of `guest/go-daemon.conf`, which needs cgroup v2.
        parameters.push("systemd.cpu_affinity=0");
    }
    parameters.join(" ")
}

fn add_headless_machine(qemu: &mut Command) {
    qemu.args(["-nodefaults", "-display", "none", "-cpu", CPU_MODEL]);
}

fn add_kernel(qemu: &mut Command, vmlinuz: &Path, initramfs: &Path) {
    qemu.arg("-kernel").arg(vmlinuz);
    qemu.arg("-initrd").arg(initramfs);
}

fn add_numa_nodes(qemu: &mut Command) {
    for node in 0..NUMA_NODES {
        let memory = format!("memory-backend-ram,id=ram{node},size={MIB_PER_NUMA_NODE}M");
        let topology = format!("node,nodeid={node},cpus={node},memdev=ram{node}");
        qemu.args(["-object", &memory, "-numa", &topology]);
    }
}

/// Returns whether a guest can run with KVM.
///
/// Some hosts have `/dev/kvm` and yet cannot run a guest with it, so one is booted as a trial. The
/// result is cached for each release of the host's kernel.
fn kvm_works(vmlinuz: &Path, initramfs: &Path) -> Result<bool> {
    if !Path::new("/dev/kvm").exists() {
        return Ok(false);
    }

    let host_release = files::read(Path::new("/proc/sys/kernel/osrelease"))?;
    let cache_key = format!("kvm-{}", String::from_utf8(host_release)?.trim());

    let entry = cache::get_or_fill(&cache_key, |entry| {
        match trial_boot_with_kvm(vmlinuz, initramfs) {
            Ok(console) if console.contains("Power down") => {
                files::write(&entry.join(KVM_WORKS_MARKER), "")
            }
            Ok(console) => files::write(&entry.join("fails"), console),
            Err(error) => files::write(&entry.join("fails"), error.to_string()),
        }
    })?;
    Ok(entry.join(KVM_WORKS_MARKER).exists())
}

/// Boots a guest that only powers off, and returns its console output.
fn trial_boot_with_kvm(vmlinuz: &Path, initramfs: &Path) -> Result<String> {
    let mut qemu = Command::new("timeout");
    qemu.args(["--signal=KILL", TRIAL_TIMEOUT_SECONDS, QEMU]);
    add_headless_machine(&mut qemu);
    qemu.args(["-no-reboot", "-accel", "kvm"])
        .args(["-smp", "2", "-m", "512"])
        .args(["-serial", "stdio"])
        .args(["-append", TRIAL_KERNEL_PARAMETERS]);
    add_kernel(&mut qemu, vmlinuz, initramfs);

    qemu.read()
}
