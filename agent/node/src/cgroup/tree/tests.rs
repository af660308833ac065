//! Tests of tree discovery, on temporary directories that imitate the cgroup filesystem.

use std::{fs, path::Path};

use cgroups_rs::fs::hierarchies::Mountinfo;
use plimsoll_core::model::Qos;

use super::{CgroupDriver, Error, KubepodsTree, Mounts};

const POD_UID: &str = "0b1c-22d3";
const CONTAINER_ID: &str = "abc";

/// The cgroups of one best-effort pod with one container, as a driver and a runtime name them.
struct Layout {
    driver: CgroupDriver,
    best_effort: &'static str,
    pod: &'static str,
    container: &'static str,
}

const CGROUPFS: Layout = Layout {
    driver: CgroupDriver::Cgroupfs,
    best_effort: "kubepods/besteffort",
    pod: "pod0b1c-22d3",
    container: "abc",
};

const CGROUPFS_UNDER_PREFIX: Layout = Layout {
    driver: CgroupDriver::Cgroupfs,
    best_effort: "kubelet/kubepods/besteffort",
    pod: "pod0b1c-22d3",
    container: "crio-abc",
};

const SYSTEMD: Layout = Layout {
    driver: CgroupDriver::Systemd,
    best_effort: "kubepods.slice/kubepods-besteffort.slice",
    pod: "kubepods-besteffort-pod0b1c_22d3.slice",
    container: "cri-containerd-abc.scope",
};

const SYSTEMD_UNDER_PREFIX: Layout = Layout {
    driver: CgroupDriver::Systemd,
    best_effort: "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice",
    pod: "kubelet-kubepods-besteffort-pod0b1c_22d3.slice",
    container: "docker-abc.scope",
};

/// The cgroup filesystems that a host has mounted.
#[derive(Clone, Copy, PartialEq)]
enum HostMounts {
    /// Each name is a mount's directory, and also its list of controllers.
    V1(&'static [&'static str]),
    V2,
}

fn imitate_host(root: &Path, host: HostMounts) -> Mounts {
    const HIERARCHY_ID: u32 = 3;

    let mut table = Vec::new();
    match host {
        HostMounts::V1(names) => {
            for name in names {
                table.push(Mountinfo {
                    mount_root: "/".into(),
                    mount_point: root.join(name),
                    fs_type: ("cgroup".into(), None),
                    super_opts: name.split(',').map(Into::into).collect(),
                });
            }
        }
        HostMounts::V2 => {
            fs::write(root.join("cgroup.controllers"), "cpuset cpu io memory\n").unwrap();
        }
    }

    Mounts::from_mount_table(root, &table, |_| HIERARCHY_ID).unwrap()
}

fn assert_discovers(host: HostMounts, layout: &Layout) {
    let root = tempfile::tempdir().unwrap();
    let mounts = imitate_host(root.path(), host);
    let pod_dir = mounts.cpu.mount.join(layout.best_effort).join(layout.pod);
    fs::create_dir_all(pod_dir.join(layout.container)).unwrap();
    fs::create_dir_all(pod_dir.join("crio-conmon-abc.scope")).unwrap();

    let tree = KubepodsTree::discover(mounts).unwrap();

    assert_eq!(tree.driver, layout.driver);
    assert_eq!(tree.best_effort.0, Path::new(layout.best_effort));
    assert_eq!(tree.mounts.cpu.v2, host == HostMounts::V2);
    assert!(tree.mounts.accounting.is_some());
    assert!(tree.mounts.memory.is_some());

    let pods = tree.pods(&tree.mounts.cpu);
    let [pod] = pods.as_slice() else {
        panic!("expected one pod")
    };
    assert_eq!(pod.uid.0, POD_UID);
    assert_eq!(pod.qos, Qos::BestEffort);

    let container = tree.container(&pod.cgroup, CONTAINER_ID).unwrap();
    assert_eq!(container.name(), layout.container);
}

#[test]
fn discovers_the_tree_for_every_cgroup_version_driver_and_prefix() {
    let hosts = [
        HostMounts::V2,
        HostMounts::V1(&["cpu,cpuacct", "memory"]),
        HostMounts::V1(&["cpuset", "cpu", "cpuacct", "memory", "unified"]),
    ];
    let layouts = [
        CGROUPFS,
        CGROUPFS_UNDER_PREFIX,
        SYSTEMD,
        SYSTEMD_UNDER_PREFIX,
    ];

    for host in hosts {
        for layout in &layouts {
            assert_discovers(host, layout);
        }
    }
}

#[test]
fn discovery_fails_on_a_host_without_a_tree() {
    let root = tempfile::tempdir().unwrap();
    let mounts = imitate_host(root.path(), HostMounts::V2);

    let result = KubepodsTree::discover(mounts);

    assert!(matches!(result, Err(Error::NoTree(_))));
}

#[test]
fn discovery_ignores_the_empty_tree_left_by_a_change_of_driver() {
    let root = tempfile::tempdir().unwrap();
    let mounts = imitate_host(root.path(), HostMounts::V2);
    let empty_systemd_tree = root.path().join(SYSTEMD.best_effort);
    let cgroupfs_container = root.path().join("kubepods/besteffort/pod1/abc");
    fs::create_dir_all(empty_systemd_tree).unwrap();
    fs::create_dir_all(cgroupfs_container).unwrap();

    let tree = KubepodsTree::discover(mounts).unwrap();

    assert_eq!(tree.driver, CgroupDriver::Cgroupfs);
}
