//! Cargo commands that are safe to start from a program that Cargo itself started.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::files;
use crate::run::Run;

/// Prefixes of the variables in which `cargo run` and `cargo test` describe a program's own
/// package. Some build scripts watch these, so passing them on would cause needless rebuilds.
const PACKAGE_VARIABLE_PREFIXES: [&str; 3] = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];

/// Returns a command that runs Cargo with `args` at the root of the checkout.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let program = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let mut command = Command::new(program);
    command.current_dir(files::workspace()).args(args);

    for (name, _) in env::vars_os() {
        if is_package_variable(&name) {
            command.env_remove(name);
        }
    }
    command
}

fn is_package_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    PACKAGE_VARIABLE_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Returns a `cargo build` with the features that the tests get, so that each dependency compiles
/// once for both.
pub(crate) fn build_with_test_features(args: &[&str]) -> Command {
    // There are no examples, but asking for them turns on the dev-dependencies' features.
    let mut command = cargo(&["build", "--examples"]);
    command.args(args);
    command
}

/// Builds the `plimsoll` binary with a Cargo profile, and returns its path.
pub(crate) fn build_agent(profile: &str) -> Result<PathBuf> {
    if profile == "dev" {
        build_with_test_features(&["--bin=plimsoll"]).run()?;
    } else {
        cargo(&["build", "--bin=plimsoll", "--profile", profile]).run()?;
    }
    Ok(built(profile, "plimsoll"))
}

/// Returns the path at which Cargo leaves `binary` after a build with `profile`.
pub(crate) fn built(profile: &str, binary: &str) -> PathBuf {
    let folder = if profile == "dev" { "debug" } else { profile };
    files::target().join(folder).join(binary)
}
