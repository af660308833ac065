//! Formats the demo's output: a heading, a row for each sample, and a summary.
//!
//! Throughout, `capacity` is the machine's size in cores.

use std::path::Path;

use super::meter::Sample;
use super::scenario::THRESHOLD;

/// The number of characters in a bar, which stands for the whole machine.
const BAR_CELLS: usize = 30;

/// The source from which the agent reads CPU use.
#[derive(Clone, Copy)]
pub(super) enum Sensor {
    Ebpf,
    CgroupFiles,
}

pub(super) fn heading(tree_dir: &Path, capacity: f64, sensor: Sensor) -> String {
    let tree = tree_dir.display();
    let sensor = match sensor {
        Sensor::Ebpf => "eBPF",
        Sensor::CgroupFiles => "cgroup files, since eBPF did not load",
    };
    let threshold_percent = THRESHOLD * 100.0;

    format!(
        "Plimsoll governs {tree}, sensing through {sensor}.\n\
         An online service rises and falls beside best-effort hogs \
         that want all {capacity} cores.\n\
         The hogs get what it leaves below the threshold, {threshold_percent:.0}% of the machine.\n\
         The ratio is how far a node with this load would be amplified.\n\n\
         time  online  best-effort   quota   ratio   █ online ░ best-effort | threshold"
    )
}

pub(super) fn row(second: u64, sample: &Sample, capacity: f64) -> String {
    let online = sample.online_cores;
    let best_effort = sample.best_effort_cores;
    let quota = match sample.quota_cores {
        Some(cores) => format!("{cores:.2}"),
        None => "-".to_owned(),
    };
    let ratio = match sample.amplification_ratio {
        Some(ratio) => format!("{ratio:.2}×"),
        None => "-".to_owned(),
    };
    let bar = bar(sample, capacity);

    format!("{second:>3}s  {online:>6.2}  {best_effort:>11.2}  {quota:>6}  {ratio:>6}   [{bar}]")
}

/// Draws online use and then best-effort use, with a `|` at the threshold.
fn bar(sample: &Sample, capacity: f64) -> String {
    let cells_for = |cores: f64| (cores / capacity * BAR_CELLS as f64).round() as usize;
    let online_end = cells_for(sample.online_cores);
    let best_effort_end = cells_for(sample.total_cores());
    let threshold_cell = cells_for(capacity * THRESHOLD);

    let mut bar = String::new();
    for cell in 0..BAR_CELLS {
        if cell == threshold_cell {
            bar.push('|');
        }

        if cell < online_end {
            bar.push('█');
        } else if cell < best_effort_end {
            bar.push('░');
        } else {
            bar.push(' ');
        }
    }
    bar
}

pub(super) fn summary(samples: &[Sample], capacity: f64) -> String {
    if samples.is_empty() {
        return "\nStopped before the first reading.".to_owned();
    }

    let seconds = samples.len();
    let online = range_of(samples, " cores", |sample| Some(sample.online_cores));
    let best_effort = range_of(samples, " cores", |sample| Some(sample.best_effort_cores));
    let quota = range_of(samples, " cores", |sample| sample.quota_cores);
    let ratio = range_of(samples, "×", |sample| sample.amplification_ratio);

    let online_percent = mean_of(samples, |sample| sample.online_cores) / capacity * 100.0;
    let total_percent = mean_of(samples, Sample::total_cores) / capacity * 100.0;
    let threshold_percent = THRESHOLD * 100.0;

    format!(
        "\nOver {seconds} s:\n  \
         online use           {online}\n  \
         best-effort use      {best_effort}\n  \
         best-effort quota    {quota}\n  \
         amplification ratio  {ratio}\n  \
         mean load            {online_percent:.0}% online, \
         {total_percent:.0}% with best-effort work, for a threshold of {threshold_percent:.0}%\n"
    )
}

/// Describes the lowest and highest value of a field, over the samples that have one.
fn range_of(samples: &[Sample], unit: &str, field: fn(&Sample) -> Option<f64>) -> String {
    let lowest = samples.iter().filter_map(field).reduce(f64::min);
    let highest = samples.iter().filter_map(field).reduce(f64::max);

    match (lowest, highest) {
        (Some(lowest), Some(highest)) => format!("{lowest:.2} to {highest:.2}{unit}"),
        _ => "none".to_owned(),
    }
}

fn mean_of(samples: &[Sample], field: fn(&Sample) -> f64) -> f64 {
    samples.iter().map(field).sum::<f64>() / samples.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: f64 = 2.0;
    const AT_THRESHOLD: Sample = Sample {
        online_cores: 0.2,
        best_effort_cores: 1.4,
        quota_cores: Some(1.4),
        amplification_ratio: None,
    };
    const OVER_THRESHOLD: Sample = Sample {
        online_cores: 1.2,
        best_effort_cores: 0.6,
        quota_cores: Some(0.4),
        amplification_ratio: None,
    };

    #[test]
    fn the_bar_shows_load_on_either_side_of_the_threshold() {
        let at_threshold = bar(&AT_THRESHOLD, CAPACITY);
        let over_threshold = bar(&OVER_THRESHOLD, CAPACITY);

        assert_eq!(at_threshold, "███░░░░░░░░░░░░░░░░░░░░░|      ");
        assert_eq!(over_threshold, "██████████████████░░░░░░|░░░   ");
    }

    #[test]
    fn the_summary_says_only_what_was_measured() {
        let text = summary(&[AT_THRESHOLD, OVER_THRESHOLD], CAPACITY);

        assert!(text.contains("quota    0.40 to 1.40 cores"), "{text}");
        assert!(text.contains("ratio  none"), "{text}");
        assert!(text.contains("35% online, 85% with"), "{text}");
    }
}
