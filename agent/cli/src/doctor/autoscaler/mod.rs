//! Finds what keeps an autoscaler from removing the nodes that overcommit frees.
//!
//! Plimsoll only makes nodes look larger. With its default settings, Cluster Autoscaler removes none
//! until that has halved their utilization, and Karpenter buys machines whose memory fills first.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client};
use plimsoll_cluster::{self as cluster, AUTOSCALER_NAMESPACE};
use plimsoll_core::{
    decide::GovernorStatus,
    model::{Autoscaler, Node, Resources, names},
    policy::enforced_rule,
    text::parse_duration,
};
use serde_json::Value;

use super::{
    checkup::{CLUSTER, Checkup, FIX_AS_ADMINISTRATOR},
    pods::PodScan,
};
use crate::fleet::FleetReports;

const CHECK: &str = "saving";
const NODE_POOL_KIND: [&str; 3] = ["karpenter.sh", "v1", "NodePool"];

const DEFAULT_UTILIZATION_THRESHOLD: f64 = 0.5;
/// A threshold below this leaves much of the saving untaken. The advice is 0.85.
const MIN_UTILIZATION_THRESHOLD: f64 = 0.8;
/// A wait longer than this is seldom completed on a node that has twice the pods.
const MAX_WAIT: Duration = Duration::from_mins(30);
/// A machine's memory for each core may fall this far short of what the pods need.
const SHAPE_TOLERANCE: f64 = 1.15;

/// A node that a policy amplifies, and that an autoscaler may remove.
struct AutoscaledNode<'a> {
    node: Node,
    autoscaler: Autoscaler,
    status: &'a GovernorStatus,
}

pub(super) async fn check(
    client: &Client,
    fleet: &FleetReports,
    pods: &PodScan,
    checkup: &mut Checkup,
) {
    let nodes = autoscaled_nodes(fleet);
    if nodes.is_empty() {
        return;
    }
    let results_before = checkup.results().len();
    let uses = |autoscaler| nodes.iter().any(|node| node.autoscaler == autoscaler);

    if uses(Autoscaler::ClusterAutoscaler) {
        check_flags(pods.cluster_autoscaler_arguments().as_deref(), checkup);
        if let Some(status) = read_autoscaler_status(client).await {
            check_minimum_sizes(&status, checkup);
        }
    }
    if uses(Autoscaler::Karpenter) {
        check_node_pools(client, &nodes, checkup).await;
    }
    check_nodes(&nodes, pods, checkup);
    check_shapes(&nodes, checkup);

    if checkup.results().len() == results_before {
        checkup.pass(
            CHECK,
            CLUSTER,
            "the autoscaler is set to remove the nodes that are freed",
        );
    }
}

fn autoscaled_nodes(fleet: &FleetReports) -> Vec<AutoscaledNode<'_>> {
    let autoscaled = |api_node| {
        let node = Node::from_api(api_node)?;
        let status = &fleet.reports.get(&node.name)?.as_ref().ok()?.status;
        let autoscaler = enforced_rule(&status.policy.amplification)?.autoscaler?;
        Some(AutoscaledNode {
            node,
            autoscaler,
            status,
        })
    };
    fleet.nodes.iter().filter_map(autoscaled).collect()
}

/// Checks Cluster Autoscaler's command line, which is `None` where the cloud runs it.
fn check_flags(arguments: Option<&[String]>, checkup: &mut Checkup) {
    let Some(arguments) = arguments else {
        let message = "Cluster Autoscaler's settings cannot be read here, and by default it removes \
                       no node that is over 50% requested";
        let fix = "on AKS set scale-down-utilization-threshold=0.85 in the autoscaler profile; on \
                   GKE choose optimize-utilization, or a ComputeClass's consolidationThreshold";
        checkup.warn(CHECK, CLUSTER, message, fix);
        return;
    };

    if flag_value(arguments, "--scale-down-enabled") == Some("false") {
        let message = "Cluster Autoscaler removes no nodes at all";
        checkup.warn(CHECK, CLUSTER, message, "remove --scale-down-enabled=false");
    }

    let threshold = flag_value(arguments, "--scale-down-utilization-threshold")
        .and_then(|value| value.parse().ok())
        .unwrap_or(DEFAULT_UTILIZATION_THRESHOLD);
    if threshold < MIN_UTILIZATION_THRESHOLD {
        let percent = 100.0 * threshold;
        let message = format!(
            "Cluster Autoscaler removes no node whose CPU or memory is over {percent:.0}% requested"
        );
        let fix = "set --scale-down-utilization-threshold=0.85";
        checkup.warn(CHECK, CLUSTER, message, fix);
    }

    for flag in ["--scale-down-unneeded-time", "--scale-down-delay-after-add"] {
        if let Some(value) = flag_value(arguments, flag)
            && is_long_wait(value)
        {
            let message = format!("Cluster Autoscaler waits for {flag}={value} before a node goes");
            checkup.warn(CHECK, CLUSTER, message, "set it to 10m, the default");
        }
    }
}

