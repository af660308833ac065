//! The initramfs, which carries all that differs between boots: modules, settings and keys.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::network::GATEWAY;
use super::{Driver, Guest, KUBELET_CONFIG, Kubernetes, Lab};
use crate::files;
use crate::image::Rootfs;
use crate::run::Run;

const SETTINGS: [(&str, &str); 9] = [
    (
        "/etc/cni/net.d/pods.conflist",
        include_str!("guest/pods.conflist"),
    ),
    (
        "/etc/containerd/config.toml",
        include_str!("guest/containerd.toml"),
    ),
    (KUBELET_CONFIG, include_str!("guest/kubelet.yaml")),
    (
        "/etc/ssh/sshd_config.d/lab.conf",
        include_str!("guest/sshd.conf"),
    ),
    (
        "/etc/systemd/system/containerd.service.d/go-daemon.conf",
        include_str!("guest/go-daemon.conf"),
    ),
    (
        "/etc/systemd/system/kubelet.service.d/go-daemon.conf",
        include_str!("guest/go-daemon.conf"),
    ),
    (
        "/etc/systemd/system/images.service",
        include_str!("guest/images.service"),
    ),
    (
        "/etc/systemd/system/kubelet.service",
        include_str!("guest/kubelet.service"),
    ),
    (
        "/etc/systemd/system/steady.service",
        include_str!("guest/steady.service"),
    ),
];

impl Lab {
    /// Builds the archive, with the modules in the folder `kernel`.
    pub(super) fn build_initramfs(&self, guest: Guest, kernel: &Path) -> Result<PathBuf> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let root = scratch.path();
        tar::Archive::new(Rootfs::busybox()?.to_tar()?.as_slice()).unpack(root)?;
        for (name, module) in files::read_tree(&kernel.join("modules"))? {
            files::write(&root.join("modules").join(name), module)?;
        }
        files::write(
            &root.join("init"),
            self.fill_in(guest, include_str!("guest/init")),
        )?;
        fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

        for (path, template) in SETTINGS {
            files::write(
                &root.join(format!("settings{path}")),
                self.fill_in(guest, template),
            )?;
        }
        let pki = self.dir.join("pki");
        let keys = root.join("settings/etc/kubernetes");
        files::copy(&pki.join("ca.crt"), &keys.join("ca.crt"))?;
        for name in ["kubelet.crt", "kubelet.key", "kubelet.kubeconfig"] {
            files::copy(&pki.join(guest.name()).join(name), &keys.join(name))?;
        }
        files::copy(
            &pki.join("ssh.pub"),
            &root.join("settings/root/.ssh/authorized_keys"),
        )?;

        let archive = self.dir.join(format!("{}.cpio", guest.name()));
        let members = Command::new("find").arg(".").current_dir(root).read()?;
        Command::new("cpio")
            .args(["--create", "--format=newc", "-O"])
            .arg(&archive)
            .current_dir(root)
            .read_with(&members)?;
        Ok(archive)
    }

    fn fill_in(&self, guest: Guest, template: &str) -> String {
        let driver = self.options().driver;
        let has_back_off_limit = self.options().kubernetes >= Kubernetes::V1_32;
        template
            .replace("@SINCE_1_32@", if has_back_off_limit { "" } else { "# " })
            .replace("@DRIVER@", &driver.to_string())
            .replace("@SYSTEMD_CGROUP@", &(driver == Driver::Systemd).to_string())
            .replace("@NODE@", &guest.name())
            .replace("@NODE_ADDRESS@", &guest.address())
            .replace("@GATEWAY@", GATEWAY)
            .replace("@PODS@", &guest.pods())
    }
}
