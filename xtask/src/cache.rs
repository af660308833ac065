//! A cache on disk for what is slow to fetch or build, such as Kubernetes and the guest's disk.
//!
//! Each entry is a folder. The cache lies outside the checkout, so that every clone shares it.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files;

/// The file that is written last into an entry. An entry without it was interrupted.
const COMPLETE_MARKER: &str = ".complete";

/// Returns the cache's own folder, and creates it if need be.
pub(crate) fn root() -> Result<PathBuf> {
    let user_cache = match env::var_os("XDG_CACHE_HOME") {
        Some(path) if !path.is_empty() => PathBuf::from(path),
        _ => env::home_dir()
            .context("no folder for the cache: set XDG_CACHE_HOME or HOME")?
            .join(".cache"),
    };

    let root = user_cache.join("plimsoll");
    files::create_dir(&root)?;
    Ok(root)
}

/// Returns the folder of the entry `name`. On first use, or after an interrupted one, `fill` is
/// called with that folder empty. Other processes that want the entry wait meanwhile.
pub(crate) fn get_or_fill(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = root()?;
    let _lock = lock_exclusively(&root.join(format!("{name}.lock")))?;

    let entry = root.join(name);
    let marker = entry.join(COMPLETE_MARKER);
    if !marker.exists() {
        files::remove_dir(&entry)?;
        files::create_dir(&entry)?;
        fill(&entry)?;
        files::write(&marker, "")?;
    }
    Ok(entry)
}

/// Waits for an exclusive lock, which lasts until the returned file is dropped.
fn lock_exclusively(path: &Path) -> Result<File> {
    let file = files::create(path)?;
    file.lock()
        .with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}
