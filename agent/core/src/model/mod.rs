//! Units, names, and the little that Plimsoll keeps of Kubernetes' Nodes and Pods.

mod batch;
mod eviction;
mod marks;
mod metadata;
mod moves;
pub mod names;
mod node;
mod node_health;
mod other_agent;
mod pause;
mod pod;
pub mod quantity;
mod rejection;
mod requests;
mod suspended_taints;
pub mod units;
mod workload;

use std::collections::BTreeMap;

pub use batch::{BatchContainer, BatchPod, BatchSpec};
pub use batch::{LEAST_BATCH_LIMIT, means_cores};
pub use eviction::DoNotEvict;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
pub use marks::{Burst, BurstWish, Converted};
use metadata::MetadataExt;
pub use moves::Move;
pub use names::{Taint, TaintKeys};

pub use node::{Node, NodeTaint, Size, has_static_cpu_manager};
pub use node_health::NodeHealth;
pub use pause::Pause;
pub use pod::Pod;
pub use pod::is_preempted;
pub use rejection::Rejection;
pub use requests::{Qos, others as other_requests};
pub use requests::{containers, of_containers as container_requests};
pub use suspended_taints::{SuspendedTaints, is_cordoned};
pub use units::*;
pub use workload::Workload;

type Quantities = BTreeMap<String, Quantity>;

/// CPU and memory, if `text` gives a good quantity for both.
fn parse_resources<'a>(text: impl Fn(Resource) -> Option<&'a String>) -> Option<Resources> {
    Some(Resources {
        cpu: quantity::cpu(text(Resource::Cpu)?).ok()?,
        memory: quantity::memory(text(Resource::Memory)?).ok()?,
    })
}

pub fn text_of<'a>(list: Option<&'a Quantities>, name: &str) -> Option<&'a String> {
    list?.get(name).map(|quantity| &quantity.0)
}
