//! Brings a lab up.
//!
//! The steps are: fetch the programs and the boot files, stop any earlier lab of the same name,
//! create the network and the keys, boot the guests, start the control plane, and install Plimsoll.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

use super::name::{lab_dir, selected_name};
use super::readiness::GuestKernelPanic;
use super::state::LabState;
use super::{Admission, Cgroup, Guest, Kernel, Lab, LabOptions};
use super::{control_plane, credentials, disk, kernel};
use crate::tools::{self, Tool};
use crate::{files, image};

const CONTROL_PLANE_TOOLS: [Tool; 3] = [
    ("etcd", "etcd-server"),
    ("ip", "iproute2"),
    ("openssl", "openssl"),
];
const GUEST_TOOLS: [Tool; 7] = [
    ("cpio", "cpio"),
    ("depmod", "kmod"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("ssh", "openssh-client"),
    ("xz", "xz-utils"),
];

impl Lab {
    /// Starts a lab in place of this checkout's last one. The lab runs until [`Lab::down`].
    pub fn up(options: LabOptions) -> Result<Self> {
        Self::up_named(&selected_name(), options)
    }

    /// Starts a lab in place of the last one with this name. Labs of other names keep running.
    pub(crate) fn up_named(name: &str, options: LabOptions) -> Result<Self> {
        match Self::try_up(name, options) {
            // Emulation now and then crashes a kernel that rewrites its own code as it starts.
            Err(error) if error.is::<GuestKernelPanic>() => {
                eprintln!("Trying once more, since {error:#}");
                Self::try_up(name, options)
            }
            result => result,
        }
    }

    /// Makes one attempt. A lab that fails to start is taken down, and the error names its logs.
    fn try_up(name: &str, mut options: LabOptions) -> Result<Self> {
        check_prerequisites(options)?;
        if !options.kubernetes.has_admission_policy() {
            options.admission = Admission::Webhook;
        }

        let started_at = Instant::now();
        tools::require(&CONTROL_PLANE_TOOLS)?;
        let kubernetes_dir = control_plane::find_or_install(options.kubernetes.release())?;
        let boot_files = if options.has_guests() {
            Some(BootFiles::fetch(options, &kubernetes_dir)?)
        } else {
            None
        };

        if let Some(earlier_lab) = Self::find(name)? {
            let logs_dir = earlier_lab.down()?;
            eprintln!(
                "Replacing the earlier lab, whose logs are in {}",
                logs_dir.display()
            );
        }
        let dir = create_empty_lab_dir(name)?;
        let mut lab = Self::new(dir, LabState::new(options, kubernetes_dir));

        eprintln!("Starting the lab: {options}");
        if let Err(error) = lab.start_cluster(boot_files.as_ref()) {
            let logs_dir = lab.down().with_context(|| format!("{error:#}"))?;
            return Err(error.context(format!("the lab's logs are in {}", logs_dir.display())));
        }
        eprintln!("The lab is up, after {} s", started_at.elapsed().as_secs());
        Ok(lab)
    }

    fn start_cluster(&mut self, boot_files: Option<&BootFiles>) -> Result<()> {
        // The agent is built first, since even idle guests would take CPU from the compiler.
        let mut agent = None;
        if self.options().install && self.options().has_guests() {
            agent = Some(self.build_agent()?);
        }

        self.create_network()?;
        let guests: Vec<Guest> = self.guests().collect();
        credentials::create(&self.dir.join("pki"), &guests)?;

        // The guests go on booting while the control plane starts.
        if let Some(boot_files) = boot_files {
            image::write_lab_images(&self.shared_dir())?;
            for &guest in &guests {
                self.boot(guest, &boot_files.kernel_dir, &boot_files.disk_image)?;
            }
        }
        self.start_etcd()?;
        self.start_api_server()?;
        self.start_controllers()?;

        self.prepare_namespaces()?;
        for guest in guests {
            self.wait_until_node_ready(&guest.name())?;
        }

        if let Some(agent) = agent {
            self.load_image(&agent)?;
        }
        if self.options().install {
            self.upgrade(&[])?;
        }
        Ok(())
    }

    fn prepare_namespaces(&self) -> Result<()> {
        // The chart has Plimsoll look for Katalyst's configuration in this namespace.
        self.kubectl(&["create", "namespace", "katalyst-system"])?;
        self.allow_critical_pods("default")?;
        self.allow_critical_pods("kube-system")?;

        // Pods are refused until the controller manager has created their service account.
        self.wait_for_kubectl("the controller manager", &["get", "serviceaccount/default"])
    }

    fn wait_until_node_ready(&self, node: &str) -> Result<()> {
        let condition = "--for=condition=Ready";
        self.wait_for_kubectl(node, &["wait", condition, "--timeout=10s", "node", node])
    }
}

/// The cached files that every guest boots from.
struct BootFiles {
    kernel_dir: PathBuf,
    disk_image: PathBuf,
}

impl BootFiles {
    /// Fetches the kernel and builds the disk at the same time, unless the cache has them.
    fn fetch(options: LabOptions, kubernetes_dir: &Path) -> Result<Self> {
        tools::require(&GUEST_TOOLS)?;

        thread::scope(|scope| {
            let kernel_thread = scope.spawn(|| kernel::fetch(options.kernel));
            let disk_image = disk::image(kubernetes_dir, options.kubernetes.release())?;
            let kernel_dir = kernel_thread
                .join()
                .map_err(|_| anyhow!("fetching the kernel panicked"))??;

            Ok(Self {
                kernel_dir,
                disk_image,
            })
        })
    }
}

fn check_prerequisites(options: LabOptions) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the lab needs root for its network namespace and its disk: \
         run this again under `sudo -E env \"PATH=$PATH\"`"
    );
    ensure!(cfg!(target_arch = "x86_64"), "the lab needs an x86-64 host");
    ensure!(
        options.cgroup == Cgroup::V2 || options.kernel == Kernel::V6_1,
        "Debian's later kernels lack controllers of cgroup v1: add --kernel 6.1"
    );
    Ok(())
}

fn create_empty_lab_dir(name: &str) -> Result<PathBuf> {
    let dir = lab_dir(name)?;
    files::remove_dir(&dir)?;
    // The folder will hold private keys, so only its owner may enter.
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    Ok(dir)
}
