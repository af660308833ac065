//! The `plimsoll` binary. `ARCHITECTURE.md` describes the crates behind it.

fn main() -> std::process::ExitCode {
    plimsoll_cli::main()
}
