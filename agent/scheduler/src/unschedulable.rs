//! The reasons for which the scheduler rejects a node.

use std::fmt;

use k8s_openapi::api::core::v1 as api;

use crate::resource_list::ResourceName;

/// The reason why a node cannot take a pod. It borrows its details from the node or the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unschedulable<'a> {
    NotReadyOrCordoned,
    UntoleratedTaint(&'a api::Taint),
    NodeSelectorMismatch,
    NodeAffinityMismatch,
    Insufficient(ResourceName<'a>),
    HostPortInUse,
    AntiAffinity,
}

/// Prints the rest of a sentence that begins with the node's name. "It" is the pod.
impl fmt::Display for Unschedulable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotReadyOrCordoned => "is not ready, or is cordoned",
            Self::UntoleratedTaint(_) => "has a taint that it does not tolerate",
            Self::NodeSelectorMismatch => "does not match its node selector",
            Self::NodeAffinityMismatch => "does not match its node affinity",
            Self::Insufficient(ResourceName::Cpu | ResourceName::Memory) => {
                "has no room for its requests"
            }
            Self::Insufficient(ResourceName::Extended(_)) => "lacks a resource that it requests",
            Self::Insufficient(ResourceName::Pods) => "is at its pod limit",
            Self::HostPortInUse => "has its host port taken",
            Self::AntiAffinity => "has a pod that anti-affinity keeps it from",
        })
    }
}
