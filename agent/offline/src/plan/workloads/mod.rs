//! Works out which pods a set of manifests would run, and how many of each.
//!
//! A *workload* is any object with a pod template, of whatever kind, or a Pod. Each pod is counted
//! once: through its topmost owner that is among the manifests.

mod admission;
mod manifests;
mod pod_group;
mod template_pod;
mod templates;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

pub(super) use self::pod_group::PodGroup;
use self::{
    admission::PodAdmission,
    manifests::{Manifests, ObjectId, ReplicaRange},
    template_pod::TemplatePod,
};
use super::caveats::Caveats;
use plimsoll_core::model::{Pod, Workload};
use plimsoll_policy::Document;

/// How many replicas a plan gives a workload that has an autoscaler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AutoscaledReplicas {
    /// The number that the autoscaler last wanted, or else the manifest's, within its range.
    Current,
    Maximum,
}

/// Whether the object makes pods, scales them, or changes them when they are created.
pub(super) fn affects_pods(object: &Value) -> bool {
    manifests::is_workload(object)
        || manifests::is_autoscaler(object)
        || admission::affects_admission(object)
}

/// Reads the pods that the documents would run, as groups of identical pods.
pub(super) fn read_pod_groups(
    documents: &[Document],
    autoscaled_replicas: AutoscaledReplicas,
    caveats: &mut Caveats,
) -> Result<Vec<PodGroup>> {
    let manifests = Manifests::new(documents);
    for autoscaler in manifests.autoscalers_without_target() {
        caveats.add(
            autoscaler.name(),
            "its target is not among the workloads, and is not counted",
        );
    }

    let mut reader = WorkloadReader {
        manifests: &manifests,
        admission: PodAdmission::new(documents)?,
        autoscaled_replicas,
        caveats,
        counted_daemon_sets: BTreeSet::new(),
        groups: Vec::new(),
    };
    for document in &manifests.workloads {
        reader.add_workload(document)?;
    }
    pod_group::merge_and_find_conflicts(reader.groups)
}

/// Collects a [`PodGroup`] for each pod template of each workload.
struct WorkloadReader<'a> {
    manifests: &'a Manifests<'a>,
    admission: PodAdmission,
    autoscaled_replicas: AutoscaledReplicas,
    caveats: &'a mut Caveats,
    /// The DaemonSets that are not among the manifests, and for which one of their pods stands.
    counted_daemon_sets: BTreeSet<Workload>,
    groups: Vec<PodGroup>,
}

impl<'a> WorkloadReader<'a> {
    fn add_workload(&mut self, document: &'a Document) -> Result<()> {
        let object = &document.value;
        if self.manifests.is_counted_elsewhere(object) || templates::is_inactive_job(object) {
            return Ok(());
        }

        let templates = self.manifests.templates_of(object);
        if templates.is_empty() && object["spec"]["workloadRef"].is_object() {
            self.caveats.add(
                document.name(),
                "is not counted, since its workloadRef is not among the workloads",
            );
            return Ok(());
        }
        ensure!(!templates.is_empty(), template_pod::no_containers(document));

        for template in templates {
            let Some(TemplatePod { pod, mut group }) =
                TemplatePod::read(document, &template, &self.admission, self.caveats)?
            else {
                continue;
            };
            if pod.mirror || self.has_counted_owner(&pod) {
                continue;
            }
            if pod.daemon_set.is_some() {
                let is_first_pod = self.counted_daemon_sets.insert(pod.workload);
                if !is_first_pod {
                    continue;
                }
            }

            if let Some(range) = self.manifests.replica_range(object) {
                group.replicas = Some(self.replicas_under_autoscaler(&group, range));
            }
            if group.replicas != Some(0) {
                self.groups.push(group);
            }
        }
        Ok(())
    }

    /// Whether the pod's workload is among the manifests. That may be an indirect owner, such as
    /// a Deployment without its ReplicaSet.
    fn has_counted_owner(&self, pod: &Pod) -> bool {
        let workload = &pod.workload;
        let id = ObjectId {
            namespace: &workload.namespace,
            kind: &workload.kind,
            name: &workload.name,
        };
        !workload.is_bare_pod() && self.manifests.has_workload(id)
    }

    fn replicas_under_autoscaler(&mut self, group: &PodGroup, range: ReplicaRange) -> u64 {
        let ReplicaRange { min, max, desired } = range;
        if self.autoscaled_replicas == AutoscaledReplicas::Maximum {
            return max;
        }

        let current = desired.or(group.replicas).unwrap_or(min).clamp(min, max);
        if current < max {
            self.caveats.add(
                format!("{} ({current} of up to {max})", group.name),
                "can be scaled further; see --max-replicas",
            );
        }
        current
    }
}
