//! Finds where the kernel offers CPU control and CPU accounting.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cgroup::{Cgroup, Version};

const MOUNTS: &str = "/proc/self/mounts";

/// The top of the CPU hierarchy.
pub(crate) fn cpu_root() -> Result<Cgroup> {
    let mounts = fs::read_to_string(MOUNTS).with_context(|| format!("cannot read {MOUNTS}"))?;
    parse(&mounts).with_context(|| {
        format!("{MOUNTS} lists neither cgroup v2 nor v1's cpu and cpuacct: mount one of them")
    })
}

fn parse(mounts: &str) -> Option<Cgroup> {
    let find = |fs_type: &str, option: &str| {
        mounts.lines().find_map(|line| {
            let mut fields = line.split(' ').skip(1);
            let (dir, kind, options) = (fields.next()?, fields.next()?, fields.next()?);
            let matches = kind == fs_type && options.split(',').any(|found| found == option);
            matches.then(|| PathBuf::from(dir))
        })
    };
    // On a hybrid host the v2 mount has no CPU controller, so v1 goes first.
    match find("cgroup", "cpu") {
        Some(cpu) => Some(Cgroup::new(Version::V1, cpu, find("cgroup", "cpuacct")?)),
        None => find("cgroup2", "rw").map(|dir| Cgroup::new(Version::V2, dir.clone(), dir)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dirs(mounts: &str) -> Vec<String> {
        parse(mounts)
            .unwrap()
            .dirs()
            .map(|dir| dir.display().to_string())
            .collect()
    }

    #[test]
    fn hybrid_uses_both_v1_mounts_and_no_other() {
        let mounts = "cgroup2 /c/unified cgroup2 rw 0 0\n\
                      cgroup /c/cpuset cgroup rw,cpuset 0 0\n\
                      cgroup /c/cpu cgroup rw,cpu 0 0\n\
                      cgroup /c/cpuacct cgroup rw,cpuacct 0 0\n";
        assert_eq!(dirs(mounts), ["/c/cpu", "/c/cpuacct"]);
    }

    #[test]
    fn co_mounted_v1_and_v2_have_one_directory() {
        assert_eq!(
            dirs("cgroup /c/both cgroup rw,cpu,cpuacct 0 0"),
            ["/c/both"]
        );
        assert_eq!(dirs("cgroup2 /c cgroup2 rw,nsdelegate 0 0"), ["/c"]);
    }

    #[test]
    fn a_read_only_mount_is_of_no_use() {
        assert!(parse("cgroup2 /c cgroup2 ro 0 0").is_none());
    }
}
