//! Finds the external programs that the commands need, and installs those that are missing.
//!
//! Most come from Debian by `apt-get`. Those that need an exact version come from conda-forge, and
//! are kept in the [`cache`].

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, Once, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::run::Run;

/// The name of a program, and then the name of the Debian package that has it.
pub(crate) type Tool<'a> = (&'a str, &'a str);

pub(crate) const PROMETHEUS: [Tool; 2] = [("prometheus", "prometheus"), ("promtool", "prometheus")];

/// The folder, within a cache entry, into which conda packages are installed.
const CONDA_PREFIX: &str = "prefix";

/// Makes sure that each of `tools` is on `PATH`, by installing the packages of the missing ones.
pub(crate) fn require(tools: &[Tool]) -> Result<()> {
    // Several labs may start at once, and a second `apt-get` would fail.
    static INSTALL_LOCK: Mutex<()> = Mutex::new(());
    let _lock = INSTALL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

    let mut missing_packages = Vec::new();
    for &(program, package) in tools {
        if !is_on_path(program) {
            missing_packages.push(package);
        }
    }
    if !missing_packages.is_empty() {
        apt_install(&missing_packages)?;
    }

    // A package may install into a folder that is not on `PATH`.
    for (program, package) in tools {
        which::which(program).with_context(|| {
            format!("`{program}` is not on PATH: add the folder where {package} installs it")
        })?;
    }
    Ok(())
}

pub(crate) fn is_on_path(program: &str) -> bool {
    which::which(program).is_ok()
}

/// Returns the value of `PATH` with `dir` in front.
pub(crate) fn path_with(dir: &Path) -> Result<OsString> {
    let current_path = env::var_os("PATH").unwrap_or_default();
    let mut dirs = vec![dir.to_owned()];
    dirs.extend(env::split_paths(&current_path));
    Ok(env::join_paths(dirs)?)
}

/// Installs Debian packages. Where that is not possible, the error says how to do it by hand.
pub(crate) fn apt_install(packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    let advice = format!("run `sudo apt-get install {names}`, or install the equivalent");
    let can_install = rustix::process::geteuid().is_root() && is_on_path("apt-get");
    ensure!(can_install, "packages are missing: {advice}");

    eprintln!("Installing {names}");
    apt_update();
    Command::new("apt-get")
        .args(["install", "--yes", "--no-install-recommends"])
        .args(packages)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run_quietly()
        .context(advice)
}

/// Updates apt's package lists, once in this process.
pub(crate) fn apt_update() {
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| {
        // A single unreachable source fails the update, yet the others may have all that is needed.
        if let Err(error) = Command::new("apt-get").arg("update").run_quietly() {
            eprintln!("warning: {error:#}");
        }
    });
}

/// Installs conda-forge's `packages` at `version`, unless the cache has them under `name` already.
/// Returns the installation's prefix, which is the folder that holds `bin/` and `lib/`.
pub(crate) fn conda_install(name: &str, packages: &[&str], version: &str) -> Result<PathBuf> {
    let specs: Vec<_> = packages
        .iter()
        .map(|package| format!("{package}={version}"))
        .collect();

    let entry = cache::get_or_fill(&conda_cache_key(name, version), |entry| {
        create_conda_prefix(&entry.join(CONDA_PREFIX), &specs)
    })?;
    Ok(entry.join(CONDA_PREFIX))
}

/// Returns whether [`conda_install`] has installed `name` at `version` before.
pub(crate) fn is_conda_installed(name: &str, version: &str) -> Result<bool> {
    let entry = cache::root()?.join(conda_cache_key(name, version));
    Ok(entry.join(CONDA_PREFIX).exists())
}

fn conda_cache_key(name: &str, version: &str) -> String {
    format!("{name}-{version}")
}

fn create_conda_prefix(prefix: &Path, specs: &[String]) -> Result<()> {
    let names = specs.join(" ");
    let micromamba = which::which("micromamba").with_context(|| {
        format!("install micromamba, which is needed to fetch {names} from conda-forge")
    })?;

    eprintln!("Installing {names}");
    Command::new(micromamba)
        .args(["create", "--yes", "--no-deps", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(specs)
        .run_quietly()
}
