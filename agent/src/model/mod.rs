//! Units, names, and the little that Plimsoll keeps of Kubernetes' Nodes and Pods.

mod batch;
mod eviction;
mod marks;
mod moves;
pub(crate) mod names;
mod node;
mod node_health;
mod other_agent;
mod pause;
mod pod;
pub(crate) mod quantity;
mod rejection;
mod requests;
mod site;
mod suspended_taints;
pub mod units;
mod workload;

use std::collections::BTreeMap;

pub use batch::{BatchContainer, BatchPod, BatchSpec};
pub(crate) use batch::{LEAST_BATCH_LIMIT, means_cores};
pub use eviction::DoNotEvict;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
pub(crate) use marks::{Burst, BurstWish, Converted, PodMarks};
pub(crate) use moves::Move;
pub(crate) use names::{Taint, TaintKeys};
pub(crate) use node::huge_pages;
pub use node::{Node, NodeTaint, Size};
pub(crate) use node_health::NodeHealth;
pub(crate) use pause::Pause;
pub use pod::Pod;
pub(crate) use pod::is_preempted;
pub(crate) use rejection::Rejection;
pub use requests::{Qos, others as other_requests};
pub(crate) use requests::{containers, of_containers as container_requests};
pub(crate) use site::Site;
pub(crate) use suspended_taints::{SuspendedTaints, is_cordoned};
pub(crate) use units::*;
pub use workload::Workload;

type Quantities = BTreeMap<String, Quantity>;

/// CPU and memory, if `text` gives a good quantity for both.
fn parse_resources<'a>(text: impl Fn(Resource) -> Option<&'a String>) -> Option<Resources> {
    Some(Resources {
        cpu: quantity::cpu(text(Resource::Cpu)?).ok()?,
        memory: quantity::memory(text(Resource::Memory)?).ok()?,
    })
}

pub(crate) fn text_of<'a>(list: Option<&'a Quantities>, name: &str) -> Option<&'a String> {
    list?.get(name).map(|quantity| &quantity.0)
}
