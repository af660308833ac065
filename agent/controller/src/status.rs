//! Writes each policy's status, and its last good version.

use plimsoll_policy::KindExt;
use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, runtime::watcher::Config};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    Matched, PASS,
    balance::{RebalancedNodes, UnreachableNodes},
    conversion::ExclusionWatch,
    other_controller::OtherController,
    verdicts::{self, Reach, Surroundings},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{AutoscalerWatch, Mirror, Policies};
use plimsoll_core::{
    model::Node,
    policy::{Kind, Source, SourceObject},
};
use plimsoll_policy::{InstallOptions, LAST_GOOD_ANNOTATION, PolicySettings, ValidationReport};

/// A ConfigMap has no status, so it gets this annotation.
pub const STATUS_ANNOTATION: &str = "plimsoll.dev/status";
const KATALYST_KINDS: [Kind; 3] = [
    Kind::NodeOvercommitConfig,
    Kind::AdminQoSConfiguration,
    Kind::KatalystCustomConfig,
];
const STRATEGY: &str = "overcommitStrategyType";
/// Policies expire and other controllers go, so statuses are worked out after this many seconds regardless.
const REFRESH_SECONDS: u64 = 30;
/// A survey takes every node, and each new status goes to every agent. So a change of a node waits
/// a second for this many nodes.
const NODES_A_SECOND: u64 = 200;

/// What the chart has chosen.
pub(crate) struct Install {
    pub namespace: String,
    pub install_options: InstallOptions,
    pub dry_run: bool,
}

pub(crate) struct StatusWriter {
    client: Client,
    policies: Policies,
    nodes: Mirror<Node>,
    autoscaler: AutoscalerWatch,
    install: Install,
    /// Watched only once a policy converts pods.
    exclusions: Option<ExclusionWatch>,
    stores_strategy: Mirror<bool>,
    /// Katalyst's controller, in either of its namespaces.
    katalyst: [OtherController; 2],
    /// The status last sent for each object, and the version that came of it. A foreign CRD drops
    /// fields, which must not look like a difference forever.
    sent: BTreeMap<Source, (Value, Option<String>)>,
}

impl StatusWriter {
    pub(crate) fn new(
        client: &Client,
        settings: PolicySettings,
        install: Install,
        nodes: Mirror<Node>,
        autoscaler: AutoscalerWatch,
    ) -> Self {
        let katalyst = ["kube-system", &settings.katalyst_namespace].map(|namespace| {
            let is_its_name =
                |name: &str| name.starts_with("katalyst") && name.contains("controller");
            let leases = Api::namespaced(client.clone(), namespace);
            OtherController::watch(leases, Config::default(), is_its_name)
        });
        Self {
            autoscaler,
            stores_strategy: cluster::crd_stores(client, Kind::NodeOvercommitConfig, STRATEGY),
            policies: Policies::watch(client, settings, Vec::new(), true),
            client: client.clone(),
            nodes,
            install,
            exclusions: None,
            katalyst,
            sent: BTreeMap::new(),
        }
    }

    pub(crate) async fn run(
        mut self,
        mut leading: watch::Receiver<bool>,
        counts: watch::Sender<Matched>,
        pools: watch::Sender<RebalancedNodes>,
        mut unreachable: watch::Receiver<UnreachableNodes>,
    ) {
        let (mut failure_log, mut done) = (FailureLog::default(), None::<Instant>);
        loop {
            sleep(PASS).await;
            let exclusions = Ok(self
                .exclusions
                .as_ref()
                .is_some_and(ExclusionWatch::has_changed));
            let changes = [
                leading.has_changed(),
                Ok(self.policies.take_change()),
                exclusions,
                unreachable.has_changed(),
                self.autoscaler.has_changed(),
            ];
            let count = self
                .nodes
                .borrow()
                .as_ref()
                .map_or(0, |nodes| nodes.len() as u64);
            let wait = match self.nodes.has_changed() {
                Ok(true) => REFRESH_SECONDS.min(count / NODES_A_SECOND),
                _ => REFRESH_SECONDS,
            };
            if !changes.iter().flatten().any(|changed| *changed)
                && done.is_some_and(|at| at.elapsed().as_secs() < wait)
            {
                continue;
            }
            done = None;
            let leads = *leading.borrow_and_update();
            let Some((reports, mut reach)) = self.survey() else {
                continue;
            };
            let silent = unreachable.borrow_and_update().clone();
            reach
                .values_mut()
                .for_each(|reach| reach.note_unreachable(&silent));
            let governed = |report: &ValidationReport| {
                reach.get(&report.source).map_or(0, |reach| reach.governs)
            };
            let count = |report: &ValidationReport| match &report.source {
                Source::Object {
                    kind: Kind::NodeOvercommitConfig,
                    name,
                    ..
                } => Some((name.clone(), governed(report))),
                _ => None,
            };
            counts.send_replace(Some(reports.iter().filter_map(count).collect()));

            let rebalanced = reach
                .iter()
                .filter(|(_, reach)| !reach.rebalanced.is_empty());
            pools.send_replace(
                rebalanced
                    .map(|it| (it.0.clone(), it.1.rebalanced.clone()))
                    .collect(),
            );
            self.sent
                .retain(|source, _| reports.iter().any(|report| report.source == *source));
            let (mut complete, nowhere) = (true, Reach::default());
            for report in reports.iter().filter(|_| leads) {
                let reach = reach.get(&report.source).unwrap_or(&nowhere);
                let what = format!("update {}", report.source);
                complete &= failure_log.run(&what, self.write(report, reach)).await;
            }
            done = complete.then(Instant::now);
        }
    }

