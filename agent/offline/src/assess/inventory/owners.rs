//! Finds the workload of a past pod from the pod's name, which is all that Prometheus has of it.
//!
//! Controllers name a pod after its workload and add a generated suffix. The name without that
//! suffix is its *stem*.

use std::collections::HashMap;

use super::listed_pod::ListedPod;

/// The length of the random end of a name that Kubernetes generates.
const RANDOM_CHARS: usize = 5;
/// The length to which Kubernetes truncates a generated name.
const MAX_GENERATED_NAME: usize = 63;

/// The forms of a generated suffix.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameSuffix {
    /// Random characters straight after a long name that was cut short.
    Truncated,
    /// A single part after a hyphen, as in a StatefulSet's `db-0`.
    OnePart,
    /// Two parts, as in a Deployment's `web-5d9c7b6f4d-x2k4q`.
    TwoParts,
}

impl NameSuffix {
    /// All forms, in the order in which they are tried.
    const ALL: [Self; 3] = [Self::Truncated, Self::OnePart, Self::TwoParts];

    fn of_workload_kind(kind: &str) -> Self {
        match kind {
            "Deployment" | "CronJob" => Self::TwoParts,
            _ => Self::OnePart,
        }
    }

    /// Returns the stem that `pod_name` has if its suffix is of this form.
    fn stem(self, pod_name: &str) -> Option<&str> {
        match self {
            Self::Truncated => pod_name.get(..pod_name.len().saturating_sub(RANDOM_CHARS)),
            Self::OnePart => without_last_part(pod_name),
            Self::TwoParts => without_last_part(without_last_part(pod_name)?),
        }
    }
}

fn without_last_part(name: &str) -> Option<&str> {
    let (rest, _last_part) = name.rsplit_once('-')?;
    Some(rest)
}

/// A lookup from pod names to the workloads of one namespace. A workload is identified by its index
/// in the list from which the lookup was made.
pub(super) struct WorkloadsByPodName<'a> {
    by_exact_name: HashMap<&'a str, usize>,
    by_stem: HashMap<(NameSuffix, &'a str), usize>,
}

impl<'a> WorkloadsByPodName<'a> {
    /// Indexes `workloads`, each of which is given as the pods that it has today.
    pub(super) fn new(workloads: &'a [Vec<ListedPod>]) -> Self {
        let mut lookup = Self {
            by_exact_name: HashMap::new(),
            by_stem: HashMap::new(),
        };
        for (index, pods) in workloads.iter().enumerate() {
            for pod in pods {
                lookup.insert(pod, index);
            }
        }
        lookup
    }

    /// Returns the index of the workload to which a pod of this name belongs.
    pub(super) fn find(&self, pod_name: &str) -> Option<usize> {
        if let Some(index) = self.by_exact_name.get(pod_name) {
            return Some(*index);
        }
        NameSuffix::ALL.into_iter().find_map(|suffix| {
            let stem = suffix.stem(pod_name)?;
            self.by_stem.get(&(suffix, stem)).copied()
        })
    }

    fn insert(&mut self, pod: &'a ListedPod, index: usize) {
        self.by_exact_name.insert(pod.name(), index);

        let workload = &pod.replica.pod.workload;
        if workload.is_bare_pod() {
            return;
        }
        let suffix = NameSuffix::of_workload_kind(&workload.kind);
        self.by_stem.insert((suffix, &workload.name), index);

        // A truncated name may not hold the workload's whole name, so take the stem from the pod.
        if pod.name().len() == MAX_GENERATED_NAME
            && let Some(stem) = NameSuffix::Truncated.stem(pod.name())
        {
            self.by_stem.insert((NameSuffix::Truncated, stem), index);
        }
    }
}
