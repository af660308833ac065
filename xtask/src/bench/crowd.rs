//! A scratch node that is full of pods, a few of which can be made busy.
//!
//! The sections that measure the agent's own cost run it over such a node.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Tree};

use super::harness::Harness;

/// Kubelet's default limit on the pods of a node.
pub(super) const FULL_NODE_PODS: usize = 110;
pub(super) const BUSY_PODS: usize = 10;

/// The QoS classes that the pods take in turn.
const QOS_ROTATION: [Qos; 3] = [Qos::Burstable, Qos::Guaranteed, Qos::BestEffort];
const ONLINE_REQUEST_MILLIS: u64 = 100;

/// A scratch kubepods tree with many pods.
pub(super) struct Crowd {
    pub tree: Arc<Tree>,
    /// The cgroups of every pod, its container and its sandbox.
    pub cgroup_dirs: Vec<PathBuf>,
    pods: Vec<Pod>,
}

impl Crowd {
    pub(super) fn create(harness: &Harness, pod_count: usize) -> Result<Self> {
        let mut crowd = Self {
            tree: Arc::new(Tree::create("bench")?),
            cgroup_dirs: Vec::new(),
            pods: Vec::new(),
        };

        for index in 0..pod_count {
            harness.check_interrupted()?;
            let pod = add_mixed_pod(&crowd.tree, index)?;
            let sandbox_dir = pod.add_sandbox()?;

            crowd.cgroup_dirs.push(pod.cpu_dir().to_owned());
            crowd.cgroup_dirs.push(pod.container_dir().to_owned());
            crowd.cgroup_dirs.push(sandbox_dir);
            crowd.pods.push(pod);
        }
        Ok(crowd)
    }

    /// Starts a pipe ping-pong in each of the first [`BUSY_PODS`] pods.
    ///
    /// Together they make `switches_per_second` context switches, or as many as they can if that
    /// is `None`.
    pub(super) fn start_switching(
        &self,
        switches_per_second: Option<u32>,
    ) -> Result<Vec<RunningLoad>> {
        let per_second = switches_per_second.map(|total| total / BUSY_PODS as u32);

        let busy_pods = self.pods.iter().take(BUSY_PODS);
        busy_pods
            .map(|pod| pod.spawn(Load::Switch { per_second }))
            .collect()
    }

    /// Returns the root cgroups of the three QoS classes.
    pub(super) fn qos_root_dirs(&self) -> [PathBuf; 3] {
        let kubepods = self.tree.cpu_dir();
        [
            kubepods.to_owned(),
            kubepods.join("burstable"),
            kubepods.join("besteffort"),
        ]
    }
}

/// Adds a pod whose QoS class depends on `index`, so that a series of pods has an even mix.
pub(super) fn add_mixed_pod(tree: &Tree, index: usize) -> Result<Pod> {
    let qos = QOS_ROTATION[index % QOS_ROTATION.len()];
    let request_millis = match qos {
        Qos::Guaranteed | Qos::Burstable => ONLINE_REQUEST_MILLIS,
        Qos::BestEffort => 0,
    };

    tree.add_pod_requesting(qos, request_millis)
}
