//! The files that earlier releases wrote, from `tests/released`.

use std::{fs, path::PathBuf};

use serde_json::Value;

pub const FIRST: &str = "25d6c97";
pub const SECOND: &str = "2865e21";
pub const ALL: [&str; 2] = [FIRST, SECOND];

pub fn path(release: &str, name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/released")
        .join(release)
        .join(name)
}

pub fn read(release: &str, name: &str) -> Value {
    serde_json::from_slice(&fs::read(path(release, name)).unwrap()).unwrap()
}
