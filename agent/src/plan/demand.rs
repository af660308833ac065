//! The pods that manifests ask for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, json};

use super::catalog::Labels;
use crate::{
    model::{self, Pod, names},
    policy::{Document, Requirement},
};

/// Packing takes time by the square of this.
const MAX_SHAPES: usize = 2000;

/// By resource name: millicores, bytes or a count.
pub type Amounts = BTreeMap<String, u64>;

/// Pods that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    /// Of one of them.
    pub name: String,
    pub requests: Amounts,
    /// Absent for a DaemonSet.
    pub replicas: Option<u64>,
    /// A node must meet all requirements of one of these.
    terms: Vec<Vec<Requirement>>,
}

impl Demand {
    /// Labels that the catalogue does not give are taken to be up to the pool.
    pub fn selects(&self, labels: &Labels, known_keys: &BTreeSet<&str>) -> bool {
        let holds = |each: &Requirement| !known_keys.contains(each.key()) || each.matches(labels);
        self.terms.iter().any(|term| term.iter().all(holds))
    }
}

/// How many pods an object makes, and where their spec is.
fn template(object: &Value) -> Option<(Option<&Value>, &Value)> {
    let spec = &object["spec"];
    Some(match object["kind"].as_str()? {
        "Pod" => (Some(&Value::Null), spec),
        "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" => {
            (Some(&spec["replicas"]), &spec["template"]["spec"])
        }
        "Job" => (Some(&spec["parallelism"]), &spec["template"]["spec"]),
        "CronJob" => {
            let job = &spec["jobTemplate"]["spec"];
            (Some(&job["parallelism"]), &job["template"]["spec"])
        }
        "DaemonSet" => (None, &spec["template"]["spec"]),
        _ => return None,
    })
}

pub fn is_workload(object: &Value) -> bool {
    template(object).is_some()
}

/// An object whose owner is among the documents counts through that owner.
pub fn among(documents: &[Document]) -> Result<Vec<Demand>> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let namespace =
        |object: &Value| object["metadata"]["namespace"].as_str().unwrap_or("default").to_owned();
    let identity = |object: &Value| {
        [namespace(object), text(&object["kind"]), text(&object["metadata"]["name"])]
    };
    let workloads = documents.iter().filter(|document| is_workload(&document.value));
    let named: BTreeMap<_, _> =
        workloads.clone().map(|document| (identity(&document.value), document)).collect();
    let unnamed = workloads.filter(|document| document.value["metadata"]["name"].is_null());

    let (mut demands, mut daemon_sets) = (Vec::<Demand>::new(), BTreeSet::new());
    let with_name = named.iter().filter(|(identity, _)| !identity[2].is_empty());
    for document in with_name.map(|each| *each.1).chain(unnamed) {
        let object = &document.value;
        let owner = &object["metadata"]["ownerReferences"][0];
        if named.contains_key(&[namespace(object), text(&owner["kind"]), text(&owner["name"])]) {
            continue;
        }
        let Some((pod, demand)) = read(document)? else { continue };
        let is_counted = pod.daemon_set.is_some() && !daemon_sets.insert(pod.workload);
        if pod.mirror || demand.replicas == Some(0) || is_counted {
            continue;
        }
        let alike = |each: &&mut Demand| {
            each.replicas.is_some()
                && (&each.requests, &each.terms) == (&demand.requests, &demand.terms)
        };
        match demands.iter_mut().find(alike).zip(demand.replicas) {
            Some((alike, more)) => alike.replicas = alike.replicas.map(|count| count + more),
            None => demands.push(demand),
        }
        ensure!(
            demands.len() <= MAX_SHAPES,
            "the pods have more than the limit of {MAX_SHAPES} different sizes; plan one pool's at a time"
        );
    }
    Ok(demands)
}

/// Absent for a pod that has finished.
fn read(document: &Document) -> Result<Option<(Pod, Demand)>> {
    let object = &document.value;
    let Some((count, spec)) = template(object) else { return Ok(None) };
    let status = if object["kind"] == "Pod" { &object["status"] } else { &Value::Null };
    let metadata = &object["metadata"];
    let as_pod: api::Pod =
        document.parse_part(json!({"metadata": metadata, "spec": spec, "status": status}))?;
    let spec = as_pod.spec.as_ref().filter(|spec| !spec.containers.is_empty());
    let missing = || format!("{}: has no containers; give it a pod template", document.name());
    let spec = spec.with_context(missing)?;
    let Some(pod) = Pod::from_api(&as_pod) else { return Ok(None) };
    let count = count.map(|count| document.parse_part::<Option<u32>>(count.clone())).transpose();
    let count = count.map_err(|error| anyhow::anyhow!("{error}, as the number of pods"))?;

    let mut requests = model::other_requests(spec);
    // A catalogue has no disks, and batch resources are what other pods leave unused.
    requests.retain(|name, _| {
        !["ephemeral-storage", names::BATCH.cpu, names::BATCH.memory].contains(&name.as_str())
    });
    let standard = [("cpu", pod.requests.cpu.0), ("memory", pod.requests.memory.0), ("pods", 1)];
    requests.extend(standard.map(|(name, amount)| (name.into(), amount)));

    let selector = spec.node_selector.iter().flatten();
    let selected: Vec<_> = selector.map(|(key, value)| Requirement::equal(key, value)).collect();
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity
        .and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let mut terms = Vec::new();
    for term in required.iter().flat_map(|required| &required.node_selector_terms) {
        let more: Option<Vec<Requirement>> = document.parse_part(json!(term.match_expressions))?;
        terms.push([selected.clone(), more.unwrap_or_default()].concat());
    }
    let demand = Demand {
        name: pod.full_name(),
        requests,
        replicas: count.filter(|_| pod.daemon_set.is_none()).map(|count| count.unwrap_or(1).into()),
        terms: if terms.is_empty() { vec![selected] } else { terms },
    };
    Ok(Some((pod, demand)))
}
