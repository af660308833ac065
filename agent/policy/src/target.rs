//! The question put to a policy set, and its answer.

use std::{collections::BTreeMap, fmt};

use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::{NodePolicy, Source, selector};
use plimsoll_core::model::{Node, has_static_cpu_manager, names};

pub(super) const AMPLIFY_AUTOSCALED_ANNOTATION: &str = "plimsoll.dev/amplify-autoscaled";
pub(super) const AMPLIFY_STATIC_CPUS_ANNOTATION: &str = "plimsoll.dev/amplify-static-cpus";

#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Node {
        name: &'a str,
        labels: &'a BTreeMap<String, String>,
        annotations: &'a BTreeMap<String, String>,
    },
    /// A machine outside any cluster. Every policy matches it.
    Standalone,
}

impl<'a> Target<'a> {
    pub fn of(node: &'a Node) -> Self {
        Self::Node {
            name: &node.name,
            labels: &node.labels,
            annotations: &node.annotations,
        }
    }

    pub(super) fn label(&self, key: &str) -> Option<&'a str> {
        match self {
            Self::Node { labels, .. } => labels.get(key).map(String::as_str),
            Self::Standalone => None,
        }
    }

    /// By Karpenter's pool label, or its name before v1beta1.
    pub fn is_autoscaled(&self) -> bool {
        [names::NODE_POOL, "karpenter.sh/provisioner-name"]
            .iter()
            .any(|key| self.label(key).is_some())
    }

    /// Whether kubelet gives pods exclusive cores, as the agent or Katalyst has noted on the Node.
    pub(super) fn has_static_cpu_manager(&self) -> bool {
        match self {
            Self::Node { annotations, .. } => has_static_cpu_manager(annotations),
            Self::Standalone => false,
        }
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&'a str> {
        match self {
            Self::Node { annotations, .. } => annotations.get(key).map(String::as_str),
            Self::Standalone => None,
        }
    }

    /// What the selector wants, beside what the node has.
    pub(super) fn missed_by(&self, wanted: Option<&Selector>) -> String {
        let Some(wanted) = wanted else {
            return "it has no selector, and so selects no node".into();
        };
        let has = |key: String| {
            self.label(&key)
                .map_or(format!("no label {key}"), |value| format!("{key}={value}"))
        };
        let labels: Vec<_> = selector::keys(wanted).into_iter().map(has).collect();
        format!(
            "it selects {wanted}, and the node has {}",
            labels.join(", ")
        )
    }

    /// An absent selector matches no node.
    pub(super) fn selected_by(&self, selector: Option<&Selector>) -> bool {
        match self {
            Self::Node { labels, .. } => selector.is_some_and(|selector| selector.matches(labels)),
            Self::Standalone => true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    pub policy: NodePolicy,
    pub notes: Vec<Note>,
}

/// Something that matched the node and yet does not govern it as written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub source: Source,
    pub reason: NoteReason,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NoteReason {
    Superseded {
        by: Source,
    },
    /// Karpenter manages the node, so it is not amplified.
    Autoscaled,
    /// Cluster Autoscaler would copy the amplified size into its model of a new node.
    ClusterAutoscaler,
    /// Kubelet would fail pods that amplified CPU draws and that want whole cores.
    StaticCpuManager,
    /// The node's memory is amplified, and no rule may evict when it runs out.
    NoMemoryEviction,
    /// The object is refused or paused, and has no good version to fall back on.
    NotInForce {
        why: String,
    },
    /// The time for which the object named this node is over.
    Expired,
    /// The installed CRD cannot store the eviction scope, so the narrow one applies.
    ScopeNarrowed,
    /// A node annotation that would override the object is unusable.
    BadOverride {
        why: String,
    },
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.source, self.reason)
    }
}

impl fmt::Display for NoteReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Superseded { by } => write!(f, "is superseded by {by}"),
            Self::Autoscaled => write!(
                f,
                "does not amplify a node that Karpenter manages; annotate the policy with \
                 {AMPLIFY_AUTOSCALED_ANNOTATION}: \"true\" to override"
            ),
            Self::StaticCpuManager => write!(
                f,
                "does not amplify CPU under kubelet's static CPU manager; annotate the policy with \
                 {AMPLIFY_STATIC_CPUS_ANNOTATION}: \"true\" to override"
            ),
            Self::NoMemoryEviction => f.write_str(
                "amplifies memory with no rule that evicts when it runs out, which leaves that to \
                 kubelet and the OOM killer; add an AdminQoSConfiguration with \
                 memoryPressureEvictionConfig: {}",
            ),
            Self::ClusterAutoscaler => write!(
                f,
                "does not amplify a node while Cluster Autoscaler runs; for a pool that it does not \
                 scale, annotate the policy with {AMPLIFY_AUTOSCALED_ANNOTATION}: \"true\""
            ),
            Self::NotInForce { why } => write!(f, "is not in force: {why}"),
            Self::Expired => f.write_str("has outlived its spec.ephemeralSelector.lastDuration"),
            Self::ScopeNarrowed => f.write_str(
                "evicts only pods declared evictable, because the installed CRD cannot store \
                 evictionWorkloadScope; install Plimsoll's CRD to choose the scope",
            ),
            Self::BadOverride { why } => write!(f, "applies without the node's override: {why}"),
        }
    }
}
