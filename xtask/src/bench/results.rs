//! The benchmark's results: each section's raw samples, and whether it met its targets.
//!
//! These types are the format of `results.json`. A series of samples is identified by its scenario
//! (a table in `results.md`), its label (a row, usually a contender), and its measure (a column).

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::options::Section;
use super::stats;
use crate::files;

/// The name of a measure, and the value that one run gave for it.
pub(super) type Reading = (&'static str, f64);

/// The latest result of every section that has been run.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Results {
    pub by_section: BTreeMap<Section, SectionResult>,
}

impl Results {
    /// Reads earlier results. There are none if the file does not exist.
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

/// The result of running one section.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SectionResult {
    /// The machine and the build. Each section has its own, since sections can be run separately.
    pub setup: Setup,
    /// The parameters with which the section measured.
    pub method: Value,
    pub targets: Vec<Target>,
    pub measures: Vec<Measure>,
}

/// The machine and the build on which a section ran.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Setup {
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    /// The agent's Cargo profile, which is unknown for a binary given with `--agent`.
    pub profile: Option<String>,
    pub quick: bool,
}

/// A quantity that was measured in one scenario.
#[derive(Serialize, Deserialize)]
pub(super) struct Measure {
    /// The conditions of the measurement. Measures with the same scenario share a table.
    pub scenario: String,
    /// The name of the quantity, with its unit.
    pub name: String,
    /// Whether the measure has a chart in `results.svg`.
    pub plotted: bool,
    pub series: Vec<Series>,
}

impl Measure {
    /// Returns the samples of the series that has this label.
    pub(super) fn samples(&self, label: &str) -> Option<&[f64]> {
        let series = self.series.iter().find(|series| series.label == label)?;
        Some(&series.samples)
    }

    fn add_sample(&mut self, label: &str, sample: f64) {
        match self.series.iter_mut().find(|series| series.label == label) {
            Some(series) => series.samples.push(sample),
            None => self.series.push(Series {
                label: label.to_owned(),
                samples: vec![sample],
            }),
        }
    }
}

/// The samples of one measure for one contender, or for another thing that is compared.
#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    pub label: String,
    pub samples: Vec<f64>,
}

/// A goal for a measured value, and whether the value met it.
#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    /// A description of the value.
    pub claim: String,
    pub measured: f64,
    pub bound: Bound,
    pub met: bool,
}

/// The range in which a measured value meets its target.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
    /// A range that includes both of its ends.
    Between(f64, f64),
}

impl Bound {
    fn contains(self, value: f64) -> bool {
        match self {
            Self::AtLeast(min) => value >= min,
            Self::AtMost(max) => value <= max,
            Self::Below(limit) => value < limit,
            Self::Between(min, max) => (min..=max).contains(&value),
        }
    }
}

impl SectionResult {
    /// Adds each reading of one run as a sample of its measure.
    pub(super) fn record(&mut self, scenario: &str, label: &str, readings: &[Reading]) {
        for &(name, value) in readings {
            let index = match self.index_of(scenario, name) {
                Some(index) => index,
                None => self.add_measure(scenario, name),
            };
            self.measures[index].add_sample(label, value);
        }
    }

    /// Gives a measure a chart in `results.svg`, if it has been recorded.
    pub(super) fn include_in_plot(&mut self, scenario: &str, name: &str) {
        if let Some(index) = self.index_of(scenario, name) {
            self.measures[index].plotted = true;
        }
    }

    pub(super) fn samples(&self, scenario: &str, label: &str, name: &str) -> Option<&[f64]> {
        let index = self.index_of(scenario, name)?;
        self.measures[index].samples(label)
    }

    pub(super) fn median(&self, scenario: &str, label: &str, name: &str) -> Option<f64> {
        stats::median(self.samples(scenario, label, name)?)
    }

    /// Returns the median of the series `label`, divided by that of the series `baseline`.
    pub(super) fn ratio(
        &self,
        scenario: &str,
        label: &str,
        baseline: &str,
        name: &str,
    ) -> Option<f64> {
        Some(self.median(scenario, label, name)? / self.median(scenario, baseline, name)?)
    }

    /// Records whether a value meets a target.
    ///
    /// Nothing is recorded if the value is not finite, or is missing because a contender that it
    /// needs was left out.
    pub(super) fn check_target(&mut self, claim: &str, measured: Option<f64>, bound: Bound) {
        if let Some(measured) = measured
            && measured.is_finite()
        {
            self.targets.push(Target {
                claim: claim.to_owned(),
                measured,
                bound,
                met: bound.contains(measured),
            });
        }
    }

    fn index_of(&self, scenario: &str, name: &str) -> Option<usize> {
        self.measures
            .iter()
            .position(|measure| measure.scenario == scenario && measure.name == name)
    }

    /// Adds a measure with no samples, and returns its index.
    fn add_measure(&mut self, scenario: &str, name: &str) -> usize {
        self.measures.push(Measure {
            scenario: scenario.to_owned(),
            name: name.to_owned(),
            plotted: false,
            series: Vec::new(),
        });
        self.measures.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCENARIO: &str = "scenario";
    const LATENCY: &str = "latency";

    #[test]
    fn targets_compare_medians_and_need_both_contenders() {
        // The medians are 2 and 4, whatever the outlier.
        let mut result = SectionResult::default();
        for (label, sample) in [
            ("ours", 1.0),
            ("theirs", 4.0),
            ("ours", 2.0),
            ("ours", 90.0),
        ] {
            result.record(SCENARIO, label, &[(LATENCY, sample)]);
        }
        let half = result.ratio(SCENARIO, "ours", "theirs", LATENCY);
        let unknown = result.ratio(SCENARIO, "ours", "left out", LATENCY);

        result.check_target("met", half, Bound::AtMost(0.5));
        result.check_target("missed", half, Bound::Below(0.5));
        result.check_target("unknown", unknown, Bound::AtLeast(0.0));

        let met: Vec<bool> = result.targets.iter().map(|target| target.met).collect();
        assert_eq!(met, [true, false]);
    }
}
