//! Has the linker gather the code that a node agent never runs, so that the agent need not lock it
//! in memory. `daemon/src/resident.rs` is the other half.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=unlocked.ld");

    // GNU ld and lld read the script, and gold and mold do not. Without it all code is locked.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_linux && !flags.contains("-fuse-ld=") {
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
        println!("cargo::rustc-link-arg-bins=-T{folder}/unlocked.ld");
    }
}
