//! The set of all known policy objects, and the reports on them.
//!
//! Callers fill the set from the API server or from files. `resolver` then works out from it the
//! rules for any node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use plimsoll_core::{
    model::{Ratio, TaintKeys, names},
    policy::Kind,
};
use serde_json::Value;

use crate::{
    cross_validation::{self, ActiveAllowList},
    document::Document,
    object::{PolicyObject, RawObject, replace_all},
    report::ValidationReport,
    resolution::WarningReason,
    schema::{
        Policy,
        allow_list::{KatalystCustomConfig, missing_allow_list_message},
        balance::BalancePolicy,
        colocation::ColocationPolicy,
        eviction::AdminQoSConfiguration,
        node_overcommit::NodeOvercommitConfig,
        overcommit::OvercommitPolicy,
        scheduling::NodeSchedulingConfig,
        volcano::VolcanoConfigMap,
    },
    selector,
    settings::PolicySettings,
    target::{KARPENTER_LABELS, Target},
};

/// The most objects of one kind for which a mismatch is explained.
const MAX_EXPLAINED_MISMATCHES: usize = 10;

/// Every known policy object, each with its last good version.
#[derive(Debug, Default)]
pub struct PolicySet {
    pub(crate) settings: PolicySettings,
    /// Whether the installed `AdminQoSConfiguration` CRD drops the field `evictionWorkloadScope`.
    pub(crate) crd_drops_scope: bool,
    pub(crate) cluster_autoscaler_runs: bool,
    pub(crate) taint_keys: TaintKeys,

    pub(crate) overcommit: Vec<PolicyObject<OvercommitPolicy>>,
    pub(crate) node_overcommit: Vec<PolicyObject<NodeOvercommitConfig>>,
    pub(crate) scheduling: Vec<PolicyObject<NodeSchedulingConfig>>,
    pub(crate) eviction: Vec<PolicyObject<AdminQoSConfiguration>>,
    allow_lists: Vec<PolicyObject<KatalystCustomConfig>>,
    pub(crate) colocation: Vec<PolicyObject<ColocationPolicy>>,
    pub(crate) volcano: Vec<PolicyObject<VolcanoConfigMap>>,
    pub(crate) balance: Vec<PolicyObject<BalancePolicy>>,
}

impl PolicySet {
    pub fn new(settings: PolicySettings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    /// Replaces the objects of one kind with the API server's complete current list.
    pub fn replace(&mut self, kind: Kind, objects: Vec<Value>) {
        let raw_objects = objects.iter().map(|value| RawObject {
            value,
            origin: None,
        });

        self.replace_kind(kind, raw_objects);
        self.cross_validate();
    }

    /// Replaces the objects of every kind with those in `documents`, skipping what is no policy.
    pub fn load(&mut self, documents: &[Document]) {
        for kind in Kind::ALL {
            let raw_objects = documents
                .iter()
                .filter(|document| Kind::of(&document.value) == Some(kind))
                .map(|document| RawObject {
                    value: &document.value,
                    origin: Some(&document.origin),
                });
            self.replace_kind(kind, raw_objects);
        }

        self.cross_validate();
    }

    /// Records whether the installed `AdminQoSConfiguration` CRD stores `evictionWorkloadScope`.
    ///
    /// Katalyst's own CRD does not. Only pods that are declared evictable are then evicted.
    pub fn set_scope_storable(&mut self, storable: bool) {
        self.crd_drops_scope = !storable;
    }

    /// Records whether Cluster Autoscaler runs, and which keys the install gives its taints.
    ///
    /// Its status does not say which nodes it scales, so every node then counts as autoscaled.
    pub fn set_cluster_autoscaler(&mut self, runs: bool, taint_keys: TaintKeys) {
        self.cluster_autoscaler_runs = runs;
        self.taint_keys = taint_keys;
    }

    /// Whether any object could amplify a node.
    pub fn may_amplify(&self) -> bool {
        !self.overcommit.is_empty() || !self.node_overcommit.is_empty()
    }

    /// The keys of all the node labels that decide which policy amplifies a node, and how.
    pub fn amplification_label_keys(&self) -> BTreeSet<String> {
        let mut keys = BTreeSet::from(KARPENTER_LABELS.map(String::from));

        // This label is often set with kubectl, so old nodes have it and new ones do not.
        if !self.node_overcommit.is_empty() {
            keys.insert(names::OVERCOMMIT_POOL.into());
        }
        for policy in self.overcommit.iter().filter_map(PolicyObject::in_force) {
            keys.extend(policy.label_keys());
        }
        keys
    }

    fn replace_kind<'a>(&mut self, kind: Kind, objects: impl Iterator<Item = RawObject<'a>>) {
        let settings = &self.settings;
        match kind {
            Kind::NodeOvercommitConfig => replace_all(&mut self.node_overcommit, objects, settings),
            Kind::NodeSchedulingConfig => replace_all(&mut self.scheduling, objects, settings),
            Kind::AdminQoSConfiguration => replace_all(&mut self.eviction, objects, settings),
            Kind::KatalystCustomConfig => replace_all(&mut self.allow_lists, objects, settings),
            Kind::ColocationPolicy => replace_all(&mut self.colocation, objects, settings),
            Kind::ConfigMap => replace_all(&mut self.volcano, objects, settings),
            Kind::BalancePolicy => replace_all(&mut self.balance, objects, settings),
            Kind::OvercommitPolicy => replace_all(&mut self.overcommit, objects, settings),
        }
    }