/// The last value of a flag, written as `--name=value` or as `--name value`.
fn flag_value<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    let mut value = None;
    for (index, argument) in arguments.iter().enumerate() {
        if argument == name {
            value = arguments.get(index + 1).map(String::as_str);
        } else if let Some(rest) = argument.strip_prefix(name)
            && let Some(attached) = rest.strip_prefix('=')
        {
            value = Some(attached);
        }
    }
    value
}

fn is_long_wait(duration: &str) -> bool {
    duration == "Never" || parse_duration(duration).is_ok_and(|wait| wait > MAX_WAIT)
}

/// Returns `None` if the status is elsewhere, or is the plain text of a release before 1.30.
async fn read_autoscaler_status(client: &Client) -> Option<Value> {
    let config_maps = Api::<api::ConfigMap>::namespaced(client.clone(), AUTOSCALER_NAMESPACE);
    let config_map = config_maps
        .get(names::objects::AUTOSCALER_STATUS)
        .await
        .ok()?;
    serde_saphyr::from_str(config_map.data?.get("status")?).ok()
}

fn check_minimum_sizes(status: &Value, checkup: &mut Checkup) {
    for group in status["nodeGroups"].as_array().into_iter().flatten() {
        let minimum = group["health"]["minSize"].as_u64().unwrap_or(0);
        let size = group["health"]["cloudProviderTarget"].as_u64();

        // A group of one node is seldom meant to go.
        if minimum > 1 && size.is_some_and(|size| size <= minimum) {
            let name = group["name"].as_str().unwrap_or_default();
            let message = "the node group is at its minimum size";
            checkup.warn(CHECK, name, message, "lower the group's minimum");
        }
    }
}

