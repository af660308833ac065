//! Draws `results.svg`: a grid of small bar charts, one for each measure that is marked as plotted.
//!
//! A bar is a series' median, and a line across it spans the series' samples. Sizes are in pixels.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::canvas::{self, Area, INK, MUTED_INK, PLIMSOLL_BLUE};
use crate::bench::results::{Measure, Results};
use crate::bench::stats::{Spread, format_number};

const COLUMNS: usize = 2;
const PANEL_WIDTH: u32 = 480;
const TOP_MARGIN: u32 = 12;
const LEFT_MARGIN: i32 = 16;
const FOOTNOTE_HEIGHT: u32 = 22;

// From top to bottom, a panel has a heading of two lines, a row for each bar, and a gap.
const TITLE_PIXELS: f64 = 14.0;
const SUBTITLE_TOP: i32 = 20;
const HEADING_HEIGHT: u32 = 38;
const ROW_HEIGHT: u32 = 20;
const PANEL_GAP: u32 = 28;

// From left to right, a row has a label, a bar, and a value.
const LABEL_WIDTH: u32 = 200;
const VALUE_WIDTH: u32 = 70;
const TEXT_PADDING: i32 = 6;
/// The thickness of a bar, as a share of its row's height.
const BAR_THICKNESS: f64 = 0.7;

/// An outlier may stretch the axis to this multiple of the greatest median, and is cut off there.
const MAX_AXIS_STRETCH: f64 = 1.3;
/// The shortest axis, which keeps a chart of zeros from having an empty range.
const MIN_AXIS_END: f64 = 1e-9;

const PEER_GREY: RGBColor = RGBColor(0xb8, 0xc2, 0xcc);

/// A series, as its row in a chart shows it.
struct Bar<'a> {
    label: &'a str,
    spread: Spread,
}

pub(in crate::bench) fn draw(results: &Results) -> Result<String> {
    let measures: Vec<&Measure> = results
        .by_section
        .values()
        .flat_map(|result| &result.measures)
        .filter(|measure| measure.plotted)
        .collect();

    let grid_height: u32 = measures.chunks(COLUMNS).map(grid_row_height).sum();
    let width = COLUMNS as u32 * PANEL_WIDTH;
    let height = TOP_MARGIN + grid_height + FOOTNOTE_HEIGHT;

    canvas::render(width, height, |canvas| {
        let (_margin, mut remaining) = canvas.split_vertically(TOP_MARGIN);

        for row in measures.chunks(COLUMNS) {
            let (row_area, below) = remaining.split_vertically(grid_row_height(row));
            let panels = row_area.split_evenly((1, COLUMNS));
            for (panel, measure) in panels.iter().zip(row) {
                draw_panel(panel, measure)?;
            }
            remaining = below;
        }

        let style = canvas::text(MUTED_INK);
        remaining.draw_text(&footnote(results), &style, (LEFT_MARGIN, 0))?;
        Ok(())
    })
}

/// Returns the height of the tallest of the panels that stand side by side.
fn grid_row_height(measures: &[&Measure]) -> u32 {
    let most_bars = measures.iter().map(|measure| measure.series.len()).max();
    HEADING_HEIGHT + most_bars.unwrap_or(0) as u32 * ROW_HEIGHT + PANEL_GAP
}

fn footnote(results: &Results) -> String {
    let mut text = "Bars are medians, and lines span all samples; › marks one that goes on. \
                    Models are not the real programs."
        .to_owned();

    if results.by_section.values().any(|result| result.setup.quick) {
        text += " From a quick run: not reliable.";
    }
    text
}

