//! Finds the workload of a past pod from its name, where kube-state-metrics has not recorded it.

use std::collections::HashMap;

use plimsoll_core::model::{PodNames, Workload};

/// A lookup from pod names to the workloads of one namespace.
pub(super) struct WorkloadsByPodName<'a> {
    by_prefix: HashMap<String, Vec<(PodNames, &'a Workload)>>,
}

impl<'a> WorkloadsByPodName<'a> {
    pub(super) fn new(workloads: impl Iterator<Item = &'a Workload>) -> Self {
        let mut by_prefix = HashMap::<_, Vec<_>>::new();
        for workload in workloads {
            if let Some(names) = PodNames::of(workload) {
                by_prefix
                    .entry(names.prefix().to_owned())
                    .or_default()
                    .push((names, workload));
            }
        }
        Self { by_prefix }
    }

    /// Of several workloads that could have named a pod so, the one with the longest name has.
    pub(super) fn find(&self, pod_name: &str) -> Option<&'a Workload> {
        let prefixes = PodNames::possible_prefixes(pod_name);
        let candidates = prefixes
            .filter_map(|prefix| self.by_prefix.get(prefix))
            .flatten();
        let matching = candidates.filter(|(names, _)| names.includes(pod_name));
        matching
            .map(|(_, workload)| *workload)
            .max_by_key(|workload| workload.name.len())
    }
}
