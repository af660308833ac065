//! Tests of the control file readers, on temporary directories that imitate a cgroup.

use std::fs;

use plimsoll_core::model::{Bytes, NumaId};
use plimsoll_testing::fuzz;
use tempfile::TempDir;

use super::{Cgroup, Hierarchy, Mounts};

#[derive(Clone, Copy, PartialEq)]
enum CgroupVersion {
    V1,
    V2,
}

/// A temporary directory that stands in for the root cgroup of every controller.
struct FakeCgroup {
    dir: TempDir,
    mounts: Mounts,
    cgroup: Cgroup,
}

impl FakeCgroup {
    fn new(version: CgroupVersion) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let hierarchy = Hierarchy {
            mount: dir.path().into(),
            v2: version == CgroupVersion::V2,
            id: 0,
        };
        let mounts = Mounts {
            cpu: hierarchy.clone(),
            accounting: Some(hierarchy.clone()),
            cpuset: Some(hierarchy.clone()),
            memory: Some(hierarchy),
        };

        Self {
            dir,
            mounts,
            cgroup: Cgroup::default(),
        }
    }

    fn write(&self, file_name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join(file_name), content).unwrap();
    }
}

/// A control file with valid content, for the fuzzer to mutate.
struct SampleFile {
    name: &'static str,
    content: &'static str,
    /// Calls the readers of this file, and returns whether they gave a reading.
    is_readable: fn(&Mounts, &Cgroup) -> bool,
}

const V1_FILES: &[SampleFile] = &[
    SampleFile {
        name: "cpu.cfs_quota_us",
        content: "50000",
        is_readable: reads_quota,
    },
    SampleFile {
        name: "cpu.cfs_period_us",
        content: "100000",
        is_readable: reads_quota,
    },
    SampleFile {
        name: "cpu.shares",
        content: "1024",
        is_readable: reads_weight,
    },
    SampleFile {
        name: "cpuacct.usage",
        content: "81000",
        is_readable: reads_cpu_time,
    },
    SampleFile {
        name: "memory.usage_in_bytes",
        content: "8192",
        is_readable: reads_memory_usage,
    },
    SampleFile {
        name: "memory.stat",
        content: "total_active_file 1024\ntotal_inactive_file 2048",
        is_readable: reads_memory_usage,
    },
    SampleFile {
        name: "cpuset.effective_mems",
        content: "1",
        is_readable: reads_numa_node_1,
    },
    SampleFile {
        name: "memory.numa_stat",
        content: "hierarchical_anon=3 N0=2 N1=1",
        is_readable: reads_two_numa_nodes,
    },
];

const V2_FILES: &[SampleFile] = &[
    SampleFile {
        name: "cpu.max",
        content: "50000 100000",
        is_readable: reads_quota,
    },
    SampleFile {
        name: "cpu.weight",
        content: "39",
        is_readable: reads_weight,
    },
    SampleFile {
        name: "cpu.stat",
        content: "usage_usec 81\nnr_throttled 7",
        is_readable: reads_cpu_time_and_throttling,
    },
    SampleFile {
        name: "memory.max",
        content: "4096",
        is_readable: reads_memory_limit,
    },
    SampleFile {
        name: "memory.current",
        content: "8192",
        is_readable: reads_memory_usage,
    },
    SampleFile {
        name: "memory.stat",
        content: "active_file 1024\ninactive_file 2048",
        is_readable: reads_memory_usage,
    },
    SampleFile {
        name: "memory.swap.current",
        content: "4096",
        is_readable: reads_4096_swapped_bytes,
    },
    SampleFile {
        name: "cpuset.cpus.effective",
        content: "0-2,7",
        is_readable: reads_cpus_0_to_2_and_7,
    },
    SampleFile {
        name: "memory.numa_stat",
        content: "active_anon N0=4096 N1=0\nunevictable N0=1",
        is_readable: reads_two_numa_nodes,
    },
];

fn reads_quota(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    matches!(mounts.quota(cgroup), Ok(Some(_)))
}

fn reads_weight(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.implied_request(cgroup).is_ok()
}

fn reads_cpu_time(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.cpu_time(cgroup).is_ok()
}

fn reads_cpu_time_and_throttling(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    // Both readers must see every mutation, even one that the first rejects.
    let has_cpu_time = reads_cpu_time(mounts, cgroup);
    let has_throttling = mounts.throttled_periods(cgroup) > 0;
    has_cpu_time && has_throttling
}

fn reads_memory_limit(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    matches!(mounts.memory_limit(cgroup), Ok(Some(_)))
}

fn reads_memory_usage(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.memory_usage(cgroup).is_ok()
}

fn reads_4096_swapped_bytes(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.swapped(cgroup) == Bytes(4096)
}

fn reads_cpus_0_to_2_and_7(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.effective_cpus(cgroup) == Some([0, 1, 2, 7].into())
}

fn reads_numa_node_1(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.effective_mems(cgroup) == Some([NumaId(1)].into())
}

fn reads_two_numa_nodes(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    let by_node = mounts.memory_by_numa_node(cgroup);
    by_node.is_ok_and(|nodes| nodes.len() == 2)
}

/// Fuzzes each file in turn, while the others keep their valid content.
fn fuzz_each_file(version: CgroupVersion, files: &[SampleFile]) {
    for fuzzed in files {
        let fake = FakeCgroup::new(version);
        for file in files {
            fake.write(file.name, file.content);
        }

        fuzz::run(fuzzed.content.as_bytes(), |mutation| {
            fake.write(fuzzed.name, mutation);
            (fuzzed.is_readable)(&fake.mounts, &fake.cgroup)
        });
    }
}

#[test]
fn every_file_survives_fuzzing() {
    fuzz_each_file(CgroupVersion::V1, V1_FILES);
    fuzz_each_file(CgroupVersion::V2, V2_FILES);
}

#[test]
fn reclaimable_slab_is_in_the_working_set_and_is_not_held() {
    let fake = FakeCgroup::new(CgroupVersion::V2);
    fake.write("memory.current", "1000");
    fake.write(
        "memory.stat",
        "active_file 100\ninactive_file 200\nslab_reclaimable 500\nslab_unreclaimable 50",
    );

    let usage = fake.mounts.memory_usage(&fake.cgroup).unwrap();

    assert_eq!(usage.working_set, Bytes(800));
    assert_eq!(usage.unreclaimable, Bytes(200));
}

#[test]
fn memory_is_protected_by_either_memory_min_or_memory_low() {
    let protects_with = |min: &str, low: &str| {
        let fake = FakeCgroup::new(CgroupVersion::V2);
        fake.write("memory.min", min);
        fake.write("memory.low", low);
        fake.mounts.protects_memory(&fake.cgroup)
    };

    assert!(!protects_with("0\n", "0\n"));
    assert!(protects_with("4096\n", "0\n"));
    assert!(protects_with("0\n", "max\n"));

    let without_files = FakeCgroup::new(CgroupVersion::V2);
    assert!(!without_files.mounts.protects_memory(&without_files.cgroup));
}
