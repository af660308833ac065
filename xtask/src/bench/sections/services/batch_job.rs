//! The batch job that runs beside the real services. It compiles a C file, and compresses a binary.

use std::env;
use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use crate::files;

const C_FUNCTIONS: u32 = 6;
const MAX_BINARY_BYTES: usize = 256 << 10;

/// Writes the job's two input files.
pub(super) fn write_inputs(work_dir: &Path) -> Result<()> {
    files::write(&work_dir.join("job.c"), c_source()?)?;

    // The start of this very program serves as data to compress.
    let mut binary = files::read(&env::current_exe()?)?;
    binary.truncate(MAX_BINARY_BYTES);
    files::write(&work_dir.join("job.bin"), binary)
}

/// Returns the command that runs the job once, and discards its output.
pub(super) fn shell_command(work_dir: &Path) -> String {
    format!(
        "cd '{}' && gcc -O2 -S -o /dev/null job.c && zstd -9 -q -c job.bin >/dev/null",
        work_dir.display()
    )
}

/// Generates a few functions that differ only in their constants. They are never run.
fn c_source() -> Result<String> {
    let mut source = String::new();

    for number in 1..=C_FUNCTIONS {
        let multiplier = number * 7919;
        writeln!(
            source,
            "long f{number}(long *a, int n) {{ long s = {number}; \
             while (n--) s = s * {multiplier} + (a[n] % {number} ? a[n] : s >> 3); return s; }}"
        )?;
    }
    Ok(source)
}
