//! One run of an online service beside best-effort work, for the latency and services sections.
//!
//! On a virtual machine the hypervisor can ruin a tail latency by itself. A run with much steal
//! time therefore counts as *disturbed*, and is reported separately.

use anyhow::Result;
use plimsoll_rig::{Latency, Qos, RunningLoad, Traffic, Tree};

use crate::bench::contender::Contender;
use crate::bench::harness::Harness;
use crate::bench::models::default_budget;
use crate::bench::proc_stats::steal_seconds;
use crate::bench::results::SectionResult;
use crate::bench::stats::median;

// The measures that are plotted or have targets.
pub(in crate::bench) const RELATIVE_P99: &str = "online p99, × alone";
pub(in crate::bench) const RELATIVE_P999: &str = "p99.9, × alone";
pub(super) const SLOW_REQUESTS: &str = "requests over 2 ms, %";
pub(super) const SHARE_OF_BUDGET: &str = "best-effort CPU, % of the default budget";
pub(in crate::bench) const NODE_BUSY: &str = "node busy, %";
pub(in crate::bench) const JOB_RATE: &str = "batch jobs a second";

/// The share of steal time from which a run is disturbed. It is enough to fill a p99 by itself.
const DISTURBING_STEAL_SHARE: f64 = 0.01;
/// A run is an outlier if its p99 is over this multiple of its contender's median.
const OUTLIER_FACTOR: f64 = 5.0;
const OUTLIERS_SCENARIO: &str = "runs with 5 times their contender's usual p99";

/// The measurements of one run.
pub(super) struct ServiceRun {
    contender: Contender,
    latency: Latency,
    best_effort_cores: f64,
    /// What the default threshold leaves to best-effort pods beside the online use.
    budget_cores: f64,
    /// The batch jobs that finished per second, if the best-effort work consisted of jobs.
    job_rate: Option<f64>,
    /// The share of the machine that all the pods used.
    busy_share: f64,
    /// The steal time of all CPUs, as a share of the measured time.
    steal_share: f64,
}

impl ServiceRun {
    /// Measures the tree until `online`, which must have just started, has finished its `traffic`.
    pub(super) fn measure(
        harness: &Harness,
        tree: &Tree,
        contender: Contender,
        online: RunningLoad,
        traffic: &Traffic,
        mut batch_jobs: Option<&mut RunningLoad>,
    ) -> Result<Self> {
        harness.sleep(traffic.warm_up)?;
        let window = traffic.duration - traffic.warm_up;

        let steal_before = steal_seconds()?;
        let [online_cores, best_effort_cores, job_rate] = harness.rates(window, || {
            let online_time = tree.cpu_time(Qos::Burstable)? + tree.cpu_time(Qos::Guaranteed)?;
            let online_seconds = online_time.as_secs_f64();
            let best_effort_seconds = tree.cpu_time(Qos::BestEffort)?.as_secs_f64();
            let jobs_done = match &mut batch_jobs {
                Some(jobs) => jobs.completed()?,
                None => 0,
            };
            Ok([online_seconds, best_effort_seconds, jobs_done as f64])
        })?;
        let latency = online.wait_for_latency()?;
        let steal = steal_seconds()? - steal_before;

        let budget = default_budget(harness.capacity_millis(), (online_cores * 1000.0) as u64);
        Ok(Self {
            contender,
            budget_cores: budget as f64 / 1000.0,
            latency,
            best_effort_cores,
            job_rate: if batch_jobs.is_some() {
                Some(job_rate)
            } else {
                None
            },
            busy_share: (online_cores + best_effort_cores) / harness.cores as f64,
            steal_share: steal / window.as_secs_f64(),
        })
    }

    /// Adds the run to the results.
    ///
    /// A disturbed run gets a label of its own, so it counts towards no target.
    pub(super) fn record(&self, result: &mut SectionResult, scenario: &str, baseline: &Baseline) {
        let latency = &self.latency;
        let mut readings = vec![
            ("p99, µs", latency.p99_micros),
            (RELATIVE_P99, latency.p99_micros / baseline.p99_micros),
            (RELATIVE_P999, latency.p999_micros / baseline.p999_micros),
            (SLOW_REQUESTS, 100.0 * latency.slow_share),
            ("best-effort cores", self.best_effort_cores),
            (
                SHARE_OF_BUDGET,
                100.0 * self.best_effort_cores / self.budget_cores,
            ),
            (NODE_BUSY, self.busy_share * 100.0),
            ("stolen, %", self.steal_share * 100.0),
        ];
        if let Some(job_rate) = self.job_rate {
            readings.push((JOB_RATE, job_rate));
        }

        let mut label = self.contender.label().to_owned();
        if self.is_disturbed() {
            label += " (disturbed by the host)";
        }
        result.record(scenario, &label, &readings);
    }

    fn is_disturbed(&self) -> bool {
        self.steal_share >= DISTURBING_STEAL_SHARE
    }

    /// Tells whether this run's p99 is far above that of its contender's runs in the scenario.
    fn is_outlier_among(&self, scenario_runs: &[Self]) -> bool {
        let contender_p99s: Vec<f64> = scenario_runs
            .iter()
            .filter(|run| run.contender == self.contender)
            .map(|run| run.latency.p99_micros)
            .collect();

        median(&contender_p99s).is_some_and(|p99| self.latency.p99_micros > OUTLIER_FACTOR * p99)
    }
}

/// The median tail latencies of a service that runs alone, to which the other runs are compared.
pub(super) struct Baseline {
    p99_micros: f64,
    p999_micros: f64,
}

impl Baseline {
    /// Takes the baseline from those of the runs in which the service was alone.
    pub(super) fn of<'a>(runs: impl IntoIterator<Item = &'a ServiceRun>) -> Self {
        let mut alone: Vec<&ServiceRun> = runs
            .into_iter()
            .filter(|run| run.contender == Contender::Alone)
            .collect();

        // Use disturbed runs only if there are no others.
        if alone.iter().any(|run| !run.is_disturbed()) {
            alone.retain(|run| !run.is_disturbed());
        }

        let p99s: Vec<f64> = alone.iter().map(|run| run.latency.p99_micros).collect();
        let p999s: Vec<f64> = alone.iter().map(|run| run.latency.p999_micros).collect();
        Self {
            p99_micros: median(&p99s).unwrap_or(f64::NAN),
            p999_micros: median(&p999s).unwrap_or(f64::NAN),
        }
    }
}

/// Counts the outliers among the disturbed runs and among the others, to show whether steal time
/// explains them.
pub(super) fn record_outliers(result: &mut SectionResult, runs_by_scenario: &[Vec<ServiceRun>]) {
    let mut disturbed = OutlierCount::default();
    let mut undisturbed = OutlierCount::default();

    for runs in runs_by_scenario {
        for run in runs {
            let count = if run.is_disturbed() {
                &mut disturbed
            } else {
                &mut undisturbed
            };

            count.runs += 1;
            if run.is_outlier_among(runs) {
                count.outliers += 1;
            }
        }
    }

    disturbed.record(result, "disturbed by the host");
    undisturbed.record(result, "undisturbed");
}

/// The number of outliers in a group of runs.
#[derive(Default)]
struct OutlierCount {
    outliers: u32,
    runs: u32,
}

impl OutlierCount {
    fn record(&self, result: &mut SectionResult, label: &str) {
        let readings = [("outliers", self.outliers.into()), ("of", self.runs.into())];
        result.record(OUTLIERS_SCENARIO, label, &readings);
    }
}
