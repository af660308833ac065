//! One run of a simulated pool, with or without Plimsoll, in steps of one cycle.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use plimsoll_core::decide::CYCLE;

use super::{
    checks::{Checks, HarmRates},
    outcome::{Meter, Outcome},
    plimsoll::Plimsoll,
    pool::SimPool,
    scenario::{INSTALL, Incident},
    setup::Setup,
    workloads::Traffic,
};
use crate::autoscalers::{AutoscalerModel, NodeId, Removal, Zone};

const SLOT: Duration = Duration::from_mins(5);
/// How long the metrics take to reach an HPA.
const HPA_DELAY: Duration = Duration::from_secs(30);
const SPOT_NOTICE: Duration = Duration::from_mins(2);
const NODES_PER_SPOT_LOSS: usize = 10;

/// The state of a run.
pub(super) struct Run<'a> {
    setup: &'a Setup,
    pub(super) pool: SimPool,
    autoscaler: AutoscalerModel,
    plimsoll: Option<Plimsoll>,
    incidents: VecDeque<(Duration, Incident)>,
    traffic: Traffic,
    /// The slot whose demand comes next, and when.
    next_slot: usize,
    next_slot_at: Duration,
    /// When the HPAs next act.
    scale_at: Option<Duration>,
    meter: Meter,
    checks: Option<Checks<'a>>,
}

impl<'a> Run<'a> {
    /// With the outcome of the `plain` run, the run checks the invariants too.
    pub(super) fn new(setup: &'a Setup, plain: Option<&'a Outcome>) -> Self {
        Self {
            setup,
            pool: SimPool::new(setup),
            autoscaler: setup.model(),
            plimsoll: None,
            incidents: setup.scenario.incidents().into(),
            traffic: Traffic::Usual,
            next_slot: 0,
            next_slot_at: Duration::ZERO,
            scale_at: None,
            meter: Meter::new(setup.measured_from),
            checks: plain.map(|plain| Checks::new(setup, plain)),
        }
    }

    pub(super) fn finish(&mut self) -> Result<Outcome> {
        while self.pool.elapsed() < self.setup.duration {
            self.step()?;
            self.pool.advance_clock(CYCLE);
        }

        let plimsoll = self.plimsoll.as_ref();
        let state = plimsoll.and_then(|plimsoll| plimsoll.pool_state.as_ref());
        let outcome = self.meter.outcome(&self.pool, state);
        if let (Some(checks), Some(plimsoll)) = (&self.checks, &self.plimsoll) {
            checks.at_end(&self.pool, plimsoll, &outcome)?;
        }
        Ok(outcome)
    }

    /// Returns the harms that the checks have counted in a run that has ended with this outcome.
    pub(super) fn harm_rates(&self, outcome: &Outcome) -> HarmRates {
        let checks = self.checks.as_ref();
        checks
            .map(|checks| checks.harm_rates(outcome))
            .unwrap_or_default()
    }

    fn step(&mut self) -> Result<()> {
        let elapsed = self.pool.elapsed();
        let now = self.pool.clock.now;

        if elapsed == INSTALL {
            self.install()?;
        }
        while let Some((_, incident)) = self.incidents.pop_front_if(|(at, _)| *at <= elapsed) {
            self.cause(incident);
        }
        self.follow_demand(elapsed);

        for id in self.pool.advance_nodes() {
            if let Some(plimsoll) = &mut self.plimsoll {
                plimsoll.register(id, &mut self.pool);
            }
        }
        self.pool.workloads.step(&mut self.pool.cluster, now);
        let has_changed = self.pool.update_loads();
        self.meter.add_step(&self.pool, has_changed);

        if let Some(plimsoll) = &mut self.plimsoll {
            plimsoll.step(&mut self.pool);
        }
        self.pool.schedule();
        self.meter.add_bindings(&self.pool);
        self.autoscaler.step(&mut self.pool.cluster, now);

        match (&mut self.checks, &self.plimsoll) {
            (Some(checks), Some(plimsoll)) => {
                checks.after_step(&self.pool, plimsoll, &self.autoscaler)
            }
            _ => Ok(()),
        }
    }

