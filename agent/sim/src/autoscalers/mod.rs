//! Models of Karpenter 1.14 and Cluster Autoscaler 1.36, written from their source.
//!
//! A model reads a [`Cluster`], and changes it only by ordering a node or by marking one for
//! removal. Whoever owns the cluster boots the node or drains it, and schedules the pods. That is the
//! simulator in `autoscale`, or a test that mirrors a real API server.
//!
//! The models leave out spot prices, affinity other than to a zone, and the balancing of similar node
//! groups. A pod's topology spread is modelled by binding each replica to one zone.

mod cluster;
mod cluster_autoscaler;
mod karpenter;
#[cfg(test)]
mod tests;

use plimsoll_core::model::Moment;

pub use self::{
    cluster::{
        Cluster, MachineType, ModelNode, ModelPod, NodeId, NodePhase, PodId, Removal, WorkloadId,
        Zone,
    },
    cluster_autoscaler::{ClusterAutoscaler, ClusterAutoscalerSettings, NodeTemplate},
    karpenter::{Karpenter, KarpenterSettings},
};

/// Either model.
pub enum AutoscalerModel {
    Karpenter(Karpenter),
    ClusterAutoscaler(ClusterAutoscaler),
}

impl AutoscalerModel {
    /// Does what is due at `now`. Call it at least every 5 s.
    pub fn step(&mut self, cluster: &mut Cluster, now: Moment) {
        match self {
            Self::Karpenter(model) => model.step(cluster, now),
            Self::ClusterAutoscaler(model) => model.step(cluster, now),
        }
    }

    /// Forgets what the autoscaler keeps only in memory.
    pub fn restart(&mut self, cluster: &mut Cluster) {
        match self {
            Self::Karpenter(model) => model.restart(cluster),
            Self::ClusterAutoscaler(model) => model.restart(),
        }
    }
}
