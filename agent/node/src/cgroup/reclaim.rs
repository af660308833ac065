//! Proactive reclaim of a cgroup's page cache, through `memory.reclaim`.
//!
//! That file needs cgroup v2 and Linux 5.19. The amount that could be reclaimed can be read on
//! either version.

use std::path::PathBuf;

use plimsoll_core::model::Bytes;

use super::{
    Cgroup, Error, Mounts,
    control_file::{self, FlatKeyed},
    memory::PageCacheKeys,
};

impl Mounts {
    /// Returns the path of `memory.reclaim`, or `None` if the kernel cannot reclaim on request.
    pub(crate) fn reclaim_file(&self, cgroup: &Cgroup) -> Option<PathBuf> {
        let hierarchy = self.memory.as_ref()?;
        let path = hierarchy.dir(cgroup).join("memory.reclaim");
        if path.exists() { Some(path) } else { None }
    }

    /// Reads how much of the cgroup's page cache is clean and unmapped, and so can go at once.
    ///
    /// A mapped page may belong to a library that other pods are running too, and a dirty page must
    /// be written out first.
    pub(crate) fn droppable_cache(&self, cgroup: &Cgroup) -> Result<Bytes, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let stat_path = hierarchy.dir(cgroup).join("memory.stat");
        let stat = FlatKeyed::read(&stat_path)?;

        let keys = PageCacheKeys::of(hierarchy);
        let inactive = Bytes(stat.require(keys.inactive)?);
        let active = Bytes(stat.require(keys.active)?);
        let mapped = Bytes(stat.require(keys.mapped)?);
        let dirty = Bytes(stat.require(keys.dirty)?);
        let writeback = Bytes(stat.require(keys.writeback)?);

        Ok(inactive + active - mapped - dirty - writeback)
    }

    /// Asks the kernel to reclaim `amount` from the cgroup. The call blocks until that is done, and
    /// fails if the kernel reclaims less.
    pub(crate) fn reclaim(&self, cgroup: &Cgroup, amount: Bytes) -> Result<(), Error> {
        let Some(path) = self.reclaim_file(cgroup) else {
            return Err(Error::NoController("memory"));
        };

        // Without `swappiness=0`, the kernel may swap pages out instead of dropping cache. Linux
        // rejects that argument before 6.11, so retry without it.
        match control_file::write(&path, &format!("{} swappiness=0", amount.0)) {
            Err(error) if error.is_refused() => control_file::write(&path, &amount.0.to_string()),
            result => result,
        }
    }
}
