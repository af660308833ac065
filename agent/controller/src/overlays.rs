//! Sets the `Ready` condition of each `NodeOverlay`, in a cluster where Karpenter does not.
//!
//! Karpenter checks overlays against its catalogue of offerings, the ways to buy each instance
//! type. The controller has no catalogue, so it checks them against the cluster's nodes and the
//! instance types that the overlays name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, Client, api::DynamicObject, runtime::watcher::Config};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::{POLL_INTERVAL, other_controller::OtherController, status::DesiredCondition};
use plimsoll_cluster::{self as cluster, ApiFailureLog, ReflectorCache, reflect_optional_kind};
use plimsoll_core::model::{
    Node,
    names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL},
};
use plimsoll_policy::{
    Document, NodeRequirement, Overlay,
    karpenter::{self, CapacityType, Labels, OverlayStatus},
};

const KARPENTER_LEASE: &str = "karpenter-leader-election";

/// Reconciles the overlays' status whenever an overlay or a Node changes, while this replica leads.
pub(crate) async fn run(
    client: Client,
    mut nodes: ReflectorCache<Node>,
    leading: watch::Receiver<bool>,
) {
    let resource = Overlay::api_resource();
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let to_document = |object| cluster::to_document(&Overlay::api_resource(), object);
    let mut documents =
        reflect_optional_kind(&client, &resource, None, Config::default(), to_document);

    let lease_by_name = cluster::watch_by_name(KARPENTER_LEASE);
    let karpenter = OtherController::watch(Api::all(client), lease_by_name, |_name| true);

    let mut failure_log = ApiFailureLog::default();
    let mut is_up_to_date = false;
    loop {
        sleep(POLL_INTERVAL).await;
        if documents.has_changed().unwrap_or(false) || nodes.has_changed().unwrap_or(false) {
            is_up_to_date = false;
        }
        if is_up_to_date || !*leading.borrow() || karpenter.may_be_running() {
            continue;
        }

        // Each cache is empty until its first list has arrived.
        let Some(documents) = documents.borrow_and_update().clone() else {
            continue;
        };
        let statuses = match nodes.borrow_and_update().as_ref() {
            Some(nodes) => compute_statuses(&documents, nodes),
            None => continue,
        };

        is_up_to_date = true;
        for status in &statuses {
            let Some(document) = documents.get(&status.name) else {
                continue;
            };
            let action = format!("update NodeOverlay {}", status.name);
            let succeeded = failure_log
                .run(&action, write_status(&api, document, status))
                .await;
            if !succeeded {
                is_up_to_date = false;
            }
        }
    }
}

fn compute_statuses(
    documents: &BTreeMap<String, Document>,
    nodes: &BTreeMap<String, Node>,
) -> Vec<OverlayStatus> {
    let overlays: Vec<_> = documents.values().map(Overlay::read).collect();
    let offerings = known_offerings(&overlays, nodes);
    karpenter::apply_overlays(&overlays, &offerings).statuses
}

/// Lists the distinct offerings among the nodes and the instance types that the overlays name.
fn known_offerings(overlays: &[Overlay], nodes: &BTreeMap<String, Node>) -> BTreeSet<Labels> {
    let requirements: Vec<&NodeRequirement> = overlays
        .iter()
        .flat_map(|overlay| &overlay.requirements)
        .collect();

    // Without the labels that no overlay looks at, such as the host name, most nodes are alike.
    let mut relevant_keys = BTreeSet::from([INSTANCE_TYPE, CAPACITY_TYPE, NODE_POOL]);
    relevant_keys.extend(requirements.iter().map(|requirement| requirement.key()));

    let mut offerings = BTreeSet::new();
    let mut add_offering = |mut labels: Labels| {
        labels.retain(|key, _| relevant_keys.contains(key.as_str()));
        offerings.insert(labels);
    };

    for node in nodes.values() {
        add_offering(karpenter::node_as_offering(&node.name, &node.labels));
    }

    let named_types = requirements
        .iter()
        .filter(|requirement| requirement.key() == INSTANCE_TYPE)
        .flat_map(|requirement| requirement.values());
    for instance_type in named_types {
        for capacity_type in CapacityType::ALL {
            add_offering(karpenter::instance_labels(instance_type, capacity_type));
        }
    }
    offerings
}

/// Writes the overlay's two conditions, unless it has them already.
async fn write_status(
    api: &Api<DynamicObject>,
    document: &Document,
    status: &OverlayStatus,
) -> Result<()> {
    let stored_status = &document.value["status"];
    let generation = document.value["metadata"]["generation"].as_i64();

    let conditions = ["ValidationSucceeded", "Ready"].map(|condition_type| {
        let desired = DesiredCondition {
            type_: condition_type,
            is_true: status.ready,
            reason: status.reason.as_str(),
            message: status.message.clone(),
        };
        let mut condition = desired.into_api(stored_status, Timestamp::now());
        condition.observed_generation = generation;
        condition
    });

    let conditions = json!(conditions);
    if stored_status["conditions"] != conditions {
        let patch = json!({"status": {"conditions": conditions}});
        cluster::merge_patch_status(api, &status.name, &patch).await?;
    }
    Ok(())
}
