//! Draws the results as SVG: `bars` makes `results.svg`, and `curves` makes `services.svg`.

pub(super) mod bars;
mod canvas;
pub(super) mod curves;
