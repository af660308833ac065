//! Searches for the policy with which a pool needs the fewest nodes.
//!
//! `judge` says whether one way to run the pool is safe. This module tries each policy, and
//! `alternatives` what the pool would need without Plimsoll.

mod alternatives;
mod judge;

use anyhow::Result;
use plimsoll_core::{
    model::{Autoscaler, PerResource, Ratio, Reserve},
    policy::NodePolicy,
};
use plimsoll_policy::PolicySettings;

pub(super) use self::{
    alternatives::CurvePoint,
    judge::{Judge, Verdict},
};
use super::{
    model::Layout,
    policies::PolicyCandidate,
    trial::{Bottleneck, NodeSupply, Sizing, TrialLimits, TrialSetup},
};

/// The CPU targets to try, in percent of a node's real size, most cautious first.
const CPU_TARGET_PERCENTS: [u8; 5] = [50, 60, 70, 80, 90];
/// A search ends this close to the answer, as a share of it.
const PRECISION: f64 = 0.01;
/// Each success makes the search's next stride this many times as long.
const STRIDE_FACTOR: usize = 4;
/// The later half may need this share more nodes than the earlier, and one more, before the history
/// counts as growing.
const MAX_UNFORESEEN_SHARE: f64 = 0.1;
/// Under an autoscaler, a bolder policy has to save this share more to be chosen.
const MIN_GAIN: f64 = 0.02;
/// The share of an assessment's work that goes into trying the candidates.
const WORK_OF_CANDIDATES: f64 = 0.7;

/// A number of nodes that is enough, and how the history goes on them.
#[derive(Clone)]
pub(super) struct Fit {
    /// The nodes at the peak.
    pub(super) nodes: usize,
    pub(super) verdict: Verdict,
}

/// A policy to try, and the use of the nodes that goes with it.
pub(super) struct Candidate<'a> {
    pub(super) settings: PolicyCandidate,
    pub(super) layout: &'a Layout,
    policy: NodePolicy,
}

/// The result of the search for one pool.
pub(super) struct SearchResult<'a> {
    /// The best candidate, or the most cautious if none saves a node.
    pub(super) choice: Candidate<'a>,
    /// The pool under that candidate, or `None` if it saves no node.
    pub(super) saving: Option<Fit>,
    /// The pool without Plimsoll, on today's nodes or under its autoscaler.
    pub(super) today: Verdict,
    /// The nodes that it then has at its peak.
    pub(super) nodes_today: usize,
    /// Why fewer nodes do not do.
    pub(super) bottleneck: Option<Bottleneck>,
    /// The earlier half alone would have been given far fewer nodes than the later half needs.
    pub(super) is_growing: bool,
}

/// The inputs of the search for one pool.
pub(super) struct Search<'a> {
    pub(super) judge: Judge<'a>,
    pub(super) settings: &'a PolicySettings,
    pub(super) shared: &'a Layout,
    /// The layouts that set large pods aside.
    pub(super) dedicated: &'a [Layout],
    /// This is called now and then with the share of the work that is done.
    pub(super) progress: &'a (dyn Fn(f64) + Sync),
}

impl SearchResult<'_> {
    pub(super) fn nodes_needed(&self) -> usize {
        self.saving
            .as_ref()
            .map_or(self.nodes_today, |fit| fit.nodes)
    }

    /// How the history goes on the nodes that are needed.
    pub(super) fn verdict(&self) -> &Verdict {
        self.saving.as_ref().map_or(&self.today, |fit| &fit.verdict)
    }
}

