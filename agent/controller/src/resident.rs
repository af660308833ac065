//! Keeps the controller's code in memory, so that the webhook answers on a node that is short of
//! it.
//!
//! Under memory pressure the kernel drops file pages, and the webhook would then wait for the disk
//! at each step. `mlock` needs a privilege that the controller lacks. But writing a private
//! mapping's own bytes back makes the kernel copy its pages, and only swap can take those away.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::Result;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

const CHUNK_BYTES: u64 = 64 * 1024;

/// Turns the program's code and constants into anonymous memory.
pub(crate) fn copy_code() -> Result<()> {
    let memory = File::options()
        .read(true)
        .write(true)
        .open("/proc/self/mem")?;

    for mapping in Process::myself()?.maps()? {
        if !is_file_backed(&mapping) || !is_private_and_read_only(&mapping) {
            continue;
        }

        let (start, end) = mapping.address;
        for address in (start..end).step_by(CHUNK_BYTES as usize) {
            let mut chunk = vec![0; CHUNK_BYTES.min(end - address) as usize];
            memory.read_exact_at(&mut chunk, address)?;
            memory.write_all_at(&chunk, address)?;
        }
    }
    Ok(())
}

fn is_file_backed(mapping: &MemoryMap) -> bool {
    matches!(mapping.pathname, MMapPath::Path(_))
}

fn is_private_and_read_only(mapping: &MemoryMap) -> bool {
    let permissions = mapping.perms;
    permissions.contains(MMPermissions::READ | MMPermissions::PRIVATE)
        && !permissions.contains(MMPermissions::WRITE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_code_is_left_for_the_kernel_to_drop() {
        copy_code().unwrap();

        let mappings = Process::myself().unwrap().smaps().unwrap();
        let code: Vec<_> = mappings
            .iter()
            .filter(|mapping| mapping.perms.contains(MMPermissions::EXECUTE))
            .filter(|mapping| is_file_backed(mapping))
            .collect();
        assert!(!code.is_empty());

        for mapping in code {
            let sizes = &mapping.extension.map;
            let copied = sizes["Anonymous"] + sizes["Swap"];
            assert_eq!(copied, sizes["Size"], "{:?}", mapping.pathname);
        }
    }
}
