//! `cargo xtask installs`: each way of `cargo install`, from outside the checkout.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;
use plimsoll_rig::{Agent, Load, Qos, Tree, machine_cores, require_root, wait_for};

use crate::cargo::cargo;
use crate::files::{self, workspace};
use crate::run::Run;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const POLICY: &str =
    "{apiVersion: plimsoll.dev/v1alpha1, kind: ColocationPolicy, metadata: {name: test}}";
const TIMEOUT: Duration = Duration::from_secs(40);

/// Installs the last commit from its git URL and from its crates, and has each govern real load.
pub fn run() -> Result<()> {
    require_root()?;
    cargo(&["build"]).run()?;
    let outside = tempfile::tempdir()?;
    let url = format!("file://{}", workspace().display());
    governs(&install(
        outside.path(),
        "git",
        &["--locked", "--git", &url, "plimsoll"],
    )?)?;

    cargo(&[
        "package",
        "--no-verify",
        "--package=plimsoll-common",
        "--package=plimsoll",
    ])
    .run()?;
    for name in ["plimsoll-common", "plimsoll"] {
        let packed = files::read(&files::target().join(format!("package/{name}-{VERSION}.crate")))?;
        tar::Archive::new(GzDecoder::new(packed.as_slice())).unpack(outside.path())?;
    }
    // This stands for the registry that would serve the first crate.
    let patch =
        format!("--config=patch.crates-io.plimsoll-common.path='plimsoll-common-{VERSION}'");
    governs(&install(
        outside.path(),
        "crates",
        &[&patch, &format!("--path=plimsoll-{VERSION}")],
    )?)
}

fn install(folder: &Path, name: &str, source: &[&str]) -> Result<PathBuf> {
    let kept = files::target().join("installs");
    // Cargo would take what it built from another commit for fresh.
    cargo(&[
        "clean",
        "--release",
        "--package=plimsoll-common",
        "--package=plimsoll",
    ])
    .env("CARGO_TARGET_DIR", kept.join("build"))
    .run()?;
    let mut command = cargo(&["install", "--force"]);
    command
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", kept.join("build"));
    command
        .arg("--root")
        .arg(kept.join(name))
        .args(source)
        .run()?;
    Ok(kept.join(name).join("bin/plimsoll"))
}

/// By eBPF, online load cuts the quota, and stopping lifts it.
fn governs(binary: &Path) -> Result<()> {
    let (tree, cores) = (Tree::create("install")?, machine_cores()?);
    let mut agent = Agent::start_binary(binary, &tree, POLICY, &["--sensor=ebpf"])?;
    let whole = wait_for("a quota", TIMEOUT, || tree.quota())?;
    let _online = tree
        .add_pod(Qos::Burstable)?
        .spawn(Load::Spin { threads: cores })?;
    let cut = wait_for("a cut", TIMEOUT, || {
        Ok(tree.quota()?.filter(|quota| *quota < whole * 3 / 4))
    })?;
    ensure!(
        agent.stop()?.success() && tree.quota()?.is_none(),
        "{}",
        agent.log()
    );
    println!(
        "{}: online load cut the quota from {whole}m to {cut}m",
        binary.display()
    );
    Ok(())
}
