//! Starts Cargo from within a program that Cargo started.

use std::env;
use std::process::Command;

use crate::files;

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
