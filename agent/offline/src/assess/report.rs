//! An assessment, as figures and in words.

use anyhow::Result;
use serde::Serialize;

use super::{
    loads::{Loads, Total},
    policies::{self, Choice},
    pool::Pool,
    prices::Prices,
    search::{Found, Point, Search},
    trial::Bound,
};
use crate::replay::TRACED;
use plimsoll_core::{
    decide::DAY,
    model::{PerResource, Ratio, Resource, Resources},
    text::pluralize,
};
use plimsoll_policy::Settings;

/// A figure is confident with this many days, and no more than this share of them missing.
const LEAST_DAYS: f64 = 7.0;
const MOST_MISSING: f64 = 0.1;
const IDLEST: usize = 10;

#[derive(Serialize)]
pub struct Assessment {
    pub pools: Vec<Verdict>,
    /// As YAML, in observe mode.
    pub policies: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub name: String,
    pub nodes_now: usize,
    pub nodes_needed: usize,
    /// For a pool of Karpenter's, which is not amplified by default.
    pub nodes_if_amplified: Option<usize>,
    pub nodes_by_requests: usize,
    pub overloaded_share: f64,
    pub out_of_memory_share: f64,
    pub evictions: usize,
    pub confident: bool,
    pub days: f64,
    /// The later part, which the risk is of.
    pub days_reported: f64,
    pub missing_share: f64,
    pub binds: Option<String>,
    pub settings: Choice,
    pub best_static: Option<Static>,
    pub monthly_cost: Option<Money>,
    /// At the last step that has readings.
    pub requests: Resources,
    pub usage: Resources,
    pub allocatable: Resources,
    pub idlest: Vec<Idle>,
    pub curve: Vec<Point>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub totals: Vec<Option<Total>>,
    #[serde(skip)]
    pub reported_from: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Static {
    pub nodes: usize,
    pub ratio: PerResource<Ratio>,
    pub overloaded_share: f64,
}

#[derive(Serialize)]
pub struct Money {
    pub now: f64,
    pub needed: f64,
}

/// Means over the history, for all of a workload's pods.
#[derive(Serialize)]
pub struct Idle {
    pub workload: String,
    pub requests: Resources,
    pub usage: Resources,
}

pub struct Question<'a> {
    pub settings: &'a Settings,
    /// The share of node-time that may be overloaded.
    pub risk: f64,
    pub prices: Option<&'a Prices>,
    /// Hears of each trial's pool and nodes.
    pub progress: &'a dyn Fn(&str, usize),
}

