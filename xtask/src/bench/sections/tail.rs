//! One run of an online service beside best-effort work, and its record.

use anyhow::Result;
use plimsoll_rig::{Latency, RunningLoad, Traffic, Tree};

use super::cpu_seconds;
use crate::bench::contender::Contender;
use crate::bench::footprint::stolen;
use crate::bench::harness::Harness;
use crate::bench::results::Outcome;
use crate::bench::stats::quantile;

pub(in crate::bench) const P99: &str = "online p99, × alone";
pub(in crate::bench) const P999: &str = "p99.9, × alone";
pub(in crate::bench) const BUSY: &str = "node busy, %";
pub(in crate::bench) const JOBS: &str = "batch jobs a second";
/// A run counts as disturbed if the host stole this share of it: enough to fill a p99 by itself.
const DISTURBING: f64 = 0.01;
const DISTURBED: &str = " (disturbed by the host)";
/// A run is an outlier if its p99 is this many times its contender's median.
const OUTLYING: f64 = 5.0;
const OUTLIERS: &str = "runs with 5 times their contender's usual p99";

pub(super) struct Run {
    contender: Contender,
    latency: Latency,
    best_effort_cores: f64,
    jobs: Option<f64>,
    /// What the pods use of the machine.
    busy_share: f64,
    stolen_share: f64,
}

impl Run {
    /// Watches the tree until `online` has sent its traffic.
    pub(super) fn watch(
        (harness, tree): (&Harness, &Tree),
        contender: Contender,
        (online, traffic): (RunningLoad, &Traffic),
        mut jobs: Option<&mut RunningLoad>,
    ) -> Result<Self> {
        harness.sleep(traffic.warm_up)?;
        let (first, window, counts_jobs) = (
            stolen()?,
            traffic.duration - traffic.warm_up,
            jobs.is_some(),
        );
        let [online_cores, best_effort_cores, done] = harness.rates(window, || {
            let [online, best_effort] = cpu_seconds(tree)?;
            Ok([
                online,
                best_effort,
                jobs.as_mut().map_or(Ok(0), |it| it.completed())? as f64,
            ])
        })?;
        Ok(Self {
            latency: online.wait_for_latency()?,
            stolen_share: (stolen()? - first) / window.as_secs_f64(),
            busy_share: (online_cores + best_effort_cores) / harness.cores as f64,
            jobs: counts_jobs.then_some(done),
            contender,
            best_effort_cores,
        })
    }

    fn is_disturbed(&self) -> bool {
        self.stolen_share >= DISTURBING
    }

    /// Disturbed runs get rows of their own, and count in no target.
    pub(super) fn record(&self, outcome: &mut Outcome, scenario: &str, all: &[&Self]) {
        let alone = |of: fn(&Latency) -> f64| {
            let median = |any: bool| {
                let runs = all
                    .iter()
                    .filter(|it| it.contender == Contender::Alone && (any || !it.is_disturbed()));
                quantile(&Vec::from_iter(runs.map(|it| of(&it.latency))), 0.5)
            };
            of(&self.latency) / median(false).or(median(true)).unwrap_or(f64::NAN)
        };
        let mut samples = vec![
            ("p99, µs", self.latency.p99_micros),
            (P99, alone(|it| it.p99_micros)),
            (P999, alone(|it| it.p999_micros)),
            ("best-effort cores", self.best_effort_cores),
            (BUSY, self.busy_share * 100.0),
            ("stolen, %", self.stolen_share * 100.0),
        ];
        samples.extend(self.jobs.map(|jobs| (JOBS, jobs)));
        let label = [
            self.contender.label(),
            if self.is_disturbed() { DISTURBED } else { "" },
        ]
        .concat();
        outcome.record(scenario, &label, &samples);
    }
}

/// Says whether the outliers are the runs that the host disturbed. Each group is one scenario.
pub(super) fn record_outliers(outcome: &mut Outcome, groups: &[Vec<Run>]) {
    let is_outlier = |run: &Run, group: &[Run]| {
        let peers = group.iter().filter(|it| it.contender == run.contender);
        quantile(&Vec::from_iter(peers.map(|it| it.latency.p99_micros)), 0.5)
            .is_some_and(|usual| run.latency.p99_micros > OUTLYING * usual)
    };
    for (label, disturbed) in [("disturbed by the host", true), ("undisturbed", false)] {
        let runs = groups
            .iter()
            .flat_map(|group| group.iter().map(move |run| (run, group)));
        let runs = Vec::from_iter(runs.filter(|(run, _)| run.is_disturbed() == disturbed));
        let outliers = runs
            .iter()
            .filter(|(run, group)| is_outlier(run, group))
            .count();
        outcome.record(
            OUTLIERS,
            label,
            &[("outliers", outliers as f64), ("of", runs.len() as f64)],
        );
    }
}
