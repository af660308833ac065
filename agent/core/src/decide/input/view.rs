//! What the cluster says of a node.
//!
//! The agent's watches build a new view whenever the Node, its pods or a policy changes. A
//! standalone agent builds one from its policy files.

use std::sync::Arc;

use crate::{
    model::{Bytes, CoreRejection, Node, Pod, PoolState, Resources},
    policy::{NodePolicy, Source},
};

/// The Node, its pods and its policy, as the API server or the files last had them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterView {
    pub node: Node,
    pub pods: PodList,
    /// The requests of pods that are not bound to the node yet, but must fit on it.
    pub nominated: Resources,
    /// Kubelet's eviction threshold for memory, if the operator has given it.
    pub kubelet_eviction_threshold: Option<Bytes>,
    /// The latest pod that kubelet refused for lack of whole cores.
    pub rejection: Option<CoreRejection>,
    pub rules: ResolvedRules,
    /// What the controller has published about the pool of the policy that amplifies the node.
    pub pool: Option<PoolState>,
    /// The cluster has an eviction budget, whose permission each routine eviction needs.
    pub has_eviction_budget: bool,
}

/// A node's pods, or the reason why the view cannot list them.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodList {
    /// The API server has not answered since the agent started. Only throttling goes on.
    #[default]
    Unknown,
    /// There is no cluster, so each pod cgroup stands for a pod.
    FromCgroups,
    Watched(Vec<Arc<Pod>>),
}

impl PodList {
    /// Returns the pods that the API server has shown, which may be none.
    pub fn watched(&self) -> &[Arc<Pod>] {
        match self {
            Self::Watched(pods) => pods,
            Self::Unknown | Self::FromCgroups => &[],
        }
    }
}

/// The result of resolving all policy objects for one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResolvedRules {
    pub policy: NodePolicy,
    /// What is wrong with invalid objects. Their last good versions are in force meanwhile.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The last good version of each object, to be saved.
    pub last_good: Vec<(Source, String)>,
}
