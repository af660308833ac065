//! Detects changes to a standalone agent's policy files, by polling their metadata.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::sleep;

/// How long the files must stay unchanged before they are read.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// A watch of some files, and of everything directly in some folders.
pub(super) struct FileWatch {
    paths: Vec<PathBuf>,
    versions: Vec<FileVersion>,
}

/// The metadata that changes whenever a file is written or replaced.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanos: i64,
}

impl FileWatch {
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            versions: read_versions(&paths),
            paths,
        }
    }

    /// Whether anything has changed since the last call.
    pub(super) fn take_change(&mut self) -> bool {
        // Standard input can be read only once, so nothing is reloaded if it is among the paths.
        if self.paths.iter().any(|path| path == Path::new("-")) {
            return false;
        }

        let versions = read_versions(&self.paths);
        let has_changed = versions != self.versions;
        self.versions = versions;
        has_changed
    }

    /// Waits for the changes to stop. A file that is caught half written could read as a smaller
    /// policy, or as none.
    pub(super) async fn wait_until_stable(&mut self) {
        loop {
            sleep(DEBOUNCE).await;
            if !self.take_change() {
                return;
            }
        }
    }
}

/// Whatever cannot be read is left out, so its disappearance is a change too.
fn read_versions(paths: &[PathBuf]) -> Vec<FileVersion> {
    let mut all_paths = paths.to_vec();
    for path in paths {
        if let Ok(entries) = fs::read_dir(path) {
            all_paths.extend(entries.flatten().map(|entry| entry.path()));
        }
    }

    all_paths
        .iter()
        .filter_map(|path| fs::metadata(path).ok())
        .map(|metadata| FileVersion {
            inode: metadata.ino(),
            size: metadata.len(),
            ctime_seconds: metadata.ctime(),
            ctime_nanos: metadata.ctime_nsec(),
        })
        .collect()
}
