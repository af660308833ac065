//! The SVG canvas, colours and fonts that both plots share.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// The canvas, or a rectangular part of it. Its coordinates are pixels from its top left corner.
pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) const INK: RGBColor = RGBColor(0x1f, 0x29, 0x33);
pub(super) const MUTED_INK: RGBColor = RGBColor(0x61, 0x6e, 0x7c);
pub(super) const PLIMSOLL_BLUE: RGBColor = RGBColor(0x26, 0x80, 0xc2);

pub(super) const TEXT_PIXELS: f64 = 12.0;
/// The SVG backend divides a font's size by this factor to get its size in pixels.
const FONT_SIZE_PER_PIXEL: f64 = 1.24;

/// Calls `draw` with a white canvas of this size, and returns the SVG document.
pub(super) fn render(
    width: u32,
    height: u32,
    draw: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();

    // The canvas borrows the string until the end of this block.
    {
        let canvas = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        canvas.fill(&WHITE)?;
        draw(&canvas)?;
        canvas.present()?;
    }
    Ok(svg)
}

/// Returns the style of ordinary text, which is anchored at its top left corner.
pub(super) fn text(colour: RGBColor) -> TextStyle<'static> {
    font(TEXT_PIXELS).color(&colour)
}

/// Returns the style of a label, which is anchored at the middle of its left or right end.
pub(super) fn label(anchor: HPos) -> TextStyle<'static> {
    text(INK).pos(Pos::new(anchor, VPos::Center))
}

pub(super) fn title(pixels: f64) -> TextStyle<'static> {
    font(pixels).style(FontStyle::Bold).color(&INK)
}

fn font(pixels: f64) -> FontDesc<'static> {
    let size = pixels * FONT_SIZE_PER_PIXEL;
    FontDesc::new(FontFamily::SansSerif, size, FontStyle::Normal)
}
