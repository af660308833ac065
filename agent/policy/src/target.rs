//! The machine for which policies are resolved.

use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use plimsoll_core::model::{Node, has_static_cpu_manager, names};

use crate::selector;

/// The labels that name the pool of a node of Karpenter's, since its v1beta1 and before.
pub(crate) const KARPENTER_LABELS: [&str; 2] = [names::NODE_POOL, "karpenter.sh/provisioner-name"];

/// The machine for which policies are resolved, with all that a policy can select it by.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Node {
        name: &'a str,
        labels: &'a BTreeMap<String, String>,
        annotations: &'a BTreeMap<String, String>,
    },
    /// A machine outside any cluster. Every selector matches it.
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

    pub(crate) fn is_standalone(&self) -> bool {
        matches!(self, Self::Standalone)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&'a str> {
        match self {
            Self::Node { labels, .. } => labels.get(key).map(String::as_str),
            Self::Standalone => None,
        }
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&'a str> {
        match self {
            Self::Node { annotations, .. } => annotations.get(key).map(String::as_str),
            Self::Standalone => None,
        }
    }

    /// Whether Karpenter manages the node.
    pub fn is_autoscaled(&self) -> bool {
        KARPENTER_LABELS.iter().any(|key| self.label(key).is_some())
    }

    /// Whether kubelet gives pods exclusive cores, by the agent's or Katalyst's Node annotation.
    pub(crate) fn has_static_cpu_manager(&self) -> bool {
        match self {
            Self::Node { annotations, .. } => has_static_cpu_manager(annotations),
            Self::Standalone => false,
        }
    }

    /// Whether a policy with this selector applies. One without a selector applies to no node.
    pub(crate) fn is_selected_by(&self, selector: Option<&Selector>) -> bool {
        match self {
            Self::Node { labels, .. } => selector.is_some_and(|selector| selector.matches(labels)),
            Self::Standalone => true,
        }
    }

    /// Explains why a policy's selector does not match, by the labels that the node has instead.
    pub(crate) fn explain_mismatch(&self, selector: Option<&Selector>) -> String {
        let Some(selector) = selector else {
            return "it has no selector, and so selects no node".into();
        };

        let mut actual_labels = Vec::new();
        for key in selector::keys(selector) {
            actual_labels.push(match self.label(&key) {
                Some(value) => format!("{key}={value}"),
                None => format!("no label {key}"),
            });
        }

        let actual_labels = actual_labels.join(", ");
        format!("it selects {selector}, and the node has {actual_labels}")
    }
}
