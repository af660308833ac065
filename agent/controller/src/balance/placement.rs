//! Predicts whether the scheduler would put an evicted pod's replacement on a target node.
//!
//! The replacement is assumed to look like the pod. The checks are those of the scheduler model,
//! and those for volumes and node features, which the model lacks. An eviction cannot be undone, so
//! whatever cannot be checked counts against the move.

use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::ResourceExt;

use super::{
    obstacle::{PodObstacle, TargetObstacle},
    volumes,
};
use plimsoll_cluster::is_ready;
use plimsoll_core::model::{Node, Taint, TaintKeys};
use plimsoll_scheduler::{
    self as scheduler, NodeInfo, PodConstraints, PodInfo, Unschedulable, api_taint,
};

/// The schedulers whose filters the model knows. GKE's optimize-utilization profile gives pods the
/// second name. That scheduler scores nodes differently, but admits the same ones.
const STOCK_SCHEDULERS: [&str; 2] = ["default-scheduler", "gke.io/optimize-utilization-scheduler"];

/// A pod that rebalancing might move, with all that binds it to some nodes.
pub(super) struct MoveCandidate<'a> {
    pod: &'a api::Pod,
    spec: &'a api::PodSpec,
    pub constraints: PodConstraints,
    /// The volumes that are bound to the pod's claims.
    volumes: Vec<api::PersistentVolume>,
    /// The features that the pod's own node declares. The scheduler infers which of them a pod
    /// needs, by rules that change with each release, so a target must have them all.
    required_features: &'a [String],
}

impl<'a> MoveCandidate<'a> {
    pub(super) fn new(
        pod: &'a api::Pod,
        spec: &'a api::PodSpec,
        volumes: Vec<api::PersistentVolume>,
        own_node: &'a api::Node,
    ) -> Self {
        Self {
            pod,
            spec,
            constraints: PodConstraints::from_api(pod),
            volumes,
            required_features: declared_features(own_node),
        }
    }

    /// Checks that the pod can leave its node, and that its replacement's placement can be
    /// predicted. `pods_on_own_node` may include the pod itself.
    pub(super) fn check_movable(&self, pods_on_own_node: &[api::Pod]) -> Result<(), PodObstacle> {
        if let Some(constraint) = self.constraints.unsupported.first() {
            return Err(PodObstacle::Unsupported(*constraint));
        }
        if !is_ready(self.pod) {
            return Err(PodObstacle::NotReady);
        }
        if self.has_node_name_in_template() {
            return Err(PodObstacle::NodeNameInTemplate);
        }
        if self.has_extended_resources_from_dra() {
            return Err(PodObstacle::DraResources);
        }
        if let Some(scheduler) = &self.spec.scheduler_name
            && !STOCK_SCHEDULERS.contains(&scheduler.as_str())
        {
            return Err(PodObstacle::OtherScheduler);
        }
        if self.tolerates_busy_taint() {
            return Err(PodObstacle::ToleratesBusyTaint);
        }
        if volumes::may_be_bound_to_node(self.spec, &self.volumes) {
            return Err(PodObstacle::NodeBoundVolume);
        }
        if self.shares_a_claim_with(pods_on_own_node) {
            return Err(PodObstacle::SharedVolume);
        }
        Ok(())
    }

    /// The scheduler's binding leaves no managed field, so a `nodeName` that has one came from the
    /// pod's template.
    fn has_node_name_in_template(&self) -> bool {
        self.pod
            .managed_fields()
            .iter()
            .filter_map(|entry| entry.fields_v1.as_ref())
            .any(|fields| !fields.0["f:spec"]["f:nodeName"].is_null())
    }

    fn has_extended_resources_from_dra(&self) -> bool {
        let status = self.pod.status.as_ref();
        status.is_some_and(|status| status.extended_resource_claim_status.is_some())
    }

    fn tolerates_busy_taint(&self) -> bool {
        [TaintKeys::Usual, TaintKeys::Autoscaler]
            .into_iter()
            .map(|keys| api_taint(Taint::Busy, keys))
            .any(|taint| self.constraints.tolerations.tolerate(&taint))
    }

    fn shares_a_claim_with(&self, pods: &[api::Pod]) -> bool {
        let own_claims: Vec<_> = volumes::claim_names(self.spec).collect();
        pods.iter()
            .filter(|other| other.uid() != self.pod.uid())
            .filter(|other| other.namespace() == self.pod.namespace())
            .filter_map(|other| other.spec.as_ref())
            .flat_map(volumes::claim_names)
            .any(|claim| own_claims.contains(&claim))
    }

    /// Checks all that the target's Node object shows. This is cheap, since it needs no list of
    /// pods.
    pub(super) fn check_node(&self, target: &api::Node) -> Result<(), TargetObstacle> {
        let node = NodeInfo::from_api(target);

        // Unlike the scheduler, reject a node with a soft taint too: the pod's own node has one,
        // and would score no worse.
        let tolerations = &self.constraints.tolerations;
        if !node.unschedulable
            && let Some(taint) = node
                .taints
                .iter()
                .find(|taint| !tolerations.tolerate(taint))
        {
            return Err(Unschedulable::UntoleratedTaint(taint).into());
        }
        scheduler::filter_node(&self.constraints, &node)?;

        if !self
            .volumes
            .iter()
            .all(|volume| volumes::is_reachable_from(volume, &node))
        {
            return Err(TargetObstacle::VolumeOutOfReach);
        }

        let features = declared_features(target);
        if !self
            .required_features
            .iter()
            .all(|feature| features.contains(feature))
        {
            return Err(TargetObstacle::MissingFeature);
        }
        Ok(())
    }

    /// Checks that the replacement fits beside the pods that are on the target.
    pub(super) fn check_fit(
        &self,
        target: &api::Node,
        pods_on_target: &[api::Pod],
        csi_node: Option<&CSINode>,
    ) -> Result<(), TargetObstacle> {
        if Node::from_api(target).is_none() {
            return Err(TargetObstacle::UnknownSize);
        }
        let replacement = PodInfo::from_api(self.pod).ok_or(TargetObstacle::UnknownSize)?;

        let mut node = NodeInfo::from_api(target);
        let mut claims_on_target = 0;
        for pod in pods_on_target {
            // A pod that has finished holds neither resources nor volumes.
            if let Some(info) = PodInfo::from_api(pod) {
                node.add_pod(&info);
                claims_on_target += pod.spec.iter().flat_map(volumes::claim_names).count();
            }
        }
        scheduler::filter(&replacement, &node)?;

        if !volumes::can_attach(&self.volumes, csi_node, claims_on_target) {
            return Err(TargetObstacle::VolumeNotAttachable);
        }
        Ok(())
    }
}

fn declared_features(node: &api::Node) -> &[String] {
    let status = node.status.as_ref();
    let features = status.and_then(|status| status.declared_features.as_deref());
    features.unwrap_or_default()
}
