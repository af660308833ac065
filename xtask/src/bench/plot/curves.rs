//! Draws `services.svg`: the services section's measures, against how busy the node is.
//!
//! The grid has a row for each service, and a column for each measure. A contender has one point
//! for each `thresholdPercent` at which it ran. Sizes are in pixels.

use std::ops::Range;

use anyhow::Result;
use clap::ValueEnum;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::canvas::{self, Area, INK, MUTED_INK, PLIMSOLL_BLUE, TEXT_PIXELS};
use crate::bench::contender::Contender;
use crate::bench::results::SectionResult;
use crate::bench::sections::{JOB_RATE, NODE_BUSY, RELATIVE_P99, RELATIVE_P999, Service};
use crate::bench::stats::format_number;

const MEASURES: [&str; 3] = [RELATIVE_P99, RELATIVE_P999, JOB_RATE];

const WIDTH: u32 = 960;
const GRID_HEIGHT: u32 = 505;
const LEGEND_HEIGHT: u32 = 55;

const TITLE_TOP: i32 = 16;
const PANEL_TOP_MARGIN: u32 = 40;
const PANEL_RIGHT_MARGIN: u32 = 20;
const X_LABELS_HEIGHT: u32 = 38;
const Y_LABELS_WIDTH: u32 = 50;
const MAX_TICKS: usize = 5;
const LINE_WIDTH: u32 = 2;
const POINT_RADIUS: u32 = 4;

const LEGEND_COLUMNS: usize = 4;
const LEGEND_COLUMN_WIDTH: i32 = 230;
const LEGEND_ROW_HEIGHT: i32 = 20;
const LEGEND_TOP: i32 = 15;
const LEGEND_TEXT_OFFSET: i32 = 10;

/// The x axis, in percent. It is widened if a point lies outside.
const USUAL_BUSY_RANGE: Range<f64> = 30.0..100.0;
const GRID_GREY: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);

/// A chart of one measure for one service.
struct Panel {
    title: String,
    curves: Vec<Curve>,
}

/// A contender's results in one panel.
struct Curve {
    contender: Contender,
    points: Vec<Point>,
}

/// The medians of a contender's runs at one threshold.
struct Point {
    busy_percent: f64,
    value: f64,
}

pub(in crate::bench) fn draw(result: &SectionResult) -> Result<String> {
    let mut panels = Vec::new();
    for service in Service::ALL {
        for measure in MEASURES {
            panels.push(Panel::collect(result, service, measure));
        }
    }

    canvas::render(WIDTH, GRID_HEIGHT + LEGEND_HEIGHT, |canvas| {
        let (grid, legend) = canvas.split_vertically(GRID_HEIGHT);

        let cells = grid.split_evenly((Service::ALL.len(), MEASURES.len()));
        for (cell, panel) in cells.iter().zip(&panels) {
            panel.draw(cell)?;
        }
        draw_legend(&legend, &panels)
    })
}

impl Panel {
    fn collect(result: &SectionResult, service: Service, measure: &str) -> Self {
        let mut curves = Vec::new();

        for &contender in Contender::value_variants() {
            let points = points_of(result, service, measure, contender);
            // Running alone is only the baseline of the other contenders' ratios.
            if contender != Contender::Alone && !points.is_empty() {
                curves.push(Curve { contender, points });
            }
        }

        let title = format!("{}: {measure}", service.name());
        Self { title, curves }
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let title_position = (Y_LABELS_WIDTH as i32, TITLE_TOP);
        area.draw_text(&self.title, &canvas::title(TEXT_PIXELS), title_position)?;

        let mut chart = ChartBuilder::on(area)
            .margin_top(PANEL_TOP_MARGIN)
            .margin_right(PANEL_RIGHT_MARGIN)
            .x_label_area_size(X_LABELS_HEIGHT)
            .y_label_area_size(Y_LABELS_WIDTH)
            .build_cartesian_2d(self.busy_range(), self.value_range())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_GREY)
            .axis_style(TRANSPARENT)
            .label_style(canvas::text(INK))
            .axis_desc_style(canvas::text(MUTED_INK))
            .x_desc("node busy")
            .x_labels(MAX_TICKS)
            .x_label_formatter(&|percent| format!("{percent:.0}%"))
            .y_labels(MAX_TICKS)
            .y_label_formatter(&|&value| format_number(value))
            .draw()?;

