//! Checks whether an agent could run on this machine, for `doctor --local`.

use std::fs;

use plimsoll_daemon::HostPaths;
use plimsoll_node::sense::{Sensor, SensorSource};
use rustix::fs::{Access, access};

use super::{checkup::Checkup, kernel};

const THIS_MACHINE: &str = "this machine";

pub(super) fn check(host: &HostPaths, checkup: &mut Checkup) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    kernel::check_version(THIS_MACHINE, release.trim(), checkup);

    let tree = match host.find_tree() {
        Ok(tree) => tree,
        Err(error) => {
            let fix = "start kubelet with cgroupsPerQOS, or give --cgroup-root and --kubepods";
            checkup.fail("cgroups", THIS_MACHINE, format!("{error:#}"), fix);
            return;
        }
    };
    checkup.pass("cgroups", THIS_MACHINE, tree.to_string());

    let best_effort_dir = tree.mounts.cpu.dir(&tree.best_effort);
    if let Err(error) = access(&best_effort_dir, Access::WRITE_OK) {
        let message = format!("cannot write {}: {error}", best_effort_dir.display());
        let fix = "run as root, with the cgroups mounted writable";
        checkup.fail("permissions", THIS_MACHINE, message, fix);
    } else {
        let message = "the best-effort cgroup can be written";
        checkup.pass("permissions", THIS_MACHINE, message);
    }

    let (failure, obstacle) = match Sensor::open(tree, SensorSource::Auto) {
        Ok(sensor) => (sensor.degraded, sensor.ebpf_obstacle),
        Err(error) => (Some(format!("{error:#}")), None),
    };
    kernel::check_ebpf(THIS_MACHINE, failure.as_deref(), obstacle, checkup);
}
