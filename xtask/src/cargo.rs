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
        if PACKAGE_VARIABLES
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
}

/// `cargo build` with the features that the tests get, so that each dependency compiles once.
/// There are no examples, but asking for them turns on the dev-dependencies' features.
pub(crate) fn build_as_for_tests(args: &[&str]) -> Command {
    let mut command = cargo(&["build", "--examples"]);
    command.args(args);
    command
}

/// Builds the `plimsoll` binary and returns its path.
pub(crate) fn build_agent(profile: &str) -> Result<PathBuf> {
    if profile == "dev" {
        build_as_for_tests(&["--bin=plimsoll"]).run()?;
    } else {
        cargo(&["build", "--bin=plimsoll", "--profile", profile]).run()?;
    }
    Ok(built(profile, "plimsoll"))
}

/// Where Cargo puts a binary.
pub(crate) fn built(profile: &str, binary: &str) -> PathBuf {
    files::target()
        .join(if profile == "dev" { "debug" } else { profile })
        .join(binary)
}
