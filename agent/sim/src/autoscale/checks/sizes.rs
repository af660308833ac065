//! Checks the sizes of the nodes, the pool's ratio, and what the autoscaler believes of a new node.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use plimsoll_core::model::{Moment, PerResource, Ratio, Resource, Resources};

use crate::{
    autoscale::{plimsoll::Plimsoll, pool::SimPool, scenario::Scenario, setup::Setup},
    autoscalers::{AutoscalerModel, ClusterAutoscaler, ModelNode, NodeId, NodePhase},
};

const MAX_RISE: f64 = 0.25 + 1e-9;
const RISE_INTERVAL: Duration = Duration::from_hours(1);
const WAIT_AFTER_CUT: Duration = Duration::from_hours(24);
/// The longest that a node may still rise after the controller has died.
const LAST_RISE_WINDOW: Duration = Duration::from_mins(6);
/// The longest that a node may take to follow a rise, which can wait an hour for a quiet moment.
const MAX_RISE_LAG: Duration = Duration::from_mins(75);
/// How long after a cut a node may still be larger, even with few pods.
const MAX_CUT_LAG: Duration = Duration::from_mins(11);

#[derive(Default)]
pub(super) struct SizeChecks {
    ratio: Option<PerResource<Ratio>>,
    last_rise: PerResource<Option<Moment>>,
    last_cut: PerResource<Option<Moment>>,
    controller_last_ran: Moment,
    /// Each node's allocatable in the last step, which is what its kubelet knows.
    known_to_kubelet: BTreeMap<NodeId, Resources>,
    /// When some node last had more requests than the pool's size holds.
    last_overfull: Option<Moment>,
    /// That was so at the last check, and so until this one.
    was_overfull: bool,
}

impl SizeChecks {
    /// The pool's ratio rises by little, seldom, and not soon after a cut.
    pub(super) fn check_ratio(&mut self, pool: &SimPool, plimsoll: &Plimsoll) -> Result<()> {
        let now = pool.clock.now;
        if plimsoll.controller_runs {
            self.controller_last_ran = now;
        }

        let Some(state) = &plimsoll.pool_state else {
            return Ok(());
        };
        let ratio = state.ratios();
        let before = self.ratio.replace(ratio).unwrap_or(ratio);

        for resource in Resource::ALL {
            let rise = ratio[resource].0 - before[resource].0;
            if rise < 0.0 {
                self.last_cut[resource] = Some(now);
            } else if rise > 0.0 {
                let is_too_soon = is_within(self.last_rise[resource], RISE_INTERVAL, now)
                    || is_within(self.last_cut[resource], WAIT_AFTER_CUT, now);
                ensure!(
                    rise <= MAX_RISE && !is_too_soon,
                    "the pool's {resource} ratio rises too far or too soon, to {}",
                    ratio[resource]
                );
                self.last_rise[resource] = Some(now);
            }
        }
        Ok(())
    }

    pub(super) fn check_nodes(&mut self, pool: &SimPool, plimsoll: &Plimsoll) -> Result<()> {
        self.check_bindings(pool)?;

        let controller_is_long_dead =
            pool.clock.now.since(self.controller_last_ran) > LAST_RISE_WINDOW;
        let mut sizes = BTreeMap::new();
        for node in pool
            .cluster
            .nodes()
            .filter(|node| node.phase != NodePhase::Ordered)
        {
            check_node(node, plimsoll)?;

            let before = self.known_to_kubelet.get(&node.id);
            let has_risen = before.is_some_and(|before| !node.allocatable().fits_within(*before));
            ensure!(
                !(has_risen && controller_is_long_dead),
                "{} rises while the controller is down",
                node.id
            );
            sizes.insert(node.id, node.allocatable());
        }
        self.known_to_kubelet = sizes;
        Ok(())
    }

