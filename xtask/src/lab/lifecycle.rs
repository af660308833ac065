//! Brings the lab up, finds it again, and takes it down.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::daemon::Daemon;
use super::state::State;
use super::{Admission, Cgroup, Guest, Kernel, Lab, Options};
use super::{control_plane, credentials, disk, kernel};
use crate::tools::{self, Tool};
use crate::{files, image};

/// The environment variable that names the lab, where several are up.
pub(crate) const LAB_VARIABLE: &str = "PLIMSOLL_LAB";

const NO_LAB: &str = "no lab is up: run `cargo xtask lab up`";
const PANICKED: &str = "the guest's kernel has panicked: see console.log";
/// Generous, because the guest may be emulated on a busy host.
const PATIENCE: Duration = Duration::from_secs(600);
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

/// What every guest boots from.
struct BootFiles {
    kernel: PathBuf,
    disk: PathBuf,
}

impl BootFiles {
    fn fetch(options: Options, kubernetes: &Path) -> Result<Self> {
        tools::require(&GUEST_TOOLS)?;
        thread::scope(|scope| {
            let kernel = scope.spawn(|| kernel::fetch(options.kernel));
            let disk = disk::image(kubernetes, options.kubernetes.release())?;
            let kernel = kernel
                .join()
                .map_err(|_| anyhow!("fetching the kernel panicked"))??;
            Ok(Self { kernel, disk })
        })
    }
}

impl Lab {
    /// Starts a lab in place of this checkout's last one. It runs until [`Lab::down`].
    pub fn up(options: Options) -> Result<Self> {
        Self::up_named(&chosen_name(), options)
    }

    /// Labs of different names run side by side.
    pub(crate) fn up_named(name: &str, options: Options) -> Result<Self> {
        // Emulation now and then crashes a kernel that rewrites its own code as it starts.
        Self::bring_up(name, options).or_else(|error| {
            if error.root_cause().to_string() != PANICKED {
                return Err(error);
            }
            eprintln!("Trying once more, since {error:#}");
            Self::bring_up(name, options)
        })
    }

    fn bring_up(name: &str, mut options: Options) -> Result<Self> {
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
        if !options.kubernetes.has_admission_policy() {
            options.admission = Admission::Webhook;
        }
        let (start, version) = (Instant::now(), options.kubernetes.release());
        tools::require(&CONTROL_PLANE_TOOLS)?;
        let kubernetes = control_plane::programs(version)?;
        let boot_files = if options.has_guests() {
            Some(BootFiles::fetch(options, &kubernetes)?)
        } else {
            None
        };

        if let Some(earlier) = Self::recorded(name)? {
            eprintln!(
                "Replacing the earlier lab, whose logs are in {}",
                earlier.down()?.display()
            );
        }
        let dir = directory(name)?;
        files::remove_dir(&dir)?;
        // It holds keys.
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let state = State {
            options,
            kubernetes,
            daemons: Vec::new(),
        };
        let mut lab = Self {
            dir,
            state,
            guest: Guest::default(),
        };

        eprintln!("Starting the lab: {options}");
        let started = lab.start_machines(boot_files.as_ref());
        if let Err(error) = started.and_then(|()| lab.form_cluster()) {
            let logs = lab.down().with_context(|| format!("{error:#}"))?;
            return Err(error.context(format!("the lab's logs are in {}", logs.display())));
        }
        eprintln!("The lab is up, after {} s", start.elapsed().as_secs());
        Ok(lab)
    }

    /// The lab that is up.
    pub fn attach() -> Result<Self> {
        let lab = Self::recorded(&chosen_name())?.context(NO_LAB)?;
        lab.namespace()?;
        Ok(lab)
    }

    /// The lab as it is now. Another handle may have restarted parts of it, or replaced it.
    pub(crate) fn reload(&self) -> Result<Self> {
        Self::recorded(&self.name())?.context(NO_LAB)
    }

