//! Reclaiming a cgroup's page cache, which needs cgroup v2 and Linux 5.19.

use std::path::PathBuf;

use super::{Cgroup, Error, Mounts, knob::write, read_keys};
use plimsoll_core::model::Bytes;

impl Mounts {
    /// Absent where the kernel cannot reclaim on request.
    pub fn reclaim_file(&self, cgroup: &Cgroup) -> Option<PathBuf> {
        Some(self.memory.as_ref()?.dir(cgroup).join("memory.reclaim")).filter(|it| it.exists())
    }

    /// The page cache that can go at once, and that nobody is running from.
    ///
    /// A mapped page may be a library that online pods use too, and a dirty one must be written first.
    pub fn droppable_cache(&self, cgroup: &Cgroup) -> Result<Bytes, Error> {
        let memory = self.memory_hierarchy()?;
        let keys = if memory.v2 {
            [
                "inactive_file",
                "active_file",
                "file_mapped",
                "file_dirty",
                "file_writeback",
            ]
        } else {
            [
                "total_inactive_file",
                "total_active_file",
                "total_mapped_file",
                "total_dirty",
                "total_writeback",
            ]
        };
        let amounts = read_keys(&memory.dir(cgroup).join("memory.stat"), keys)?;
        let [inactive, active, mapped, dirty, writeback] = amounts.map(Bytes);
        Ok(inactive + active - mapped - dirty - writeback)
    }

    /// Blocks until it is done, and fails if the kernel finds less.
    pub fn reclaim(&self, cgroup: &Cgroup, amount: Bytes) -> Result<(), Error> {
        let file = self
            .reclaim_file(cgroup)
            .ok_or(Error::NoController("memory"))?;

        // Without `swappiness=0` the kernel may swap instead. It is refused before Linux 6.11.
        match write(file.clone(), &format!("{} swappiness=0", amount.0)) {
            Err(error) if error.is_refused() => write(file, &amount.0.to_string()),
            outcome => outcome,
        }
    }
}
