//! Keeps the controller answering on a node that is short of memory.

use std::{fs::File, os::unix::fs::FileExt};

use anyhow::Result;
use procfs::process::{MMPermissions, MMapPath, Process};

const CHUNK_BYTES: u64 = 1 << 16;

/// Turns the program's code and constants into anonymous memory.
///
/// A node that is short drops file pages, and the webhook would then wait for the disk at each
/// step. `mlock` needs a privilege that the controller lacks. But writing a private mapping's own
/// bytes back makes the kernel copy its pages, and only swap can take those away.
pub(crate) fn copy_code() -> Result<()> {
    let memory = File::options()
        .read(true)
        .write(true)
        .open("/proc/self/mem")?;
    for map in Process::myself()?.maps()? {
        let is_constant = map
            .perms
            .contains(MMPermissions::READ | MMPermissions::PRIVATE)
            && !map.perms.contains(MMPermissions::WRITE);
        if !is_constant || !matches!(map.pathname, MMapPath::Path(_)) {
            continue;
        }

        let (start, end) = map.address;
        for address in (start..end).step_by(CHUNK_BYTES as usize) {
            let mut chunk = vec![0; CHUNK_BYTES.min(end - address) as usize];
            memory.read_exact_at(&mut chunk, address)?;
            memory.write_all_at(&chunk, address)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_code_is_left_for_the_kernel_to_drop() {
        copy_code().unwrap();

        let mut code = Process::myself().unwrap().smaps().unwrap().0;
        code.retain(|map| map.perms.contains(MMPermissions::EXECUTE));
        code.retain(|map| matches!(map.pathname, MMapPath::Path(_)));
        assert!(!code.is_empty());
        for map in code {
            let sizes = &map.extension.map;
            assert_eq!(
                sizes["Anonymous"] + sizes["Swap"],
                sizes["Size"],
                "{:?}",
                map.pathname
            );
        }
    }
}