    fn install(&mut self) -> Result<()> {
        let Some(choice) = self.setup.policy else {
            return Ok(());
        };

        let mut plimsoll = Plimsoll::install(self.setup, choice)?;
        for id in self.node_ids() {
            plimsoll.register(id, &mut self.pool);
        }
        self.plimsoll = Some(plimsoll);
        Ok(())
    }

    /// Changes the demand once in each slot, at a time that has nothing to do with the resize turns.
    fn follow_demand(&mut self, elapsed: Duration) {
        let pool = &mut self.pool;

        if elapsed >= self.next_slot_at {
            pool.workloads.set_demand(self.next_slot, self.traffic);
            self.scale_at = Some(elapsed + HPA_DELAY);

            self.next_slot += 1;
            let offset = SLOT.mul_f64(pool.time.random_in(0.0..=0.85));
            self.next_slot_at = SLOT * self.next_slot as u32 + offset;
        }

        if self.scale_at.take_if(|at| *at <= elapsed).is_some() {
            pool.workloads
                .scale(self.traffic, &mut pool.cluster, pool.clock.now);
        }
    }

    fn cause(&mut self, incident: Incident) {
        self.pool.time.log(format!("{incident:?}"));
        let nodes = self.node_ids();
        let pool = &mut self.pool;

        match (incident, &mut self.plimsoll) {
            (Incident::Traffic(traffic), _) => self.traffic = traffic,
            (Incident::RollOut, _) => pool.workloads.begin_roll_out(),
            (Incident::LoseZone, _) => lose_zone(pool, Zone(0)),
            (Incident::InterruptSpotNodes, _) => {
                for id in nodes.into_iter().step_by(NODES_PER_SPOT_LOSS) {
                    pool.cluster
                        .update(id, |node| node.removal = Some(Removal::Draining));
                    pool.kill(id, SPOT_NOTICE);
                }
            }
            (Incident::DriftAllNodes, _) => {
                for id in nodes {
                    pool.cluster.update(id, |node| node.is_drifted = true);
                }
            }
            (Incident::ExpireAllNodes, _) => {
                for id in nodes {
                    pool.cluster
                        .update(id, |node| node.removal = Some(Removal::Draining));
                }
            }
            (Incident::CloudHasCapacity(has_capacity), _) => pool.cloud_has_capacity = has_capacity,
            (Incident::RestartAutoscaler, _) => self.autoscaler.restart(&mut pool.cluster),

            (Incident::BreakNewAgents, Some(plimsoll)) => plimsoll.new_agents_start = false,
            (Incident::ControllerRuns(runs), Some(plimsoll)) => plimsoll.controller_runs = runs,
            (Incident::Release, Some(plimsoll)) => plimsoll.release(),
            (Incident::BreakNewAgents | Incident::ControllerRuns(_) | Incident::Release, None) => {}
        }
    }

    fn node_ids(&self) -> Vec<NodeId> {
        self.pool.cluster.nodes().map(|node| node.id).collect()
    }
}

/// Kills the zone's machines, and spreads all later pods over the other zones.
fn lose_zone(pool: &mut SimPool, lost: Zone) {
    pool.workloads.zones.retain(|zone| *zone != lost);

    let in_zone = pool.cluster.nodes().filter(|node| node.zone == lost);
    for id in in_zone.map(|node| node.id).collect::<Vec<_>>() {
        pool.kill(id, Duration::ZERO);
    }

    let waiting = pool.cluster.pending.iter().filter(|pod| pod.zone == lost);
    for pod in waiting.map(|pod| pod.id).collect::<Vec<_>>() {
        pool.workloads
            .replace(pod, &mut pool.cluster, pool.clock.now);
    }
}
