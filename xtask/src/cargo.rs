//! Starts Cargo from within a program that Cargo started.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::files;
use crate::run::Run;

/// What `cargo run` and `cargo test` tell a program about its own package. Some build scripts
/// watch these, so passing them on would rebuild dependencies at every turn.
const PACKAGE_VARIABLES: [&str; 3] = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];

/// Cargo at the root of the checkout, with `args`.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(files::workspace()).args(args);
    for (name, _) in env::vars_os() {
        if PACKAGE_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// Builds the `plimsoll` binary and returns its path. No package is named, so that features
/// unify as they do for the tests, and dependencies compile once.
pub(crate) fn build_agent(profile: &str) -> Result<PathBuf> {
    cargo(&["build", "--bin", "plimsoll", "--profile", profile]).run()?;
    Ok(built(profile, "plimsoll"))
}

/// Where Cargo puts a binary.
pub(crate) fn built(profile: &str, binary: &str) -> PathBuf {
    files::target().join(if profile == "dev" { "debug" } else { profile }).join(binary)
}
