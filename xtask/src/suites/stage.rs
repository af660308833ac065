//! The stages of `cargo xtask test`: which tests each one runs, and in what kind of lab.
//!
//! A lab is a real cluster on this machine. The stages that need none are run by the `host` module,
//! and the others by `labs`, from the [`LabPlan`]s that are defined here.

use clap::ValueEnum;

use crate::lab::{Admission, Cgroup, Driver, Kernel, Kubernetes, LabOptions};
use crate::released;

/// A group of checks that the command line can name. All but the first three need root.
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
    /// A node that leaves a pool, and one that joins it, on two nodes.
    Pools,
    /// The models of the autoscalers as controllers, with 30 made-up Nodes and no guest.
    Autoscalers,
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

const DEFAULT_STAGES: [Stage; 6] = [
    Stage::Lint,
    Stage::Unit,
    Stage::Monitoring,
    Stage::Kernel,
    Stage::Api,
    Stage::Node,
];

/// The lab of most stages. They have enough rollouts to pay for an optimized build, which the
/// default run does not.
const ONE_NODE_LAB: LabOptions = LabOptions {
    optimized: true,
    ..LabOptions::DEFAULT
};
const TWO_NODE_LAB: LabOptions = LabOptions {
    nodes: 2,
    ..LabOptions::DEFAULT
};
const THREE_NODE_LAB: LabOptions = LabOptions {
    nodes: 3,
    ..ONE_NODE_LAB
};
const CGROUPFS_LAB: LabOptions = LabOptions {
    driver: Driver::Cgroupfs,
    kernel: Kernel::V6_1,
    admission: Admission::Webhook,
    ..ONE_NODE_LAB
};
const OLDEST_LAB: LabOptions = LabOptions {
    kubernetes: Kubernetes::V1_30,
    cgroup: Cgroup::V1,
    ..CGROUPFS_LAB
};

/// The tests of the `node` stage, in the order in which they run. They are few because the default
/// run must take under 40 minutes on two cores, with nothing cached.
const NODE_STAGE_TESTS: &[TestSelection] = &[
    TestSelection {
        suite: "install",
        filters: &["upgrade::a_full_node_loses_no_pod_in_an_upgrade_from_2865e21"],
        needs_chart: false,
    },
    TestSelection {
        suite: "amplification",
        filters: &["outage::a_kubelet_restart_loses_no_pod"],
        needs_chart: true,
    },
    TestSelection {
        suite: "pressure",
        filters: &["blame::a_leak_is_evicted_and_its_steady_neighbours_stay"],
        needs_chart: true,
    },
    TestSelection {
        suite: "cluster",
        filters: &[
            "control_plane::an_agents_token",
            "kernel::bpftool",
            "promises::the_rest_hold",
        ],
        needs_chart: true,
    },
];

/// The tests of the `cgroupfs` stage. A part of the suite is enough, since `oldest` runs all of it
/// with the same driver, kernel and admission, though on cgroup v1.
const CGROUPFS_STAGE_TESTS: &[TestSelection] = &[TestSelection {
    suite: "cluster",
    filters: &["actions::the_quota", "kernel::", "readings::"],
    needs_chart: true,
}];

/// Some or all of the tests of one suite.
#[derive(Clone, Copy)]
pub(super) struct TestSelection {
    pub suite: &'static str,
    /// A test is selected if its name contains one of these. An empty list selects every test.
    pub filters: &'static [&'static str],
    /// Whether a new lab installs Plimsoll first. Some tests begin by installing it themselves.
    pub needs_chart: bool,
}

/// A kind of lab, and the tests to run in it.
pub(super) struct LabPlan {
    pub options: LabOptions,
    pub selections: Vec<TestSelection>,
    /// The commits of the releases that the tests upgrade from.
    pub releases: &'static [&'static str],
    /// Whether another stage may go on in the same lab afterwards.
    pub leaves_lab_reusable: bool,
}

