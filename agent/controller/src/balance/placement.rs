//! Whether the scheduler would put a pod's successor on a node. What cannot be judged is a no.

use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::ResourceExt;
use serde_json::json;

use plimsoll_cluster::is_ready;
use plimsoll_core::model::{self, Node, Pod, Taint, TaintKeys, other_requests, quantity};
use plimsoll_scheduler::{Constraints, Terms, on_node};

/// On a volume, these labels bind it as its node affinity does.
const TOPOLOGY_LABELS: [&str; 2] = [
    "topology.kubernetes.io/",
    "failure-domain.beta.kubernetes.io/",
];

/// GKE's optimize-utilization profile gives pods the second name. That scheduler scores nodes
/// differently, and admits the same ones.
const STOCK_SCHEDULERS: [&str; 2] = ["default-scheduler", "gke.io/optimize-utilization-scheduler"];

/// The first reason against, in words.
pub(super) type Verdict = Result<(), String>;

fn first_against<const N: usize>(reasons: [(bool, &'static str); N]) -> Verdict {
    reasons
        .into_iter()
        .find(|each| each.0)
        .map_or(Ok(()), |each| Err(each.1.into()))
}

/// A pod that may move, and the volumes behind its claims.
pub(super) struct Mover<'a> {
    pub pod: &'a api::Pod,
    pub spec: &'a api::PodSpec,
    pub volumes: Vec<api::PersistentVolume>,
    /// The features that its own node declares. The scheduler infers which of them a pod needs, by
    /// rules that change with each release, so a target must have them all.
    pub features: &'a [String],
}

pub(super) fn declared_features(node: &api::Node) -> &[String] {
    let features = node
        .status
        .as_ref()
        .and_then(|status| status.declared_features.as_deref());
    features.unwrap_or_default()
}

pub(super) fn claims(spec: &api::PodSpec) -> impl Iterator<Item = &String> {
    let volumes = spec.volumes.iter().flatten();
    volumes.filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name))
}

