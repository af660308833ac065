//! A pause of the whole cluster, which `plimsoll pause` starts and `plimsoll resume` ends.
//!
//! The pause is one ConfigMap, and not an annotation on each Node, so that nodes that join later
//! obey it too.

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Node, names};

/// A pause of the cluster. Only the ConfigMap's presence counts: its data is for people.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterPause {
    /// The ConfigMap's resource version. A node is exempt while its [`names::RESUMED`] annotation
    /// has this value, so the next pause covers it again. So does any edit of the ConfigMap.
    pub id: String,
}

impl ClusterPause {
    pub fn from_api(config_map: &ConfigMap) -> Self {
        Self {
            id: config_map
                .metadata
                .resource_version
                .clone()
                .unwrap_or_default(),
        }
    }
}

impl Node {
    /// Records whether the cluster's current `pause`, if there is one, covers this node.
    #[must_use]
    pub fn with_cluster_pause(mut self, pause: Option<&ClusterPause>) -> Self {
        let exempt_from = self.annotations.get(names::RESUMED);
        self.paused_by_cluster = pause.is_some_and(|pause| exempt_from != Some(&pause.id));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_paused(node: &Node, pause: Option<&ClusterPause>) -> bool {
        node.clone().with_cluster_pause(pause).is_paused()
    }

    #[test]
    fn a_node_that_was_resumed_alone_obeys_the_next_pause() {
        let first = ClusterPause { id: "1".into() };
        let next = ClusterPause { id: "2".into() };
        let mut node = Node::default();
        assert!(!is_paused(&node, None));
        assert!(is_paused(&node, Some(&first)));

        node.annotations
            .insert(names::RESUMED.into(), first.id.clone());

        assert!(!is_paused(&node, Some(&first)));
        assert!(is_paused(&node, Some(&next)));
    }
}
