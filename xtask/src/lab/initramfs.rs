//! The initramfs, which carries all that differs between boots: modules, settings and keys.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::network::{GATEWAY, NODE_ADDRESS, PODS};
use super::{Driver, KUBELET_CONFIG, Lab, NODE};
use crate::files;
use crate::image::Rootfs;
use crate::run::Run;

const SETTINGS: [(&str, &str); 9] = [
    ("/etc/cni/net.d/pods.conflist", include_str!("guest/pods.conflist")),
    ("/etc/containerd/config.toml", include_str!("guest/containerd.toml")),
    (KUBELET_CONFIG, include_str!("guest/kubelet.yaml")),
    ("/etc/ssh/sshd_config.d/lab.conf", include_str!("guest/sshd.conf")),
    ("/etc/systemd/system/containerd.service.d/slack.conf", include_str!("guest/slack.conf")),
    ("/etc/systemd/system/kubelet.service.d/slack.conf", include_str!("guest/slack.conf")),
    ("/etc/systemd/system/images.service", include_str!("guest/images.service")),
    ("/etc/systemd/system/kubelet.service", include_str!("guest/kubelet.service")),
    ("/etc/systemd/system/steady.service", include_str!("guest/steady.service")),
];

impl Lab {
    /// Builds the archive, with the modules in the folder `kernel`.
    pub(super) fn build_initramfs(&self, kernel: &Path) -> Result<PathBuf> {
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let root = scratch.path();
        tar::Archive::new(Rootfs::busybox()?.to_tar()?.as_slice()).unpack(root)?;
        for (name, module) in files::read_tree(&kernel.join("modules"))? {
            files::write(&root.join("modules").join(name), module)?;
        }
        files::write(&root.join("init"), self.fill_in(include_str!("guest/init")))?;
        fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

        for (path, template) in SETTINGS {
            files::write(&root.join(format!("settings{path}")), self.fill_in(template))?;
        }
        let pki = self.dir.join("pki");
        for name in ["ca.crt", "kubelet.crt", "kubelet.key", "kubelet.kubeconfig"] {
            files::copy(&pki.join(name), &root.join("settings/etc/kubernetes").join(name))?;
        }
        files::copy(&pki.join("ssh.pub"), &root.join("settings/root/.ssh/authorized_keys"))?;

        let archive = self.dir.join("initramfs.cpio");
        let members = Command::new("find").arg(".").current_dir(root).read()?;
        Command::new("cpio")
            .args(["--create", "--format=newc", "-O"])
            .arg(&archive)
            .current_dir(root)
            .read_with(&members)?;
        Ok(archive)
    }

    fn fill_in(&self, template: &str) -> String {
        let driver = self.options().driver;
        template
            .replace("@DRIVER@", &driver.to_string())
            .replace("@SYSTEMD_CGROUP@", &(driver == Driver::Systemd).to_string())
            .replace("@NODE@", NODE)
            .replace("@NODE_ADDRESS@", NODE_ADDRESS)
            .replace("@GATEWAY@", GATEWAY)
            .replace("@PODS@", PODS)
    }
}
