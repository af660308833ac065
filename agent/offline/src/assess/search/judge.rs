//! Decides whether a way to run a pool is safe, by trials on both halves of its history.
//!
//! Where pods land is partly chance, so each verdict rests on many draws of the placement. Nine in
//! ten must pass, none may run out of memory, and the mean of all must be within the risk.

use std::ops::Range;

use plimsoll_core::model::{PerResource, Resource, Resources, Survive};
use rayon::prelude::*;

use crate::{
    assess::{
        model::{Demand, PoolModel},
        trial::{
            Bottleneck, NodeSupply, PoolMemory, Sizing, Trial, TrialLimits, TrialOutcome,
            TrialSetup,
        },
    },
    replay::UsageSample,
};

/// The agents know the earlier half, so it must bear this many times the use that it had.
const GROWTH: f32 = 1.1;
/// The share of the accepted risk that the earlier half may use up.
const SHARE_OF_RISK_IN_EARLIER_HALF: f64 = 0.5;
const MAX_EVICTIONS_PER_POD_DAY: f64 = 0.01;
const MAX_MOVES_PER_POD_DAY: f64 = 0.05;

/// The draws of a verdict are enough to place about this many pods, since the luck of a large pool's
/// many nodes evens out within one draw.
const PODS_IN_ALL_DRAWS: usize = 8000;
const MIN_DRAWS: usize = 2;
const MAX_DRAWS: usize = 40;
/// An autoscaled pool's result is a mean over time, and so depends less on luck.
const MAX_DRAWS_IF_AUTOSCALED: usize = 6;
/// One draw in this many may fail. If none might, the verdict would itself be a matter of luck.
const DRAWS_PER_FAILURE: usize = 10;
/// A point of the risk's curve needs no more draws than this.
const MAX_DRAWS_FOR_CURVE: u64 = 10;

/// How both halves of the history went, over all the draws.
#[derive(Clone, Default)]
pub(crate) struct Verdict {
    pub(crate) earlier: TrialOutcome,
    pub(crate) later: TrialOutcome,
}

impl Verdict {
    /// The number of nodes in each step that has a reading.
    pub(crate) fn nodes_by_step(&self) -> impl Iterator<Item = usize> {
        self.earlier
            .nodes_by_step
            .iter()
            .chain(&self.later.nodes_by_step)
            .copied()
    }

    pub(crate) fn peak_nodes(&self) -> usize {
        self.nodes_by_step().max().unwrap_or(0)
    }

    pub(crate) fn mean_nodes(&self) -> f64 {
        self.nodes_by_step().sum::<usize>() as f64 / self.nodes_by_step().count().max(1) as f64
    }

    fn of_draws(draws: Vec<Self>) -> Self {
        let (earlier, later) = draws
            .into_iter()
            .map(|draw| (draw.earlier, draw.later))
            .unzip();
        Self {
            earlier: TrialOutcome::of_draws(earlier),
            later: TrialOutcome::of_draws(later),
        }
    }
}

/// The standard that a pool's trials are held to.
pub(crate) struct Judge<'a> {
    pub(crate) model: &'a PoolModel,
    /// The share of node-time that may be overloaded.
    pub(crate) risk: f64,
    pub(crate) survive: Survive,
}

