//! The checks that the agent does its job: it acts on a node that needs it, and on no other.

mod healthy_node;
mod overload;
mod pod_features;
mod quiescence;

pub(super) use self::pod_features::PodFeatureState;