async fn check_node_pools(client: &Client, nodes: &[AutoscaledNode<'_>], checkup: &mut Checkup) {
    let kind = cluster::api_resource(NODE_POOL_KIND);
    let node_pools = match cluster::list_documents(client, &kind, "").await {
        Ok(node_pools) => node_pools,
        Err(error) => {
            let reason = cluster::describe_error(&error);
            let message = format!("cannot read Karpenter's NodePools: {reason}");
            checkup.warn(CHECK, CLUSTER, message, FIX_AS_ADMINISTRATOR);
            return;
        }
    };

    for document in node_pools {
        let name = document.value["metadata"]["name"]
            .as_str()
            .unwrap_or_default();
        let is_member = |member: &AutoscaledNode| {
            let label = member.node.labels.get(names::NODE_POOL);
            label.is_some_and(|pool| pool == name)
        };
        if nodes.iter().any(is_member) {
            check_node_pool(
                &format!("NodePool {name}"),
                &document.value["spec"],
                checkup,
            );
        }
    }
}

fn check_node_pool(subject: &str, spec: &Value, checkup: &mut Checkup) {
    if !spec["replicas"].is_null() {
        let message = "Karpenter never consolidates a static pool";
        let fix = "lower spec.replicas one at a time while the pods fit, or remove the field";
        checkup.warn(CHECK, subject, message, fix);
    }

    let disruption = &spec["disruption"];
    if disruption["consolidationPolicy"] == "WhenEmpty" {
        let message = "Karpenter removes only empty nodes";
        let fix = "set spec.disruption.consolidationPolicy to WhenEmptyOrUnderutilized";
        checkup.warn(CHECK, subject, message, fix);
    }

    if let Some(wait) = disruption["consolidateAfter"].as_str()
        && is_long_wait(wait)
    {
        let message = format!(
            "consolidateAfter: {wait} delays consolidation, since overcommitted nodes seldom go \
             that long without a pod being added or removed"
        );
        let fix = "set spec.disruption.consolidateAfter to about 5m";
        checkup.warn(CHECK, subject, message, fix);
    }

    let mut budgets = disruption["budgets"].as_array().into_iter().flatten();
    if budgets.any(always_blocks_consolidation) {
        let message = "a disruption budget of 0 nodes always blocks consolidation";
        let fix = "raise it, give it a schedule, or leave Underutilized out of its reasons";
        checkup.warn(CHECK, subject, message, fix);
    }
}

fn always_blocks_consolidation(budget: &Value) -> bool {
    let reasons = budget["reasons"].as_array();
    let applies = reasons.is_none_or(|reasons| reasons.contains(&"Underutilized".into()));
    let is_zero = budget["nodes"] == "0" || budget["nodes"] == "0%";
    applies && is_zero && budget["schedule"].is_null()
}

/// Checks for what keeps single nodes, or keeps them from filling.
fn check_nodes(nodes: &[AutoscaledNode], pods: &PodScan, checkup: &mut Checkup) {
    for AutoscaledNode {
        node, autoscaler, ..
    } in nodes
    {
        if let Some(key) = node.hold_annotation() {
            let message = format!("the annotation {key} keeps the node");
            let fix = "remove it, unless the node must stay";
            checkup.warn(CHECK, &node.name, message, fix);
        }

        let pods_on_node = pods.count_on(&node.name);
        if node.max_pods.is_some_and(|limit| pods_on_node >= limit) {
            let message = "the node is at its pod limit, so its amplified size is of no use";
            let fix = "raise kubelet's maxPods, and the addresses that a node may have";
            checkup.warn(CHECK, &node.name, message, fix);
        }

        for workload in pods.workloads_that_hold(&node.name, *autoscaler) {
            let message = format!("{autoscaler} removes no node that has a pod of these workloads");
            let fix = "where a pod may move, give it a controller, remove its annotation against \
                       eviction, or mark its emptyDir safe-to-evict";
            checkup.warn(CHECK, &workload.to_string(), message, fix);
        }
    }
}

/// The sums over the nodes of one pool.
#[derive(Default)]
struct PoolShape {
    real: Resources,
    published: Resources,
    requested: Resources,
}

impl PoolShape {
    /// The memory for each core at which CPU and memory would fill together, if the machines have
    /// much less.
    fn better_gib_per_core(&self) -> Option<f64> {
        let gib_per_core = |amount: Resources| amount.memory.gib() / amount.cpu.cores().max(1e-3);
        let shortfall = gib_per_core(self.requested) / gib_per_core(self.published);

        let cpu_is_amplified = self.published.cpu > self.real.cpu;
        // In a pool that is mostly empty, the requests are largely those of DaemonSets.
        let is_filling = self.requested.memory.gib() >= self.published.memory.gib() / 2.0;
        let is_short = cpu_is_amplified && is_filling && shortfall > SHAPE_TOLERANCE;
        is_short.then(|| gib_per_core(self.real) * shortfall)
    }
}

fn check_shapes(nodes: &[AutoscaledNode], checkup: &mut Checkup) {
    let mut pools: BTreeMap<&str, PoolShape> = BTreeMap::new();
    for AutoscaledNode { node, status, .. } in nodes {
        let name = node.pool_label(None).map_or(CLUSTER, |(_key, name)| name);
        let pool = pools.entry(name).or_default();

        pool.real = pool.real + node.real.allocatable;
        pool.published = pool.published + node.status.allocatable;
        pool.requested = pool.requested + status.requests.unwrap_or_default().all();
    }

    for (name, pool) in pools {
        if let Some(gib) = pool.better_gib_per_core() {
            let message = format!(
                "memory fills before the amplified CPU does; machines with {gib:.1} GiB for each \
                 core would fill both"
            );
            let fix = "raise memory.maxRatio, or move the pool to such machines (and move it back \
                       if you stop overcommitting it)";
            checkup.warn(CHECK, name, message, fix);
        }
    }
}
