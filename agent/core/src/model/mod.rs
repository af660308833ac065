//! The data that decisions are made from: units, the names that Plimsoll uses on Kubernetes
//! objects, and compact forms of a [`Node`] and a [`Pod`].
//!
//! The `from_api` and `of` functions here parse API objects, so that `decide` never sees one.

mod amount;
mod bandwidth;
mod batch;
mod burst;
mod containers;
mod eviction;
mod ids;
mod metadata;
mod moment;
mod move_request;
pub mod names;
mod new_nodes;
mod node;
mod node_health;
mod other_agent;
mod pause;
mod pod;
mod pod_names;
mod pool;
mod qos;
pub mod quantity;
mod rejection;
mod requests;
mod resize_turns;
mod resources;
mod size;
mod suspended_taints;
mod taint;
mod workload;

pub use amount::{Amount, BYTES_PER_GIB, BYTES_PER_MIB, Bytes, Millicores, Ratio, Share};
pub use bandwidth::CpuBandwidth;
pub use batch::{
    BatchContainer, BatchConversion, BatchPod, BatchSpec, MIN_BATCH_CPU_LIMIT, StartableContainer,
    batch_cpu_is_in_cores,
};
pub use burst::{BurstAllowance, BurstRequest};
pub use containers::{containers, is_cluster_autoscaler};
pub use eviction::DoNotEvict;
pub use ids::{NumaId, PodUid};
pub use moment::Moment;
pub use move_request::MoveRequest;
pub use new_nodes::{NewNodeEntry, NewNodeTable, label_signature};
pub use node::{Node, has_static_cpu_manager};
pub use node_health::NodeHealth;
pub use pause::ClusterPause;
pub use pod::{Pod, is_preempted};
pub use pod_names::PodNames;
pub use pool::{
    Autoscaler, FailureDomain, NodeSample, PoolRatio, PoolState, PoolStates, RatioLimit, Reserve,
    Survive,
};
pub use qos::Qos;
pub use quantity::quantity_text;
pub use rejection::CoreRejection;
pub use requests::{container_requests, other_requests};
pub use resize_turns::ResizeTurns;
pub use resources::{PerResource, Resource, Resources};
pub use size::{NodeSize, SizeField};
pub use suspended_taints::{SuspendedTaints, is_cordoned};
pub use taint::{ForeignTaint, SharedTaints, Taint, TaintKeys};
pub use workload::Workload;
