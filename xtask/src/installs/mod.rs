//! `cargo xtask installs`: checks that each form of `cargo install` gives a working `plimsoll`.
//!
//! The forms are a path in the checkout, a git URL, and the packages that a registry would serve.
//! Each installed binary must then throttle real load in scratch cgroups.

mod packages;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use plimsoll_rig::{Agent, Load, Qos, Tree, machine_cores, require_root, wait_for};

use self::packages::{BINARY_PACKAGE, Package};
use crate::cargo::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

/// The least policy that turns on the CPU quota for best-effort pods.
const POLICY: &str =
    "{apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy, metadata: {name: test}}";
const QUOTA_TIMEOUT: Duration = Duration::from_secs(40);

/// Where one `cargo install` takes Plimsoll from.
struct Source<'a> {
    /// The folder of `target/installs` to install into.
    name: &'a str,
    working_dir: &'a Path,
    /// The arguments of `cargo install` that select the source.
    arguments: Vec<String>,
}

/// Installs Plimsoll from each source, and tests each binary.
pub fn run() -> Result<()> {
    require_root()?;
    // This builds `plimsoll-load`, which makes the load.
    cargo(&["build"]).run()?;

    let packages = packages::published()?;
    let outside_checkout = tempfile::tempdir()?;
    // Packaging refuses uncommitted changes, so it comes before the slow builds.
    package_and_unpack(&packages, outside_checkout.path())?;

    let sources = [
        path_source(),
        git_source(outside_checkout.path()),
        packaged_source(outside_checkout.path(), &packages),
    ];
    for source in sources {
        let binary = install(&source, &packages)?;
        check_throttling(&binary)?;
    }
    Ok(())
}

/// Returns the source that the README gives: the checkout itself.
fn path_source() -> Source<'static> {
    Source {
        name: "path",
        working_dir: workspace(),
        arguments: ["--locked", "--path", "agent"].map(String::from).into(),
    }
}

/// Returns the checkout's last commit as a source.
fn git_source(working_dir: &Path) -> Source<'_> {
    let url = format!("file://{}", workspace().display());
    let arguments = ["--locked", "--git", &url, BINARY_PACKAGE];
    Source {
        name: "git",
        working_dir,
        arguments: arguments.map(String::from).into(),
    }
}

/// Returns the packages that are unpacked in `dir` as a source.
fn packaged_source<'a>(dir: &'a Path, packages: &[Package]) -> Source<'a> {
    let mut arguments = Vec::new();
    for package in packages {
        let name = &package.name;
        let folder = package.archive_stem();
        if name == BINARY_PACKAGE {
            arguments.push(format!("--path={folder}"));
        } else {
            // The patch stands in for the registry that would serve this library.
            arguments.push(format!("--config=patch.crates-io.{name}.path='{folder}'"));
        }
    }

    Source {
        name: "crates",
        working_dir: dir,
        arguments,
    }
}

/// Makes the archives that `cargo publish` would upload, and unpacks them side by side in `dir`.
fn package_and_unpack(packages: &[Package], dir: &Path) -> Result<()> {
    cargo(&["package", "--no-verify"])
        .args(packages.iter().map(Package::cargo_flag))
        .run()?;

    for package in packages {
        let archive = format!("package/{}.crate", package.archive_stem());
        let compressed = files::read(&files::target().join(archive))?;
        tar::Archive::new(GzDecoder::new(compressed.as_slice())).unpack(dir)?;
    }
    Ok(())
}

/// Runs `cargo install`, and returns the path of the installed binary.
fn install(source: &Source, packages: &[Package]) -> Result<PathBuf> {
    let installs_dir = files::target().join("installs");
    // All sources share one build folder, so that they reuse the compiled dependencies.
    let build_dir = installs_dir.join("build");
    let install_root = installs_dir.join(source.name);

    // Cargo would mistake Plimsoll's own crates for fresh, although another commit built them.
    cargo(&["clean", "--release"])
        .args(packages.iter().map(Package::cargo_flag))
        .env("CARGO_TARGET_DIR", &build_dir)
        .run()?;

    cargo(&["install", "--force", "--root"])
        .arg(&install_root)
        .args(&source.arguments)
        .current_dir(source.working_dir)
        .env("CARGO_TARGET_DIR", &build_dir)
        .run()?;
    Ok(install_root.join("bin/plimsoll"))
}

/// Checks that `binary`, with its eBPF sensor, cuts the best-effort quota when an online pod gets
/// busy, and removes the quota when it stops.
fn check_throttling(binary: &Path) -> Result<()> {
    let tree = Tree::create("install")?;
    let cores = machine_cores()?;
    let mut agent = Agent::start_binary(binary, &tree, POLICY, &["--sensor=ebpf"])?;
    let idle_quota = wait_for("a quota", QUOTA_TIMEOUT, || tree.quota())?;

    let online_pod = tree.add_pod(Qos::Burstable)?;
    let _online_load = online_pod.spawn(Load::Spin { threads: cores })?;
    let cut_threshold = idle_quota * 3 / 4;
    let cut_quota = wait_for("a cut", QUOTA_TIMEOUT, || {
        Ok(tree.quota()?.filter(|quota| *quota < cut_threshold))
    })?;

    let exited_cleanly = agent.stop()?.success();
    ensure!(exited_cleanly && tree.quota()?.is_none(), "{}", agent.log());

    println!(
        "{}: online load cut the quota from {idle_quota}m to {cut_quota}m",
        binary.display()
    );
    Ok(())
}
