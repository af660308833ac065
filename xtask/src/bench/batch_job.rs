//! The batch job that runs beside the online services. It compiles a C file, and compresses a binary.

use std::env;
use std::fmt::Write;

use anyhow::Result;
use plimsoll_rig::Load;
use tempfile::TempDir;

use crate::{files, tools};

const C_FUNCTIONS: u32 = 6;
const MAX_BINARY_BYTES: usize = 256 << 10;
const JOBS_PER_CORE: usize = 2;

/// The job's input files, which go when this is dropped.
pub(super) struct BatchJob {
    dir: TempDir,
}

impl BatchJob {
    pub(super) fn prepare() -> Result<Self> {
        tools::require(&[("zstd", "zstd"), ("gcc", "gcc")])?;
        let dir = tempfile::tempdir()?;
        files::write(&dir.path().join("job.c"), c_source()?)?;

        // The start of this very program serves as data to compress.
        let mut binary = files::read(&env::current_exe()?)?;
        binary.truncate(MAX_BINARY_BYTES);
        files::write(&dir.path().join("job.bin"), binary)?;
        Ok(Self { dir })
    }

    /// Returns a load that runs the job again and again on a machine of `cores`.
    pub(super) fn load(&self, cores: usize) -> Load {
        let command = format!(
            "cd '{}' && gcc -O2 -S -o /dev/null job.c && zstd -9 -q -c job.bin >/dev/null",
            self.dir.path().display()
        );
        Load::Jobs {
            command,
            parallelism: JOBS_PER_CORE * cores,
        }
    }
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
