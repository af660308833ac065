//! Whether the scheduler would put a pod's successor on a node. What cannot be judged is a no.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::json;

use crate::{
    cluster::is_ready,
    model::{self, Node, Pod, Taint, TaintKeys, other_requests, quantity},
    policy::Requirement,
};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// On a volume, these labels bind it as its node affinity does.
const TOPOLOGY_LABELS: [&str; 2] =
    ["topology.kubernetes.io/", "failure-domain.beta.kubernetes.io/"];

/// The first reason against, in words.
pub type Verdict = Result<(), &'static str>;

fn first_against<const N: usize>(reasons: [(bool, &'static str); N]) -> Verdict {
    reasons.into_iter().find(|each| each.0).map_or(Ok(()), |each| Err(each.1))
}

/// A pod that may move, and the volumes behind its claims.
pub struct Mover<'a> {
    pub pod: &'a api::Pod,
    pub spec: &'a api::PodSpec,
    pub volumes: Vec<api::PersistentVolume>,
}

pub fn claims(spec: &api::PodSpec) -> impl Iterator<Item = &String> {
    let volumes = spec.volumes.iter().flatten();
    volumes.filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name))
}

impl Mover<'_> {
    /// Whether all that binds it can be judged. `neighbours` are the pods on its own node.
    pub fn can_be_judged(&self, neighbours: &[api::Pod]) -> Verdict {
        let Self { pod, spec, volumes } = self;
        let affinity = spec.affinity.as_ref().and_then(|it| it.pod_affinity.as_ref());
        let affinity =
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        let mut spread = spec.topology_spread_constraints.iter().flatten();
        // A binding leaves no such record, so this name came from the pod's template.
        let mut fields = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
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
            volume.spec.as_ref().is_some_and(|it| it.csi.is_some() || it.nfs.is_some())
        };
        let beside = neighbours
            .iter()
            .filter(|it| it.uid() != pod.uid() && it.namespace() == pod.namespace());
        let mut their_claims = beside.filter_map(|it| it.spec.as_ref()).flat_map(claims);
        let keys = [TaintKeys::Usual, TaintKeys::Autoscaler].map(|keys| Taint::Busy.key_in(keys));
        first_against([
            (!is_ready(pod), "it is not ready"),
            (is_pinned, "its template names its node"),
            (
                spec.scheduler_name.as_ref().is_some_and(|it| it != "default-scheduler"),
                "it has another scheduler",
            ),
            (
                keys.iter().any(|key| self.tolerates(key, None, Taint::Busy.effect())),
                "it tolerates the busy taint, and might come back",
            ),
            (affinity.is_some_and(|terms| !terms.is_empty()), "its pod affinity cannot be judged"),
            (
                anti_affinity(spec).any(|term| term.topology_key != HOSTNAME),
                "its anti-affinity beyond one node cannot be judged",
            ),
            (
                spread.any(|it| it.when_unsatisfiable == "DoNotSchedule"),
                "its topology spread cannot be judged",
            ),
            (
                spec.resource_claims.iter().flatten().next().is_some(),
                "its resource claims cannot be judged",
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
    pub fn suits(&self, node: &api::Node) -> Verdict {
        let conditions = node.status.as_ref().and_then(|status| status.conditions.as_ref());
        let is_ready =
            conditions.into_iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        let spec = node.spec.clone().unwrap_or_default();
        // Beside a soft taint the pod's own node would look no worse.
        let repels = |it: &api::Taint| !self.tolerates(&it.key, it.value.as_ref(), &it.effect);
        let mut selector = self.spec.node_selector.iter().flatten();
        let affinity = self.spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
        let affinity =
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        let reaches = |volume: &api::PersistentVolume| {
            let required =
                volume.spec.as_ref().and_then(|it| it.node_affinity.as_ref()?.required.as_ref());
            let is_topology = |key: &str| TOPOLOGY_LABELS.iter().any(|it| key.starts_with(it));
            let within = |(key, places): (&String, &String)| {
                !is_topology(key)
                    || places
                        .split("__")
                        .any(|it| node.labels().get(key).is_some_and(|own| own == it))
            };
            selects(required, node) && volume.labels().iter().all(within)
        };
        first_against([
            (!is_ready || spec.unschedulable == Some(true), "is not ready, or is cordoned"),
            (spec.taints.iter().flatten().any(repels), "has a taint that it does not tolerate"),
            (
                selector.any(|(key, value)| node.labels().get(key) != Some(value)),
                "does not match its node selector",
            ),
            (!selects(affinity, node), "does not match its node affinity"),
            (!self.volumes.iter().all(reaches), "cannot reach its volume"),
        ])
    }

    /// Beside the pods that are on the node.
    pub fn fits(&self, node: &api::Node, pods: &[api::Pod], drivers: Option<&CSINode>) -> Verdict {
        let (size, own) = Node::from_api(node).zip(Pod::from_api(self.pod)).ok_or("has no size")?;
        let unfinished =
            pods.iter().filter_map(|it| Some((it, it.spec.as_ref()?, Pod::from_api(it)?)));
        let present: Vec<_> = unfinished.collect();
        let requests = present.iter().map(|each| each.2.requests).chain([own.requests]).sum();
        let allocatable = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
        let lacks = |(name, wanted): (String, u64)| {
            let taken = present.iter().filter_map(|each| other_requests(each.1).remove(&name));
            let offered =
                model::text_of(allocatable, &name).and_then(|it| quantity::count(it).ok());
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
        let mut sources = self.volumes.iter().filter_map(|it| it.spec.as_ref()?.csi.as_ref());
        let mut their_ports = present.iter().flat_map(|each| host_ports(each.1));
        first_against([
            (
                !model::Resources::fits(requests, size.status.allocatable),
                "has no room for its requests",
            ),
            (other_requests(self.spec).into_iter().any(lacks), "lacks a resource that it requests"),
            (size.max_pods.is_none_or(|most| present.len() as u64 >= most), "is at its pod limit"),
            (
                their_ports.any(|port| host_ports(self.spec).any(|own| own == port)),
                "has its host port taken",
            ),
            (
                present.iter().any(|it| repels(self.pod, it.0) || repels(it.0, self.pod)),
                "has a pod that anti-affinity keeps it from",
            ),
            (!sources.all(attaches), "cannot attach its volume"),
        ])
    }

    fn tolerates(&self, key: &str, value: Option<&String>, effect: &str) -> bool {
        let text = |field: Option<&String>| field.cloned().unwrap_or_default();
        self.spec.tolerations.iter().flatten().any(|it| {
            let matches = match text(it.operator.as_ref()).as_str() {
                "Exists" => true,
                "" | "Equal" => text(it.value.as_ref()) == text(value),
                _ => false,
            };
            let covers =
                |field: &Option<String>, what| ["", what].contains(&&*text(field.as_ref()));
            matches && covers(&it.key, key) && covers(&it.effect, effect)
        })
    }
}

fn selects(selector: Option<&api::NodeSelector>, node: &api::Node) -> bool {
    let fields = BTreeMap::from([("metadata.name".to_owned(), node.name_any())]);
    let holds = |(requirement, labels): (&api::NodeSelectorRequirement, _)| {
        serde_json::from_value::<Requirement>(json!(requirement)).is_ok_and(|it| it.matches(labels))
    };
    let matches = |term: &api::NodeSelectorTerm| {
        let on_labels = term.match_expressions.iter().flatten().map(|it| (it, node.labels()));
        let on_fields = term.match_fields.iter().flatten().map(|it| (it, &fields));
        let mut all = on_labels.chain(on_fields).peekable();
        all.peek().is_some() && all.all(holds)
    };
    selector.is_none_or(|selector| selector.node_selector_terms.iter().any(matches))
}

fn anti_affinity(spec: &api::PodSpec) -> impl Iterator<Item = &api::PodAffinityTerm> {
    let rules = spec.affinity.as_ref().and_then(|it| it.pod_anti_affinity.as_ref());
    rules
        .into_iter()
        .flat_map(|it| it.required_during_scheduling_ignored_during_execution.iter().flatten())
}

/// A namespace selector is taken to select all.
fn repels(pod: &api::Pod, other: &api::Pod) -> bool {
    pod.spec.iter().flat_map(anti_affinity).any(|term| {
        let in_scope = match term.namespaces.as_ref().filter(|names| !names.is_empty()) {
            Some(names) => other.namespace().is_some_and(|it| names.contains(&it)),
            None => other.namespace() == pod.namespace(),
        };
        let selects = |it| Selector::try_from(it).ok().is_none_or(|it| it.matches(other.labels()));
        (in_scope || term.namespace_selector.is_some())
            && term.label_selector.clone().is_some_and(selects)
    })
}

/// Whatever their addresses.
fn host_ports(spec: &api::PodSpec) -> impl Iterator<Item = (i32, &str)> {
    let ports = model::containers(spec).flat_map(|container| container.ports.iter().flatten());
    ports.filter_map(|it| {
        Some((it.host_port.filter(|port| *port > 0)?, it.protocol.as_deref().unwrap_or("TCP")))
    })
}
