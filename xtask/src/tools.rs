//! Finds the tools that the commands need, and installs those that are missing.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, Once, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::files;
use crate::run::Run;

/// A program, and the Debian package that has it.
pub(crate) type Tool<'a> = (&'a str, &'a str);

pub(crate) const PROMETHEUS: [Tool; 2] = [("prometheus", "prometheus"), ("promtool", "prometheus")];

/// Installs the packages of those `tools` that are missing.
pub(crate) fn require(tools: &[Tool]) -> Result<()> {
    // Several labs may start at once, and a second `apt-get` would fail.
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _installing = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);

    let missing: Vec<_> = tools
        .iter()
        .filter(|(program, _)| which::which(program).is_err())
        .map(|(_, package)| *package)
        .collect();
    if !missing.is_empty() {
        apt_install(&missing)?;
    }
    for (program, package) in tools {
        which::which(program).with_context(|| {
            format!("`{program}` is not on PATH: add the folder where {package} installs it")
        })?;
    }
    Ok(())
}

pub(crate) fn apt_install(packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    let advice = || format!("run `sudo apt-get install {names}`, or install the equivalent");
    ensure!(
        rustix::process::geteuid().is_root() && which::which("apt-get").is_ok(),
        "packages are missing: {}",
        advice()
    );
    eprintln!("Installing {names}");
    apt_update();
    Command::new("apt-get")
        .args(["install", "--yes", "--no-install-recommends"])
        .args(packages)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .read()
        .with_context(advice)?;
    Ok(())
}

/// One unreachable source fails the update, yet the others may have all that is needed.
pub(crate) fn apt_update() {
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| {
        if let Err(error) = Command::new("apt-get").arg("update").read() {
            eprintln!("warning: {error:#}");
        }
    });
}

/// The prefix of conda-forge's `packages` at `version`, installed in the cache as `name`.
pub(crate) fn conda(name: &str, packages: &[&str], version: &str) -> Result<PathBuf> {
    let specs: Vec<_> = packages
        .iter()
        .map(|package| format!("{package}={version}"))
        .collect();
    let dir = files::cached(&format!("{name}-{version}"), |dir| {
        let names = specs.join(" ");
        let micromamba = which::which("micromamba").with_context(|| {
            format!("install micromamba, which is needed to fetch {names} from conda-forge")
        })?;
        eprintln!("Installing {names}");
        Command::new(micromamba)
            .args([
                "create",
                "--yes",
                "--no-deps",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(dir.join("prefix"))
            .args(&specs)
            .read()
            .map(drop)
    })?;
    Ok(dir.join("prefix"))
}

/// `PATH` with `dir` in front.
pub(crate) fn path_with(dir: &Path) -> Result<std::ffi::OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(
        std::iter::once(dir.to_owned()).chain(env::split_paths(&path)),
    )?)
}

/// Whether [`conda`] has installed `name` at `version` before.
pub(crate) fn conda_has(name: &str, version: &str) -> Result<bool> {
    Ok(files::cache()?
        .join(format!("{name}-{version}/prefix"))
        .exists())
}
