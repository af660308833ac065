//! The pods that manifests ask for.

mod admission;
mod objects;
mod templates;

use plimsoll_scheduler::Constraints;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1 as api;
use serde_json::{Value, json};

use self::{admission::Admission, objects::Objects, templates::Template};
use super::remarks::Remarks;
use plimsoll_core::model::{self, Pod, names};
use plimsoll_policy::Document;

const MAX_SHAPES: usize = 2000;
const STORAGE: &str = "ephemeral-storage";

/// By resource name: millicores, bytes or a count.
pub type Amounts = BTreeMap<String, u64>;

/// Pods that are alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// Of one of them.
    pub name: String,
    pub requests: Amounts,
    /// Absent for a DaemonSet.
    pub replicas: Option<u64>,
    pub constraints: Constraints,
    /// The demands that it cannot share a node with, by index. It may be among them itself.
    pub clashes: Vec<usize>,
}

pub fn bears_on_pods(object: &Value) -> bool {
    objects::is_workload(object)
        || admission::KINDS
            .iter()
            .chain(&objects::AUTOSCALERS)
            .any(|kind| object["kind"] == *kind)
}

/// With `at_most`, autoscaled workloads have their greatest size.
pub fn among(documents: &[Document], at_most: bool, remarks: &mut Remarks) -> Result<Vec<Demand>> {
    let (objects, admission) = (Objects::among(documents), Admission::among(documents)?);
    let (mut demands, mut daemon_sets) = (Vec::new(), BTreeSet::new());
    for document in objects.idle_autoscalers() {
        remarks.add(
            document.name(),
            "its target is not among the workloads, and is not counted",
        );
    }
    for document in &objects.workloads {
        let object = &document.value;
        if objects.is_counted_elsewhere(object) || templates::is_idle(object) {
            continue;
        }
        let templates = objects.templates(object);
        if object["spec"]["workloadRef"].is_object() && templates.is_empty() {
            remarks.add(
                document.name(),
                "is not counted, since its workloadRef is not among the workloads",
            );
            continue;
        }
        ensure!(
            !templates.is_empty(),
            "{}: has no containers; give it a pod template",
            document.name()
        );
        for template in templates {
            let Some((pod, mut demand)) = read(document, &template, &admission, remarks)? else {
                continue;
            };
            let owner = [
                &*pod.workload.namespace,
                &pod.workload.kind,
                &pod.workload.name,
            ];
            if pod.mirror
                || (!pod.workload.is_bare_pod() && objects.has(owner))
                || (pod.daemon_set.is_some() && !daemon_sets.insert(pod.workload))
            {
                continue;
            }
            if let Some((least, most, wanted)) = objects.autoscaled(object) {
                let now = wanted
                    .or(demand.replicas)
                    .unwrap_or(least)
                    .clamp(least, most);
                demand.replicas = Some(if at_most { most } else { now });
                if !at_most && now < most {
                    remarks.add(
                        format!("{} ({now} of up to {most})", demand.name),
                        "can be scaled further; see --max-replicas",
                    );
                }
            }
            demands.extend(Some(demand).filter(|it| it.replicas != Some(0)));
        }
    }
    gathered(demands)
}

