//! Readings from the memory controller: a cgroup's usage, limit, swap and NUMA placement.
//!
//! Every amount includes the cgroup's descendants. On v2 all keys of `memory.stat` do. On v1 only
//! those that begin with `total_` do, and in `memory.numa_stat` those with `hierarchical_`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use plimsoll_core::model::{Bytes, NumaId};
use procfs::{Current, Meminfo};

use super::{
    Cgroup, Error, Hierarchy, Mounts,
    control_file::{self, FlatKeyed},
};

/// A limit of at least this means no limit. Cgroup v1 has no word for that, and shows the largest
/// whole number of pages below 2^63.
const V1_UNLIMITED_BYTES: u64 = 1 << 62;

// The lines of `memory.numa_stat` that add up to a cgroup's memory without its page cache.
const V1_NUMA_KEYS: &[&str] = &["hierarchical_anon", "hierarchical_unevictable"];
const V2_NUMA_KEYS: &[&str] = &["inactive_anon", "active_anon", "unevictable"];

/// Two measures of the memory that a cgroup uses. Neither includes huge pages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CgroupMemoryUsage {
    /// The memory charged to the cgroup, less its inactive page cache.
    pub(crate) working_set: Bytes,
    /// The memory charged to the cgroup, less all page cache and reclaimable slab (dentries and
    /// inodes). The kernel drops all of those before it kills anything.
    pub(crate) unreclaimable: Bytes,
}

/// The keys of `memory.stat` that describe the page cache.
pub(super) struct PageCacheKeys {
    pub(super) inactive: &'static str,
    pub(super) active: &'static str,
    pub(super) mapped: &'static str,
    pub(super) dirty: &'static str,
    pub(super) writeback: &'static str,
}

impl PageCacheKeys {
    const V1: Self = Self {
        inactive: "total_inactive_file",
        active: "total_active_file",
        mapped: "total_mapped_file",
        dirty: "total_dirty",
        writeback: "total_writeback",
    };

    const V2: Self = Self {
        inactive: "inactive_file",
        active: "active_file",
        mapped: "file_mapped",
        dirty: "file_dirty",
        writeback: "file_writeback",
    };

    pub(super) fn of(hierarchy: &Hierarchy) -> Self {
        if hierarchy.v2 { Self::V2 } else { Self::V1 }
    }
}

impl Mounts {
    pub(crate) fn memory_limit_file(&self, cgroup: &Cgroup) -> Result<PathBuf, Error> {
        let hierarchy = self.memory_hierarchy()?;
        Ok(hierarchy.file(cgroup, "memory.limit_in_bytes", "memory.max"))
    }

    /// Reads the cgroup's memory limit. `None` means no limit.
    pub(crate) fn memory_limit(&self, cgroup: &Cgroup) -> Result<Option<Bytes>, Error> {
        let text = control_file::read(&self.memory_limit_file(cgroup)?)?;

        // A v2 cgroup with no limit shows `max`, which does not parse.
        match text.trim().parse() {
            Ok(bytes) if bytes < V1_UNLIMITED_BYTES => Ok(Some(Bytes(bytes))),
            _ => Ok(None),
        }
    }

