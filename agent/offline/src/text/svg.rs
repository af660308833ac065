//! Draws line charts as SVG, for `plimsoll replay --svg` and the page of `plimsoll assess`.
//!
//! A chart is a stack of panels. Each panel has its own axes and a few lines.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use plimsoll_core::text::escape_control_chars;
use plotters::{
    coord::{
        Shift,
        combinators::WithKeyPoints,
        types::{RangedCoordf64, RangedCoordusize},
    },
    prelude::{
        BindKeyPoints, Cartesian2d, ChartBuilder, ChartContext, Circle, Color, DashedLineSeries,
        DrawingArea, EmptyElement, FontDesc, FontFamily, FontStyle, IntoDrawingArea, LineSeries,
        RGBColor, SVGBackend, TRANSPARENT, Text, TextStyle, WHITE,
    },
};

pub(crate) const GREY: RGBColor = RGBColor(0x7b, 0x87, 0x94);
pub(crate) const BLUE: RGBColor = RGBColor(0x26, 0x80, 0xc2);
pub(crate) const ORANGE: RGBColor = RGBColor(0xc2, 0x6a, 0x00);
pub(crate) const GREEN: RGBColor = RGBColor(0x14, 0x7d, 0x64);
const TEXT_COLOUR: RGBColor = RGBColor(0x1f, 0x29, 0x33);
const GRID_COLOUR: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);

// Plotters takes only whole numbers, so all lengths are in half pixels of a chart 960 pixels wide.
const WIDTH: u32 = 1920;
const PANEL_HEIGHT: u32 = 420;
/// The space above the plot, which holds the heading and under it the label of a marker.
const HEADING_HEIGHT: u32 = 100;
const X_LABELS_HEIGHT: u32 = 60;
const Y_LABELS_WIDTH: u32 = 170;
/// The space to the right of the plot, which holds the label of a marker at the last value.
const RIGHT_MARGIN: u32 = 110;
const LINE_WIDTH: u32 = 3;
const THIN_LINE_WIDTH: u32 = 2;
/// The font size. Plotters divides it by 1.24, which gives 12 pixels.
const FONT_SIZE: f64 = 30.0;
/// The distance from the top of a panel to the text of its heading.
const HEADING_TOP: i32 = 24;
const LEGEND_GAP: i32 = 40;
const MARKER_DASH: u32 = 8;
/// The position of a marker's label, from the top of its line. It is above the plot, where no line
/// can cross it.
const MARKER_LABEL_OFFSET: (i32, i32) = (0, -32);
/// The length of the invisible tick marks. Labels stand twice this far from the plot.
const TICK_LENGTH: u32 = 8;
const MAX_Y_LABELS: usize = 6;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Axes = Cartesian2d<WithKeyPoints<RangedCoordusize>, RangedCoordf64>;
type Plot<'a, 'svg> = ChartContext<'a, SVGBackend<'svg>, Axes>;

/// A plot in a chart, with a heading that holds its title and the names of its lines.
pub(crate) struct Panel {
    pub(crate) title: String,
    pub(crate) lines: Vec<ChartLine>,
    pub(crate) y_unit: AxisUnit,
    pub(crate) x_labels: Vec<AxisLabel>,
    /// A dashed vertical line with a label.
    pub(crate) marker: Option<AxisLabel>,
}

/// A line in a panel.
pub(crate) struct ChartLine {
    pub(crate) name: &'static str,
    pub(crate) colour: RGBColor,
    /// The values, evenly spaced from left to right. `None` leaves a gap in the line.
    pub(crate) values: Vec<Option<f64>>,
}

/// The unit in which the vertical axis is labelled.
#[derive(Clone, Copy)]
pub(crate) struct AxisUnit {
    /// The size of the unit in the lines' values, such as 1000 to show millicores as cores.
    pub(crate) size: f64,
    /// The text after each number on the axis.
    pub(crate) suffix: &'static str,
}

/// A label for a position on the horizontal axis.
pub(crate) struct AxisLabel {
    /// The position, as an index into [`ChartLine::values`].
    pub(crate) index: usize,
    pub(crate) text: String,
}

/// Draws the panels one under another. The result can be a file, or part of an HTML page.
pub(crate) fn draw(title: &str, panels: &[Panel]) -> Result<Markup> {
    let height = PANEL_HEIGHT * panels.len() as u32;

    let mut drawing = String::new();
    {
        let root = SVGBackend::with_string(&mut drawing, (WIDTH, height)).into_drawing_area();
        root.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(root.split_evenly((panels.len(), 1))) {
            panel.draw(&area)?;
        }
        root.present()?;
    }

    // Plotters writes a fixed size and no title. The outer element scales to fit its viewer.
    Ok(html! {
        svg xmlns="http://www.w3.org/2000/svg"
            viewBox={ "0 0 " (WIDTH) " " (height) }
            stroke-linejoin="round"
        {
            title { (escape_control_chars(title)) }
            // Plotters has escaped the text in it.
            (PreEscaped(drawing))
        }
    })
}

impl Panel {
    fn draw(&self, area: &Area) -> Result<()> {
        self.draw_heading(area)?;

        let longest_line = self.lines.iter().map(|line| line.values.len()).max();
        let last_index = longest_line.unwrap_or(0).max(2) - 1;
        let labelled_indices = self.x_labels.iter().map(|label| label.index).collect();
        let x_axis = (0..last_index).with_key_points(labelled_indices);

        let values = self.lines.iter().flat_map(|line| &line.values).flatten();
        let y_max = round_up(values.copied().fold(0.0, f64::max) / self.y_unit.size);

        let mut plot = ChartBuilder::on(area)
            .margin_top(HEADING_HEIGHT)
            .margin_right(RIGHT_MARGIN)
            .x_label_area_size(X_LABELS_HEIGHT)
            .y_label_area_size(Y_LABELS_WIDTH)
            .build_cartesian_2d(x_axis, 0.0..y_max)?;

        self.draw_axes(&mut plot)?;
        if let Some(marker) = &self.marker {
            draw_marker(&mut plot, marker, y_max)?;
        }
        for line in &self.lines {
            draw_line(&mut plot, line, self.y_unit)?;
        }
        Ok(())
    }

