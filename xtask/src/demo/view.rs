//! Turns the demo's readings into text.

use std::path::Path;

use super::LINE;
use super::sample::Sample;

/// The cells of a bar that stands for the whole machine.
const WIDTH: usize = 30;

pub(super) fn heading(tree: &Path, machine: f64, ebpf: bool) -> String {
    let sensor = if ebpf {
        "eBPF"
    } else {
        "cgroup files, since eBPF did not load"
    };
    format!(
        "Plimsoll governs {tree}, sensing through {sensor}.\n\
         An online service rises and falls beside best-effort hogs that want all {machine} cores.\n\
         The hogs get what it leaves below the line, at {line:.0}% of the machine.\n\
         The ratio is how far a node with this load would be amplified.\n\n\
         time  online  best-effort   quota   ratio   █ online ░ best-effort | line",
        tree = tree.display(),
        line = LINE * 100.0,
    )
}

pub(super) fn row(second: u64, sample: &Sample, machine: f64) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    format!(
        "{second:>3}s  {:>6.2}  {:>11.2}  {:>6}  {:>6}   [{}]",
        sample.online,
        sample.best_effort,
        or_dash(sample.quota.map(|cores| format!("{cores:.2}"))),
        or_dash(sample.ratio.map(|ratio| format!("{ratio:.2}×"))),
        bar(sample, machine),
    )
}

fn bar(sample: &Sample, machine: f64) -> String {
    let cells = |cores: f64| (cores / machine * WIDTH as f64).round() as usize;
    let cell = |index| match index {
        _ if index < cells(sample.online) => '█',
        _ if index < cells(sample.online + sample.best_effort) => '░',
        _ => ' ',
    };
    let line = cells(machine * LINE);
    (0..line)
        .map(cell)
        .chain(['|'])
        .chain((line..WIDTH).map(cell))
        .collect()
}

pub(super) fn summary(samples: &[Sample], machine: f64) -> String {
    if samples.is_empty() {
        return "\nStopped before the first reading.".to_owned();
    }
    let range = |value: fn(&Sample) -> Option<f64>, unit: &str| {
        let values = || samples.iter().filter_map(value);
        match values().reduce(f64::min).zip(values().reduce(f64::max)) {
            Some((low, high)) => format!("{low:.2} to {high:.2}{unit}"),
            None => "none".to_owned(),
        }
    };
    let percent = |value: fn(&Sample) -> f64| {
        samples.iter().map(value).sum::<f64>() / samples.len() as f64 / machine * 100.0
    };
    format!(
        "\nOver {} s:\n  \
         online use           {}\n  \
         best-effort use      {}\n  \
         best-effort quota    {}\n  \
         amplification ratio  {}\n  \
         mean load            {:.0}% online, {:.0}% with best-effort work, for a line at {:.0}%\n",
        samples.len(),
        range(|sample| Some(sample.online), " cores"),
        range(|sample| Some(sample.best_effort), " cores"),
        range(|sample| sample.quota, " cores"),
        range(|sample| sample.ratio, "×"),
        percent(|sample| sample.online),
        percent(|sample| sample.online + sample.best_effort),
        LINE * 100.0,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Sample = Sample {
        online: 0.2,
        best_effort: 1.4,
        quota: Some(1.4),
        ratio: None,
    };
    const OVER: Sample = Sample {
        online: 1.2,
        best_effort: 0.6,
        quota: Some(0.4),
        ratio: None,
    };

    #[test]
    fn the_bar_shows_load_on_either_side_of_the_line() {
        assert_eq!(bar(&QUIET, 2.0), "███░░░░░░░░░░░░░░░░░░░░░|      ");
        assert_eq!(bar(&OVER, 2.0), "██████████████████░░░░░░|░░░   ");
    }

    #[test]
    fn the_summary_says_only_what_was_measured() {
        let text = summary(&[QUIET, OVER], 2.0);
        for part in [
            "quota    0.40 to 1.40 cores",
            "ratio  none",
            "35% online, 85% with",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }
}