    /// Reads all the memory that is charged to the cgroup, page cache included.
    pub(crate) fn charged_memory(&self, cgroup: &Cgroup) -> Result<Bytes, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let path = hierarchy.file(cgroup, "memory.usage_in_bytes", "memory.current");
        control_file::read_value(&path).map(Bytes)
    }

    pub(crate) fn memory_usage(&self, cgroup: &Cgroup) -> Result<CgroupMemoryUsage, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let charged = self.charged_memory(cgroup)?;

        let dir = hierarchy.dir(cgroup);
        let stat_path = dir.join("memory.stat");
        let stat = FlatKeyed::read(&stat_path)?;
        let keys = PageCacheKeys::of(hierarchy);
        let inactive_file = Bytes(stat.require(keys.inactive)?);
        let active_file = Bytes(stat.require(keys.active)?);

        // Some kernels charge huge pages here, but they are no part of the node's allocatable.
        let huge_pages = Bytes(stat.get("hugetlb").unwrap_or(0));
        let working_set = charged - inactive_file - huge_pages;

        let reclaimable_slab = if hierarchy.v2 {
            stat.get("slab_reclaimable")
        } else {
            v1_reclaimable_slab_lower_bound(&dir)
        };
        let unreclaimable = working_set - active_file - Bytes(reclaimable_slab.unwrap_or(0));

        Ok(CgroupMemoryUsage {
            working_set,
            unreclaimable,
        })
    }

    /// Whether the cgroup has a `memory.min` or a `memory.low`. Only v2 has those files.
    pub(crate) fn protects_memory(&self, cgroup: &Cgroup) -> bool {
        let Some(hierarchy) = &self.memory else {
            return false;
        };

        let is_set = |file_name| {
            let content = control_file::read(&hierarchy.dir(cgroup).join(file_name));
            content.is_ok_and(|text| text.trim() != "0")
        };
        is_set("memory.min") || is_set("memory.low")
    }

    /// Reads how much of the cgroup's memory is in swap. The result is zero if the kernel does not
    /// account for swap.
    pub(crate) fn swapped(&self, cgroup: &Cgroup) -> Bytes {
        let Some(hierarchy) = &self.memory else {
            return Bytes(0);
        };

        let path = hierarchy.file(cgroup, "memory.stat", "memory.swap.current");
        let bytes = if hierarchy.v2 {
            control_file::read_value(&path)
        } else {
            control_file::read_key(&path, "total_swap")
        };
        Bytes(bytes.unwrap_or(0))
    }

    /// Reads the cgroup's memory on each NUMA node, without page cache.
    pub(crate) fn memory_by_numa_node(
        &self,
        cgroup: &Cgroup,
    ) -> Result<BTreeMap<NumaId, Bytes>, Error> {
        let hierarchy = self.memory_hierarchy()?;
        let text = control_file::read(&hierarchy.dir(cgroup).join("memory.numa_stat"))?;

        // The amounts are in bytes on v2, and in pages on v1.
        if hierarchy.v2 {
            Ok(sum_by_numa_node(&text, V2_NUMA_KEYS, 1))
        } else {
            Ok(sum_by_numa_node(&text, V1_NUMA_KEYS, page_size()))
        }
    }
}

pub(super) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Estimates a v1 cgroup's reclaimable slab, which v1 shows only as part of its kernel memory.
///
/// The rest of the cgroup's kernel memory is at most the unreclaimable kernel memory of the whole
/// node, so subtracting that gives a lower bound.
fn v1_reclaimable_slab_lower_bound(cgroup_dir: &Path) -> Option<u64> {
    let kernel_memory_file = cgroup_dir.join("memory.kmem.usage_in_bytes");
    let kernel_memory: u64 = control_file::read_value(&kernel_memory_file).ok()?;

    let meminfo = Meminfo::current().ok()?;
    let unreclaimable_parts = [
        meminfo.s_unreclaim,
        meminfo.kernel_stack,
        meminfo.page_tables,
        meminfo.per_cpu,
    ];
    let node_unreclaimable: u64 = unreclaimable_parts.into_iter().flatten().sum();
    let node_reclaimable = meminfo.s_reclaimable?;

    let lower_bound = kernel_memory.saturating_sub(node_unreclaimable);
    Some(lower_bound.min(node_reclaimable))
}

/// Adds up, for each NUMA node, the lines of `memory.numa_stat` that have one of these keys.
///
/// A line reads `active_anon N0=4096 N1=0` on v2, and `hierarchical_anon=3 N0=2 N1=1` on v1.
fn sum_by_numa_node(text: &str, keys: &[&str], bytes_per_unit: u64) -> BTreeMap<NumaId, Bytes> {
    let mut totals = BTreeMap::<NumaId, Bytes>::new();

    for line in text.lines() {
        let key = line.split([' ', '=']).next().unwrap_or_default();
        if !keys.contains(&key) {
            continue;
        }

        for (node, amount) in line.split_whitespace().filter_map(parse_node_amount) {
            let total = totals.entry(node).or_default();
            *total = *total + Bytes(amount.saturating_mul(bytes_per_unit));
        }
    }
    totals
}

/// Parses a word such as `N0=4096`.
fn parse_node_amount(word: &str) -> Option<(NumaId, u64)> {
    let (node, amount) = word.strip_prefix('N')?.split_once('=')?;
    Some((NumaId(node.parse().ok()?), amount.parse().ok()?))
}
