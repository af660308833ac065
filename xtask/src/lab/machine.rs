//! The virtual machine: two sockets, each a NUMA node with one CPU.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Cgroup, Guest, Lab};
use crate::files;
use crate::run::Run;

const QEMU: &str = "qemu-system-x86_64";
const NUMA_NODES: usize = 2;
const NODE_MIB: usize = 1536;
/// Without the features that are slower to emulate than to do without.
const CPU: &str = "max,la57=off,smap=off,pku=off,erms=off,fsrm=off,xsave=off";
const HEADLESS: [&str; 5] = ["-nodefaults", "-display", "none", "-cpu", CPU];
const KERNEL_ARGUMENTS: [&str; 11] = [
    "console=ttyS0",
    // `steady.service` starts the other.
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

impl Lab {
    /// Starts QEMU. Writes to `disk` go to a temporary file in the lab's folder.
    pub(super) fn boot(&mut self, guest: Guest, kernel: &Path, disk: &Path) -> Result<()> {
        let vmlinuz = kernel.join("vmlinuz");
        let initramfs = self.build_initramfs(guest, kernel)?;
        let accelerator = if kvm_boots(&vmlinuz, &initramfs)? {
            "kvm"
        } else {
            "tcg,thread=multi"
        };
        let network = format!("tap,id=net,ifname={},script=no,downscript=no", guest.link());
        let mut arguments = KERNEL_ARGUMENTS.to_vec();
        if self.options().cgroup == Cgroup::V1 {
            arguments.push("systemd.unified_cgroup_hierarchy=0");
            // The `AllowedCPUs` of `go-daemon.conf` needs cgroup v2.
            arguments.push("systemd.cpu_affinity=0");
        }
        // QEMU reads a doubled comma as a plain one.
        let disk = disk.display().to_string().replace(',', ",,");

        let mut qemu = self.enter(QEMU);
        qemu.args(HEADLESS)
            .args([
                "-accel",
                accelerator,
                "-serial",
                &format!("file:{}", console(guest)),
            ])
            .args(["-smp", &format!("{NUMA_NODES},sockets={NUMA_NODES}")])
            .args(["-m", &(NUMA_NODES * NODE_MIB).to_string()])
            .args([
                "-drive",
                &format!("file={disk},format=raw,if=virtio,snapshot=on"),
            ])
            .args(["-netdev", &network])
            .args(["-device", "virtio-net-pci,netdev=net,romfile="])
            .args([
                "-virtfs",
                "local,path=share,mount_tag=host,security_model=none,readonly=on",
            ])
            .args(["-append", &arguments.join(" ")])
            .args(boot_files(&vmlinuz, &initramfs))
            .env("TMPDIR", &self.dir);
        for node in 0..NUMA_NODES {
            qemu.args([
                "-object",
                &format!("memory-backend-ram,id=ram{node},size={NODE_MIB}M"),
            ])
            .args([
                "-numa",
                &format!("node,nodeid={node},cpus={node},memdev=ram{node}"),
            ]);
        }
        self.start(&guest.numbered("qemu"), &mut qemu)
    }

    /// QEMU runs on after its guest has died.
    pub(super) fn guest_has_panicked(&self) -> bool {
        let mut logs = self
            .guests()
            .flat_map(|guest| files::read(&self.dir.join(console(guest))));
        logs.any(|console| String::from_utf8_lossy(&console).contains("Kernel panic"))
    }
}

fn console(guest: Guest) -> String {
    format!("logs/{}.log", guest.numbered("console"))
}

fn boot_files<'a>(vmlinuz: &'a Path, initramfs: &'a Path) -> [&'a Path; 4] {
    [
        Path::new("-kernel"),
        vmlinuz,
        Path::new("-initrd"),
        initramfs,
    ]
}

/// Some hosts have `/dev/kvm` and yet cannot run a guest with it, so boot one to see.
fn kvm_boots(vmlinuz: &Path, initramfs: &Path) -> Result<bool> {
    if !Path::new("/dev/kvm").exists() {
        return Ok(false);
    }
    let release = String::from_utf8(files::read(Path::new("/proc/sys/kernel/osrelease"))?)?;
    let verdict = files::cached(&format!("kvm-{}", release.trim()), |dir| {
        let console = Command::new("timeout")
            .args(["--signal=KILL", "8", QEMU])
            .args(HEADLESS)
            .args([
                "-no-reboot",
                "-accel",
                "kvm",
                "-smp",
                "2",
                "-m",
                "512",
                "-serial",
                "stdio",
            ])
            .args([
                "-append",
                "console=ttyS0 quiet panic=-1 rdinit=/bin/poweroff -- -f",
            ])
            .args(boot_files(vmlinuz, initramfs))
            .read();
        match console {
            Ok(console) if console.contains("Power down") => files::write(&dir.join("works"), ""),
            failure => files::write(
                &dir.join("fails"),
                failure.unwrap_or_else(|error| error.to_string()),
            ),
        }
    })?;
    Ok(verdict.join("works").exists())
}
