//! Locks the agent in memory.
//!
//! A node that is short of memory drops file pages, the agent's code among them. The agent would then
//! wait for the disk just when it has to evict a pod.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

use anyhow::Result;
use object::{
    Endianness, ReadCache,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use plimsoll_node::sense;
use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::mm::{MlockAllFlags, mlockall};

/// The ELF section in which `agent/unlocked.ld` gathers the code of the offline tools and the
/// controller.
const UNLOCKED_SECTION: &[u8] = b".unlocked_text";

/// Locks the pages that are in use, and all the agent's code, since what evicts may not have run yet.
///
/// Locking every mapping whole would add each thread's unused stack, the tables that only a debugger
/// reads, and the code of the other commands.
pub(crate) fn lock() -> Result<()> {
    // Locked pages cannot be given back, so free ones go first.
    sense::trim_heap();

    // From here on a page is locked as soon as it is touched.
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT)?;

    let program = env::current_exe()?;
    let unlocked = unlocked_section(Path::new("/proc/self/exe"))?;
    let mut memory = File::open("/proc/self/mem")?;

    for map in Process::myself()?.maps()? {
        let MMapPath::Path(path) = &map.pathname else {
            continue;
        };
        if !map.perms.contains(MMPermissions::EXECUTE) {
            continue;
        }

        let (start, end) = map.address;
        let skipped = if *path == program { &unlocked } else { &(0..0) };
        for part in parts_outside(start..end, map.offset, skipped) {
            memory.seek(SeekFrom::Start(part.start))?;
            io::copy(&mut (&memory).take(part.end - part.start), &mut io::sink())?;
        }
    }
    Ok(())
}

/// Returns the file offsets of [`UNLOCKED_SECTION`], which are empty if the program has none.
fn unlocked_section(program: &Path) -> Result<Range<u64>> {
    let file = ReadCache::new(File::open(program)?);
    let header = FileHeader64::<Endianness>::parse(&file)?;
    let endian = header.endian()?;

    let sections = header.sections(endian, &file)?;
    let Some((_, section)) = sections.section_by_name(endian, UNLOCKED_SECTION) else {
        return Ok(0..0);
    };
    let offset = section.sh_offset(endian);
    Ok(offset..offset + section.sh_size(endian))
}

/// Returns the addresses of a mapping before and after the file offsets `skipped`. Either part may be
/// empty. The mapping begins at `file_offset` in its file.
fn parts_outside(addresses: Range<u64>, file_offset: u64, skipped: &Range<u64>) -> [Range<u64>; 2] {
    let address_of = |offset: u64| {
        let address = addresses.start + offset.saturating_sub(file_offset);
        address.min(addresses.end)
    };

    let before = addresses.start..address_of(skipped.start);
    let after = address_of(skipped.end)..addresses.end;
    [before, after]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unlocked_section_is_left_out_of_a_mapping() {
        // The mapping has the file's offsets 100 to 200.
        let parts = |skipped| parts_outside(1000..1100, 100, &skipped);

        assert_eq!(parts(120..150), [1000..1020, 1050..1100]);
        assert_eq!(parts(0..0), [1000..1000, 1000..1100]);
        assert_eq!(parts(300..400), [1000..1100, 1100..1100]);
    }
}
