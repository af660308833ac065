//! Keeps the status of every policy up to date.
//!
//! The task resolves the policies for every node, as that node's agent does, and sums up the
//! results for each policy ([`coverage`]). From the sums come the status's [`conditions`] and its
//! other [`fields`]. Every replica computes them, and the leader writes them ([`patcher`]).

mod conditions;
mod coverage;
mod fields;
mod patcher;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::Client;
use plimsoll_cluster::{
    self as cluster, ApiFailureLog, AutoscalerWatch, PolicyWatch, ReflectorCache,
};
use plimsoll_core::{
    model::{Node, PoolStates},
    policy::{Kind, Source},
};
use plimsoll_policy::InstallOptions;
use tokio::{sync::watch, time::sleep};

pub(crate) use self::conditions::DesiredCondition;
use self::{
    conditions::ClusterFeatures,
    coverage::{CoverageByPolicy, compute_coverage},
    fields::PolicyStatus,
    patcher::StatusPatcher,
};
use crate::{
    POLL_INTERVAL,
    balance::{RebalancedNodes, UnreachableNodes},
    conversion::ExclusionWatch,
    options::ControllerOptions,
};

/// How often the statuses are computed even if nothing changes, since policies expire and other
/// controllers go.
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
/// A change of a Node is acted on a second later for every this many nodes. Computing the statuses
/// takes every node, and each new status is sent to every agent.
const NODES_PER_SECOND_OF_DELAY: u64 = 200;
/// The field of a `NodeOvercommitConfig` that an installed CRD from elsewhere may lack.
const STRATEGY_FIELD: &str = "overcommitStrategyType";

/// How many nodes each `NodeOvercommitConfig` governs, by its name.
pub(crate) type MatchedNodes = BTreeMap<String, usize>;

/// The channels between the [`StatusWriter`] and the controller's other tasks.
pub(crate) struct StatusChannels {
    pub(crate) is_leader: watch::Receiver<bool>,
    /// The nodes whose agent does not answer the rebalancer.
    pub(crate) unreachable_agents: watch::Receiver<UnreachableNodes>,
    /// The counts for the metrics page. They are `None` until the cluster has been read.
    pub(crate) matched_nodes: watch::Sender<Option<MatchedNodes>>,
    /// The nodes for the rebalancer to work on.
    pub(crate) rebalanced_pools: watch::Sender<RebalancedNodes>,
}

/// The task that computes and writes the policies' statuses.
pub(crate) struct StatusWriter {
    client: Client,
    namespace: String,
    install_options: InstallOptions,
    dry_run: bool,
    channels: StatusChannels,
    policies: PolicyWatch,
    nodes: ReflectorCache<Node>,
    autoscaler: AutoscalerWatch,
    pools: ReflectorCache<PoolStates>,
    crd_has_strategy: ReflectorCache<bool>,
    /// The watches behind the exclusions, which run only while some policy converts pods.
    exclusions: Option<ExclusionWatch>,
    patcher: StatusPatcher,
    failure_log: ApiFailureLog,
}

impl StatusWriter {
    pub(crate) fn new(
        client: &Client,
        options: &ControllerOptions,
        nodes: ReflectorCache<Node>,
        autoscaler: AutoscalerWatch,
        channels: StatusChannels,
    ) -> Self {
        let patcher = StatusPatcher::new(client, &options.settings.katalyst_namespace);
        let crd_has_strategy =
            cluster::watch_crd_field(client, Kind::NodeOvercommitConfig, STRATEGY_FIELD);
        let settings = options.settings.clone();
        let policies =
            PolicyWatch::watch(client, settings, Vec::new(), cluster::PolicyStatuses::Keep);

        Self {
            client: client.clone(),
            namespace: options.namespace.clone(),
            install_options: options.install_options.clone(),
            dry_run: options.dry_run,
            channels,
            policies,
            nodes,
            autoscaler,
            pools: cluster::watch_pools(client, &options.namespace),
            crd_has_strategy,
            exclusions: None,
            patcher,
            failure_log: ApiFailureLog::default(),
        }
    }

    pub(crate) async fn run(mut self) {
        // This is `None` after a pass that did not finish, so the next poll tries again.
        let mut synced_at: Option<Instant> = None;
        loop {
            sleep(POLL_INTERVAL).await;

            let has_urgent_change = self.poll_urgent_changes();
            let is_due = synced_at.is_none_or(|time| time.elapsed() >= self.resync_delay());
            if has_urgent_change || is_due {
                let succeeded = self.reconcile().await;
                synced_at = succeeded.then(Instant::now);
            }
        }
    }

    /// Whether any input has changed, apart from the Nodes.
    fn poll_urgent_changes(&mut self) -> bool {
        let channels = &self.channels;
        self.policies.take_change()
            || channels.is_leader.has_changed().unwrap_or(false)
            || channels.unreachable_agents.has_changed().unwrap_or(false)
            || self.autoscaler.has_changed().unwrap_or(false)
            || self.pools.has_changed().unwrap_or(false)
            || self
                .exclusions
                .as_ref()
                .is_some_and(ExclusionWatch::has_changed)
    }

