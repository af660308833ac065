//! A pause of the whole cluster. It is one ConfigMap, so nodes that join later obey it too.

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Node, names};

/// Only the ConfigMap's presence counts. Its data is for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    /// A node is exempt while [`names::RESUMED`] holds this, so the next pause covers it again.
    pub id: String,
}

impl Pause {
    pub fn from_api(map: &ConfigMap) -> Self {
        Self {
            id: map.metadata.resource_version.clone().unwrap_or_default(),
        }
    }
}

impl Node {
    /// Records whether the cluster's pause covers this node.
    pub fn under(mut self, pause: Option<&Pause>) -> Self {
        self.paused_by_cluster =
            pause.is_some_and(|pause| self.annotations.get(names::RESUMED) != Some(&pause.id));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_was_resumed_alone_obeys_the_next_pause() {
        let [first, next] = ["1", "2"].map(|id| Pause { id: id.into() });
        let mut node = Node::default();
        assert!(!node.clone().under(None).paused() && node.clone().under(Some(&first)).paused());
        node.annotations
            .insert(names::RESUMED.into(), first.id.clone());
        assert!(!node.clone().under(Some(&first)).paused() && node.under(Some(&next)).paused());
    }
}
