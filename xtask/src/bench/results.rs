//! The raw samples of each section, and the verdicts on its targets.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::harness::Harness;
use super::sections::Section;
use super::stats::quantile;
use crate::files;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Results(pub BTreeMap<Section, Outcome>);

impl Results {
    /// Empty if there is no such file.
    pub(super) fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        serde_json::from_slice(&files::read(path)?).with_context(|| {
            format!(
                "{} holds no results: delete it, or choose another --out",
                path.display()
            )
        })
    }
}

/// One run of one section. It names its own machine, since sections can be run apart.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub setup: Setup,
    pub method: Value,
    pub targets: Vec<Target>,
    pub measures: Vec<Measure>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Setup {
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    /// Absent for a binary given with `--agent`.
    pub profile: Option<String>,
    pub quick: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Measure {
    /// The circumstances. Measures that share them share a table.
    pub scenario: String,
    /// With its unit.
    pub name: String,
    pub plotted: bool,
    pub series: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    pub label: String,
    pub samples: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    pub claim: String,
    pub measured: f64,
    pub bound: Bound,
    pub met: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
    Between(f64, f64),
}

impl Outcome {
    pub(super) fn new(harness: &Harness, method: Value) -> Result<Self> {
        let read = |path| anyhow::Ok(String::from_utf8(files::read(Path::new(path))?)?);
        let cpus = read("/proc/cpuinfo")?;
        let cpu = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let options = harness.options;
        let setup = Setup {
            cpu: cpu
                .map_or(std::env::consts::ARCH, |(_, name)| name)
                .to_owned(),
            cores: harness.cores,
            // The suffix of a release names a build, not a kernel.
            kernel: read("/proc/sys/kernel/osrelease")?
                .split(['-', '\n'])
                .take(1)
                .collect(),
            profile: options.agent.is_none().then(|| options.profile.clone()),
            quick: options.quick,
        };
        Ok(Self {
            setup,
            method,
            ..Self::default()
        })
    }

    /// Adds one sample to each named measure.
    pub(super) fn record(&mut self, scenario: &str, label: &str, samples: &[(&str, f64)]) {
        for &(name, sample) in samples {
            let at = self.position(scenario, name).unwrap_or_else(|| {
                let (scenario, name) = (scenario.to_owned(), name.to_owned());
                self.measures.push(Measure {
                    scenario,
                    name,
                    plotted: false,
                    series: Vec::new(),
                });
                self.measures.len() - 1
            });
            let all = &mut self.measures[at].series;
            match all.iter_mut().find(|series| series.label == label) {
                Some(series) => series.samples.push(sample),
                None => all.push(Series {
                    label: label.to_owned(),
                    samples: vec![sample],
                }),
            }
        }
    }

    /// Gives a measure a panel in the plot.
    pub(super) fn plot(&mut self, scenario: &str, name: &str) {
        if let Some(at) = self.position(scenario, name) {
            self.measures[at].plotted = true;
        }
    }

    pub(super) fn samples(&self, scenario: &str, label: &str, name: &str) -> Option<&[f64]> {
        let all = &self.measures[self.position(scenario, name)?].series;
        Some(&all.iter().find(|series| series.label == label)?.samples)
    }

    pub(super) fn median(&self, scenario: &str, label: &str, name: &str) -> Option<f64> {
        quantile(self.samples(scenario, label, name)?, 0.5)
    }

    /// One contender's median over another's.
    pub(super) fn ratio(
        &self,
        scenario: &str,
        [over, under]: [&str; 2],
        name: &str,
    ) -> Option<f64> {
        Some(self.median(scenario, over, name)? / self.median(scenario, under, name)?)
    }

    /// Gives a verdict, unless a contender that it needs was left out.
    pub(super) fn judge(&mut self, claim: impl Into<String>, measured: Option<f64>, bound: Bound) {
        let Some(measured) = measured.filter(|value| value.is_finite()) else {
            return;
        };
        let met = match bound {
            Bound::AtLeast(least) => measured >= least,
            Bound::AtMost(most) => measured <= most,
            Bound::Below(limit) => measured < limit,
            Bound::Between(least, most) => (least..=most).contains(&measured),
        };
        self.targets.push(Target {
            claim: claim.into(),
            measured,
            bound,
            met,
        });
    }

    fn position(&self, scenario: &str, name: &str) -> Option<usize> {
        self.measures
            .iter()
            .position(|each| each.scenario == scenario && each.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_rest_on_medians_and_need_both_contenders() {
        let mut outcome = Outcome::default();
        for (label, sample) in [("a", 1.0), ("b", 4.0), ("a", 2.0), ("a", 90.0)] {
            outcome.record("s", label, &[("m", sample)]);
        }
        outcome.judge(
            "met",
            outcome.ratio("s", ["a", "b"], "m"),
            Bound::AtMost(0.5),
        );
        outcome.judge(
            "missed",
            outcome.ratio("s", ["a", "b"], "m"),
            Bound::Below(0.5),
        );
        outcome.judge(
            "unknown",
            outcome.ratio("s", ["a", "c"], "m"),
            Bound::AtLeast(0.0),
        );
        assert!(
            outcome
                .targets
                .iter()
                .map(|target| target.met)
                .eq([true, false])
        );
    }
}
