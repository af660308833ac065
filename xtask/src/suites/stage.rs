//! The stages of `cargo xtask test`, and the lab that each needs.

use clap::ValueEnum;

use crate::lab::{Admission, Cgroup, Driver, Kernel, Kubernetes, Options};
use crate::released;

/// A group of checks. All but the first three need root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Stage {
    /// Formatting, Clippy and generated files.
    Lint,
    /// The tests that need neither root nor a cluster.
    Unit,
    /// The tests against a real Prometheus.
    Monitoring,
    /// The tests against the host's kernel.
    Kernel,
    /// The tests against a control plane with no guest.
    Api,
    /// On one node: an upgrade, a webhook outage, a memory leak, and the promises.
    Node,
    // The longest come first, so that labs which run side by side end at about the same time.
    /// The budget and rebalancing, on three nodes.
    Fleet,
    /// Installing, upgrading and removing Plimsoll.
    Install,
    /// The promises through restarts, outages and crashes.
    Faults,
    /// The `cluster` suite on Kubernetes 1.30, the webhook, cgroupfs, cgroup v1 and Linux 6.1.
    Oldest,
    /// Memory pressure and the choice of victims.
    Pressure,
    /// Amplification, and that it loses no pod.
    Amplification,
    /// CPU burst, page cache, batch conversion and starvation.
    Pods,
    /// The idle class and batch resources.
    Colocation,
    /// The main job and each promise: the systemd driver, Linux 6.12, the admission policy.
    Cluster,
    /// The tests of `cluster` that depend on cgroups, on cgroupfs, cgroup v2 and Linux 6.1.
    Cgroupfs,
    /// Every suite. Goes on after a failure.
    All,
}

const DEFAULT: [Stage; 6] = [
    Stage::Lint,
    Stage::Unit,
    Stage::Monitoring,
    Stage::Kernel,
    Stage::Api,
    Stage::Node,
];

/// The default run has too few rollouts to pay for an optimized build, and the other stages use one.
const ONE_NODE: Options = Options {
    optimized: true,
    ..Options::USUAL
};
const THREE_NODES: Options = Options {
    nodes: 3,
    ..ONE_NODE
};
const CGROUPFS: Options = Options {
    driver: Driver::Cgroupfs,
    kernel: Kernel::V6_1,
    admission: Admission::Webhook,
    ..ONE_NODE
};
const OLDEST: Options = Options {
    kubernetes: Kubernetes::V1_30,
    cgroup: Cgroup::V1,
    ..CGROUPFS
};

/// What `node` runs, in this order. The default run must take under 40 minutes cold on two cores.
const ON_ONE_NODE: &[Selection] = &[
    Selection {
        suite: "install",
        filters: &["upgrade::a_full_node_loses_no_pod_in_an_upgrade_from_2865e21"],
        needs_chart: false,
    },
    Selection::only("amplification", &["outage::a_kubelet_restart_loses_no_pod"]),
    Selection::only(
        "pressure",
        &["blame::a_leak_is_evicted_and_its_steady_neighbours_stay"],
    ),
    Selection::only(
        "cluster",
        &[
            "control_plane::an_agents_token",
            "kernel::bpftool",
            "promises::the_rest_hold",
        ],
    ),
];

/// `oldest` runs the whole suite with the same driver, kernel and admission, but on cgroup v1.
const ON_CGROUPFS: Selection =
    Selection::only("cluster", &["actions::the_quota", "kernel::", "readings::"]);

/// The tests of a suite whose names contain one of `filters`, or all of them.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub suite: &'static str,
    pub filters: &'static [&'static str],
    /// False where the tests begin by installing Plimsoll themselves.
    pub needs_chart: bool,
}

impl Selection {
    const fn whole(suite: &'static str) -> Self {
        Self::only(suite, &[])
    }

    const fn only(suite: &'static str, filters: &'static [&'static str]) -> Self {
        Self {
            suite,
            filters,
            needs_chart: true,
        }
    }
}

/// A lab, and what to run in it.
pub(super) struct LabPlan {
    pub options: Options,
    pub selections: Vec<Selection>,
    /// The releases that its tests upgrade from.
    pub releases: &'static [&'static str],
    /// Whether another stage may go on in the same lab.
    pub leaves_lab_usable: bool,
}

impl Stage {
    /// The stages that a command line stands for.
    pub(super) fn expand(named: &[Self]) -> Vec<Self> {
        if named.is_empty() {
            return DEFAULT.to_vec();
        }
        if !named.contains(&Self::All) {
            return named.to_vec();
        }
        // The tests of `node` all belong to other stages.
        let mut stages = Self::value_variants().to_vec();
        stages.retain(|stage| !matches!(stage, Self::All | Self::Node));
        stages
    }

    pub(super) fn lab_plan(self) -> Option<LabPlan> {
        let whole = |suite| vec![Selection::whole(suite)];
        let (options, selections) = match self {
            Self::Lint | Self::Unit | Self::Monitoring | Self::Kernel | Self::All => return None,
            Self::Api => (Options::NO_GUEST, whole("api")),
            Self::Node => (Options::USUAL, ON_ONE_NODE.to_vec()),
            Self::Fleet => (THREE_NODES, whole("fleet")),
            Self::Install => (ONE_NODE, whole("install")),
            Self::Pressure => (ONE_NODE, whole("pressure")),
            Self::Amplification => (ONE_NODE, whole("amplification")),
            Self::Pods => (ONE_NODE, whole("pods")),
            Self::Colocation => (ONE_NODE, whole("colocation")),
            Self::Cluster => (ONE_NODE, whole("cluster")),
            Self::Faults => (ONE_NODE, whole("faults")),
            Self::Cgroupfs => (CGROUPFS, vec![ON_CGROUPFS]),
            Self::Oldest => (OLDEST, whole("cluster")),
        };
        let releases: &[&str] = match self {
            Self::Node => &[released::SECOND],
            Self::Install => &[released::SECOND, released::FIRST],
            _ => &[],
        };
        // These two replace CRDs and leave the chart's objects to other owners.
        let leaves_lab_usable = !matches!(self, Self::Faults | Self::Install);
        Some(LabPlan {
            options,
            selections,
            releases,
            leaves_lab_usable,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn all_runs_every_suite_that_has_a_folder() {
        let stages = Stage::expand(&[Stage::All]);
        assert!(stages.contains(&Stage::Kernel) && stages.contains(&Stage::Monitoring));
        let mut run = BTreeSet::from(["kernel".to_owned(), "monitoring".to_owned()]);
        for plan in stages.into_iter().filter_map(Stage::lab_plan) {
            let whole = plan
                .selections
                .iter()
                .filter(|selection| selection.filters.is_empty());
            run.extend(whole.map(|selection| selection.suite.to_owned()));
        }

        let entries = crate::workspace()
            .join("tests/tests")
            .read_dir()
            .unwrap()
            .flatten();
        let suites = entries.filter(|entry| entry.path().is_dir());
        assert_eq!(
            run,
            suites
                .map(|entry| entry.file_name().into_string().unwrap())
                .collect()
        );
    }
}
