//! A replay as an SVG: for each resource, use and prediction above the ratio.

use super::{Figures, Step};
use crate::{decide::DAY, model::Resource};

const WIDTH: f64 = 960.0;
const LEFT: f64 = 80.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 20.0;
const PLOT_HEIGHT: f64 = 130.0;
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 60.0;
const MAX_TICKS: usize = 15;

/// A name, a colour and a figure.
type Line = (&'static str, &'static str, fn(&Figures) -> Option<f64>);

const AMOUNTS: [Line; 3] = [
    ("requests", "#9aa5b1", |at| Some(at.requests)),
    ("use", "#2680c2", |at| at.usage),
    ("predicted peak", "#de7a00", |at| at.predicted_peak),
];
const RATIO: [Line; 1] = [("ratio", "#147d64", |at| Some(at.ratio.0))];

pub fn draw(steps: &[Step]) -> String {
    let panels = Resource::ALL.into_iter().flat_map(|each| {
        [
            panel(steps, each, &AMOUNTS, &|amount| each.show(amount)),
            panel(steps, each, &RATIO, &|ratio| format!("{ratio:.1}")),
        ]
    });
    let placed = panels.enumerate().map(|(index, panel)| {
        let top = 34.0 + index as f64 * PANEL_HEIGHT;
        format!("<g transform='translate({LEFT} {top})'>\n{panel}</g>\n")
    });
    let height = 4.0 * PANEL_HEIGHT + 10.0;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' \
         font-size='12' fill='#1f2933'>\n<title>Use, prediction and ratio</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
        placed.collect::<String>()
    )
}

fn panel(
    steps: &[Step],
    resource: Resource,
    lines: &[Line],
    show: &dyn Fn(f64) -> String,
) -> String {
    let values =
        |line: &Line| steps.iter().map(|step| line.2(&step.figures[resource])).collect::<Vec<_>>();
    let top = lines.iter().flat_map(values).flatten().fold(1.0, f64::max);
    let x = |index: usize| PLOT_WIDTH * index as f64 / steps.len().max(1) as f64;
    let y = |value: f64| PLOT_HEIGHT * (1.0 - value / top);

    let mut text = format!("<text y='-12' font-weight='bold'>{resource}</text>\n");
    for level in [0.0, top / 2.0, top] {
        text += &format!(
            "<path d='M0 {0:.1}h{PLOT_WIDTH}' stroke='#e4e7eb'/><text x='-8' y='{0:.1}' dy='4' text-anchor='end'>{1}</text>\n",
            y(level),
            show(level)
        );
    }
    for index in (0..steps.len()).step_by(DAY * steps.len().div_ceil(DAY * MAX_TICKS).max(1)) {
        let (x, day) = (x(index), index / DAY);
        text += &format!("<text x='{x:.1}' y='{PLOT_HEIGHT}' dy='16'>day {day}</text>\n");
    }
    for (place, line @ (name, colour, _)) in lines.iter().enumerate() {
        let (mut path, mut command) = (String::new(), 'M');
        for (index, value) in values(line).into_iter().enumerate() {
            path.extend(value.map(|value| format!("{command}{:.1} {:.1}", x(index), y(value))));
            command = if value.is_some() { 'L' } else { 'M' };
        }
        text += &format!(
            "<text x='{}' y='-12' fill='{colour}'>{name}</text><path d='{path}' fill='none' stroke='{colour}'/>\n",
            70 + 70 * place
        );
    }
    text
}