    /// Returns how long after a pass the next is due, if nothing urgent changes.
    fn resync_delay(&self) -> Duration {
        if !self.nodes.has_changed().unwrap_or(false) {
            return RESYNC_INTERVAL;
        }

        let node_count = self.nodes.borrow().as_ref().map_or(0, BTreeMap::len);
        let delay = Duration::from_secs(node_count as u64 / NODES_PER_SECOND_OF_DELAY);
        delay.min(RESYNC_INTERVAL)
    }

    /// Runs one pass. Returns `false` if an input is not known yet, or a write failed.
    async fn reconcile(&mut self) -> bool {
        let is_leader = *self.channels.is_leader.borrow_and_update();
        let Some(statuses) = self.compute_statuses() else {
            return false;
        };

        let matched_nodes = count_matched_nodes(&statuses);
        self.channels
            .matched_nodes
            .send_replace(Some(matched_nodes));
        self.patcher.forget_all_but(&statuses);

        !is_leader || self.write_all(&statuses).await
    }

    /// Computes each policy's status, and gives the rebalancer its pools. Returns `None` until the
    /// policies and the Nodes have been listed, and it is known whether Cluster Autoscaler runs.
    fn compute_statuses(&mut self) -> Option<Vec<PolicyStatus>> {
        let autoscaler_runs = (*self.autoscaler.borrow_and_update())?;
        let taint_keys = self.install_options.taint_keys(autoscaler_runs);
        self.policies
            .set_cluster_autoscaler(autoscaler_runs, taint_keys);
        let policies = self.policies.current()?;
        let reports = policies.reports();
        let mut coverages = {
            let nodes = self.nodes.borrow_and_update();
            compute_coverage(policies, nodes.as_ref()?.values(), Timestamp::now())
        };

        self.restrict_conversions(&mut coverages);
        self.exchange_with_rebalancer(&mut coverages);
        self.add_pool_states(&mut coverages);

        let statuses = reports.into_iter().map(|report| PolicyStatus {
            coverage: coverages.remove(&report.source).unwrap_or_default(),
            report,
        });
        Some(statuses.collect())
    }

    /// Applies the exclusions to each conversion, and starts or stops their watches as needed.
    fn restrict_conversions(&mut self, coverages: &mut CoverageByPolicy) {
        let any_converts = coverages
            .values()
            .any(|coverage| coverage.conversion.is_some());
        if !any_converts {
            self.exclusions = None;
            return;
        }

        let exclusions = self
            .exclusions
            .get_or_insert_with(|| ExclusionWatch::start(&self.client, &self.namespace))
            .current();
        for coverage in coverages.values_mut() {
            coverage.restrict_conversion(exclusions.as_ref(), self.dry_run);
        }
    }

    /// Records which agents the rebalancer cannot reach, and sends it each policy's nodes.
    fn exchange_with_rebalancer(&mut self, coverages: &mut CoverageByPolicy) {
        let unreachable = self.channels.unreachable_agents.borrow_and_update().clone();

        let mut pools = RebalancedNodes::new();
        for (source, coverage) in coverages {
            coverage.record_unreachable_agents(&unreachable);
            if !coverage.rebalanced_nodes.is_empty() {
                pools.insert(source.clone(), coverage.rebalanced_nodes.clone());
            }
        }
        self.channels.rebalanced_pools.send_replace(pools);
    }

    fn add_pool_states(&mut self, coverages: &mut CoverageByPolicy) {
        self.pools.mark_unchanged();
        let mut states = cluster::only_value(&self.pools).unwrap_or_default();

        for (source, coverage) in coverages {
            coverage.pool = states.remove(&source.to_string());
        }
    }

    /// Returns whether every write succeeded.
    async fn write_all(&mut self, statuses: &[PolicyStatus]) -> bool {
        let mut all_succeeded = true;
        for status in statuses {
            let source = &status.report.source;
            let Some(object) = self.policies.object(source) else {
                continue;
            };

            let features = self.cluster_features();
            let attempt = self.patcher.write(&object, status, features);
            let action = format!("update {source}");
            if !self.failure_log.run(&action, attempt).await {
                all_succeeded = false;
            }
        }
        all_succeeded
    }

    fn cluster_features(&self) -> ClusterFeatures {
        let has_cluster_autoscaler = *self.autoscaler.borrow() == Some(true);
        let crd_drops_strategy = self
            .crd_has_strategy
            .borrow()
            .iter()
            .flatten()
            .any(|(_, has_field)| !has_field);

        ClusterFeatures {
            has_cluster_autoscaler,
            taint_keys: self.install_options.taint_keys(has_cluster_autoscaler),
            crd_drops_strategy,
        }
    }
}

fn count_matched_nodes(statuses: &[PolicyStatus]) -> MatchedNodes {
    let mut counts = MatchedNodes::new();
    for status in statuses {
        if let Source::Object { kind, name, .. } = &status.report.source
            && *kind == Kind::NodeOvercommitConfig
        {
            counts.insert(name.clone(), status.coverage.governed_count);
        }
    }
    counts
}