/// Absent for a pod that has finished.
fn read(
    document: &Document,
    template: &Template,
    admission: &Admission,
    remarks: &mut Remarks,
) -> Result<Option<(Pod, Demand)>> {
    let (object, is_pod) = (&document.value, document.value["kind"] == "Pod");
    let (namespace, own) = (objects::namespace(object), &object["metadata"]);
    let metadata = json!({
        "namespace": namespace,
        "name": if own["name"].is_null() { &own["generateName"] } else { &own["name"] },
        "labels": template.pod["metadata"]["labels"],
        "annotations": template.pod["metadata"]["annotations"],
        "ownerReferences": template.pod["metadata"]["ownerReferences"],
    });
    let status = if is_pod {
        &object["status"]
    } else {
        &Value::Null
    };
    let mut made: api::Pod = document.parse_part(
        json!({"metadata": metadata, "spec": template.pod["spec"], "status": status}),
    )?;
    let name = format!(
        "{namespace}/{}",
        made.metadata.name.as_deref().unwrap_or_default()
    );
    let spec = made.spec.get_or_insert_default();
    ensure!(
        !spec.containers.is_empty(),
        "{}: has no containers; give it a pod template",
        document.name()
    );
    // A pod that has a phase has been admitted.
    if let Some(class) = status["phase"]
        .is_null()
        .then(|| admission.admit(namespace, spec))
        .flatten()
    {
        remarks.add(
            &name,
            format!(
                "any overhead of the RuntimeClass {class} is not counted; give that object too"
            ),
        );
    }
    let mut requests = model::other_requests(spec);
    let has_claims = object["spec"]["volumeClaimTemplates"].is_array()
        || spec
            .volumes
            .iter()
            .flatten()
            .any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some());
    let is_pinned = spec.node_name.is_some() && !is_pod;
    let (Some(pod), constraints) = (Pod::from_api(&made), Constraints::of(&made)) else {
        return Ok(None);
    };

    // A catalogue has no disks, and batch resources are what other pods leave unused.
    let mut takes = |resource| requests.remove(resource).is_some_and(|amount| amount > 0);
    let more = [
        (takes(STORAGE), STORAGE),
        (
            takes(names::BATCH.cpu) | takes(names::BATCH.memory),
            "batch resources",
        ),
        (has_claims, "the zones and attachment limits of volumes"),
        (is_pinned, "nodeName"),
    ];
    for what in more
        .into_iter()
        .filter_map(|it| it.0.then_some(it.1))
        .chain(constraints.unjudged.clone())
    {
        remarks.add(
            &name,
            format!("{what} cannot be judged, so more nodes may be needed"),
        );
    }
    let standard = [
        ("cpu", pod.requests.cpu.0),
        ("memory", pod.requests.memory.0),
        ("pods", 1),
    ];
    requests.extend(standard.map(|(name, amount)| (name.into(), amount)));

    let kind = object["kind"].as_str().unwrap_or_default();
    let is_daemon = kind.ends_with("DaemonSet") || pod.daemon_set.is_some();
    let is_usual = [
        "Pod",
        "Deployment",
        "StatefulSet",
        "ReplicaSet",
        "Job",
        "CronJob",
        "Rollout",
    ]
    .contains(&kind);
    if template.counts.is_empty() && !is_usual && !is_daemon {
        remarks.add(
            format!("{kind} {name}"),
            "names no number of replicas, and counts as one pod for each template",
        );
    }
    let counts = template
        .counts
        .iter()
        .map(|count| document.parse_part::<u32>((*count).clone()));
    let counts = counts
        .collect::<Result<Vec<_>>>()
        .map_err(|error| anyhow!("{error}, as the number of pods"))?;
    let replicas = (!is_daemon).then(|| counts.into_iter().fold(1, u32::saturating_mul).into());
    let constraints = if is_daemon {
        constraints.of_daemon()
    } else {
        constraints
    };
    Ok(Some((
        pod,
        Demand {
            name,
            requests,
            replicas,
            constraints,
            clashes: Vec::new(),
        },
    )))
}

/// Joins the demands that are alike, and notes which clash.
fn gathered(all: Vec<Demand>) -> Result<Vec<Demand>> {
    let too_many = || {
        format!(
            "the pods have more than the limit of {MAX_SHAPES} different sizes; plan one pool's at a time"
        )
    };
    let all = joined(all, |it| it.constraints.clone());
    let repelling: Vec<_> = all
        .iter()
        .map(|it| &it.constraints)
        .filter(|it| it.can_clash())
        .cloned()
        .collect();
    ensure!(repelling.len() <= MAX_SHAPES, too_many());
    let mut all = joined(all, |Demand { constraints, .. }| {
        let clashes =
            constraints.can_clash() || repelling.iter().any(|it| it.clash(constraints).is_some());
        if clashes {
            constraints.clone()
        } else {
            constraints.toward_nodes()
        }
    });
    ensure!(all.len() <= MAX_SHAPES, too_many());
    let repelling: Vec<_> = (0..all.len())
        .filter(|index| all[*index].constraints.can_clash())
        .collect();
    for (one, other) in repelling
        .into_iter()
        .flat_map(|one| (0..MAX_SHAPES).map(move |other| (one, other)))
    {
        if all
            .get(other)
            .is_some_and(|it| it.constraints.clash(&all[one].constraints).is_some())
        {
            all[one].clashes.push(other);
            all[other].clashes.push(one);
        }
    }
    Ok(all)
}

fn joined(all: Vec<Demand>, key: impl Fn(&Demand) -> Constraints) -> Vec<Demand> {
    let (mut joined, mut places) = (Vec::<Demand>::new(), HashMap::new());
    for demand in all {
        // Constraints can be neither hashed nor ordered, but their text can.
        let key = demand
            .replicas
            .map(|_| format!("{:?}{:?}", demand.requests, key(&demand)));
        match key
            .map(|key| *places.entry(key).or_insert(joined.len()))
            .and_then(|place| joined.get_mut(place))
        {
            Some(alike) => {
                alike.replicas = alike
                    .replicas
                    .zip(demand.replicas)
                    .map(|(a, b)| a.saturating_add(b))
            }
            None => joined.push(demand),
        }
    }
    joined
}