impl LabPlan {
    fn new(options: LabOptions, selections: &[TestSelection]) -> Self {
        Self {
            options,
            selections: selections.to_vec(),
            releases: &[],
            leaves_lab_reusable: true,
        }
    }

    fn whole_suite(options: LabOptions, suite: &'static str) -> Self {
        let every_test = TestSelection {
            suite,
            filters: &[],
            needs_chart: true,
        };
        Self::new(options, &[every_test])
    }
}

impl Stage {
    /// Returns the stages to run for those that the command line names.
    pub(super) fn expand(named: &[Self]) -> Vec<Self> {
        if named.is_empty() {
            return DEFAULT_STAGES.to_vec();
        }
        if !named.contains(&Self::All) {
            return named.to_vec();
        }

        // `node` is left out because each of its tests also belongs to another stage.
        let mut stages = Self::value_variants().to_vec();
        stages.retain(|stage| !matches!(stage, Self::All | Self::Node));
        stages
    }

    /// Returns what the stage runs in a lab, or `None` if it needs no lab.
    pub(super) fn lab_plan(self) -> Option<LabPlan> {
        let plan = match self {
            Self::Lint | Self::Unit | Self::Monitoring | Self::Kernel | Self::All => return None,
            Self::Api => LabPlan::whole_suite(LabOptions::NO_GUEST, "api"),
            Self::Node => LabPlan {
                releases: &[released::SECOND],
                ..LabPlan::new(LabOptions::DEFAULT, NODE_STAGE_TESTS)
            },
            Self::Fleet => LabPlan::whole_suite(THREE_NODE_LAB, "fleet"),
            Self::Pools => LabPlan::whole_suite(TWO_NODE_LAB, "pools"),
            Self::Autoscalers => LabPlan::whole_suite(LabOptions::NO_GUEST, "autoscalers"),
            // The next two suites replace CRDs, and leave the chart's objects to other owners.
            Self::Install => LabPlan {
                releases: &[released::SECOND, released::FIRST],
                leaves_lab_reusable: false,
                ..LabPlan::whole_suite(ONE_NODE_LAB, "install")
            },
            Self::Faults => LabPlan {
                leaves_lab_reusable: false,
                ..LabPlan::whole_suite(ONE_NODE_LAB, "faults")
            },
            Self::Oldest => LabPlan::whole_suite(OLDEST_LAB, "cluster"),
            Self::Pressure => LabPlan::whole_suite(ONE_NODE_LAB, "pressure"),
            Self::Amplification => LabPlan::whole_suite(ONE_NODE_LAB, "amplification"),
            Self::Pods => LabPlan::whole_suite(ONE_NODE_LAB, "pods"),
            Self::Colocation => LabPlan::whole_suite(ONE_NODE_LAB, "colocation"),
            Self::Cluster => LabPlan::whole_suite(ONE_NODE_LAB, "cluster"),
            Self::Cgroupfs => LabPlan::new(CGROUPFS_LAB, CGROUPFS_STAGE_TESTS),
        };
        Some(plan)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::files::workspace;

    /// Returns the names of the folders in `tests/tests`, each of which is a suite.
    fn suite_folders() -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for entry in workspace().join("tests/tests").read_dir().unwrap() {
            let entry = entry.unwrap();
            if entry.path().is_dir() {
                names.insert(entry.file_name().into_string().unwrap());
            }
        }
        names
    }

    #[test]
    fn all_runs_every_suite_that_has_a_folder() {
        let stages = Stage::expand(&[Stage::All]);

        // Two suites run on the host, and so appear in no lab's plan.
        assert!(stages.contains(&Stage::Kernel));
        assert!(stages.contains(&Stage::Monitoring));
        let mut run_in_full = BTreeSet::from(["kernel".to_owned(), "monitoring".to_owned()]);

        for plan in stages.into_iter().filter_map(Stage::lab_plan) {
            for selection in plan.selections {
                if selection.filters.is_empty() {
                    run_in_full.insert(selection.suite.to_owned());
                }
            }
        }
        assert_eq!(run_in_full, suite_folders());
    }
}
