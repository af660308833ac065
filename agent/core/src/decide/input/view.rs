//! What the cluster says of a node.

use std::sync::Arc;

use crate::{
    model::{Bytes, CoreRejection, Node, Pod, Resources},
    policy::{NodePolicy, Source},
};

/// The node, its pods and its policy, as the API server or the files last had them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub node: Node,
    pub pods: PodList,

    pub nominated: Resources,

    /// Present if the operator has given it.
    pub kubelet_eviction_threshold: Option<Bytes>,
    /// The latest.
    pub rejection: Option<CoreRejection>,
    pub rules: Rules,
    /// Evictions need the leave of the cluster's budget.
    pub budgeted: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodList {
    /// The API server has not answered since the agent started. Only throttling goes on.
    #[default]
    Unknown,
    /// There is no cluster: each pod cgroup stands for a pod.
    FromCgroups,
    Watched(Vec<Arc<Pod>>),
}

impl PodList {
    pub fn watched(&self) -> &[Arc<Pod>] {
        match self {
            Self::Watched(pods) => pods,
            Self::Unknown | Self::FromCgroups => &[],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub policy: NodePolicy,

    /// What is wrong with policies, whose last good versions are in force meanwhile.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub last_good: Vec<(Source, String)>,
}