    fn survey(&mut self) -> Option<(Vec<ValidationReport>, BTreeMap<Source, Reach>)> {
        self.policies
            .set_cluster_autoscaler((*self.autoscaler.borrow_and_update())?);
        let (set, nodes) = (self.policies.current()?, self.nodes.borrow_and_update());
        let mut all = verdicts::reach(set, nodes.as_ref()?.values(), Timestamp::now());
        if all.values().all(|reach| reach.conversion.is_none()) {
            self.exclusions = None;
        }
        for reach in all.values_mut().filter(|reach| reach.conversion.is_some()) {
            let Install {
                namespace, dry_run, ..
            } = &self.install;
            let watch = self
                .exclusions
                .get_or_insert_with(|| ExclusionWatch::start(&self.client, namespace));
            reach.limit_conversion(watch.current().as_ref(), *dry_run);
        }
        Some((set.reports(), all))
    }

    async fn write(&mut self, report: &ValidationReport, reach: &Reach) -> Result<()> {
        let Some(SourceObject {
            kind,
            namespace,
            name,
        }) = report.source.object()
        else {
            return Ok(());
        };
        let Some(object) = self.policies.object(&report.source) else {
            return Ok(());
        };
        let (metadata, resource) = (&object["metadata"], kind.api_resource());
        let objects = cluster::dynamic(&self.client, namespace, &resource);
        let is_map = kind == Kind::ConfigMap;
        let before = match metadata["annotations"][STATUS_ANNOTATION].as_str() {
            Some(text) if is_map => serde_json::from_str(text).unwrap_or_default(),
            _ => object["status"].clone(),
        };
        let around = self.surroundings();
        let status_after = |before, now| verdicts::status(kind, report, reach, around, before, now);
        let status = status_after(&before, Timestamp::now());

        let mut notes = vec![(LAST_GOOD_ANNOTATION, json!(report.last_good))];
        notes.extend(is_map.then(|| (STATUS_ANNOTATION, status.to_string().into())));
        notes.retain(|(key, value)| !value.is_null() && metadata["annotations"][key] != *value);
        if !notes.is_empty() {
            let change = json!({"metadata": {"uid": metadata["uid"], "annotations": BTreeMap::from_iter(notes)}});
            cluster::merge(&objects, name, &change).await?;
        }

        let differs = status
            .as_object()
            .into_iter()
            .flatten()
            .any(|(field, value)| before[field] != *value);
        let version = metadata["resourceVersion"].as_str().map(String::from);
        let timeless = status_after(&Value::Null, Timestamp::UNIX_EPOCH);
        let sent = self.sent.get(&report.source) == Some(&(timeless.clone(), version));
        if differs && !sent && !is_map && !self.is_katalysts(kind) {
            let stored = cluster::merge_status(&objects, name, &json!({"status": status})).await?;
            self.sent
                .insert(report.source.clone(), (timeless, stored.resource_version()));
        }
        Ok(())
    }

    fn surroundings(&self) -> Surroundings {
        let cluster_autoscaler = *self.autoscaler.borrow() == Some(true);
        let strategy = self.stores_strategy.borrow();
        Surroundings {
            cluster_autoscaler,
            taint_keys: self.install.install_options.taint_keys(cluster_autoscaler),
            strategy_is_dropped: strategy.iter().flatten().any(|(_, stores)| !stores),
        }
    }

    /// Whether a running Katalyst controller owns this kind's status.
    fn is_katalysts(&self, kind: Kind) -> bool {
        KATALYST_KINDS.contains(&kind) && self.katalyst.iter().any(OtherController::may_be_running)
    }
}