fn draw_panel(panel: &Area, measure: &Measure) -> Result<()> {
    let title_style = canvas::title(TITLE_PIXELS);
    let subtitle_style = canvas::text(MUTED_INK);
    panel.draw_text(&measure.name, &title_style, (LEFT_MARGIN, 0))?;
    panel.draw_text(
        &measure.scenario,
        &subtitle_style,
        (LEFT_MARGIN, SUBTITLE_TOP),
    )?;

    let mut bars = Vec::new();
    for series in &measure.series {
        if let Some(spread) = Spread::of(&series.samples) {
            let label = &series.label;
            bars.push(Bar { label, spread });
        }
    }

    let axis_end = axis_end(&bars);
    let (_heading, mut remaining) = panel.split_vertically(HEADING_HEIGHT);
    for bar in &bars {
        let (row, below) = remaining.split_vertically(ROW_HEIGHT);
        draw_bar(&row, bar, axis_end)?;
        remaining = below;
    }
    Ok(())
}

/// Returns the value at the right end of a chart's axis.
fn axis_end(bars: &[Bar]) -> f64 {
    let mut greatest_sample = MIN_AXIS_END;
    let mut greatest_median = MIN_AXIS_END;
    for bar in bars {
        greatest_sample = greatest_sample.max(bar.spread.max);
        greatest_median = greatest_median.max(bar.spread.median);
    }

    greatest_sample.min(greatest_median * MAX_AXIS_STRETCH)
}

fn draw_bar(row: &Area, bar: &Bar, axis_end: f64) -> Result<()> {
    // In these coordinates x is the measured value, and y is 0 in the middle of the row.
    let chart = ChartBuilder::on(row)
        .margin_left(LABEL_WIDTH)
        .margin_right(VALUE_WIDTH)
        .build_cartesian_2d(0.0..axis_end, -1.0..1.0)?;
    let area = chart.plotting_area();

    let min = bar.spread.min.clamp(0.0, axis_end);
    let median = bar.spread.median.clamp(0.0, axis_end);
    let max = bar.spread.max.clamp(0.0, axis_end);

    let colour = if bar.label.starts_with("Plimsoll") {
        PLIMSOLL_BLUE
    } else {
        PEER_GREY
    };
    let corners = [(0.0, BAR_THICKNESS), (median, -BAR_THICKNESS)];
    area.draw(&Rectangle::new(corners, colour.filled()))?;
    area.draw(&PathElement::new([(min, 0.0), (max, 0.0)], INK))?;

    let label_style = canvas::label(HPos::Right);
    let label = Text::new(bar.label.to_owned(), (-TEXT_PADDING, 0), label_style);
    area.draw(&(EmptyElement::at((0.0, 0.0)) + label))?;

    let value_style = canvas::label(HPos::Left);
    let value = Text::new(value_text(bar, axis_end), (TEXT_PADDING, 0), value_style);
    area.draw(&(EmptyElement::at((max, 0.0)) + value))?;
    Ok(())
}

/// Formats a bar's median, after a "›" if its greatest sample is cut off.
fn value_text(bar: &Bar, axis_end: f64) -> String {
    let median = format_number(bar.spread.median);

    if bar.spread.max > axis_end {
        format!("› {median}")
    } else {
        median
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::options::Section;
    use crate::bench::results::SectionResult;

    /// Draws one chart with one series.
    fn draw_series(label: &str, samples: &[f64]) -> String {
        let mut result = SectionResult::default();
        for &sample in samples {
            result.record("scenario", label, &[("time", sample)]);
        }
        result.include_in_plot("scenario", "time");

        let mut results = Results::default();
        results.by_section.insert(Section::Reaction, result);
        draw(&results).unwrap()
    }

    #[test]
    fn only_a_series_that_is_cut_off_is_marked() {
        let with_outlier = draw_series("Plimsoll", &[10.0, 11.0, 500.0]);
        let without_outlier = draw_series("Plimsoll", &[10.0, 11.0, 12.0]);

        assert!(with_outlier.contains("› 11.0"), "{with_outlier}");
        assert!(without_outlier.contains("11.0"), "{without_outlier}");
        assert!(!without_outlier.contains("› 11.0"), "{without_outlier}");
    }
}
