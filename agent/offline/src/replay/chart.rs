//! A replay as an SVG: for each resource, use and prediction above the ratio.

use super::{Figures, Step};
use crate::text::svg::{self, BLUE, GREEN, GREY, Line, ORANGE, Panel};
use plimsoll_core::{
    decide::DAY,
    model::{PerResource, Resource},
};

const MAX_TICKS: usize = 15;
pub const UNITS: PerResource<(f64, &str)> = PerResource {
    cpu: (1000.0, " cores"),
    memory: ((1 << 30) as f64, " GiB"),
};

/// For values that each stand for `stride` steps.
pub fn day_ticks(steps: usize, stride: usize) -> Vec<(usize, String)> {
    let days = (0..steps).step_by(DAY * steps.div_ceil(DAY * MAX_TICKS).max(1));
    days.map(|step| (step / stride, format!("day {}", step / DAY)))
        .collect()
}

pub fn draw(steps: &[Step]) -> String {
    let panels = Resource::ALL.into_iter().flat_map(|each| {
        let line = |name, colour, value: fn(&Figures) -> Option<f64>| Line {
            name,
            colour,
            values: steps
                .iter()
                .map(|step| value(&step.figures[each]))
                .collect(),
        };
        let panel = |unit, lines| Panel {
            title: each.to_string(),
            lines,
            unit,
            ticks: day_ticks(steps.len(), 1),
            mark: None,
        };
        let amounts = vec![
            line("requests", GREY, |at| Some(at.requests)),
            line("use", BLUE, |at| at.usage),
            line("predicted peak", ORANGE, |at| at.predicted_peak),
        ];
        [
            panel(UNITS[each], amounts),
            panel((1.0, ""), vec![line("ratio", GREEN, |at| Some(at.ratio.0))]),
        ]
    });
    svg::draw("Use, prediction and ratio", &Vec::from_iter(panels))
}