impl Mover<'_> {
    /// Whether all that binds it can be judged. `neighbours` are the pods on its own node.
    pub(super) fn can_be_judged(&self, neighbours: &[api::Pod]) -> Verdict {
        let Self {
            pod, spec, volumes, ..
        } = self;
        let constraints = Constraints::of(pod);
        // A binding leaves no such record, so this name came from the pod's template.
        let mut fields = pod
            .managed_fields()
            .iter()
            .filter_map(|entry| entry.fields_v1.as_ref());
        let is_pinned = fields.any(|fields| !fields.0["f:spec"]["f:nodeName"].is_null());
        let is_plain = |volume: &api::Volume| {
            let plain = [
                "name",
                "configMap",
                "secret",
                "projected",
                "downwardAPI",
                "emptyDir",
                "image",
                "persistentVolumeClaim",
            ];
            json!(volume)
                .as_object()
                .is_some_and(|it| it.keys().all(|key| plain.contains(&key.as_str())))
        };
        let is_remote = |volume: &api::PersistentVolume| {
            volume
                .spec
                .as_ref()
                .is_some_and(|it| it.csi.is_some() || it.nfs.is_some())
        };
        let beside = neighbours
            .iter()
            .filter(|it| it.uid() != pod.uid() && it.namespace() == pod.namespace());
        let mut their_claims = beside.filter_map(|it| it.spec.as_ref()).flat_map(claims);
        let keys = [TaintKeys::Usual, TaintKeys::Autoscaler].map(|keys| Taint::Busy.key_for(keys));
        let busy = |key: &str| api::Taint {
            key: key.into(),
            effect: Taint::Busy.effect().into(),
            ..Default::default()
        };
        let has_dra_devices = pod
            .status
            .as_ref()
            .is_some_and(|it| it.extended_resource_claim_status.is_some());
        constraints
            .unjudged
            .first()
            .map_or(Ok(()), |what| Err(format!("its {what} cannot be judged")))?;
        first_against([
            (!is_ready(pod), "it is not ready"),
            (is_pinned, "its template names its node"),
            (
                has_dra_devices,
                "DRA provides its extended resources, which cannot be judged",
            ),
            (
                spec.scheduler_name
                    .as_ref()
                    .is_some_and(|it| !STOCK_SCHEDULERS.contains(&it.as_str())),
                "it has another scheduler",
            ),
            (
                keys.iter().any(|key| constraints.tolerates(&busy(key))),
                "it tolerates the busy taint, and might come back",
            ),
            (
                !spec.volumes.iter().flatten().all(is_plain) || !volumes.iter().all(is_remote),
                "it has a volume that may be bound to its node",
            ),
            (
                their_claims.any(|theirs| claims(spec).any(|own| own == theirs)),
                "it shares a volume with a pod on its node",
            ),
        ])
    }

    /// By the Node alone.
    pub(super) fn suits(&self, node: &api::Node) -> Verdict {
        let conditions = node
            .status
            .as_ref()
            .and_then(|status| status.conditions.as_ref());
        let is_ready = conditions
            .into_iter()
            .flatten()
            .any(|it| it.type_ == "Ready" && it.status == "True");
        let spec = node.spec.clone().unwrap_or_default();
        // Beside a soft taint the pod's own node would look no worse.
        let (constraints, name) = (Constraints::of(self.pod), node.name_any());
        let (repels, holds) = (
            |it| !constraints.tolerates(it),
            on_node(&name, node.labels()),
        );
        let missed = constraints.misses(&holds);
        let reaches = |volume: &api::PersistentVolume| {
            let required = volume
                .spec
                .as_ref()
                .and_then(|it| it.node_affinity.as_ref()?.required.as_ref());
            let is_topology = |key: &str| TOPOLOGY_LABELS.iter().any(|it| key.starts_with(it));
            let within = |(key, places): (&String, &String)| {
                !is_topology(key)
                    || places
                        .split("__")
                        .any(|it| node.labels().get(key).is_some_and(|own| own == it))
            };
            required.is_none_or(|it| Terms::of(it).hold(&holds))
                && volume.labels().iter().all(within)
        };
        let has_features = self
            .features
            .iter()
            .all(|it| declared_features(node).contains(it));
        first_against([
            (
                !is_ready || spec.unschedulable == Some(true),
                "is not ready, or is cordoned",
            ),
            (
                spec.taints.iter().flatten().any(repels),
                "has a taint that it does not tolerate",
            ),
            (missed.is_some(), missed.unwrap_or_default()),
            (!self.volumes.iter().all(reaches), "cannot reach its volume"),
            (
                !has_features,
                "lacks a feature that the pod's own node declares",
            ),
        ])
    }

    /// Beside the pods that are on the node.
    pub(super) fn fits(
        &self,
        node: &api::Node,
        pods: &[api::Pod],
        drivers: Option<&CSINode>,
    ) -> Verdict {
        let (size, own) = Node::from_api(node)
            .zip(Pod::from_api(self.pod))
            .ok_or("has no size")?;
        let unfinished = pods
            .iter()
            .filter_map(|it| Some((it, it.spec.as_ref()?, Pod::from_api(it)?)));
        let present: Vec<_> = unfinished.collect();
        let requests = present
            .iter()
            .map(|each| each.2.requests)
            .chain([own.requests])
            .sum();
        let allocatable = node
            .status
            .as_ref()
            .and_then(|status| status.allocatable.as_ref());
        let lacks = |(name, wanted): (String, u64)| {
            let taken = present
                .iter()
                .filter_map(|each| other_requests(each.1).remove(&name));
            let offered =
                model::quantity_text(allocatable, &name).and_then(|it| quantity::count(it).ok());
            wanted > 0 && taken.fold(wanted, u64::saturating_add) > offered.unwrap_or(0)
        };
        // Every claim there counts against every driver, which errs toward no.
        let attached = present.iter().flat_map(|each| claims(each.1)).count() + self.volumes.len();
        let attaches = |csi: &api::CSIPersistentVolumeSource| {
            let found =
                drivers.and_then(|it| it.spec.drivers.iter().find(|it| it.name == csi.driver));
            let most = found.map(|it| it.allocatable.as_ref().and_then(|limit| limit.count));
            most.is_some_and(|most| most.is_none_or(|most| attached as i64 <= most.into()))
        };
        let mut sources = self
            .volumes
            .iter()
            .filter_map(|it| it.spec.as_ref()?.csi.as_ref());
        let constraints = Constraints::of(self.pod);
        let clash = present
            .iter()
            .find_map(|each| constraints.clash(&Constraints::of(each.0)));
        first_against([
            (
                !model::Resources::fits_within(requests, size.status.allocatable),
                "has no room for its requests",
            ),
            (
                other_requests(self.spec).into_iter().any(lacks),
                "lacks a resource that it requests",
            ),
            (
                size.max_pods
                    .is_none_or(|most| present.len() as u64 >= most),
                "is at its pod limit",
            ),
            (clash.is_some(), clash.unwrap_or_default()),
            (!sources.all(attaches), "cannot attach its volume"),
        ])
    }
}
