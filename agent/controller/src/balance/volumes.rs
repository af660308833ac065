//! Whether a pod's volumes can follow it to another node.
//!
//! These checks stand in for the scheduler's volume plugins, which the scheduler model leaves out.

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use plimsoll_scheduler::{NodeInfo, NodeSelectorTerms};

/// The kinds of pod volume that work on any node. The volume behind a claim is checked separately.
const PORTABLE_VOLUME_KINDS: [&str; 7] = [
    "configMap",
    "secret",
    "projected",
    "downwardAPI",
    "emptyDir",
    "image",
    "persistentVolumeClaim",
];

/// A volume's labels with these prefixes restrict it to some nodes, as its node affinity does.
const TOPOLOGY_LABEL_PREFIXES: [&str; 2] = [
    "topology.kubernetes.io/",
    "failure-domain.beta.kubernetes.io/",
];
/// Separates the zones in the label of a volume that spans several.
const ZONE_SEPARATOR: &str = "__";

/// Lists the names of the pod's PersistentVolumeClaims.
pub(super) fn claim_names(spec: &api::PodSpec) -> impl Iterator<Item = &String> {
    spec.volumes
        .iter()
        .flatten()
        .filter_map(|volume| volume.persistent_volume_claim.as_ref())
        .map(|claim| &claim.claim_name)
}

/// Reads the volume that is bound to each of the pod's claims. An unbound claim is an error.
pub(super) async fn read_bound_volumes(
    client: &Client,
    namespace: &str,
    spec: &api::PodSpec,
) -> Result<Vec<api::PersistentVolume>> {
    let claim_api = Api::<api::PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    let volume_api = Api::<api::PersistentVolume>::all(client.clone());

    let mut volumes = Vec::new();
    for claim_name in claim_names(spec) {
        let claim = claim_api.get(claim_name).await?;
        let volume_name = claim
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_name.as_ref())
            .with_context(|| format!("the claim {namespace}/{} has no volume", claim.name_any()))?;
        volumes.push(volume_api.get(volume_name).await?);
    }
    Ok(volumes)
}

/// Whether the pod has a volume that is not known to work on another node.
pub(super) fn may_be_bound_to_node(
    spec: &api::PodSpec,
    bound_volumes: &[api::PersistentVolume],
) -> bool {
    !spec.volumes.iter().flatten().all(is_portable) || !bound_volumes.iter().all(is_csi_or_nfs)
}

fn is_portable(volume: &api::Volume) -> bool {
    // A volume has one optional field for each of many kinds, and its JSON has only those that are
    // set.
    let volume = json!(volume);
    let Some(fields) = volume.as_object() else {
        return false;
    };
    fields
        .keys()
        .all(|field| field == "name" || PORTABLE_VOLUME_KINDS.contains(&field.as_str()))
}

fn is_csi_or_nfs(volume: &api::PersistentVolume) -> bool {
    let spec = volume.spec.as_ref();
    spec.is_some_and(|spec| spec.csi.is_some() || spec.nfs.is_some())
}

/// Whether the node matches the volume's node affinity and its topology labels.
pub(super) fn is_reachable_from(volume: &api::PersistentVolume, node: &NodeInfo) -> bool {
    let affinity = volume
        .spec
        .as_ref()
        .and_then(|spec| spec.node_affinity.as_ref());
    if let Some(required) = affinity.and_then(|affinity| affinity.required.as_ref())
        && !NodeSelectorTerms::from_api(required).matches(&node.name, &node.labels)
    {
        return false;
    }

    for (key, zones) in volume.labels() {
        if !TOPOLOGY_LABEL_PREFIXES
            .iter()
            .any(|prefix| key.starts_with(prefix))
        {
            continue;
        }
        let node_zone = node.labels.get(key).map(String::as_str);
        if !zones
            .split(ZONE_SEPARATOR)
            .any(|zone| Some(zone) == node_zone)
        {
            return false;
        }
    }
    true
}

/// Whether the node has the CSI driver of each volume, and stays within each driver's limit.
///
/// Every claim on the node counts against every driver, which errs toward not moving the pod.
pub(super) fn can_attach(
    volumes: &[api::PersistentVolume],
    csi_node: Option<&CSINode>,
    claims_on_node: usize,
) -> bool {
    let attachments = (claims_on_node + volumes.len()) as i64;
    let drivers = csi_node.map_or(&[][..], |csi_node| &csi_node.spec.drivers);

    for source in volumes
        .iter()
        .filter_map(|volume| volume.spec.as_ref()?.csi.as_ref())
    {
        let Some(driver) = drivers.iter().find(|driver| driver.name == source.driver) else {
            return false;
        };
        let limit = driver
            .allocatable
            .as_ref()
            .and_then(|allocatable| allocatable.count);
        if limit.is_some_and(|limit| attachments > i64::from(limit)) {
            return false;
        }
    }
    true
}
