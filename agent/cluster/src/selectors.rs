//! Field selectors, and settings that make a watch cheap for the API server.

use kube::runtime::watcher;

/// The field selector for the pods that have no node yet.
pub const UNBOUND: &str = "spec.nodeName=";

/// The field selector for a node's pods.
pub fn bound_to(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// The field selector for the unbound pods that the scheduler has nominated for a node, as it does
/// after preempting others there.
pub(crate) fn nominated_for(node: &str) -> String {
    format!("{UNBOUND},status.nominatedNodeName={node}")
}

/// The field selector for the objects with this name.
pub fn name_selector(name: &str) -> String {
    format!("metadata.name={name}")
}

/// The settings for a watch of the objects with this name.
pub fn watch_by_name(name: &str) -> watcher::Config {
    watch_from_cache().fields(&name_selector(name))
}

/// The settings for a watch of few objects.
///
/// Its initial list comes from the API server's cache and indexes. A consistent or a paged list
/// might read every object of the kind from etcd.
pub fn watch_from_cache() -> watcher::Config {
    watcher::Config {
        page_size: None,
        ..watcher::Config::default().any_semantic()
    }
}
