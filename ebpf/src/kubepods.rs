//! Finds the pod and the QoS class to which a cgroup belongs.
//!
//! Kubelet keeps all pods under the cgroup `kubepods`. Guaranteed pods are its direct children, and
//! the other pods are children of `kubepods/burstable` or `kubepods/besteffort`. The agent supplies
//! the IDs of those three cgroups as [`KubepodsIds`].

use plimsoll_common::{CgroupId, KubepodsIds};

use crate::{
    globals::config,
    kernel::{KernelPtr, cgroup_id},
};

/// The most levels to walk up. Pods' cgroups never nest so deep, even with a cluster inside a pod.
const MAX_DEPTH: usize = 24;

/// The part of the cgroup tree that a cgroup is in.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Class {
    /// The cgroup is not under `kubepods`.
    Outside,
    /// The cgroup belongs to the Guaranteed or the Burstable QoS class.
    Online,
    /// The cgroup belongs to the BestEffort QoS class.
    BestEffort,
}

/// A cgroup's position in the kubepods tree.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct TreePosition {
    pub(crate) class: Class,
    /// The ID of the pod's cgroup. The cgroup of a QoS class is in no pod, and has its own ID here.
    /// Outside the tree, the ID is zero.
    pub(crate) pod: CgroupId,
}

/// Walks up from a cgroup until it meets one of the `roots`. The cgroup before that is the pod's.
///
/// `css` points to a `cgroup_subsys_state`, or to a `cgroup` or `task_group`, which begin with one.
#[inline(always)]
pub(crate) fn locate(mut css: KernelPtr, roots: &KubepodsIds) -> TreePosition {
    let mut pod = cgroup_id(css);

    for _ in 0..MAX_DEPTH {
        let id = cgroup_id(css);

        // The root cgroup's parent is a null pointer, whose ID reads as zero.
        if id == CgroupId(0) {
            break;
        }
        if id == roots.best_effort {
            return TreePosition {
                class: Class::BestEffort,
                pod,
            };
        }
        if id == roots.burstable || id == roots.kubepods {
            return TreePosition {
                class: Class::Online,
                pod,
            };
        }

        pod = id;
        css = css.follow(config!(offsets.css_parent));
    }

    TreePosition {
        class: Class::Outside,
        pod: CgroupId(0),
    }
}
