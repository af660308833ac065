//! Draws a replay as an SVG chart, for `plimsoll replay --svg`.
//!
//! Each resource has two panels: its requests, use and predicted peak, and under them the
//! amplification ratio. The page of `plimsoll assess` shares the axes.

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_core::{
    decide::{HistorySlot, SLOTS_PER_DAY},
    model::{PerResource, Resource},
};

use super::{ReplayStep, ResourceStep};
use crate::text::svg::{self, AxisLabel, AxisUnit, BLUE, ChartLine, GREEN, GREY, ORANGE, Panel};

const MAX_DAY_LABELS: usize = 15;

/// The units in which millicores and bytes are shown.
pub(crate) const RESOURCE_UNITS: PerResource<AxisUnit> = PerResource {
    cpu: AxisUnit {
        size: 1000.0,
        suffix: " cores",
    },
    memory: AxisUnit {
        size: (1 << 30) as f64,
        suffix: " GiB",
    },
};
const RATIO_UNIT: AxisUnit = AxisUnit {
    size: 1.0,
    suffix: "",
};

/// Returns the text of the SVG file.
pub fn draw(steps: &[ReplayStep]) -> Result<String> {
    let panels: Vec<Panel> = Resource::ALL
        .into_iter()
        .flat_map(|resource| resource_panels(steps, resource))
        .collect();

    let chart = svg::draw("Use, prediction and ratio", &panels)?;
    Ok(chart.into_string())
}

fn resource_panels(steps: &[ReplayStep], resource: Resource) -> [Panel; 2] {
    let line = |name, colour, value: fn(&ResourceStep) -> Option<f64>| {
        let values = steps.iter().map(|step| value(&step.figures[resource]));
        ChartLine {
            name,
            colour,
            values: values.collect(),
        }
    };
    let panel = |y_unit, lines| Panel {
        title: resource.to_string(),
        lines,
        y_unit,
        x_labels: day_labels(None, steps.len(), 1),
        marker: None,
    };

    let amounts = vec![
        line("requests", GREY, |step| Some(step.requests)),
        line("use", BLUE, |step| step.usage),
        line("predicted peak", ORANGE, |step| step.predicted_peak),
    ];
    let ratio = vec![line("ratio", GREEN, |step| Some(step.ratio.0))];

    [
        panel(RESOURCE_UNITS[resource], amounts),
        panel(RATIO_UNIT, ratio),
    ]
}

/// Labels the start of each day on an axis of `steps` five-minute steps, or of every few days if
/// there are many. The labels are dates in UTC if the `start` is known. Each plotted value stands for
/// `steps_per_value` steps.
pub(crate) fn day_labels(
    start: Option<Timestamp>,
    steps: usize,
    steps_per_value: usize,
) -> Vec<AxisLabel> {
    let days_per_label = steps.div_ceil(SLOTS_PER_DAY * MAX_DAY_LABELS).max(1);
    let first_slot = start.map(HistorySlot::of).unwrap_or_default();
    let first_midnight = (SLOTS_PER_DAY - first_slot.index_in_day()) % SLOTS_PER_DAY;

    let label = |step: usize| {
        let text = if start.is_some() {
            let time = HistorySlot(first_slot.0 + step as i64).start();
            time.strftime("%-d %b").to_string()
        } else {
            format!("day {}", step / SLOTS_PER_DAY)
        };
        AxisLabel {
            index: step / steps_per_value,
            text,
        }
    };
    (first_midnight..steps)
        .step_by(SLOTS_PER_DAY * days_per_label)
        .map(label)
        .collect()
}