impl Judge<'_> {
    /// Passes a setup that stays within the risk in both halves.
    pub(super) fn is_safe(&self, setup: TrialSetup) -> Result<Verdict, Bottleneck> {
        self.check_demand(setup, &setup.layout.earlier_demand)?;
        self.check_demand(setup, &setup.layout.later_demand)?;
        self.replay(setup, self.earlier_limits(setup), self.limits(self.risk))
    }

    /// Whether a setup would have passed on the earlier half alone.
    pub(super) fn was_safe_earlier(&self, setup: TrialSetup) -> bool {
        let limits = self.earlier_limits(setup);
        let fails =
            |draw: &u64| run_trial(setup, limits, *draw, &self.model.halves.earlier).is_err();
        self.check_demand(setup, &setup.layout.earlier_demand)
            .is_ok()
            && (0..self.draws()).into_par_iter().filter(fails).count() <= self.spare_failures()
    }

    /// Replays both halves within the same `limits`.
    pub(super) fn measure(
        &self,
        setup: TrialSetup,
        limits: TrialLimits,
    ) -> Result<Verdict, Bottleneck> {
        self.replay(setup, limits, limits)
    }

    /// Replays the later half in a few draws, and places every pod whether or not it fits.
    pub(super) fn sample_later_half(&self, setup: TrialSetup) -> TrialOutcome {
        let run = |draw| {
            run_trial(setup, TrialLimits::NONE, draw, &self.model.halves.later).unwrap_or_default()
        };
        let draws = (0..self.draws().min(MAX_DRAWS_FOR_CURVE)).into_par_iter();
        TrialOutcome::of_draws(draws.map(run).collect())
    }

    /// Memory cannot be throttled, so it may never run out.
    fn limits(&self, cpu_risk: f64) -> TrialLimits {
        TrialLimits {
            overloaded: PerResource {
                cpu: cpu_risk.min(self.risk),
                memory: 0.0,
            },
            evictions_per_pod_day: MAX_EVICTIONS_PER_POD_DAY,
            moves_per_pod_day: MAX_MOVES_PER_POD_DAY,
            ..TrialLimits::SCHEDULABLE
        }
    }

    fn earlier_limits(&self, setup: TrialSetup) -> TrialLimits {
        let limits = self.limits(self.risk * SHARE_OF_RISK_IN_EARLIER_HALF);
        match setup.supply {
            NodeSupply::Fixed(_) => TrialLimits {
                growth: GROWTH,
                ..limits
            },
            // An autoscaled pool's ratio and nodes follow any growth.
            NodeSupply::Autoscaled(_) => limits,
        }
    }

    fn draws(&self) -> u64 {
        let pool = &self.model.pool;
        let most = if pool.autoscaler.is_some() {
            MAX_DRAWS_IF_AUTOSCALED
        } else {
            MAX_DRAWS
        };
        (PODS_IN_ALL_DRAWS / pool.replicas.len().max(1)).clamp(MIN_DRAWS, most) as u64
    }

    fn spare_failures(&self) -> usize {
        self.draws() as usize / DRAWS_PER_FAILURE
    }

    fn replay(
        &self,
        setup: TrialSetup,
        earlier_limits: TrialLimits,
        later_limits: TrialLimits,
    ) -> Result<Verdict, Bottleneck> {
        let mut verdicts = Vec::new();
        let mut failed_draws = Vec::new();

        // The draws run in batches and are judged in order, so any number of cores gives one result.
        let draws: Vec<u64> = (0..self.draws()).collect();
        for batch in draws.chunks(rayon::current_num_threads()) {
            let replay = |draw: &u64| self.replay_draw(setup, earlier_limits, later_limits, *draw);
            let outcomes: Vec<_> = batch.par_iter().map(replay).collect();

            for (draw, outcome) in batch.iter().zip(outcomes) {
                match outcome {
                    Ok(verdict) => verdicts.push(verdict),
                    Err(Bottleneck::OutOfMemory) => return Err(Bottleneck::OutOfMemory),
                    Err(reason) if failed_draws.len() == self.spare_failures() => {
                        return Err(reason);
                    }
                    Err(_) => failed_draws.push(*draw),
                }
            }
        }

        // The draws that failed count toward the mean with all their risk.
        for draw in failed_draws {
            let unlimited = |limits: TrialLimits| TrialLimits {
                growth: limits.growth,
                ..TrialLimits::NONE
            };
            verdicts.push(self.replay_draw(
                setup,
                unlimited(earlier_limits),
                unlimited(later_limits),
                draw,
            )?);
        }

        let verdict = Verdict::of_draws(verdicts);
        for (half, limits) in [
            (&verdict.earlier, earlier_limits),
            (&verdict.later, later_limits),
        ] {
            if half.out_of_memory > limits.overloaded.memory {
                return Err(Bottleneck::OutOfMemory);
            }
            if half.overloaded > limits.overloaded.cpu {
                return Err(Bottleneck::Usage(Resource::Cpu));
            }
        }
        Ok(verdict)
    }

    fn replay_draw(
        &self,
        setup: TrialSetup,
        earlier_limits: TrialLimits,
        later_limits: TrialLimits,
        draw: u64,
    ) -> Result<Verdict, Bottleneck> {
        let halves = &self.model.halves;
        let mut memory = PoolMemory::default();
        let mut run = |limits, steps: &Range<usize>| {
            Trial::new(setup, limits, draw).run(steps.clone(), &mut memory)
        };

        // A pool's ratio takes a day to rise, and the result is about the time after that.
        if let (NodeSupply::Autoscaled(_), Sizing::Plimsoll(_)) = (setup.supply, setup.sizing) {
            run(TrialLimits::NONE, &halves.earlier)?;
        }
        Ok(Verdict {
            earlier: run(earlier_limits, &halves.earlier)?,
            later: run(later_limits, &halves.later)?,
        })
    }

    /// Checks that a fixed pool's nodes together hold the peak, and keep their target and reserve.
    ///
    /// A trial would pass a peak of one step as a small risk, and a node's last pod can take it past
    /// its target.
    fn check_demand(&self, setup: TrialSetup, demand: &Demand) -> Result<(), Bottleneck> {
        let NodeSupply::Fixed(count) = setup.supply else {
            return Ok(());
        };
        if count < setup.layout.dedicated.len() + setup.layout.min_shared_nodes() {
            return Err(Bottleneck::Placement);
        }

        let nodes = setup
            .initial_nodes()
            .map(|node| &self.model.pool.nodes[node]);
        let real: Resources = nodes.map(|node| node.size.allocatable).sum();
        let size = UsageSample::from_resources(real);
        let capacity = self.model.smt.capacity_of(size);
        let caps = setup.sizing.caps();
        for resource in Resource::ALL {
            if demand.usage.get(resource) > capacity.get(resource) {
                return Err(Bottleneck::Usage(resource));
            }
            if demand.requests.get(resource) > real.get(resource) * caps[resource].0 {
                return Err(Bottleneck::RatioCap(resource));
            }
        }

        // Nodes that are not overcommitted take their pods whatever the target is.
        if demand.requests.cpu <= real.cpu {
            return Ok(());
        }
        let expected = demand.daily_cpu.expected_cpu() as f32;
        let load = f64::from(self.model.smt.time_for(expected, size.millicores) / size.millicores);

        if let Sizing::Plimsoll(policy) = setup.sizing
            && let Some(amplification) = &policy.amplification
            && amplification
                .rule
                .target_load
                .cpu
                .is_some_and(|target| load > target.0)
        {
            return Err(Bottleneck::Usage(Resource::Cpu));
        }
        match setup.reserve(self.survive) {
            Some(reserve) if load > reserve.max_cpu_target.0 => Err(Bottleneck::Reserve),
            Some(_) | None => Ok(()),
        }
    }
}

/// Replays `steps` in one draw, with no earlier state of the pool.
fn run_trial(
    setup: TrialSetup,
    limits: TrialLimits,
    draw: u64,
    steps: &Range<usize>,
) -> Result<TrialOutcome, Bottleneck> {
    Trial::new(setup, limits, draw).run(steps.clone(), &mut PoolMemory::default())
}
