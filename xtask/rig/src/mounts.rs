//! Finds the cgroup mounts that offer CPU control and CPU accounting.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cgroup::Cgroup;

const MOUNTS: &str = "/proc/self/mounts";

/// Returns the root of this machine's CPU hierarchy.
pub(crate) fn cpu_root() -> Result<Cgroup> {
    let mounts = fs::read_to_string(MOUNTS).with_context(|| format!("cannot read {MOUNTS}"))?;

    find_cpu_root(&mounts).with_context(|| {
        format!("{MOUNTS} lists neither cgroup v2 nor v1's cpu and cpuacct: mount one of them")
    })
}

fn find_cpu_root(mounts: &str) -> Option<Cgroup> {
    // On a hybrid host the v2 mount has no CPU controller, so look for v1 first.
    if let Some(cpu_dir) = find_mount_point(mounts, "cgroup", "cpu") {
        let accounting_dir = find_mount_point(mounts, "cgroup", "cpuacct")?;
        return Some(Cgroup::v1(cpu_dir, accounting_dir));
    }

    find_mount_point(mounts, "cgroup2", "rw").map(Cgroup::v2)
}

/// Finds the first mount that has this file system type and this mount option.
fn find_mount_point(mounts: &str, wanted_type: &str, wanted_option: &str) -> Option<PathBuf> {
    for line in mounts.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        let [_device, mount_point, fs_type, options, ..] = fields[..] else {
            continue;
        };

        if fs_type == wanted_type && options.split(',').any(|option| option == wanted_option) {
            return Some(mount_point.into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root_dirs(mounts: &str) -> Vec<String> {
        let root = find_cpu_root(mounts).unwrap();
        let dirs = root.dirs();
        dirs.iter().map(|dir| dir.display().to_string()).collect()
    }

    #[test]
    fn a_hybrid_host_uses_both_v1_mounts_and_no_other() {
        let mounts = "cgroup2 /c/unified cgroup2 rw 0 0\n\
                      cgroup /c/cpuset cgroup rw,cpuset 0 0\n\
                      cgroup /c/cpu cgroup rw,cpu 0 0\n\
                      cgroup /c/cpuacct cgroup rw,cpuacct 0 0\n";

        assert_eq!(root_dirs(mounts), ["/c/cpu", "/c/cpuacct"]);
    }

    #[test]
    fn co_mounted_v1_and_v2_have_one_directory() {
        let co_mounted_v1 = "cgroup /c/both cgroup rw,cpu,cpuacct 0 0";
        let v2 = "cgroup2 /c cgroup2 rw,nsdelegate 0 0";

        assert_eq!(root_dirs(co_mounted_v1), ["/c/both"]);
        assert_eq!(root_dirs(v2), ["/c"]);
    }

    #[test]
    fn a_read_only_mount_is_ignored() {
        assert!(find_cpu_root("cgroup2 /c cgroup2 ro 0 0").is_none());
    }
}