    /// Decides for every object which of its versions is in force.
    fn cross_validate(&mut self) {
        cross_validation::accept_valid_versions(&mut self.overcommit);
        cross_validation::accept_valid_versions(&mut self.node_overcommit);
        cross_validation::accept_valid_versions(&mut self.scheduling);
        cross_validation::accept_valid_versions(&mut self.colocation);
        cross_validation::accept_valid_versions(&mut self.balance);
        cross_validation::validate_config_maps(&mut self.volcano);

        // The eviction policies are checked against the allow list, so that comes first.
        let namespace = &self.settings.katalyst_namespace;
        cross_validation::validate_allow_lists(&mut self.allow_lists, namespace);
        let allow_list = ActiveAllowList::find(&self.allow_lists);
        cross_validation::validate_eviction_policies(&mut self.eviction, allow_list, namespace);
    }

    pub(crate) fn allow_list(&self) -> Option<ActiveAllowList<'_>> {
        ActiveAllowList::find(&self.allow_lists)
    }

    /// Returns one report for each object, ordered by kind, namespace and name.
    pub fn reports(&self) -> Vec<ValidationReport> {
        let mut reports = Vec::new();
        reports.extend(self.overcommit.iter().map(PolicyObject::report));
        reports.extend(self.node_overcommit.iter().map(PolicyObject::report));
        reports.extend(self.scheduling.iter().map(PolicyObject::report));
        reports.extend(self.allow_lists.iter().map(PolicyObject::report));
        reports.extend(self.colocation.iter().map(PolicyObject::report));
        reports.extend(self.volcano.iter().map(PolicyObject::report));
        reports.extend(self.balance.iter().map(PolicyObject::report));
        for object in &self.eviction {
            reports.push(self.eviction_report(object));
        }

        reports.sort_by(|left, right| left.source.cmp(&right.source));
        reports
    }

    fn eviction_report(&self, object: &PolicyObject<AdminQoSConfiguration>) -> ValidationReport {
        let mut report = object.report();

        if self.crd_drops_scope
            && let Some(policy) = object.current()
            && policy.rules.may_evict_any_pod()
        {
            let warning = WarningReason::ScopeNarrowed.to_string();
            report.warnings.push(warning);
        }

        // Cross-validation has already made this an error for an object in a cluster.
        if object.is_from_file() && self.allow_list().is_none() {
            let warning = missing_allow_list_message(&self.settings.katalyst_namespace);
            report.warnings.push(warning);
        }
        report
    }

    /// Returns the reports for a caller that has no nodes to resolve.
    ///
    /// Resolving a node shows whether its memory is amplified with no eviction rule, and whether its
    /// thresholds are in order. These reports carry those warnings too, as far as the selectors
    /// alone can show them.
    pub fn reports_without_nodes(&self) -> Vec<ValidationReport> {
        let mut warnings = Vec::new();
        for object in &self.node_overcommit {
            if self.lacks_memory_eviction(object) {
                warnings.push((&object.source, WarningReason::NoMemoryEviction));
            }
        }
        for object in &self.overcommit {
            let reasons = self.warnings_on_example_node(object);
            warnings.extend(reasons.into_iter().map(|reason| (&object.source, reason)));
        }

        let mut reports = self.reports();
        for (source, reason) in warnings {
            if let Some(report) = reports.iter_mut().find(|report| report.source == *source) {
                report.warnings.push(reason.to_string());
            }
        }
        reports
    }

    /// Resolves a node that has only the labels which the policy selects by.
    fn warnings_on_example_node(
        &self,
        object: &PolicyObject<OvercommitPolicy>,
    ) -> Vec<WarningReason> {
        let Some(policy) = object.in_force() else {
            return Vec::new();
        };
        let node = Target::Node {
            name: "",
            labels: &selector::example_labels(&policy.selector),
            annotations: &BTreeMap::new(),
        };

        // Whatever has expired by the end of time is no lasting problem.
        let warnings = self.resolve(&node, Timestamp::MAX).warnings.into_iter();
        warnings
            .filter(|warning| warning.source == object.source)
            .map(|warning| warning.reason)
            .filter(|reason| !matches!(reason, WarningReason::Superseded { .. }))
            .collect()
    }

    /// Whether the object amplifies the memory of a pool that no memory eviction rule can select.
    fn lacks_memory_eviction(&self, amplifier: &PolicyObject<NodeOvercommitConfig>) -> bool {
        let Some(overcommit) = amplifier.current() else {
            return false;
        };
        let Some(pool) = overcommit.selector() else {
            return false;
        };

        let protects_pool = |object: &PolicyObject<AdminQoSConfiguration>| {
            let Some(eviction) = object.in_force().or(object.current()) else {
                return false;
            };
            let Some(memory_rule) = &eviction.rules.memory else {
                return false;
            };

            // A dry run of eviction is enough only for a dry run of amplification.
            let is_dry_run = object.observes() || memory_rule.dry_run;
            eviction.nodes.may_cover(&pool) && (!is_dry_run || amplifier.observes())
        };

        let amplifies_memory = overcommit.rule.static_ratio.memory > Ratio::ONE;
        amplifies_memory && !self.eviction.iter().any(protects_pool)
    }

    /// Explains what the objects select instead, for each kind of which none matches `target`.
    pub fn explain_mismatches(&self, target: &Target) -> Vec<String> {
        [
            explain_mismatches(&self.overcommit, target),
            explain_mismatches(&self.node_overcommit, target),
            explain_mismatches(&self.scheduling, target),
            explain_mismatches(&self.eviction, target),
            explain_mismatches(&self.colocation, target),
            explain_mismatches(&self.balance, target),
        ]
        .concat()
    }
}

fn explain_mismatches<P: Policy>(objects: &[PolicyObject<P>], target: &Target) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unexplained = 0_usize;

    for object in objects {
        let Some(policy) = object.in_force().or(object.current()) else {
            continue;
        };
        if policy.matches(target) {
            return Vec::new();
        }

        if lines.len() < MAX_EXPLAINED_MISMATCHES {
            let reason = policy.explain_mismatch(target);
            lines.push(format!(
                "{} does not match the node: {reason}",
                object.source
            ));
        } else {
            unexplained += 1;
        }
    }

    if unexplained > 0 {
        lines.push(format!("and {unexplained} more of the same kind"));
    }
    lines
}
