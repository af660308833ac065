//! The kernel's own account of the CPU time that a cgroup has used.

use std::time::Duration;

use super::{Cgroup, Error, Mounts, control_file};

impl Mounts {
    /// Reads the total CPU time that the cgroup and its descendants have used.
    pub fn cpu_time(&self, cgroup: &Cgroup) -> Result<Duration, Error> {
        let Some(hierarchy) = &self.accounting else {
            return Err(Error::NoController("cpuacct"));
        };

        let path = hierarchy.file(cgroup, "cpuacct.usage", "cpu.stat");
        if hierarchy.v2 {
            control_file::read_key(&path, "usage_usec").map(Duration::from_micros)
        } else {
            control_file::read_value(&path).map(Duration::from_nanos)
        }
    }
}
