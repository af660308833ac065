//! The kernel's accounting of a cgroup.

use std::{collections::BTreeMap, path::Path, time::Duration};

use procfs::{Current, Meminfo};

use super::{Cgroup, Error, Hierarchy, Mounts, read, read_keys, read_value, value_of};
use plimsoll_core::model::{Bytes, NumaId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// What is charged, less the page cache that can be dropped.
    pub working_set: Bytes,
    /// What is charged, less all page cache and the caches of names and inodes. The kernel drops
    /// them all before it kills anything.
    pub held: Bytes,
}

impl Mounts {
    pub(super) fn memory_hierarchy(&self) -> Result<&Hierarchy, Error> {
        self.memory.as_ref().ok_or(Error::NoController("memory"))
    }

    pub fn cpu_time(&self, cgroup: &Cgroup) -> Result<Duration, Error> {
        let hierarchy = self
            .accounting
            .as_ref()
            .ok_or(Error::NoController("cpuacct"))?;
        let path = hierarchy.file(cgroup, "cpuacct.usage", "cpu.stat");
        if hierarchy.v2 {
            read_keys(&path, ["usage_usec"]).map(|[micros]| Duration::from_micros(micros))
        } else {
            read_value(&path).map(Duration::from_nanos)
        }
    }

    /// How often this cgroup and its children have been stopped by their own CPU limits.
    pub fn throttled_periods(&self, cgroup: &Cgroup) -> u64 {
        let count =
            |each: &Cgroup| read_keys(&self.cpu.dir(each).join("cpu.stat"), ["nr_throttled"]);
        let below = self.cpu.descendants(cgroup);
        below
            .iter()
            .chain([cgroup])
            .flat_map(count)
            .flatten()
            .fold(0, u64::saturating_add)
    }

    /// With the page cache.
    pub fn charged(&self, cgroup: &Cgroup) -> Result<Bytes, Error> {
        let file = self
            .memory_hierarchy()?
            .file(cgroup, "memory.usage_in_bytes", "memory.current");
        read_value(&file).map(Bytes)
    }

    pub fn memory(&self, cgroup: &Cgroup) -> Result<Memory, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let charged = self.charged(cgroup)?;
        let keys = if hierarchy.v2 {
            ["inactive_file", "active_file"]
        } else {
            ["total_inactive_file", "total_active_file"]
        };
        let path = hierarchy.dir(cgroup).join("memory.stat");
        let text = read(&path)?;
        let [Some(inactive), Some(active)] = keys.map(|key| value_of(&text, key).map(Bytes)) else {
            return Err(Error::Malformed(path));
        };
        // Where the kernel charges huge pages here, they are still no part of the allocatable.
        let huge_pages = Bytes(value_of(&text, "hugetlb").unwrap_or(0));
        let working_set = charged - inactive - huge_pages;
        let slab = if hierarchy.v2 {
            value_of(&text, "slab_reclaimable")
        } else {
            least_reclaimable_slab(&hierarchy.dir(cgroup))
        };
        Ok(Memory {
            working_set,
            held: working_set - active - Bytes(slab.unwrap_or(0)),
        })
    }

    /// Whether the cgroup has a `memory.min` or a `memory.low`. Only v2 has those files.
    pub fn protects_memory(&self, cgroup: &Cgroup) -> bool {
        let Some(hierarchy) = &self.memory else {
            return false;
        };
        let is_set =
            |file| read(&hierarchy.dir(cgroup).join(file)).is_ok_and(|text| text.trim() != "0");
        is_set("memory.min") || is_set("memory.low")
    }

    /// Zero where the kernel keeps no account of swap.
    pub fn swapped(&self, cgroup: &Cgroup) -> Bytes {
        let bytes = self.memory.as_ref().and_then(|hierarchy| {
            let path = hierarchy.file(cgroup, "memory.stat", "memory.swap.current");
            match hierarchy.v2 {
                true => read_value(&path).ok(),
                false => value_of(&read(&path).ok()?, "total_swap"),
            }
        });
        Bytes(bytes.unwrap_or(0))
    }

    /// What the cgroup holds on each NUMA node, without page cache.
    pub fn memory_by_numa_node(&self, cgroup: &Cgroup) -> Result<BTreeMap<NumaId, Bytes>, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let (keys, unit): (&[_], _) = match hierarchy.v2 {
            true => (&["inactive_anon", "active_anon", "unevictable"], 1),
            false => (
                &["hierarchical_anon", "hierarchical_unevictable"],
                rustix::param::page_size() as u64,
            ),
        };
        let text = read(&hierarchy.dir(cgroup).join("memory.numa_stat"))?;
        let lines = text.lines().filter(|line| {
            line.split([' ', '='])
                .next()
                .is_some_and(|key| keys.contains(&key))
        });
        let mut held = BTreeMap::<NumaId, Bytes>::new();
        for (node, amount) in lines
            .flat_map(str::split_whitespace)
            .filter_map(|word| word.strip_prefix('N')?.split_once('='))
        {
            if let (Ok(node), Ok(amount)) = (node.parse(), amount.parse::<u64>()) {
                let sum = held.entry(NumaId(node)).or_default();
                *sum = *sum + Bytes(amount.saturating_mul(unit));
            }
        }
        Ok(held)
    }
}

/// A lower bound on a v1 cgroup's reclaimable slab, which v1 shows only as part of its kernel memory.
///
/// The rest of that is at most the unreclaimable kernel memory of the whole node.
fn least_reclaimable_slab(dir: &Path) -> Option<u64> {
    let kernel_memory: u64 = read_value(&dir.join("memory.kmem.usage_in_bytes")).ok()?;
    let node = Meminfo::current().ok()?;
    let unreclaimable = [
        node.s_unreclaim,
        node.kernel_stack,
        node.page_tables,
        node.per_cpu,
    ];
    let unreclaimable: u64 = unreclaimable.into_iter().flatten().sum();
    Some(
        kernel_memory
            .saturating_sub(unreclaimable)
            .min(node.s_reclaimable?),
    )
}