impl Question<'_> {
    pub fn answer(&self, pools: &[Pool], warnings: Vec<String>) -> Result<Assessment> {
        let verdicts = pools
            .iter()
            .map(|pool| self.verdict(pool))
            .collect::<Result<Vec<_>>>()?;
        let saving = pools
            .iter()
            .zip(&verdicts)
            .filter(|(pool, _)| !pool.is_autoscaled);
        let chosen: Vec<_> = saving
            .map(|(pool, verdict)| (pool, verdict.settings))
            .collect();
        Ok(Assessment {
            policies: policies::observing(&chosen, self.settings)?,
            pools: verdicts,
            warnings,
        })
    }

    fn verdict(&self, pool: &Pool) -> Result<Verdict> {
        let (loads, progress) = (Loads::of(pool), |nodes| (self.progress)(&pool.name, nodes));
        let search = Search {
            pool,
            loads: &loads,
            settings: self.settings,
            risk: self.risk,
            progress: &progress,
        };
        let (found, [_, later], now) = (search.run()?, loads.halves(), pool.hosts.len());
        let days = |steps: &[Option<Total>]| steps.iter().flatten().count() as f64 / DAY as f64;
        let doubts = doubts(pool, days(&loads.totals), loads.missing);
        let needed = if pool.is_autoscaled { now } else { found.nodes };
        let monthly = self.prices.map(|prices| prices.monthly(pool));
        let unpriced = monthly
            .clone()
            .and_then(Result::err)
            .map(|why| format!("there is no cost, since {why}"));
        let latest = loads
            .totals
            .iter()
            .flatten()
            .last()
            .copied()
            .unwrap_or_default();
        let allocatable = pool.hosts.iter().map(|it| it.size.allocatable).sum();
        let rounded = |ratio: f64| Ratio((ratio.max(1.0) * 100.0).ceil() / 100.0);
        Ok(Verdict {
            name: pool.name.clone(),
            nodes_now: now,
            nodes_needed: needed,
            nodes_if_amplified: pool.is_autoscaled.then_some(found.nodes),
            nodes_by_requests: found.by_requests,
            overloaded_share: found.outcome.overloaded,
            out_of_memory_share: found.outcome.out_of_memory,
            evictions: found.outcome.evictions,
            confident: doubts.is_empty(),
            days: days(&loads.totals),
            days_reported: days(&loads.totals[later.clone()]),
            missing_share: loads.missing,
            binds: found.bound.as_ref().map(binds),
            settings: found.choice,
            best_static: found.fixed.map(|(nodes, it)| Static {
                nodes,
                ratio: PerResource::from_fn(|each| rounded(it.ratio[each])),
                overloaded_share: it.overloaded,
            }),
            monthly_cost: monthly.and_then(Result::ok).map(|each| Money {
                now: each.iter().sum(),
                needed: each[..needed].iter().sum(),
            }),
            requests: latest.requests,
            usage: latest.usage,
            idlest: idlest(&loads, allocatable),
            warnings: [doubts, self.cautions(pool, &found)]
                .concat()
                .into_iter()
                .chain(unpriced)
                .chain(pool.remarks.clone().lines())
                .collect(),
            curve: found.curve,
            totals: loads.totals,
            reported_from: later.start,
            allocatable,
        })
    }

    fn cautions(&self, pool: &Pool, Found { outcome, nodes, .. }: &Found) -> Vec<String> {
        let cautions = [
            (outcome.overloaded > self.risk).then(|| {
                format!("the later part is overloaded for more than the {} that the earlier part allowed for; keep more nodes", percent(self.risk))
            }),
            (outcome.out_of_memory > 0.0).then(|| {
                format!("memory runs out for {} of the time, which ends in evictions that are not counted here", percent(outcome.out_of_memory))
            }),
            (outcome.forced > 0).then(|| {
                format!("even today's nodes had no room for {} of the history, so no saving is shown", pluralize(outcome.forced, "pod"))
            }),
            pool.is_autoscaled.then(|| {
                format!("Karpenter sizes this pool by real requests, so it is not amplified by default; amplified, with the annotation \
                    plimsoll.dev/amplify-autoscaled, it would need {} at the risk shown", pluralize(*nodes, "node"))
            }),
        ];
        cautions.into_iter().flatten().collect()
    }
}

fn doubts(pool: &Pool, days: f64, missing: f64) -> Vec<String> {
    // A week of steps may lack one at either end.
    let short = (days < LEAST_DAYS - 0.01 && pool.steps > 1)
        .then(|| format!("the history is too short: {} may miss the week's peak; give at least {LEAST_DAYS} days", span(days)));
    let moment = (pool.steps == 1).then(|| {
        "the history is one moment's use, which says nothing of peaks and proves little".into()
    });
    let patchy = (missing > MOST_MISSING).then(|| {
        format!(
            "the history is too patchy: {:.0}% of the readings are missing",
            100.0 * missing
        )
    });
    [short, moment, patchy]
        .into_iter()
        .flatten()
        .chain(pool.doubts.clone())
        .collect()
}

fn binds(bound: &Bound) -> String {
    let name = |each| {
        if each == Resource::Cpu {
            "CPU"
        } else {
            "memory"
        }
    };
    match bound {
        Bound::Placement => "the pods' selectors, anti-affinity or host ports".into(),
        Bound::Pods => "the pod limit".into(),
        Bound::Extended(name) => name.clone(),
        Bound::Cap(each) => format!("the cap on the {} ratio", name(*each)),
        Bound::Use(each) => name(*each).into(),
    }
}

