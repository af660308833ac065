//! Keeps the agent in memory, since a node that is short drops the agent's code too.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use anyhow::Result;
use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::mm::{MlockAllFlags, mlockall};

use plimsoll_node::sense;

/// Locks the pages in use, and all code: what evicts may not have run yet. Locking every mapping
/// whole would add each thread's unused stack and the tables that only a debugger reads.
pub(crate) fn lock() -> Result<()> {
    // Locked pages cannot be given back.
    sense::trim_heap();
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT)?;
    let mut memory = File::open("/proc/self/mem")?;
    for map in Process::myself()?.maps()? {
        if map.perms.contains(MMPermissions::EXECUTE) && matches!(map.pathname, MMapPath::Path(_)) {
            let (start, end) = map.address;
            memory.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&memory).take(end - start), &mut io::sink())?;
        }
    }
    Ok(())
}
