//! The results as one SVG of small bar charts.

use super::results::{Measure, Results};
use super::stats::{figure, spread};

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 480;
const HEADING: usize = 44;
const ROW: usize = 20;
const GAP: usize = 22;
/// Where the bars begin, and how long the longest may be.
const BAR_START: f64 = 200.0;
const BAR_LENGTH: f64 = 210.0;
/// An outlier may stretch the axis this far beyond the greatest median, and is cut off there.
const HEADROOM: f64 = 1.3;

pub(super) fn draw(results: &Results) -> String {
    let measures = results.0.values().flat_map(|outcome| &outcome.measures);
    let measures: Vec<_> = measures.filter(|measure| measure.plotted).collect();
    let (mut body, mut top) = (String::new(), GAP / 2);
    for row in measures.chunks(COLUMNS) {
        for (column, measure) in row.iter().enumerate() {
            let left = column * PANEL_WIDTH;
            body += &format!(
                "<g transform='translate({left} {top})'>\n{}</g>\n",
                panel(measure)
            );
        }
        let bars = row
            .iter()
            .map(|measure| measure.series.len())
            .max()
            .unwrap_or_default();
        top += HEADING + bars * ROW + GAP;
    }
    let quick = results.0.values().any(|outcome| outcome.setup.quick);
    let caveat = if quick {
        " From a quick run: not reliable."
    } else {
        ""
    };
    let (width, height) = (COLUMNS * PANEL_WIDTH, top + GAP);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2933'>\n\
         <title>Plimsoll's benchmark</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}\
         <text x='16' y='{top}' fill='#616e7c'>Bars are medians, and lines span all samples; \
         › marks one that goes on. Models are not the real programs.{caveat}</text>\n</svg>\n"
    )
}

fn panel(measure: &Measure) -> String {
    let bars = measure
        .series
        .iter()
        .filter_map(|each| Some((&each.label, spread(&each.samples)?)));
    let bars: Vec<_> = bars.collect();
    let greatest = |index: usize| bars.iter().map(|(_, bar)| bar[index]).fold(1e-9, f64::max);
    let axis = greatest(2).min(greatest(1) * HEADROOM);
    let x = |value: f64| BAR_START + BAR_LENGTH * (value / axis).clamp(0.0, 1.0);
    let mut text = format!(
        "<text x='16' y='16' font-size='14' font-weight='bold'>{}</text>\n\
         <text x='16' y='33' fill='#616e7c'>{}</text>\n",
        measure.name, measure.scenario
    );
    for (index, &(label, [least, median, most])) in bars.iter().enumerate() {
        let top = HEADING + index * ROW;
        let (middle, baseline) = (top + 7, top + 11);
        let colour = if label.starts_with("Plimsoll") {
            "#2680c2"
        } else {
            "#b8c2cc"
        };
        let (from, to, length) = (x(least), x(most), x(median) - BAR_START);
        let value = format!("{}{}", if most > axis { "› " } else { "" }, figure(median));
        text += &format!(
            "<text x='{}' y='{baseline}' text-anchor='end'>{label}</text>\
             <rect x='{BAR_START}' y='{top}' width='{length:.1}' height='14' fill='{colour}'/>\
             <path d='M{from:.1} {middle}H{to:.1}' stroke='#1f2933'/>\
             <text x='{:.1}' y='{baseline}'>{value}</text>\n",
            BAR_START - 8.0,
            to + 5.0
        );
    }
    text
}
