//! Sizes the pools, and publishes the result for the agents and for admission.
//!
//! Core's [`PoolRecord`] makes the decisions. This task gathers what they need, and writes three
//! objects, in this order: the records, the states that the agents watch, and the table by which
//! admission amplifies new nodes. So nothing is ever in force that a new leader would not find.

mod members;
#[cfg(test)]
mod tests;
mod unschedulable;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, ResourceExt};
use plimsoll_cluster::{
    self as cluster, ApiFailureLog, AutoscalerWatch, PolicyStatuses, PolicyWatch, ReflectorCache,
    only_value,
};
use plimsoll_core::{
    decide::{
        HistorySlot,
        pool::{NodeSamples, PoolObservation, PoolRecord, UnschedulablePods},
    },
    model::{
        ClusterPause, NewNodeTable, Node, PoolStates, Resource,
        names::{self, objects},
    },
};
use plimsoll_policy::InstallOptions;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tracing::info;

use self::{
    members::{KnownLabels, Pools},
    unschedulable::UnschedulablePoller,
};
use crate::{
    POLL_INTERVAL,
    agent_reports::{self, Answer},
    options::ControllerOptions,
};

/// The time between two passes, unless a policy changes.
const PASS_INTERVAL: Duration = Duration::from_secs(14);
/// How many of a pool's agents are asked for their load in each slot of five minutes.
const SAMPLE_SIZE: usize = 64;

/// Watches the table of new nodes. The cache is empty while there is none.
pub(crate) fn watch_new_node_table(
    client: &Client,
    namespace: &str,
) -> ReflectorCache<NewNodeTable> {
    let table_of = |namespace: api::Namespace| {
        NewNodeTable::parse(namespace.annotations().get(names::NEW_NODE_RATIOS)?)
    };
    let namespaces = Api::all(client.clone());
    cluster::reflect(namespaces, cluster::watch_by_name(namespace), table_of)
}

/// The contents of the ConfigMap `plimsoll-pool-history`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredPools {
    records: BTreeMap<String, PoolRecord>,
    known_labels: KnownLabels,
}

impl StoredPools {
    fn states(&self) -> PoolStates {
        let records = self.records.iter();
        records
            .filter_map(|(name, record)| Some((name.clone(), record.state()?.clone())))
            .collect()
    }
}

/// The controller's task for pools.
pub(crate) struct PoolSizer {
    client: Client,
    namespace: String,
    install_options: InstallOptions,
    dry_run: bool,
    policies: PolicyWatch,
    nodes: ReflectorCache<Node>,
    autoscaler: AutoscalerWatch,
    pause: ReflectorCache<ClusterPause>,
    published_states: ReflectorCache<PoolStates>,
    published_table: ReflectorCache<NewNodeTable>,
    unschedulable: UnschedulablePoller,
    /// What the cluster has stored. It is `None` until this replica has read it as the leader.
    stored: Option<StoredPools>,
}

impl PoolSizer {
    pub(crate) fn new(
        client: &Client,
        options: &ControllerOptions,
        nodes: ReflectorCache<Node>,
        autoscaler: AutoscalerWatch,
    ) -> Self {
        let namespace = &options.namespace;
        let settings = options.settings.clone();

        Self {
            client: client.clone(),
            namespace: namespace.clone(),
            install_options: options.install_options.clone(),
            dry_run: options.dry_run,
            policies: PolicyWatch::watch(client, settings, Vec::new(), PolicyStatuses::Drop),
            nodes,
            autoscaler,
            pause: cluster::watch_pause(client, namespace),
            published_states: cluster::watch_pools(client, namespace),
            published_table: watch_new_node_table(client, namespace),
            unschedulable: UnschedulablePoller::default(),
            stored: None,
        }
    }

    pub(crate) async fn run(mut self, is_leader: watch::Receiver<bool>) {
        let mut failure_log = ApiFailureLog::default();
        let mut since_last_pass = PASS_INTERVAL;
        loop {
            sleep(POLL_INTERVAL).await;
            since_last_pass += POLL_INTERVAL;

            let policy_changed = self.policies.take_change();
            if !*is_leader.borrow() {
                // Another leader may write meanwhile.
                self.stored = None;
            } else if policy_changed || since_last_pass >= PASS_INTERVAL {
                since_last_pass = Duration::ZERO;
                let result = self.run_pass().await;
                failure_log.report("size the pools", result);
            }
        }
    }

    /// Does nothing until the policies, the Nodes and the pause have been listed.
    async fn run_pass(&mut self) -> Result<()> {
        if self.pause.borrow().is_none() {
            return Ok(());
        }
        let Some(autoscaler_runs) = *self.autoscaler.borrow() else {
            return Ok(());
        };
        let taint_keys = self.install_options.taint_keys(autoscaler_runs);
        self.policies
            .set_cluster_autoscaler(autoscaler_runs, taint_keys);

        // After a failure the records are read again, since a write may or may not have landed.
        let before = match self.stored.take() {
            Some(stored) => stored,
            None => self.read_records().await?,
        };
        let mut stored = before.clone();

        let Some(nodes) = self.nodes_to_resolve() else {
            return Ok(());
        };
        let Some(policies) = self.policies.current() else {
            return Ok(());
        };
        let labels = &mut stored.known_labels;
        let pools = labels.find_pools(policies, nodes.iter(), Timestamp::now());
        self.update_records(&mut stored, &pools).await;

        if stored != before {
            self.write_config_map(objects::POOL_HISTORY, &stored)
                .await?;
            log_new_ratios(&before.states(), &stored.states(), &pools);
        }
        self.publish(&stored).await?;

        self.stored = Some(stored);
        Ok(())
    }

