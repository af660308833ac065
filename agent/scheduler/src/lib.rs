//! A model of kube-scheduler, which predicts whether a node would take a pod and which node is
//! best.
//!
//! Planning, assessment, rebalancing and the simulators all place pods with this model. It has the
//! scheduler's own shape: [`filter`] rejects the nodes that cannot take a [`PodInfo`], and
//! [`score`] ranks those that remain. Each module that is named after one of the scheduler's
//! plugins holds that plugin's rule.
//!
//! Filtering and scoring never allocate, since an assessment does both millions of times. Volumes
//! are not modelled, and [`UnsupportedConstraint`] lists the other constraints that are left out.

mod framework;
mod inter_pod_affinity;
mod least_allocated;
mod node_affinity;
mod node_info;
mod node_ports;
mod node_resources_fit;
mod pod_info;
mod resource_list;
mod taint_toleration;
#[cfg(test)]
mod tests;
mod unschedulable;

pub use framework::{NodeScore, filter, filter_node, filter_pod_conflicts, score};
pub use inter_pod_affinity::AntiAffinity;
pub use least_allocated::{AllocationEstimate, allocated_percent};
pub use node_affinity::{NODE_NAME_FIELD, NodeSelectorTerms, RequiredNodeAffinity};
pub use node_info::NodeInfo;
pub use node_resources_fit::NodeResources;
pub use pod_info::{PodConstraints, PodInfo, UnsupportedConstraint};
pub use resource_list::{ExtendedResources, ResourceList, ResourceName};
pub use taint_toleration::{Tolerations, api_taint};
pub use unschedulable::Unschedulable;
