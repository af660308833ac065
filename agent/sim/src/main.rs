//! The simulator's executable, which `cargo xtask sim` builds and runs.

fn main() -> std::process::ExitCode {
    plimsoll_sim::main()
}