impl<'a> Search<'a> {
    pub(super) fn run(&self) -> Result<SearchResult<'a>> {
        let candidates = self.candidates()?;
        match self.judge.model.pool.autoscaler {
            None => Ok(self.run_fixed(candidates)),
            Some(autoscaler) => Ok(self.run_autoscaled(candidates, autoscaler)),
        }
    }

    /// The highest ratios that the pool can have. Kubelet's static CPU manager has only real cores
    /// to give, and their pods' memory is not amplified either.
    fn caps(&self) -> PerResource<Ratio> {
        if self.judge.model.pool.static_cpu_manager {
            PerResource::from_fn(|_| Ratio::ONE)
        } else {
            self.settings.caps()
        }
    }

    /// Returns the candidates, most cautious first. A dedicated node asks the most of the user, then
    /// amplified memory, then moving pods, and then a higher target.
    fn candidates(&self) -> Result<Vec<Candidate<'a>>> {
        let pool = &self.judge.model.pool;
        let caps = self.caps();
        let mut memory_ratios = vec![Ratio::ONE, caps.memory];
        memory_ratios.dedup();

        let mut all_settings = Vec::new();
        for memory in memory_ratios {
            let ratio = PerResource { memory, ..caps };
            let by_target = CPU_TARGET_PERCENTS
                .map(|target| PolicyCandidate::new(ratio, target, self.judge.survive));
            all_settings.extend(by_target);

            // An autoscaler would undo the moves when it packs its nodes.
            let can_move = pool.replicas.iter().any(|replica| replica.is_movable);
            if can_move && pool.autoscaler.is_none() {
                all_settings.extend(by_target.map(PolicyCandidate::with_rebalancing));
            }
        }

        let mut candidates = Vec::new();
        for layout in [self.shared].into_iter().chain(self.dedicated) {
            for &settings in &all_settings {
                candidates.push(Candidate {
                    settings,
                    layout,
                    policy: settings.resolve(pool, self.settings)?,
                });
            }
        }
        Ok(candidates)
    }

    /// The reserve that a candidate keeps on so many nodes.
    pub(super) fn reserve(&self, candidate: &Candidate, nodes: usize) -> Option<Reserve> {
        let setup = self.setup(candidate, NodeSupply::Fixed(nodes));
        setup.reserve(self.judge.survive)
    }

    fn report_tried(&self, tried: usize, candidates: usize) {
        (self.progress)(WORK_OF_CANDIDATES * tried as f64 / candidates as f64);
    }

    fn setup<'c>(&'c self, candidate: &'c Candidate, supply: NodeSupply) -> TrialSetup<'c> {
        TrialSetup {
            model: self.judge.model,
            layout: candidate.layout,
            sizing: Sizing::Plimsoll(&candidate.policy),
            supply,
        }
    }

    fn without_plimsoll<'c>(&'c self, sizing: Sizing<'c>, supply: NodeSupply) -> TrialSetup<'c> {
        TrialSetup {
            model: self.judge.model,
            layout: self.shared,
            sizing,
            supply,
        }
    }

    fn today(&self, supply: NodeSupply) -> Verdict {
        let setup = self.without_plimsoll(Sizing::REAL, supply);
        self.judge
            .measure(setup, TrialLimits::NONE)
            .unwrap_or_default()
    }

    fn run_fixed(&self, mut candidates: Vec<Candidate<'a>>) -> SearchResult<'a> {
        let nodes_now = self.judge.model.pool.nodes.len();
        let is_safe = |candidate: &Candidate, nodes| {
            self.judge
                .is_safe(self.setup(candidate, NodeSupply::Fixed(nodes)))
        };

        // The boldest go first, so that most others are ruled out by one trial.
        let mut best: Option<(usize, Fit)> = None;
        let mut bottleneck = None;
        for (index, candidate) in candidates.iter().enumerate().rev() {
            self.report_tried(candidates.len() - index, candidates.len());
            let to_beat = best.as_ref().map_or(nodes_now, |(_, fit)| fit.nodes);
            let fewest = fewest_nodes(to_beat, |nodes| is_safe(candidate, nodes));
            if fewest.fit.is_some() || bottleneck.is_none() {
                bottleneck = fewest.bottleneck;
            }
            if let Some(fit) = fewest.fit {
                best = Some((index, fit));
            }
        }

        // A more cautious candidate wins a tie.
        if let Some((boldest, fit)) = &mut best {
            let passes = |index: usize| Some((index, is_safe(&candidates[index], fit.nodes).ok()?));
            if let Some((index, verdict)) = (0..*boldest).find_map(passes) {
                *boldest = index;
                fit.verdict = verdict;
            }
        }

        let nodes = best.as_ref().map_or(nodes_now, |(_, fit)| fit.nodes);
        let boldest = best
            .as_ref()
            .map_or(candidates.len() - 1, |(index, _)| *index);
        let is_growing = self.is_growing(&candidates[boldest], nodes);

        let (index, saving) = best.unzip();
        SearchResult {
            choice: candidates.swap_remove(index.unwrap_or(0)),
            saving,
            today: self.today(NodeSupply::Fixed(nodes_now)),
            nodes_today: nodes_now,
            bottleneck,
            is_growing,
        }
    }

    fn is_growing(&self, candidate: &Candidate, nodes: usize) -> bool {
        let far_fewer = (nodes.saturating_sub(2) as f64 / (1.0 + MAX_UNFORESEEN_SHARE)) as usize;
        let setup = self.setup(candidate, NodeSupply::Fixed(far_fewer));
        far_fewer > 0 && self.judge.was_safe_earlier(setup) && self.judge.is_safe(setup).is_err()
    }

    fn run_autoscaled(
        &self,
        mut candidates: Vec<Candidate<'a>>,
        autoscaler: Autoscaler,
    ) -> SearchResult<'a> {
        let supply = NodeSupply::Autoscaled(autoscaler);
        let today = self.today(supply);

        let mut best: Option<(usize, Verdict)> = None;
        let mut bottleneck = None;
        for (index, candidate) in candidates.iter().enumerate() {
            // Large pods are set aside only if nothing else is safe.
            if best.is_some() && !candidate.layout.dedicated.is_empty() {
                break;
            }

            self.report_tried(index, candidates.len());
            let to_beat = best
                .as_ref()
                .map_or(&today, |(_, verdict)| verdict)
                .mean_nodes();
            match self.judge.is_safe(self.setup(candidate, supply)) {
                Ok(verdict) if verdict.mean_nodes() < to_beat * (1.0 - MIN_GAIN) => {
                    best = Some((index, verdict));
                }
                Ok(_) => {}
                Err(reason) => bottleneck = Some(reason),
            }
        }

        let (index, verdict) = best.unzip();
        SearchResult {
            choice: candidates.swap_remove(index.unwrap_or(0)),
            saving: verdict.map(|verdict| Fit {
                nodes: verdict.peak_nodes(),
                verdict,
            }),
            nodes_today: today.peak_nodes().max(1),
            today,
            bottleneck,
            // The autoscaler adds the nodes that growth needs.
            is_growing: false,
        }
    }
}