fn idlest(loads: &Loads, allocatable: Resources) -> Vec<Idle> {
    let share = |it: &Total| {
        let of = |each| (it.requests - it.usage).get(each) / allocatable.get(each).max(1.0);
        of(Resource::Cpu) + of(Resource::Memory)
    };
    let mut all: Vec<_> = loads
        .by_workload
        .iter()
        .filter(|it| share(it.1) > 0.0)
        .collect();
    all.sort_by(|a, b| share(b.1).total_cmp(&share(a.1)));
    let idle = all
        .into_iter()
        .take(IDLEST)
        .map(|(of, &Total { requests, usage })| Idle {
            workload: if of.kind == TRACED {
                of.name.clone()
            } else {
                of.to_string()
            },
            requests,
            usage,
        });
    idle.collect()
}

pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        percent if percent < 0.001 => "under 0.001%".into(),
        percent => format!("{}%", (percent * 1000.0).round() / 1000.0),
    }
}

fn span(days: f64) -> String {
    match days {
        2.0.. => format!("{days:.0} days"),
        0.1.. => format!("{:.0} hours", 24.0 * days),
        _ => format!("{:.0} minutes", 1440.0 * days),
    }
}

impl Idle {
    pub const HEADER: &str = "WORKLOAD CORES-REQUESTED USED GIB-REQUESTED USED";

    pub fn cells(&self) -> Vec<String> {
        let figures = [
            self.requests.cpu.cores(),
            self.usage.cpu.cores(),
            self.requests.memory.gib(),
            self.usage.memory.gib(),
        ];
        [self.workload.clone()]
            .into_iter()
            .chain(figures.map(|it| format!("{it:.1}")))
            .collect()
    }
}

impl Verdict {
    pub fn headline(&self) -> String {
        let (name, now, needed) = (&self.name, self.nodes_now, self.nodes_needed);
        let (nodes, fewer) = (pluralize(now, "node"), 100 * (now - needed) / now.max(1));
        match (needed < now, self.confident) {
            (true, true) => {
                format!("Pool {name}: {nodes} could be {needed}, which is {fewer}% fewer.")
            }
            (true, false) => format!(
                "Pool {name}: {nodes} might be about {needed}, but this history cannot show it."
            ),
            (false, _) => format!("Pool {name}: no saving is shown on its {nodes}."),
        }
    }

    /// Each with its title.
    pub fn findings(&self) -> Vec<(&'static str, String)> {
        let Choice {
            ratio,
            target_percent: target,
            evicts_any_pod,
        } = self.settings;
        let risk = format!(
            "overloaded {} of the time, with {}, in the last {} of {}",
            percent(self.overloaded_share),
            pluralize(self.evictions, "eviction"),
            span(self.days_reported),
            span(self.days)
        );
        let money = |it: &Money| {
            format!(
                "{:.0} a month in place of {:.0}, which saves {:.0}",
                it.needed,
                it.now,
                it.now - it.needed
            )
        };
        let victims = if evicts_any_pod {
            "any pod"
        } else {
            "only pods that consent"
        };
        let policy = format!(
            "ratios up to {} for CPU and {} for memory, aiming at {}% and {}% use; evicts {victims}",
            ratio.cpu.0, ratio.memory.0, target.cpu, target.memory
        );
        let fixed =
            self.best_static
                .as_ref()
                .map_or("has more risk even on today's nodes".into(), |it| {
                    format!(
                        "{} at the same risk, with hindsight: {} for CPU and {} for memory",
                        pluralize(it.nodes, "node"),
                        it.ratio.cpu,
                        it.ratio.memory
                    )
                });
        let unamplified = (self.nodes_by_requests < self.nodes_now).then(|| {
            format!(
                "the requests alone would fit {}",
                pluralize(self.nodes_by_requests, "node")
            )
        });
        let all = [
            ("Risk", Some(risk)),
            ("Cost", self.monthly_cost.as_ref().map(money)),
            ("Bound by", self.binds.clone()),
            ("Policy", Some(policy)),
            ("Static ratio", Some(fixed)),
            ("No ratio", unamplified),
        ];
        all.into_iter()
            .filter_map(|(title, text)| Some((title, text?)))
            .collect()
    }
}
