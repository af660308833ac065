//! A model of Cluster Autoscaler, with one node group for each zone.
//!
//! Its model of a new node is a copy of a live one, with that node's size and taints. It removes only
//! nodes whose requests are under a threshold.

mod scale_down;
mod scale_up;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1 as api;
use plimsoll_core::model::{Millicores, Moment, Resources};
use plimsoll_scheduler::Tolerations;
use rand::{SeedableRng, rngs::SmallRng, seq::IteratorRandom};

use self::scale_down::ScaleDown;
use super::cluster::{Cluster, MachineType, ModelNode, NodePhase, Zone};

const LOOP_INTERVAL: Duration = Duration::from_secs(10);
/// A node serves as a template once it has been Ready for this long.
const TEMPLATE_MIN_AGE: Duration = Duration::from_mins(1);
/// The prefix of the taints that are left out of a template.
const STATUS_TAINT_PREFIX: &str = "status-taint.cluster-autoscaler.kubernetes.io/";
/// An order that is not Ready after this long has failed.
const PROVISION_TIMEOUT: Duration = Duration::from_mins(15);
/// How long a group rests after a failed order.
const BACKOFF: Duration = Duration::from_mins(5);
/// Nothing is done while more than this many nodes, and more than this share, are unready.
const MAX_UNREADY_NODES: usize = 3;
const MAX_UNREADY_SHARE: f64 = 0.45;

/// The node groups, and the flags that matter here.
#[derive(Clone, Debug)]
pub struct ClusterAutoscalerSettings {
    pub machine: MachineType,
    pub zones: Vec<Zone>,
    /// `--cores-total`
    pub cpu_limit: Millicores,
    /// `--scale-down-utilization-threshold`
    pub utilization_threshold: f64,
    /// `--scale-down-unneeded-time`
    pub unneeded_time: Duration,
    /// `--scale-down-delay-after-add`
    pub delay_after_add: Duration,
    /// `--unremovable-node-recheck-timeout`
    pub recheck_time: Duration,
}

impl ClusterAutoscalerSettings {
    /// The default flags, with no limit.
    pub fn new(machine: MachineType, zones: Vec<Zone>) -> Self {
        Self {
            machine,
            zones,
            cpu_limit: Millicores(u64::MAX),
            utilization_threshold: 0.5,
            unneeded_time: Duration::from_mins(10),
            delay_after_add: Duration::from_mins(10),
            recheck_time: Duration::from_mins(5),
        }
    }
}

/// What a new node of one group is expected to look like.
#[derive(Clone, Debug)]
pub struct NodeTemplate {
    pub capacity: Resources,
    pub allocatable: Resources,
    taints: Vec<api::Taint>,
}

impl NodeTemplate {
    fn copy_of(node: &ModelNode) -> Self {
        let taints = node.info.taints.iter();
        Self {
            capacity: node.capacity,
            allocatable: node.allocatable(),
            taints: taints
                .filter(|taint| !taint.key.starts_with(STATUS_TAINT_PREFIX))
                .cloned()
                .collect(),
        }
    }

    /// Whether a new node would take a pod that tolerates nothing.
    pub fn takes_pods(&self) -> bool {
        Tolerations::default().filter(&self.taints).is_ok()
    }
}

/// Cluster Autoscaler's state.
pub struct ClusterAutoscaler {
    settings: ClusterAutoscalerSettings,
    rng: SmallRng,
    next_loop: Moment,
    /// The last copy of a live node of each group.
    templates: BTreeMap<Zone, NodeTemplate>,
    backoff_until: BTreeMap<Zone, Moment>,
    last_scale_up: Option<Moment>,
    scale_down: ScaleDown,
}

impl ClusterAutoscaler {
    /// The `seed` decides which node of a group is copied in each loop.
    pub fn new(settings: ClusterAutoscalerSettings, seed: u64) -> Self {
        Self {
            settings,
            rng: SmallRng::seed_from_u64(seed),
            next_loop: Moment::default(),
            templates: BTreeMap::new(),
            backoff_until: BTreeMap::new(),
            last_scale_up: None,
            scale_down: ScaleDown::default(),
        }
    }

    pub(super) fn step(&mut self, cluster: &mut Cluster, now: Moment) {
        if now < self.next_loop {
            return;
        }
        self.next_loop = now + LOOP_INTERVAL;

        self.draw_templates(cluster, now);
        if has_too_many_unready_nodes(cluster) {
            return;
        }
        self.give_up_failed_orders(cluster, now);
        self.scale_up(cluster, now);

        let delay = self.settings.delay_after_add;
        let may_remove = self.last_scale_up.is_none_or(|at| now.since(at) >= delay);
        self.scale_down.find_unneeded(&self.settings, cluster, now);
        if may_remove {
            self.scale_down.remove_due(&self.settings, cluster, now);
        }
    }

    pub(super) fn restart(&mut self) {
        self.templates.clear();
        self.scale_down = ScaleDown::default();
    }

    /// The group's last copy of a live node, or else the cloud provider's description.
    pub fn template(&self, zone: Zone) -> NodeTemplate {
        let real = self.settings.machine.real;
        let from_provider = || NodeTemplate {
            capacity: real.capacity,
            allocatable: real.allocatable,
            taints: Vec::new(),
        };
        self.templates
            .get(&zone)
            .cloned()
            .unwrap_or_else(from_provider)
    }

    /// Copies a node of each group. The real list of Nodes is in no order, so any may come first.
    fn draw_templates(&mut self, cluster: &Cluster, now: Moment) {
        for &zone in &self.settings.zones {
            let suitable = cluster.nodes().filter(|node| {
                node.zone == zone
                    && node.is_in_service()
                    && now.since(node.phase_since) > TEMPLATE_MIN_AGE
            });
            if let Some(node) = suitable.choose(&mut self.rng) {
                self.templates.insert(zone, NodeTemplate::copy_of(node));
            }
        }
    }

    fn give_up_failed_orders(&mut self, cluster: &mut Cluster, now: Moment) {
        let failed: Vec<_> = cluster
            .nodes()
            .filter(|node| is_upcoming(node) && now.since(node.phase_since) >= PROVISION_TIMEOUT)
            .map(|node| (node.id, node.zone))
            .collect();

        for (id, zone) in failed {
            cluster.delete(id);
            self.backoff_until.insert(zone, now + BACKOFF);
        }
    }
}

fn is_upcoming(node: &ModelNode) -> bool {
    matches!(node.phase, NodePhase::Ordered | NodePhase::Registered)
}

/// Whether the autoscaler's simulation puts pods on this node. It ignores soft taints.
fn is_destination(node: &ModelNode) -> bool {
    node.is_in_service() && Tolerations::default().filter(&node.info.taints).is_ok()
}

fn has_too_many_unready_nodes(cluster: &Cluster) -> bool {
    let is_unready = |node: &&ModelNode| node.phase == NodePhase::Unreachable;
    let unready = cluster.nodes().filter(is_unready).count();

    unready > MAX_UNREADY_NODES
        && unready as f64 > MAX_UNREADY_SHARE * cluster.nodes().count() as f64
}