    /// Writes the title on the left, and each line's name in its colour on the right. Plotters' own
    /// legend would cover part of the plot.
    fn draw_heading(&self, area: &Area) -> Result<()> {
        let title_style = text_style(FontStyle::Bold, TEXT_COLOUR);
        let title_position = (Y_LABELS_WIDTH as i32, HEADING_TOP);
        area.draw_text(
            &escape_control_chars(&self.title),
            &title_style,
            title_position,
        )?;

        let mut left = (WIDTH - RIGHT_MARGIN) as i32;
        for line in self.lines.iter().rev() {
            let style = text_style(FontStyle::Normal, line.colour);
            let (width, _) = area.estimate_text_size(line.name, &style)?;
            left -= width as i32;
            area.draw_text(line.name, &style, (left, HEADING_TOP))?;
            left -= LEGEND_GAP;
        }
        Ok(())
    }

    fn draw_axes(&self, plot: &mut Plot) -> Result<()> {
        let x_label = |index: &usize| {
            let label = self.x_labels.iter().find(|label| label.index == *index);
            label.map_or(String::new(), |label| escape_control_chars(&label.text))
        };
        // Rounding hides floating-point error, as in 0.30000000000000004.
        let y_label = |value: &f64| {
            let rounded = (value * 1e4).round() / 1e4;
            format!("{rounded}{}", self.y_unit.suffix)
        };

        plot.configure_mesh()
            .axis_style(TRANSPARENT)
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_COLOUR.stroke_width(THIN_LINE_WIDTH))
            .label_style(text_style(FontStyle::Normal, TEXT_COLOUR))
            .set_all_tick_mark_size(TICK_LENGTH)
            .x_label_formatter(&x_label)
            .y_labels(MAX_Y_LABELS)
            .y_label_formatter(&y_label)
            .draw()?;
        Ok(())
    }
}

fn draw_marker(plot: &mut Plot, marker: &AxisLabel, y_max: f64) -> Result<()> {
    let top = (marker.index, y_max);
    let bottom = (marker.index, 0.0);
    let stroke = TEXT_COLOUR.stroke_width(THIN_LINE_WIDTH);
    let dashes = DashedLineSeries::new([top, bottom], MARKER_DASH, MARKER_DASH, stroke);
    plot.draw_series(dashes)?;

    let style = text_style(FontStyle::Normal, TEXT_COLOUR);
    let label = Text::new(
        escape_control_chars(&marker.text),
        MARKER_LABEL_OFFSET,
        style,
    );
    plot.draw_series([EmptyElement::at(top) + label])?;
    Ok(())
}

fn draw_line(plot: &mut Plot, line: &ChartLine, unit: AxisUnit) -> Result<()> {
    let mut points = Vec::new();
    for (index, value) in line.values.iter().enumerate() {
        points.push(value.map(|value| (index, value / unit.size)));
    }

    for run in points.split(Option::is_none) {
        if let [Some(lone_point)] = run {
            // A line through one point would be invisible.
            plot.draw_series([Circle::new(*lone_point, LINE_WIDTH, line.colour.filled())])?;
        } else {
            let stroke = line.colour.stroke_width(LINE_WIDTH);
            plot.draw_series(LineSeries::new(run.iter().flatten().copied(), stroke))?;
        }
    }
    Ok(())
}

fn text_style(weight: FontStyle, colour: RGBColor) -> TextStyle<'static> {
    FontDesc::new(FontFamily::SansSerif, FONT_SIZE, weight).color(&colour)
}

/// Returns the least round number that is not below `value`, for the top of an axis.
fn round_up(value: f64) -> f64 {
    const LEADING_DIGITS: [f64; 7] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0];
    const LEAST: f64 = 1e-3;

    let power_of_ten = 10f64.powf(value.max(LEAST).log10().floor());
    LEADING_DIGITS
        .into_iter()
        .map(|digit| digit * power_of_ten)
        .find(|candidate| *candidate >= value)
        .unwrap_or(10.0 * power_of_ten)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn panel(values: Vec<Option<f64>>) -> Panel {
        let line = ChartLine {
            name: "use",
            colour: BLUE,
            values,
        };
        Panel {
            title: "CPU".into(),
            lines: vec![line],
            y_unit: AxisUnit {
                size: 1.0,
                suffix: "",
            },
            x_labels: Vec::new(),
            marker: None,
        }
    }

    #[test]
    fn markup_and_control_characters_in_any_label_stay_text() {
        let text = "<script>&\x1b";
        let label = || AxisLabel {
            index: 0,
            text: text.into(),
        };
        let panel = Panel {
            title: text.into(),
            x_labels: vec![label()],
            marker: Some(label()),
            ..panel(vec![Some(1.0), Some(2.0)])
        };

        let svg = draw(text, &[panel]).unwrap().into_string();

        assert_eq!(svg.matches("&lt;script&gt;&amp;\\u{1b}").count(), 4);
    }

    #[test]
    fn a_gap_breaks_the_line_and_a_lone_value_is_a_dot() {
        let value = Some(1.0);
        let values = vec![value, value, None, value, None, None, value, value];

        let svg = draw("", &[panel(values)]).unwrap().into_string();

        assert_eq!(svg.matches("<polyline").count(), 2);
        assert_eq!(svg.matches("<circle").count(), 1);
    }
}
