//! A guest's initramfs, which carries all that differs between boots: modules, settings and keys.
//!
//! Its `/init` is the script `guest/init`. That loads `/modules`, mounts the shared disk image,
//! copies `/settings` over it, and hands over to systemd. The files in `guest/` are templates, in
//! which placeholders such as `@NODE@` are filled in for each guest.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::network::GATEWAY;
use super::{Driver, Guest, Kubernetes, Lab};
use crate::files;
use crate::image::Rootfs;
use crate::run::Run;

/// Kubelet's configuration file in a guest. `systemctl restart kubelet` applies a change.
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet.yaml";

/// A configuration file of the guest.
struct ConfigFile {
    /// The file's absolute path in the guest.
    path: &'static str,
    template: &'static str,
}

const CONFIG_FILES: [ConfigFile; 9] = [
    ConfigFile {
        path: "/etc/cni/net.d/pods.conflist",
        template: include_str!("guest/pods.conflist"),
    },
    ConfigFile {
        path: "/etc/containerd/config.toml",
        template: include_str!("guest/containerd.toml"),
    },
    ConfigFile {
        path: KUBELET_CONFIG,
        template: include_str!("guest/kubelet.yaml"),
    },
    ConfigFile {
        path: "/etc/ssh/sshd_config.d/lab.conf",
        template: include_str!("guest/sshd.conf"),
    },
    ConfigFile {
        path: "/etc/systemd/system/containerd.service.d/go-daemon.conf",
        template: include_str!("guest/go-daemon.conf"),
    },
    ConfigFile {
        path: "/etc/systemd/system/kubelet.service.d/go-daemon.conf",
        template: include_str!("guest/go-daemon.conf"),
    },
    ConfigFile {
        path: "/etc/systemd/system/images.service",
        template: include_str!("guest/images.service"),
    },
    ConfigFile {
        path: "/etc/systemd/system/kubelet.service",
        template: include_str!("guest/kubelet.service"),
    },
    ConfigFile {
        path: "/etc/systemd/system/steady.service",
        template: include_str!("guest/steady.service"),
    },
];

impl Lab {
    /// Builds the guest's initramfs with the modules in `kernel_dir`, and returns its path.
    pub(super) fn build_initramfs(&self, guest: Guest, kernel_dir: &Path) -> Result<PathBuf> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let root = scratch.path();

        let busybox = Rootfs::busybox()?.to_tar()?;
        tar::Archive::new(busybox.as_slice()).unpack(root)?;
        for (name, module) in files::read_tree(&kernel_dir.join("modules"))? {
            files::write(&root.join("modules").join(name), module)?;
        }

        let init = root.join("init");
        files::write(&init, self.render(include_str!("guest/init"), guest))?;
        fs::set_permissions(&init, Permissions::from_mode(0o755))?;

        let settings_dir = root.join("settings");
        self.write_config_files(guest, &settings_dir)?;
        self.copy_credentials(guest, &settings_dir)?;

        let archive = self.dir.join(format!("{}.cpio", guest.name()));
        write_cpio_archive(root, &archive)?;
        Ok(archive)
    }

    fn write_config_files(&self, guest: Guest, settings_dir: &Path) -> Result<()> {
        for ConfigFile { path, template } in CONFIG_FILES {
            let relative_path = path.trim_start_matches('/');
            let contents = self.render(template, guest);
            files::write(&settings_dir.join(relative_path), contents)?;
        }
        Ok(())
    }

    /// Gives kubelet its credentials, and lets the lab's SSH key log in as root.
    fn copy_credentials(&self, guest: Guest, settings_dir: &Path) -> Result<()> {
        let pki_dir = self.dir.join("pki");
        let node_pki_dir = pki_dir.join(guest.name());

        let kubelet_dir = settings_dir.join("etc/kubernetes");
        files::copy(&pki_dir.join("ca.crt"), &kubelet_dir.join("ca.crt"))?;
        for name in ["kubelet.crt", "kubelet.key", "kubelet.kubeconfig"] {
            files::copy(&node_pki_dir.join(name), &kubelet_dir.join(name))?;
        }

        let authorized_keys = settings_dir.join("root/.ssh/authorized_keys");
        files::copy(&pki_dir.join("ssh.pub"), &authorized_keys)
    }

    /// Fills in the placeholders of a file from `guest/`.
    fn render(&self, template: &str, guest: Guest) -> String {
        let options = self.options();
        let uses_systemd_driver = options.driver == Driver::Systemd;
        // The limit on the crash loop backoff is new in 1.32. Earlier, its lines become comments.
        let has_backoff_limit = options.kubernetes >= Kubernetes::V1_32;
        let comment_before_1_32 = if has_backoff_limit { "" } else { "# " };

        template
            .replace("@SINCE_1_32@", comment_before_1_32)
            .replace("@DRIVER@", &options.driver.to_string())
            .replace("@SYSTEMD_CGROUP@", &uses_systemd_driver.to_string())
            .replace("@NODE@", &guest.name())
            .replace("@NODE_ADDRESS@", &guest.address())
            .replace("@GATEWAY@", GATEWAY)
            .replace("@PODS@", &guest.pod_cidr())
    }
}

/// Packs everything under `root` in the format that the kernel reads as an initramfs.
pub(crate) fn write_cpio_archive(root: &Path, archive: &Path) -> Result<()> {
    let members = Command::new("find").arg(".").current_dir(root).read()?;
    Command::new("cpio")
        .args(["--create", "--format=newc", "-O"])
        .arg(archive)
        .current_dir(root)
        .read_with(&members)?;
    Ok(())
}
