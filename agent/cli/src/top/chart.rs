//! The chart in `plimsoll top`, which plots the best-effort quota against the online pods' usage.

use std::collections::VecDeque;

use plimsoll_core::model::{Amount, Millicores};

pub(super) const CHART_ROWS: usize = 8;
const MAX_SAMPLES: usize = 300;
/// The width of the labels on the vertical axis. The axis itself takes one more column.
const LABEL_WIDTH: usize = 7;

/// The values behind one column of the chart.
pub(super) struct ChartSample {
    pub online_cpu: Option<Millicores>,
    pub quota: Option<Millicores>,
}

/// The latest samples, oldest first.
#[derive(Default)]
pub(super) struct QuotaChart {
    samples: VecDeque<ChartSample>,
}

impl QuotaChart {
    pub(super) fn push(&mut self, sample: ChartSample) {
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    /// Draws as many of the latest samples as fit in `columns`, from zero up to `full_scale`.
    pub(super) fn lines(&self, full_scale: Millicores, columns: usize) -> Vec<String> {
        let millicores_per_row = full_scale.as_f64().max(1.0) / CHART_ROWS as f64;
        let plot_width = columns.saturating_sub(LABEL_WIDTH + 1);
        let first_shown = self.samples.len().saturating_sub(plot_width);

        let mut lines = Vec::new();
        for row in (1..=CHART_ROWS).rev() {
            let cores = millicores_per_row * row as f64 / 1000.0;
            let mut line = format!("{cores:>LABEL_WIDTH$.2}┤");
            for sample in self.samples.range(first_shown..) {
                line.push(sample.symbol(row, millicores_per_row));
            }
            lines.push(line);
        }
        lines
    }
}

impl ChartSample {
    /// Returns the character in `row`, where the bottom row is 1. The quota is a line that is drawn
    /// over the usage, and shows even when it is close to zero.
    fn symbol(&self, row: usize, millicores_per_row: f64) -> char {
        let height = |cpu: Millicores| {
            let rows = (cpu.as_f64() / millicores_per_row).round() as usize;
            rows.min(CHART_ROWS)
        };

        if self.quota.is_some_and(|quota| height(quota).max(1) == row) {
            '━'
        } else if self.online_cpu.is_some_and(|cpu| height(cpu) >= row) {
            '▒'
        } else {
            ' '
        }
    }
}