/// The result of a search over the number of nodes.
struct Fewest {
    fit: Option<Fit>,
    /// Why the last trial that failed did.
    bottleneck: Option<Bottleneck>,
}

/// Finds the fewest nodes, under `limit`, on which `trial` passes.
fn fewest_nodes(limit: usize, trial: impl Fn(usize) -> Result<Verdict, Bottleneck>) -> Fewest {
    let resolution = |nodes: usize| ((nodes as f64 * PRECISION) as usize).max(1);

    let mut result = Fewest {
        fit: None,
        bottleneck: None,
    };
    let mut too_few = 0;
    let mut enough = limit;

    // Most searches end at or near the limit, so the strides down from it grow until one fails.
    let mut stride = resolution(limit);
    let mut nodes = limit.saturating_sub(stride);
    while nodes > too_few {
        match trial(nodes) {
            Ok(verdict) => {
                result.fit = Some(Fit { nodes, verdict });
                enough = nodes;
                stride *= STRIDE_FACTOR;
            }
            Err(bottleneck) => {
                result.bottleneck = Some(bottleneck);
                too_few = nodes;
            }
        }
        if enough - too_few <= resolution(enough) {
            break;
        }
        nodes = enough.saturating_sub(stride).max(too_few.midpoint(enough));
    }
    result
}
