//! Locks the agent in memory.
//!
//! A node that is short of memory drops file pages, the agent's code among them. The agent would then
//! wait for the disk just when it has to evict a pod.

use std::{
    env,
    ffi::c_void,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use anyhow::Result;
use object::{
    Endianness, ReadCache,
    elf::FileHeader64,
    read::elf::{FileHeader, SectionHeader},
};
use plimsoll_node::sense;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};
use rustix::mm::{Advice, MlockAllFlags, madvise, mlockall};
use rustix::param::page_size;

/// The ELF section in which `agent/unlocked.ld` gathers the code that no running agent needs.
const UNLOCKED_SECTION: &str = ".unlocked_text";
/// The ELF section of the relocations, which only the dynamic loader reads.
const RELOCATIONS_SECTION: &str = ".rela.dyn";

/// Locks the pages that are in use, and all the agent's code, since what evicts may not have run yet.
///
/// Locking every mapping whole would add each thread's unused stack, the tables that only a debugger
/// reads, and the code and libraries of the other commands.
pub(crate) fn lock() -> Result<()> {
    let program = MMapPath::Path(env::current_exe()?);
    let unlocked = section_offsets(UNLOCKED_SECTION)?;
    let relocations = section_offsets(RELOCATIONS_SECTION)?;
    let maps = Process::myself()?.maps()?;

    // Locked pages cannot be given back, so free ones go first, and those that only the start used.
    sense::trim_heap();
    for map in maps.iter().filter(|map| map.pathname == program) {
        for section in [&unlocked, &relocations] {
            unmap_pages(addresses_of(section, map))?;
        }
    }

    // From here on a page is locked as soon as it is touched.
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT)?;

    let mut memory = File::open("/proc/self/mem")?;
    for map in &maps {
        let has_agent_code = map.pathname == program || is_c_library(&map.pathname);
        if !has_agent_code || !map.perms.contains(MMPermissions::EXECUTE) {
            continue;
        }

        let (start, end) = map.address;
        let skipped = if map.pathname == program {
            addresses_of(&unlocked, map)
        } else {
            start..start
        };
        for part in [start..skipped.start, skipped.end..end] {
            memory.seek(SeekFrom::Start(part.start))?;
            io::copy(&mut (&memory).take(part.end - part.start), &mut io::sink())?;
        }
    }
    Ok(())
}

/// Whether a mapping is of the C library, the only shared library that a running agent calls.
fn is_c_library(pathname: &MMapPath) -> bool {
    let MMapPath::Path(path) = pathname else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();

    // Before glibc 2.34 the file has the version in its name, as in libc-2.31.so.
    name.starts_with("libc.so") || name.starts_with("libc-")
}

/// Returns the file offsets of a section of this program, which are empty if it has no such section.
fn section_offsets(name: &str) -> Result<Range<u64>> {
    let file = ReadCache::new(File::open("/proc/self/exe")?);
    let header = FileHeader64::<Endianness>::parse(&file)?;
    let endian = header.endian()?;

    let sections = header.sections(endian, &file)?;
    let Some((_, section)) = sections.section_by_name(endian, name.as_bytes()) else {
        return Ok(0..0);
    };
    let offset = section.sh_offset(endian);
    Ok(offset..offset + section.sh_size(endian))
}

/// Takes the whole pages among `addresses` out of the process's resident memory. They must be of a
/// section of the program that is never written.
#[expect(unsafe_code, reason = "madvise is a system call")]
fn unmap_pages(addresses: Range<u64>) -> Result<()> {
    let page_size = page_size() as u64;
    let start = addresses.start.next_multiple_of(page_size);
    let end = addresses.end / page_size * page_size;
    if start >= end {
        return Ok(());
    }

    let length = usize::try_from(end - start)?;
    // SAFETY: the pages equal the program's file, from which the next access reads them again.
    unsafe { madvise(start as *mut c_void, length, Advice::LinuxDontNeed)? };
    Ok(())
}

/// Returns the addresses at which `map` has the file offsets `section`. They are empty if it has none
/// of them.
fn addresses_of(section: &Range<u64>, map: &MemoryMap) -> Range<u64> {
    let (start, end) = map.address;
    let address_of = |offset: u64| end.min(start + offset.saturating_sub(map.offset));

    address_of(section.start)..address_of(section.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_c_library_is_told_from_the_other_mappings() {
        let maps = Process::myself().unwrap().maps().unwrap();
        let is_code = |map: &&MemoryMap| map.perms.contains(MMPermissions::EXECUTE);

        let code = maps.iter().filter(is_code);

        assert_eq!(code.filter(|map| is_c_library(&map.pathname)).count(), 1);
    }

    #[test]
    fn a_section_is_found_only_as_far_as_a_mapping_has_it() {
        let mut map = Process::myself().unwrap().maps().unwrap().0.remove(0);
        // The mapping has the file's offsets 100 to 200.
        map.address = (1000, 1100);
        map.offset = 100;

        assert_eq!(addresses_of(&(120..150), &map), 1020..1050);
        assert_eq!(addresses_of(&(50..150), &map), 1000..1050);
        assert_eq!(addresses_of(&(0..0), &map), 1000..1000);
        assert_eq!(addresses_of(&(300..400), &map), 1100..1100);
    }
}
