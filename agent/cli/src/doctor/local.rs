//! What this machine lacks.

use super::{Findings, nodes};
use plimsoll_daemon::HostPaths;
use plimsoll_node::sense::{Sensor, Source};

const HERE: &str = "this machine";

pub(super) fn check(host: &HostPaths, findings: &mut Findings) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    nodes::kernel(HERE, release.trim(), findings);
    let tree = match host.find_tree() {
        Ok(tree) => tree,
        Err(error) => {
            let fix = "start kubelet with cgroupsPerQOS, or give --cgroup-root and --kubepods";
            return findings.fail("cgroups", HERE, format!("{error:#}"), fix);
        }
    };
    findings.ok("cgroups", HERE, tree.to_string());
    let root = tree.mounts.cpu.dir(&tree.best_effort);
    match rustix::fs::access(&root, rustix::fs::Access::WRITE_OK) {
        Ok(()) => findings.ok("permissions", HERE, "the best-effort cgroup can be written"),
        Err(error) => {
            let message = format!("cannot write {}: {error}", root.display());
            let fix = "run as root, with the cgroups mounted writable";
            findings.fail("permissions", HERE, message, fix);
        }
    }
    let failure = match Sensor::open(tree, Source::Auto) {
        Ok(sensor) => sensor.degraded,
        Err(error) => Some(format!("{error:#}")),
    };
    nodes::ebpf(HERE, failure, findings);
}
