//! Where things are kept, and file operations whose errors name the file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use walkdir::WalkDir;

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's output folder.
pub(crate) fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Holds what is slow to fetch. It is outside the checkout, so that every clone shares it.
pub(crate) fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no folder for the cache: set XDG_CACHE_HOME or HOME")?;
    let cache = base.join("plimsoll");
    create_dir(&cache)?;
    Ok(cache)
}

/// The cache's folder `name`, filled by `fill` on first use. An interrupted fill is redone.
pub(crate) fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let _lock = lock(&cache.join(format!("{name}.lock")))?;
    let dir = cache.join(name);
    let complete = dir.join(".complete");
    if !complete.exists() {
        remove_dir(&dir)?;
        create_dir(&dir)?;
        fill(&dir)?;
        write(&complete, "")?;
    }
    Ok(dir)
}

/// Waits for an exclusive lock, which lasts as long as the returned file.
pub(crate) fn lock(path: &Path) -> Result<fs::File> {
    let file = create(path)?;
    file.lock()
        .with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Every file under `dir`, by its path relative to `dir`.
pub(crate) fn read_tree(dir: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut tree = BTreeMap::new();
    for entry in WalkDir::new(dir) {
        let entry = entry?;
        if entry.file_type().is_file() {
            tree.insert(
                entry.path().strip_prefix(dir)?.to_owned(),
                read(entry.path())?,
            );
        }
    }
    Ok(tree)
}

/// Creates or empties a file, and creates the folders above it.
pub(crate) fn create(path: &Path) -> Result<fs::File> {
    path.parent().map_or(Ok(()), create_dir)?;
    fs::File::create(path).with_context(|| format!("cannot create {}", path.display()))
}

pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    io::Write::write_all(&mut create(path)?, contents.as_ref())
        .with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), create_dir)?;
    fs::copy(from, to)
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
    Ok(())
}

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Removes a folder with its contents, or a link to one, if it is there.
pub(crate) fn remove_dir(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}
