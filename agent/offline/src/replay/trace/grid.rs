//! Resamples a trace's rows to steps of five minutes.
//!
//! Rows with clock times may be any distance apart. Several rows within one step give their mean
//! CPU and their greatest memory. A row that spans several steps is repeated in each.

use jiff::Timestamp;

use super::{
    columns::{SECONDS_PER_STEP, TimeUnit},
    readings::{TimedReading, TraceReadings, WorkloadReadings},
};
use crate::replay::{
    sample::{UsageSample, mean_reading},
    timeline::PodTimeline,
};

/// The mapping from one trace's times to steps. The earliest row is in step 0.
pub(super) struct StepGrid {
    time_unit: TimeUnit,
    first_time: u32,
    last_time: u32,
    /// The amount that is added to a time before it is rounded down to a step.
    rounding_offset: u32,
    steps_per_row: usize,
}

impl StepGrid {
    /// Fits a grid to `trace`, whose rows must be sorted by time.
    pub(super) fn covering(trace: &TraceReadings) -> Self {
        let step = trace.time_unit.per_step();
        let half_step = step / 2;
        let row_interval = trace.shortest_interval();

        // Times are seldom on the dot, so a row goes to the nearest step. Only if a step has
        // several rows does each go to the step that contains it.
        let has_several_rows_per_step = row_interval.is_some_and(|interval| interval <= half_step);
        let rounding_offset = if has_several_rows_per_step {
            0
        } else {
            half_step
        };

        // A row with a step number stands for that step alone.
        let steps_per_row = match row_interval {
            Some(interval) if trace.time_unit != TimeUnit::Steps => {
                (interval.saturating_add(half_step) / step).max(1)
            }
            _ => 1,
        };

        Self {
            time_unit: trace.time_unit,
            first_time: trace.first_time,
            last_time: trace.last_time,
            rounding_offset,
            steps_per_row: steps_per_row as usize,
        }
    }

    /// Returns the number of steps from the earliest row to the latest.
    pub(super) fn steps(&self) -> usize {
        self.step_of(self.last_time) + 1
    }

    /// Returns the number that the file gives to step 0, or 0 if it has clock times.
    pub(super) fn first_step_number(&self) -> u64 {
        match self.time_unit {
            TimeUnit::Steps => self.first_time.into(),
            TimeUnit::UnixSeconds | TimeUnit::ElapsedSeconds => 0,
        }
    }

    /// Returns the time of step 0, if the file has clock times.
    pub(super) fn start(&self) -> Option<Timestamp> {
        match self.time_unit {
            TimeUnit::UnixSeconds => Timestamp::from_second(self.first_time.into()).ok(),
            TimeUnit::Steps | TimeUnit::ElapsedSeconds => None,
        }
    }

    /// Returns the seconds between two rows, if that is more than one step.
    pub(super) fn coarse_interval(&self) -> Option<u64> {
        if self.steps_per_row == 1 {
            return None;
        }
        Some(self.steps_per_row as u64 * u64::from(SECONDS_PER_STEP))
    }

    /// Puts one workload's rows on the grid.
    pub(super) fn resample(&self, workload: &WorkloadReadings) -> PodTimeline {
        let trace_end = self.steps();
        let in_same_step = |earlier: &TimedReading, later: &TimedReading| {
            self.step_of(earlier.time) == self.step_of(later.time)
        };

        let mut timeline = PodTimeline::default();
        for readings in workload.readings.chunk_by(in_same_step) {
            let first = &readings[0];
            let start = self.step_of(first.time);
            let end = trace_end.min(start + self.steps_per_row);

            let usage = combine(readings);
            for step in start..end {
                timeline.add(step, usage);
            }
            timeline.set_requests(start, workload.requests_of(first));
        }
        timeline
    }

    fn step_of(&self, time: u32) -> usize {
        let elapsed = time - self.first_time;
        ((elapsed + self.rounding_offset) / self.time_unit.per_step()) as usize
    }
}

/// Combines the rows of one step into their mean CPU and their greatest memory.
fn combine(readings: &[TimedReading]) -> UsageSample {
    let millicores = readings.iter().map(|reading| reading.usage.millicores);
    let mib = readings.iter().map(|reading| reading.usage.mib);

    UsageSample {
        millicores: mean_reading(millicores.filter(|value| !value.is_nan())),
        // `f32::max` ignores NaN, so this is missing only if every reading is.
        mib: mib.fold(f32::NAN, f32::max),
    }
}
