//! Explains a node from manifests, with no cluster.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use plimsoll_core::{
    decide::{PodUsage, Snapshot},
    model::{Node, Pod},
};
use plimsoll_policy::{Document, files};

use super::{ExplainOptions, explanation::NodeExplanation};
use crate::input;

pub(super) fn explain(options: &ExplainOptions) -> Result<NodeExplanation> {
    let documents = files::read(&options.files)?;
    let policies = input::valid_policies(&documents, &options.settings)?;
    let node = only_node(&documents)?;
    let pods = pods_on(&node, &documents)?;

    let snapshot = Snapshot {
        wall: Timestamp::now(),
        static_cpu_manager: node.has_static_cpu_manager(),
        node,
        pods,
        usage: options.usage.unwrap_or_default(),
        ..Snapshot::default()
    };

    let mut explanation = NodeExplanation::of_steady_state(&snapshot, &policies);
    for report in policies.reports() {
        explanation.remarks.extend(report.warning_lines());
    }
    Ok(explanation)
}

fn only_node(documents: &[Document]) -> Result<Node> {
    let nodes: Vec<_> = Document::of_kind(documents, "Node").collect();
    let [document] = nodes[..] else {
        let count = nodes.len();
        bail!("the files hold {count} Nodes; give one, as from `kubectl get node NAME -o yaml`");
    };

    let api_node: api::Node = document.parse()?;
    Node::from_api(&api_node).with_context(|| {
        format!(
            "{}: the Node needs a name, and cpu and memory in status.allocatable or \
             status.capacity",
            document.origin
        )
    })
}

/// Returns the pods that are bound to this node or to none.
fn pods_on(node: &Node, documents: &[Document]) -> Result<Vec<PodUsage>> {
    let mut pods = Vec::new();
    for document in Document::of_kind(documents, "Pod") {
        let api_pod: api::Pod = document.parse()?;
        let spec = api_pod.spec.as_ref();
        let bound_node = spec.and_then(|spec| spec.node_name.as_ref());
        if bound_node.is_some_and(|name| *name != node.name) {
            continue;
        }

        if let Some(mut pod) = Pod::from_api(&api_pod) {
            // In the steady state no pod has only just started.
            pod.started = Some(Timestamp::MIN);
            pods.push(PodUsage::unread(Arc::new(pod)));
        }
    }
    Ok(pods)
}
