//! Access to the files that earlier releases wrote, which every later release must still read.
//!
//! The files are under `tests/released`, in one folder for each release. A release is named by its
//! commit.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

/// The commit of the first release.
pub const FIRST: &str = "25d6c97";
/// The commit of the second release.
pub const SECOND: &str = "2865e21";
pub const ALL: [&str; 2] = [FIRST, SECOND];

/// Returns the path of one of a release's files.
pub fn path(release: &str, file_name: &str) -> PathBuf {
    let crate_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    let releases_dir = crate_dir.join("../../tests/released");
    releases_dir.join(release).join(file_name)
}

/// Reads one of a release's files as JSON.
///
/// # Panics
///
/// Panics if the file is missing, or is not JSON.
pub fn read(release: &str, file_name: &str) -> Value {
    let bytes = fs::read(path(release, file_name)).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}