    /// Copies the Nodes, unless no policy could amplify one.
    fn nodes_to_resolve(&mut self) -> Option<Vec<Node>> {
        if !self.policies.current()?.may_amplify() {
            return Some(Vec::new());
        }
        Some(self.nodes.borrow().as_ref()?.values().cloned().collect())
    }

    async fn update_records(&mut self, stored: &mut StoredPools, pools: &Pools<'_>) {
        stored
            .records
            .retain(|name, record| pools.contains_key(name) || record.retire(Timestamp::now()));

        let mut unschedulable = UnschedulablePods::default();
        if pools.values().any(|pool| pool.rule.autoscaler.is_some()) {
            let list = unschedulable::list(&self.client);
            unschedulable = self.unschedulable.poll(list).await;
        }

        for (name, pool) in pools {
            let record = stored.records.entry(name.clone()).or_default();

            let mut samples = None;
            if record.needs_samples(Timestamp::now()) {
                samples = Some(self.sample(&pool.nodes).await);
            }
            record.update(&PoolObservation {
                now: Timestamp::now(),
                rule: &pool.rule,
                nodes: &pool.nodes,
                samples: samples.as_ref(),
                unschedulable,
            });
        }
    }

    async fn sample(&self, nodes: &[&Node]) -> NodeSamples {
        // Names follow subnets, and so zones. In the order of their UIDs the nodes are mixed.
        let mut nodes = nodes.to_vec();
        nodes.sort_by_key(|node| &node.uid);
        let names = nodes.iter().map(|node| node.name.clone()).collect();

        let slot = HistorySlot::of(Timestamp::now()).0.unsigned_abs() as usize;
        let asked = agent_reports::next_in_rotation(names, SAMPLE_SIZE, slot);
        let answers = agent_reports::ask(&self.client, &self.namespace, asked, |status| {
            status.pool_sample
        });

        let mut samples = NodeSamples::default();
        for (node, answer) in answers.await {
            match answer {
                Answer::Value(sample) => {
                    samples.by_node.insert(node, sample);
                }
                Answer::Nothing => {}
                Answer::Unreachable => samples.unreachable_agents += 1,
            }
        }
        samples
    }

    /// Writes the states and then the table, where they differ from what is published.
    async fn publish(&mut self, stored: &StoredPools) -> Result<()> {
        let states = stored.states();
        if only_value(&self.published_states).unwrap_or_default() != states {
            self.write_config_map(objects::POOLS, &states).await?;
        }

        // A pause keeps a node that is not amplified yet as it is.
        let may_amplify = !self.dry_run && only_value(&self.pause).is_none();
        let mut table = None;
        if may_amplify && let Some(policies) = self.policies.current() {
            let labels = &stored.known_labels;
            let candidate = labels.new_node_table(policies, &states, Timestamp::now());
            table = (!candidate.entries.is_empty()).then_some(candidate);
        }

        if only_value(&self.published_table) != table {
            // `None` becomes null, which removes the annotation.
            let text = table.map(|table| table.to_string());
            let patch = json!({"metadata": {"annotations": {names::NEW_NODE_RATIOS: text}}});
            let namespaces = Api::<api::Namespace>::all(self.client.clone());
            let write =
                async { Ok(cluster::merge_patch(&namespaces, &self.namespace, &patch).await?) };
            cluster::with_timeout(write).await?;
        }
        Ok(())
    }

    /// Reads the records. If they are damaged, each pool starts anew at the ratio that its nodes have.
    async fn read_records(&self) -> Result<StoredPools> {
        let config_maps = self.config_maps();
        let read = async { Ok(config_maps.get(objects::POOL_HISTORY).await?) };

        let data = cluster::with_timeout(read).await?.data.unwrap_or_default();
        Ok(cluster::parse_pools(&data).unwrap_or_default())
    }

    async fn write_config_map(&self, name: &str, contents: &impl Serialize) -> Result<()> {
        let patch = cluster::pools_patch(contents)?;
        let config_maps = self.config_maps();

        let write = async { Ok(cluster::merge_patch(&config_maps, name, &patch).await?) };
        cluster::with_timeout(write).await?;
        Ok(())
    }

    fn config_maps(&self) -> Api<api::ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

fn log_new_ratios(before: &PoolStates, after: &PoolStates, pools: &Pools) {
    for (name, state) in after {
        if pools
            .get(name)
            .is_none_or(|pool| pool.rule.autoscaler.is_none())
        {
            continue;
        }

        for resource in Resource::ALL {
            let ratio = state.ratio[resource];
            let previous = before.get(name).map(|state| state.ratio[resource].value);
            if previous != Some(ratio.value) {
                let limit = ratio.limit.description();
                info!(
                    "{name}: the {resource} ratio is {}, limited by the {limit}",
                    ratio.value
                );
            }
        }
    }
}