    /// The value of [`LAB_VARIABLE`] that selects this lab.
    pub(crate) fn name(&self) -> String {
        self.dir
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Stops every process of the lab, and returns the folder with its logs.
    pub fn down(self) -> Result<PathBuf> {
        let logs = self.save_logs();
        self.close_ssh_connections();
        // A test may have restarted some of them since.
        let state = State::load(&self.dir)?.unwrap_or(self.state);
        state.daemons.iter().rev().try_for_each(Daemon::stop)?;
        let logs = logs?;
        files::remove_dir(&self.dir)?;
        Ok(logs)
    }

    /// This checkout's last lab, whether or not its processes still run.
    pub(super) fn recorded(name: &str) -> Result<Option<Self>> {
        let dir = directory(name)?;
        Ok(State::load(&dir)?.map(|state| Self {
            dir,
            state,
            guest: Guest::default(),
        }))
    }

    /// Starts a process in the lab's folder, and records it for [`Lab::down`].
    pub(super) fn start(&mut self, name: &str, command: &mut Command) -> Result<()> {
        // The API server would try to reach kubelet through the user's proxy.
        command.current_dir(&self.dir).env("NO_PROXY", "*");
        let log = self.log_file(name);
        self.state.daemons.push(Daemon::start(name, command, &log)?);
        self.state.save(&self.dir)
    }

    fn start_machines(&mut self, boot_files: Option<&BootFiles>) -> Result<()> {
        self.create_network()?;
        credentials::create(&self.dir.join("pki"), self.guests())?;
        let Some(BootFiles { kernel, disk }) = boot_files else {
            return Ok(());
        };

        image::write_lab_images(&self.dir.join("share"))?;
        self.guests()
            .try_for_each(|guest| self.boot(guest, kernel, disk))
    }

    fn form_cluster(&mut self) -> Result<()> {
        self.start_etcd()?;
        self.start_api_server()?;
        self.start_controllers()?;
        self.kubectl(&["create", "namespace", "katalyst-system"])?;
        ["default", "kube-system"]
            .into_iter()
            .try_for_each(|each| self.allow_critical_pods(each))?;
        // Pods are refused until their service account exists.
        self.retry("the controller manager", &["get", "serviceaccount/default"])?;
        for node in self.guests().map(Guest::name) {
            self.retry(
                &node,
                &[
                    "wait",
                    "--for=condition=Ready",
                    "--timeout=10s",
                    "node",
                    &node,
                ],
            )?;
        }

        if !self.options().install {
            return Ok(());
        }
        if self.options().has_guests() {
            self.load(&self.build_agent()?)?;
        }
        self.upgrade(&[])
    }

    /// Repeats a kubectl command until it succeeds, unless a part of the lab has died.
    pub(super) fn retry(&self, what: &str, args: &[&str]) -> Result<()> {
        let start = Instant::now();
        while let Err(error) = self.kubectl(args) {
            if let Some(dead) = self
                .state
                .daemons
                .iter()
                .find(|daemon| !daemon.is_running())
            {
                bail!("{0} has exited: see {0}.log", dead.name);
            }
            ensure!(!self.guest_has_panicked(), PANICKED);
            ensure!(
                start.elapsed() < PATIENCE,
                "waited {PATIENCE:?} for {what}: {error:#}"
            );
            thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }
}

pub(super) fn chosen_name() -> String {
    env::var(LAB_VARIABLE).unwrap_or_else(|_| "lab".into())
}

/// Starting a lab empties its folder, so a name must not reach any other.
fn directory(name: &str) -> Result<PathBuf> {
    let is_numbered = |suffix: &str| suffix.parse::<u32>().is_ok();
    ensure!(
        matches!(name, "lab" | "lab-api") || name.strip_prefix("lab-").is_some_and(is_numbered),
        "{LAB_VARIABLE} is {name:?}: write lab, lab-api, or lab- and a number"
    );
    Ok(files::target().join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_selects_no_folder_but_a_labs() {
        assert_eq!(directory("lab-2").unwrap(), files::target().join("lab-2"));
        for name in ["", "debug", "lab-logs", "lab-1/.."] {
            assert!(directory(name).is_err(), "{name}");
        }
    }
}
