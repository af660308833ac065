//! Sets `Ready` on each `NodeOverlay`, in a cluster where Karpenter does not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, Client, api::DynamicObject, runtime::watcher::Config};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::{PASS, other_controller::OtherController, verdicts};
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{Mirror, custom_mirror};
use plimsoll_core::model::{
    Node,
    names::{CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL},
};
use plimsoll_offline::plan::{
    catalog::{CAPACITY_TYPES, Offering},
    overlays::{self, Verdict},
};
use plimsoll_policy::{Document, Overlay};

pub(crate) async fn run(client: Client, mut nodes: Mirror<Node>, leading: watch::Receiver<bool>) {
    let resource = Overlay::api_resource();
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let keep = |object| cluster::document(&Overlay::api_resource(), object);
    let mut objects = custom_mirror(&client, (&resource, None), Config::default(), keep);
    let lease = cluster::named("karpenter-leader-election");
    let karpenter = OtherController::watch(Api::all(client), lease, |_| true);
    let (mut failure_log, mut done) = (FailureLog::default(), false);
    loop {
        sleep(PASS).await;
        done &= [objects.has_changed(), nodes.has_changed()]
            .iter()
            .flatten()
            .all(|changed| !changed);
        if done || !*leading.borrow() || karpenter.may_be_running() {
            continue;
        }
        let Some(documents) = objects.borrow_and_update().clone() else {
            continue;
        };
        let all: Vec<_> = documents.values().map(Overlay::read).collect();
        let offerings = nodes
            .borrow_and_update()
            .as_ref()
            .map(|nodes| offerings(&all, nodes));
        let Some(offerings) = offerings else { continue };
        done = true;
        for verdict in overlays::apply(&all, &offerings).0 {
            if let Some(document) = documents.get(&verdict.name) {
                let what = format!("update NodeOverlay {}", verdict.name);
                done &= failure_log
                    .run(&what, write(&api, document, &verdict))
                    .await;
            }
        }
    }
}

/// There is no catalogue here, so overlays are judged on the nodes and on the types that they name.
fn offerings(all: &[Overlay], nodes: &BTreeMap<String, Node>) -> Vec<Offering> {
    let requirements = || all.iter().flat_map(|overlay| &overlay.requirements);
    let named = requirements()
        .filter(|each| each.key() == INSTANCE_TYPE)
        .flat_map(|each| each.values());
    let named = named
        .flat_map(|name| CAPACITY_TYPES.map(|capacity_type| Offering::named(name, capacity_type)));
    let mut keys: BTreeSet<_> = requirements().map(|each| each.key()).collect();
    keys.extend([INSTANCE_TYPE, CAPACITY_TYPE, NODE_POOL]);
    let real = nodes
        .values()
        .map(|node| overlays::of_node(&node.name, &node.labels));
    let distinct = real.chain(named).map(|mut offering| {
        offering.labels.retain(|key, _| keys.contains(key.as_str()));
        offering.labels
    });
    let distinct: BTreeSet<_> = distinct.collect();
    distinct
        .into_iter()
        .map(|labels| Offering {
            labels,
            ..Offering::default()
        })
        .collect()
}

async fn write(api: &Api<DynamicObject>, document: &Document, verdict: &Verdict) -> Result<()> {
    let (before, generation) = (
        &document.value["status"],
        &document.value["metadata"]["generation"],
    );
    let conditions = ["ValidationSucceeded", "Ready"].map(|name| {
        let finding = (name, verdict.ready, verdict.reason, verdict.message.clone());
        let mut condition = verdicts::condition(finding, before, Timestamp::now());
        condition.observed_generation = generation.as_i64();
        condition
    });
    let conditions = json!(conditions);
    if before["conditions"] != conditions {
        let change = json!({"status": {"conditions": conditions}});
        cluster::merge_status(api, &verdict.name, &change).await?;
    }
    Ok(())
}
