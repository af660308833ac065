//! The readers of cgroup files, on folders that imitate them.

use super::*;
use plimsoll_testing::fuzz;

type Reads = fn(&Mounts, &Cgroup) -> bool;

/// Whether it is v2's, the file, what the kernel writes there, and whether a reading came of it.
const FILES: [(bool, &str, &str, Reads); 17] = [
    (true, "cpu.max", "50000 100000", has_quota),
    (false, "cpu.cfs_quota_us", "50000", has_quota),
    (false, "cpu.cfs_period_us", "100000", has_quota),
    (true, "cpu.weight", "39", |all, of| {
        all.implied_request(of).is_ok()
    }),
    (false, "cpu.shares", "1024", |all, of| {
        all.implied_request(of).is_ok()
    }),
    (
        true,
        "cpu.stat",
        "usage_usec 81\nnr_throttled 7",
        |all, of| all.cpu_time(of).is_ok() & (all.throttled_periods(of) > 0),
    ),
    (false, "cpuacct.usage", "81000", |all, of| {
        all.cpu_time(of).is_ok()
    }),
    (true, "memory.max", "4096", |all, of| {
        matches!(all.memory_limit(of), Ok(Some(_)))
    }),
    (true, "memory.current", "8192", has_memory),
    (false, "memory.usage_in_bytes", "8192", has_memory),
    (
        true,
        "memory.stat",
        "active_file 1024\ninactive_file 2048",
        has_memory,
    ),
    (
        false,
        "memory.stat",
        "total_active_file 1024\ntotal_inactive_file 2048",
        has_memory,
    ),
    (true, "memory.swap.current", "4096", |all, of| {
        all.swapped(of).0 == 4096
    }),
    (true, "cpuset.cpus.effective", "0-2,7", |all, of| {
        all.list(of, "cpus") == Some([0, 1, 2, 7].into())
    }),
    (false, "cpuset.effective_mems", "1", |all, of| {
        all.list(of, "mems") == Some([1].into())
    }),
    (
        true,
        "memory.numa_stat",
        "active_anon N0=4096 N1=0\nunevictable N0=1",
        has_two_nodes,
    ),
    (
        false,
        "memory.numa_stat",
        "hierarchical_anon=3 N0=2 N1=1",
        has_two_nodes,
    ),
];

fn has_quota(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    matches!(mounts.quota(cgroup), Ok(Some(_)))
}

fn has_memory(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts.memory(cgroup).is_ok()
}

fn has_two_nodes(mounts: &Mounts, cgroup: &Cgroup) -> bool {
    mounts
        .memory_by_numa_node(cgroup)
        .is_ok_and(|nodes| nodes.len() == 2)
}

#[test]
fn every_file_survives_fuzzing() {
    for (v2, name, good, reads) in FILES {
        let folder = tempfile::tempdir().unwrap();
        for (_, name, good, _) in FILES.iter().filter(|file| file.0 == v2) {
            fs::write(folder.path().join(name), good).unwrap();
        }
        let cpu = Hierarchy {
            mount: folder.path().into(),
            v2,
            id: 0,
        };
        let same = || Some(cpu.clone());
        let mounts = Mounts {
            accounting: same(),
            cpuset: same(),
            memory: same(),
            cpu,
        };
        fuzz::run(good.as_bytes(), |bytes| {
            fs::write(folder.path().join(name), bytes).unwrap();
            reads(&mounts, &Cgroup::default())
        });
    }
}

/// Mounts of v2 whose root cgroup has these files.
fn v2_with(files: &[(&str, &str)]) -> (tempfile::TempDir, Mounts) {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let cpu = Hierarchy {
        mount: folder.path().into(),
        v2: true,
        id: 0,
    };
    (
        folder,
        Mounts {
            accounting: None,
            cpuset: None,
            memory: Some(cpu.clone()),
            cpu,
        },
    )
}

#[test]
fn reclaimable_slab_is_in_the_working_set_and_is_not_held() {
    let stat = "active_file 100\ninactive_file 200\nslab_reclaimable 500\nslab_unreclaimable 50";
    let (_folder, mounts) = v2_with(&[("memory.current", "1000"), ("memory.stat", stat)]);
    let memory = mounts.memory(&Cgroup::default()).unwrap();
    assert_eq!((memory.working_set.0, memory.held.0), (800, 200));
}

#[test]
fn either_file_protects_memory() {
    for (min, low, expected) in [
        ("0\n", "0\n", false),
        ("4096\n", "0\n", true),
        ("0\n", "max\n", true),
    ] {
        let (_folder, mounts) = v2_with(&[("memory.min", min), ("memory.low", low)]);
        assert_eq!(
            mounts.protects_memory(&Cgroup::default()),
            expected,
            "{min} {low}"
        );
    }
    assert!(!v2_with(&[]).1.protects_memory(&Cgroup::default()));
}