        for curve in &self.curves {
            let style = colour_of(curve.contender).filled().stroke_width(LINE_WIDTH);
            let coordinates = curve
                .points
                .iter()
                .map(|point| (point.busy_percent, point.value));
            chart.draw_series(LineSeries::new(coordinates, style).point_size(POINT_RADIUS))?;
        }
        Ok(())
    }

    fn busy_range(&self) -> Range<f64> {
        let mut range = USUAL_BUSY_RANGE;
        for point in self.points() {
            range.start = range.start.min(point.busy_percent);
            range.end = range.end.max(point.busy_percent);
        }
        range
    }

    /// Returns the y axis, from 0 to the first even number that no point exceeds.
    fn value_range(&self) -> Range<f64> {
        let greatest = self.points().map(|point| point.value).fold(1.0, f64::max);
        0.0..(greatest / 2.0).ceil() * 2.0
    }

    fn points(&self) -> impl Iterator<Item = &Point> {
        self.curves.iter().flat_map(|curve| &curve.points)
    }

    fn shows(&self, contender: Contender) -> bool {
        self.curves.iter().any(|curve| curve.contender == contender)
    }
}

/// Returns a point for each of the service's scenarios in which the contender ran.
fn points_of(
    result: &SectionResult,
    service: Service,
    measure_name: &str,
    contender: Contender,
) -> Vec<Point> {
    let label = contender.label();
    let mut points = Vec::new();

    for measure in &result.measures {
        // A scenario's name begins with that of its service.
        let scenario = &measure.scenario;
        if measure.name != measure_name || !scenario.starts_with(service.name()) {
            continue;
        }

        if let Some(busy_percent) = result.median(scenario, label, NODE_BUSY)
            && let Some(value) = result.median(scenario, label, measure_name)
        {
            points.push(Point {
                busy_percent,
                value,
            });
        }
    }
    points
}

fn draw_legend(area: &Area, panels: &[Panel]) -> Result<()> {
    let contenders = Contender::value_variants()
        .iter()
        .filter(|&&contender| panels.iter().any(|panel| panel.shows(contender)));

    for (index, &contender) in contenders.enumerate() {
        let column = (index % LEGEND_COLUMNS) as i32;
        let row = (index / LEGEND_COLUMNS) as i32;
        let x = Y_LABELS_WIDTH as i32 + column * LEGEND_COLUMN_WIDTH;
        let y = LEGEND_TOP + row * LEGEND_ROW_HEIGHT;

        let dot = Circle::new((x, y), POINT_RADIUS, colour_of(contender).filled());
        area.draw(&dot)?;

        let style = canvas::label(HPos::Left);
        area.draw_text(contender.label(), &style, (x + LEGEND_TEXT_OFFSET, y))?;
    }
    Ok(())
}

fn colour_of(contender: Contender) -> RGBColor {
    match contender {
        Contender::Alone | Contender::NoAgent => INK,
        Contender::Systemd => PLIMSOLL_BLUE,
        Contender::Cgroupfs => RGBColor(0x14, 0x7d, 0x64),
        Contender::ConfigMap => RGBColor(0x62, 0xb0, 0xe8),
        Contender::NoSlice => RGBColor(0x8e, 0xed, 0xc7),
        Contender::Koordinator => RGBColor(0xc2, 0x6a, 0x00),
        Contender::KoordinatorCpuset => RGBColor(0xba, 0x25, 0x25),
        Contender::Volcano => RGBColor(0x7b, 0x87, 0x94),
    }
}
