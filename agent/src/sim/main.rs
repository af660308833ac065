fn main() -> std::process::ExitCode {
    plimsoll::sim::main()
}
