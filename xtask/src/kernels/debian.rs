//! Fetches packages of any Debian suite and architecture, from the mirrors that the host uses.
//!
//! Apt gets a folder of its own for each, so the host's sources and lists stay as they are.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::machine::Architecture;
use crate::run::Run;
use crate::{cache, files, tools};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const BUSYBOX_SUITE: &str = "bookworm";

/// The newest kernel that a metapackage depends on.
pub(super) struct KernelPackage {
    pub(super) suite: &'static str,
    pub(super) metapackage: &'static str,
    pub(super) architecture: Architecture,
}

/// Returns the path of the kernel's image.
pub(super) fn fetch_kernel(kernel: KernelPackage) -> Result<PathBuf> {
    let KernelPackage {
        suite,
        metapackage,
        architecture,
    } = kernel;

    let entry = cache::get_or_fill(&format!("{suite}-{metapackage}"), |entry| {
        let apt = PrivateApt::open(suite, architecture)?;
        let image_package = apt
            .dependency_of(metapackage, "linux-image-")?
            .with_context(|| format!("{suite} has no {metapackage}"))?;
        let release = image_package.trim_start_matches("linux-image-");

        // Newer suites keep the image in a package of its own.
        let image = match apt.dependency_of(&image_package, "linux-binary-")? {
            Some(package) => apt
                .extract(&package)?
                .join(format!("usr/lib/modules/{release}/vmlinuz")),
            None => apt
                .extract(&image_package)?
                .join(format!("boot/vmlinuz-{release}")),
        };
        files::copy(&image, &entry.join("vmlinuz"))
    })?;
    Ok(entry.join("vmlinuz"))
}

/// Returns the path of a static busybox.
pub(super) fn fetch_busybox(architecture: Architecture) -> Result<PathBuf> {
    let name = format!("busybox-{}", architecture.debian_name());
    let entry = cache::get_or_fill(&name, |entry| {
        let apt = PrivateApt::open(BUSYBOX_SUITE, architecture)?;
        let root = apt.extract("busybox-static")?;
        files::copy(&root.join("bin/busybox"), &entry.join("busybox"))
    })?;
    Ok(entry.join("busybox"))
}

/// Apt's state for one suite and architecture, which goes when this is dropped.
struct PrivateApt {
    dir: tempfile::TempDir,
    architecture: Architecture,
}

impl PrivateApt {
    fn open(suite: &str, architecture: Architecture) -> Result<Self> {
        let apt = Self {
            dir: tempfile::tempdir()?,
            architecture,
        };

        let source = format!(
            "deb [signed-by={KEYRING}] {} {suite} main\n",
            mirror_of(suite)?
        );
        files::write(&apt.path().join("sources.list"), source)?;
        files::create_dir(&apt.path().join("lists/partial"))?;
        apt.command("apt-get").arg("update").run_quietly()?;
        Ok(apt)
    }

    fn path(&self) -> &Path {
        self.dir.path()
    }

    fn command(&self, program: &str) -> Command {
        let dir = self.path().display();
        let architecture = self.architecture.debian_name();

        let mut command = Command::new(program);
        command.current_dir(self.path());
        for option in [
            format!("Dir::Etc::SourceList={dir}/sources.list"),
            format!("Dir::Etc::SourceParts={dir}/none"),
            format!("Dir::State::Lists={dir}/lists"),
            format!("Dir::Cache={dir}"),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "Dir::State::Status=/dev/null".into(),
        ] {
            command.args(["--option", &option]);
        }
        command
    }

    /// Returns the first package that `package` depends on whose name has this prefix.
    fn dependency_of(&self, package: &str, prefix: &str) -> Result<Option<String>> {
        let listing = self
            .command("apt-cache")
            .args(["depends", package])
            .read()?;

        // The listing begins with the package's own name.
        let mut words = listing.split_whitespace().skip(1);
        Ok(words
            .find(|word| word.starts_with(prefix))
            .map(String::from))
    }

    /// Downloads a package, and returns the folder into which it is unpacked.
    fn extract(&self, package: &str) -> Result<PathBuf> {
        self.command("apt-get")
            .args(["download", package])
            .run_quietly()?;

        let mut paths = self.path().read_dir()?.flatten().map(|entry| entry.path());
        let archive = paths
            .find(|path| path.extension().is_some_and(|extension| extension == "deb"))
            .context("`apt-get download` left no file")?;
        let root = self.path().join("root");
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive)
            .arg(&root)
            .run_quietly()?;
        Ok(root)
    }
}

/// Returns the host's mirror of the archive that has `suite`. Security updates have their own.
fn mirror_of(suite: &str) -> Result<String> {
    let label = if suite.ends_with("-security") {
        "Debian-Security"
    } else {
        "Debian"
    };

    tools::apt_update();
    let mirrors = Command::new("apt-get")
        .args([
            "indextargets",
            "--format",
            "$(REPO_URI)",
            &format!("Label: {label}"),
        ])
        .read()?;
    let mirror = mirrors.lines().next();
    Ok(mirror
        .with_context(|| format!("apt has no source labelled {label}: add Debian's"))?
        .into())
}