    fn check_bindings(&self, pool: &SimPool) -> Result<()> {
        for binding in &pool.bindings {
            let Some(node) = pool.cluster.node(binding.node) else {
                continue;
            };
            ensure!(
                binding.requests.fits_within(node.machine.real.allocatable),
                "a pod is bound to a machine that is smaller than its request"
            );

            let known = self.known_to_kubelet.get(&node.id);
            ensure!(
                known.is_none_or(|known| node.requests().fits_within(*known)),
                "kubelet fails a pod on {}, whose rise it has not seen",
                node.id
            );
        }
        Ok(())
    }

    pub(super) fn check_autoscaler(
        &mut self,
        setup: &Setup,
        pool: &SimPool,
        plimsoll: &Plimsoll,
        autoscaler: &AutoscalerModel,
    ) -> Result<()> {
        match autoscaler {
            AutoscalerModel::Karpenter(model) => {
                ensure!(
                    !model.overestimates_memory(),
                    "Karpenter has learned more memory than its machines have"
                );
                Ok(())
            }
            AutoscalerModel::ClusterAutoscaler(model) => {
                self.check_templates(setup, pool, plimsoll, model)
            }
        }
    }

    /// Any node must do as Cluster Autoscaler's model of a new one.
    fn check_templates(
        &mut self,
        setup: &Setup,
        pool: &SimPool,
        plimsoll: &Plimsoll,
        model: &ClusterAutoscaler,
    ) -> Result<()> {
        let now = pool.clock.now;
        let real = setup.largest_machine().real;
        let of_new_node = plimsoll.size_of_new_node(real).unwrap_or(real).allocatable;
        let in_service = || pool.cluster.nodes().filter(|node| node.is_in_service());

        // After a cut, the restart floor keeps a node large until its pods have left.
        let was_cut = self.last_cut.cpu.or(self.last_cut.memory).is_some() || plimsoll.is_released;
        let is_overfull =
            was_cut && in_service().any(|node| !node.requests().fits_within(of_new_node));
        if is_overfull || self.was_overfull {
            self.last_overfull = Some(now);
        }
        self.was_overfull = is_overfull;
        let is_being_cut = plimsoll.is_released
            || is_within(
                self.last_cut.cpu.max(self.last_cut.memory),
                MAX_CUT_LAG,
                now,
            )
            || is_within(self.last_overfull, MAX_CUT_LAG, now);

        for zone in setup.zones() {
            let template = model.template(zone);
            ensure!(
                template.takes_pods(),
                "Cluster Autoscaler's template has a taint of Plimsoll's"
            );

            let has_nodes = in_service().any(|node| node.zone == zone);
            ensure!(
                is_being_cut || !has_nodes || template.allocatable.fits_within(of_new_node),
                "Cluster Autoscaler's template is larger than a new node"
            );
        }

        let is_rising = is_within(
            self.last_rise.cpu.max(self.last_rise.memory),
            MAX_RISE_LAG,
            now,
        );
        let lacks_a_component = matches!(
            setup.scenario,
            Scenario::DeadAgents | Scenario::DeadController
        );
        ensure!(
            is_being_cut
                || is_rising
                || lacks_a_component
                || in_service().all(|node| node.allocatable() == of_new_node),
            "the nodes differ in size, so their groups are no longer alike"
        );
        Ok(())
    }
}

fn check_node(node: &ModelNode, plimsoll: &Plimsoll) -> Result<()> {
    let id = node.id;
    let real = node.machine.real;
    ensure!(
        node.capacity == real.capacity,
        "the capacity of {id} is not kubelet's"
    );
    ensure!(
        node.requests().fits_within(node.allocatable()),
        "the pods of {id} exceed its allocatable, so kubelet could not restart"
    );

    if let Some(rule) = plimsoll.rule() {
        let most = Resources::from_fn(|resource| {
            real.allocatable.get(resource) * rule.static_ratio[resource].0
        });
        ensure!(
            node.allocatable().fits_within(most),
            "{id} is over the policy's ratio"
        );
    }
    Ok(())
}

fn is_within(time: Option<Moment>, span: Duration, now: Moment) -> bool {
    time.is_some_and(|time| now.since(time) < span)
}
