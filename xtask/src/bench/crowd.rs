//! A node full of pods, a few of which are busy.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use plimsoll_rig::{Load, Pod, Qos, RunningLoad, Tree};

use super::harness::Harness;

/// Kubelet's default limit.
pub(super) const PODS: usize = 110;
pub(super) const BUSY_PODS: usize = 10;
const CLASSES: [(Qos, u64); 3] = [
    (Qos::Burstable, 100),
    (Qos::Guaranteed, 100),
    (Qos::BestEffort, 0),
];

pub(super) struct Crowd {
    pub tree: Arc<Tree>,
    /// Each pod's cgroup and its two children.
    pub cgroups: Vec<PathBuf>,
    pods: Vec<Pod>,
}

impl Crowd {
    pub(super) fn create(harness: &Harness, pods: usize) -> Result<Self> {
        let tree = Arc::new(Tree::create("bench")?);
        let mut crowd = Self {
            tree,
            cgroups: Vec::new(),
            pods: Vec::new(),
        };
        for index in 0..pods {
            harness.check()?;
            let pod = crowd.visitor(index)?;
            let sandbox = pod.add_sandbox()?;
            crowd
                .cgroups
                .extend([pod.cpu_dir().into(), pod.container_dir().into(), sandbox]);
            crowd.pods.push(pod);
        }
        Ok(crowd)
    }

    /// Adds a pod that is not one of the crowd. The classes take turns by `index`.
    pub(super) fn visitor(&self, index: usize) -> Result<Pod> {
        let (qos, request) = CLASSES[index % CLASSES.len()];
        self.tree.add_pod_requesting(qos, request)
    }

    /// Has the busy pods switch so often a second in all, or flat out.
    pub(super) fn switch(&self, per_second: Option<u32>) -> Result<Vec<RunningLoad>> {
        let per_second = per_second.map(|all| all / BUSY_PODS as u32);
        self.pods
            .iter()
            .take(BUSY_PODS)
            .map(|pod| pod.spawn(Load::Switch { per_second }))
            .collect()
    }

    /// The cgroups of the three QoS classes.
    pub(super) fn roots(&self) -> [PathBuf; 3] {
        let top = self.tree.cpu_dir();
        [top.into(), top.join("burstable"), top.join("besteffort")]
    }
}
