//! The `plimsoll` binary. `ARCHITECTURE.md` describes the crates behind it.

use std::{panic, process};

fn main() -> process::ExitCode {
    abort_on_panic();
    plimsoll_cli::main()
}

/// Makes a panic in any thread end the process, so that no agent runs on without one of its threads.
/// The release profile does that too, but a build from the packaged crate has Cargo's default.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
}
