//! Collects a trace's rows by workload, and enforces the limits on a trace's size.
//!
//! The rows may come in any order, so they are all kept until the end of the file.

use std::{collections::HashMap, ops::RangeInclusive};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{model::Resources, text::quote_excerpt};

use super::columns::{MIN_UNIX_SECONDS, TimeUnit, TraceColumns, TraceRow};
use crate::{replay::sample::UsageSample, text::csv_file::Row};

/// The limit on a trace's length, which is a little over a year of five-minute steps.
const MAX_STEPS: u64 = 110_000;
/// The limit on a history's size, as the steps in which each pod exists, added up.
pub const MAX_SAMPLES: usize = 60_000_000;
/// Rows whose numbers are always this far apart count seconds, and not steps.
const INTERVAL_IN_SECONDS: RangeInclusive<u32> = 10..=3600;

/// The most workloads that a command accepts in a trace.
#[derive(Clone, Copy)]
pub struct WorkloadLimit {
    pub max: usize,
    /// What the error message advises a user who has more.
    pub advice: &'static str,
}

/// A stored row, kept small since a trace may have tens of millions.
#[derive(Clone, Copy)]
pub(super) struct TimedReading {
    /// The time, in the trace's [`TimeUnit`].
    pub(super) time: u32,
    /// An index into [`WorkloadReadings::requests`].
    requests_index: u32,
    pub(super) usage: UsageSample,
}

/// The rows of one workload.
pub(super) struct WorkloadReadings {
    pub(super) name: String,
    pub(super) readings: Vec<TimedReading>,
    /// The requests, stored once for each run of rows that share them.
    requests: Vec<Resources>,
}

impl WorkloadReadings {
    pub(super) fn requests_of(&self, reading: &TimedReading) -> Resources {
        self.requests[reading.requests_index as usize]
    }

    fn push(&mut self, row: &TraceRow) {
        if self.requests.last() != Some(&row.requests) {
            self.requests.push(row.requests);
        }
        self.readings.push(TimedReading {
            time: row.time,
            requests_index: self.requests.len() as u32 - 1,
            usage: row.usage,
        });
    }

    /// Words the error for two rows at the same `time`.
    fn describe_duplicate(&self, time: u32) -> String {
        let when = match Timestamp::from_second(time.into()) {
            Ok(timestamp) if f64::from(time) >= MIN_UNIX_SECONDS => {
                timestamp.strftime("%F %T").to_string()
            }
            _ => format!("step {time}"),
        };
        format!(
            "{} has a second row for {when}; give each pod a name of its own, and any times in UTC",
            quote_excerpt(&self.name)
        )
    }
}

/// The rows of a whole trace.
pub(super) struct TraceReadings {
    /// The workloads, in the order of their first rows.
    pub(super) workloads: Vec<WorkloadReadings>,
    index_by_name: HashMap<String, usize>,
    /// The index of the previous row's workload. It saves a lookup if the file is sorted by name.
    previous_index: usize,
    limit: WorkloadLimit,
    /// The unit of the first row's time, which all other rows must use too.
    pub(super) time_unit: TimeUnit,
    pub(super) first_time: u32,
    pub(super) last_time: u32,
}

impl TraceReadings {
    pub(super) fn new(limit: WorkloadLimit) -> Self {
        Self {
            workloads: Vec::new(),
            index_by_name: HashMap::new(),
            previous_index: 0,
            limit,
            time_unit: TimeUnit::Steps,
            first_time: u32::MAX,
            last_time: 0,
        }
    }

    /// Parses and stores one row.
    pub(super) fn add(&mut self, row: &Row, columns: &TraceColumns) -> Result<()> {
        let parsed = columns.parse(row)?;

        if self.workloads.is_empty() {
            self.time_unit = parsed.time_unit;
        } else if parsed.time_unit != self.time_unit {
            return Err(row.refuse(
                columns.time,
                "mixes steps and times; write all as steps, as seconds from the start, or as dates",
            ));
        }

        let index = self.find_or_add_workload(&parsed.workload);
        self.first_time = self.first_time.min(parsed.time);
        self.last_time = self.last_time.max(parsed.time);
        self.check_workload_count()
            .map_err(|problem| row.error(problem))?;

        // Small numbers under another heading may yet turn out to be seconds.
        if columns.counts_steps || self.time_unit == TimeUnit::UnixSeconds {
            self.check_span().map_err(|problem| row.error(problem))?;
        }

        // Only adjacent duplicates are caught here, with their line. `finish` finds the others.
        let workload = &mut self.workloads[index];
        let previous_time = workload.readings.last().map(|reading| reading.time);
        if previous_time == Some(parsed.time) {
            return Err(row.error(workload.describe_duplicate(parsed.time)));
        }
        workload.push(&parsed);
        Ok(())
    }

    /// Sorts each workload's rows by time, and settles the unit of the times. Fails if a workload has
    /// two rows for the same time.
    pub(super) fn finish(&mut self, columns: &TraceColumns) -> Result<()> {
        for workload in &mut self.workloads {
            workload.readings.sort_by_key(|reading| reading.time);
            for pair in workload.readings.windows(2) {
                let time = pair[0].time;
                ensure!(time != pair[1].time, workload.describe_duplicate(time));
            }
        }

        let interval = self.shortest_interval();
        let counts_seconds = interval.is_some_and(|gap| INTERVAL_IN_SECONDS.contains(&gap));
        if self.time_unit == TimeUnit::Steps && counts_seconds && !columns.counts_steps {
            self.time_unit = TimeUnit::ElapsedSeconds;
        }
        self.check_span()
    }

    /// Returns the time between each two rows of a workload that follow one another.
    pub(super) fn intervals(&self) -> impl Iterator<Item = u32> {
        self.workloads
            .iter()
            .flat_map(|workload| workload.readings.windows(2))
            .map(|pair| pair[1].time - pair[0].time)
    }

    pub(super) fn shortest_interval(&self) -> Option<u32> {
        self.intervals().min()
    }

    /// Returns the workload's index in `self.workloads`.
    fn find_or_add_workload(&mut self, name: &str) -> usize {
        let previous = self.workloads.get(self.previous_index);
        if previous.is_some_and(|workload| workload.name == name) {
            return self.previous_index;
        }

        let index = match self.index_by_name.get(name) {
            Some(index) => *index,
            None => self.add_workload(name),
        };
        self.previous_index = index;
        index
    }

    fn add_workload(&mut self, name: &str) -> usize {
        let index = self.workloads.len();
        self.index_by_name.insert(name.to_owned(), index);
        self.workloads.push(WorkloadReadings {
            name: name.to_owned(),
            readings: Vec::new(),
            requests: Vec::new(),
        });
        index
    }

    fn check_workload_count(&self) -> Result<()> {
        let WorkloadLimit { max, advice } = self.limit;
        ensure!(
            self.workloads.len() <= max,
            "there are more than the limit of {max} workloads; {advice}"
        );
        Ok(())
    }

    fn check_span(&self) -> Result<()> {
        let steps = u64::from((self.last_time - self.first_time) / self.time_unit.per_step());
        ensure!(
            steps < MAX_STEPS,
            "the trace spans more than the limit of {MAX_STEPS} steps of 300 s; split it, or if it \
             counts from its own start, write seconds from the start in a column `time`"
        );
        Ok(())
    }
}
