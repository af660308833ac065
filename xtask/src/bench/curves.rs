//! The real services' results as one SVG: each measure against how busy the node is.

use clap::ValueEnum;

use super::contender::Contender;
use super::results::Outcome;
use super::sections::{BUSY, JOBS, P99, P999, SERVICES};
use super::stats::figure;

const SIZE: [f64; 2] = [250.0, 170.0];
/// By contender.
const COLOURS: [&str; 9] = [
    "", "#1f2933", "#2680c2", "#147d64", "#62b0e8", "#8eedc7", "#c26a00", "#ba2525", "#7b8794",
];

pub(super) fn draw(outcome: &Outcome) -> String {
    let contenders = || Contender::value_variants().iter().zip(COLOURS).skip(1);
    let (mut body, mut shown) = (String::new(), Vec::new());
    for (row, service) in SERVICES.into_iter().enumerate() {
        for (column, measure) in [P99, P999, JOBS].into_iter().enumerate() {
            let scenarios = outcome
                .measures
                .iter()
                .filter(|it| it.scenario.starts_with(service) && it.name == measure);
            let points = |label| {
                let point = |scenario: &str| {
                    Some([
                        outcome.median(scenario, label, BUSY)?,
                        outcome.median(scenario, label, measure)?,
                    ])
                };
                Vec::from_iter(scenarios.clone().filter_map(|it| point(&it.scenario)))
            };
            let lines: Vec<_> = contenders()
                .map(|(it, colour)| (it.label(), colour, points(it.label())))
                .filter(|it| !it.2.is_empty())
                .collect();
            let (left, top) = (50 + 315 * column, 40 + 245 * row);
            body += &format!(
                "<g transform='translate({left} {top})'><text y='-14' font-weight='bold'>{service}: {measure}</text>\n{}</g>\n",
                panel(&lines)
            );
            shown = lines;
        }
    }
    for (index, (label, colour, _)) in shown.iter().enumerate() {
        let (x, y) = (50 + 230 * (index % 4), 520 + 20 * (index / 4));
        body += &format!(
            "<circle cx='{x}' cy='{y}' r='5' fill='{colour}'/><text x='{x}' y='{y}' dx='10' dy='4'>{label}</text>\n"
        );
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 960 560' font-family='sans-serif' font-size='12' fill='#1f2933'>\n\
         <title>Real services beside batch work</title>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn panel(lines: &[(&str, &str, Vec<[f64; 2]>)]) -> String {
    let top = (lines
        .iter()
        .flat_map(|line| &line.2)
        .map(|point| point[1])
        .fold(1.0, f64::max)
        / 2.0)
        .ceil()
        * 2.0;
    let ([width, height], mut text) = (SIZE, String::new());
    let (x, y) = (
        |busy: f64| width * (busy - 30.0) / 70.0,
        |value: f64| height * (1.0 - value / top),
    );
    for level in [0.0, top / 2.0, top] {
        text += &format!(
            "<path d='M0 {0:.1}h{width}' stroke='#e4e7eb'/><text x='-6' y='{0:.1}' dy='4' text-anchor='end'>{1}</text>",
            y(level),
            figure(level)
        );
    }
    for busy in [40.0, 60.0, 80.0, 100.0] {
        text += &format!(
            "<text x='{:.1}' y='{height}' dy='16' text-anchor='middle'>{busy}%</text>",
            x(busy)
        );
    }
    text += &format!(
        "<text x='{}' y='{height}' dy='32' text-anchor='middle' fill='#616e7c'>node busy</text>\n",
        width / 2.0
    );
    for (_, colour, points) in lines {
        let path: Vec<_> = points
            .iter()
            .map(|it| format!("{:.1},{:.1}", x(it[0]), y(it[1])))
            .collect();
        text += &format!(
            "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2'/>",
            path.join(" ")
        );
        text.extend(points.iter().map(|it| {
            format!(
                "<circle cx='{:.1}' cy='{:.1}' r='4' fill='{colour}'/>",
                x(it[0]),
                y(it[1])
            )
        }));
    }
    text
}
