//! The columns of a trace file, and how one row's cells are parsed and checked.

use std::borrow::Cow;

use anyhow::Result;
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use plimsoll_core::{
    decide::HistorySlot,
    model::{Amount, BYTES_PER_MIB, Bytes, Millicores, Resources},
};

use crate::{
    replay::sample::UsageSample,
    text::csv_file::{Column, CsvFile, Row},
};

const WORKLOAD: &str = "workload";
/// The columns that tell a trace's pods apart, of which only `workload` is needed. A pod's name is
/// made of all that the file has.
const NAME_PARTS: [&str; 5] = ["cluster", "namespace", WORKLOAD, "pod", "container"];
const STEP: &str = "step";
/// The names of the time column, in order of preference.
const TIME_NAMES: [&str; 4] = [STEP, "time", "timestamp", "date"];
const CPU_REQUEST: &str = "cpu_request_m";
const CPU_USAGE: &str = "cpu_usage_m";
const MEMORY_REQUEST: &str = "mem_request_mib";
const MEMORY_USAGE: &str = "mem_usage_mib";
const OTHER_NAMES: [&str; 5] = [
    WORKLOAD,
    CPU_REQUEST,
    CPU_USAGE,
    MEMORY_REQUEST,
    MEMORY_USAGE,
];

pub(super) const SECONDS_PER_STEP: u32 = HistorySlot::SECONDS as u32;

// Unix time has been above these since 2001, so a number's size shows its unit.
pub(super) const MIN_UNIX_SECONDS: f64 = 1e9;
const MIN_UNIX_MILLISECONDS: f64 = 1e12;

// No machine has more than these, so a greater number is in the wrong unit.
const MAX_MILLICORES: f64 = 4_096_000.0;
const MAX_MIB: f64 = 16_777_216.0;

/// The ways other than ISO 8601 in which spreadsheets write a date with no doubt about its order.
const DATE_FORMATS: [&str; 6] = [
    "%Y/%m/%d %H:%M:%S",
    "%Y/%m/%d %H:%M",
    "%d %b %Y %H:%M:%S",
    "%d %b %Y %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%Y %H:%M",
];

/// Returns the names by which a trace's header is recognised.
pub(super) fn known_names() -> Vec<&'static str> {
    [TIME_NAMES.as_slice(), &OTHER_NAMES].concat()
}

/// Whether `header` has a column of clock times and none of a trace's other columns, as the export
/// of a Grafana panel does.
pub(super) fn is_grafana_panel(header: &[String]) -> bool {
    let is_clock_time = |name: &String| name != STEP && TIME_NAMES.contains(&name.as_str());
    let is_other_column = |name: &String| OTHER_NAMES.contains(&name.as_str());

    header.iter().any(is_clock_time) && !header.iter().any(is_other_column)
}

/// The unit of a trace's times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeUnit {
    /// Numbered steps of five minutes.
    Steps,
    /// Seconds since 1970.
    UnixSeconds,
    /// Seconds since the trace began.
    ElapsedSeconds,
}

impl TimeUnit {
    /// Returns how many of this unit make one step.
    pub(super) fn per_step(self) -> u32 {
        match self {
            Self::Steps => 1,
            Self::UnixSeconds | Self::ElapsedSeconds => SECONDS_PER_STEP,
        }
    }
}

/// A parsed row of a trace.
pub(super) struct TraceRow<'a> {
    pub(super) workload: Cow<'a, str>,
    pub(super) time: u32,
    pub(super) time_unit: TimeUnit,
    pub(super) requests: Resources,
    pub(super) usage: UsageSample,
}

/// The positions of a trace's columns in one file.
pub(super) struct TraceColumns {
    workload: Column,
    /// The columns of [`NAME_PARTS`] that the file has.
    name_parts: Vec<Column>,
    pub(super) time: Column,
    /// The time column is named `step`, so its numbers cannot be seconds.
    pub(super) counts_steps: bool,
    cpu_request: Column,
    cpu_usage: Column,
    memory_request: Column,
    memory_usage: Column,
}

impl TraceColumns {
    pub(super) fn find(csv: &CsvFile) -> Result<Self> {
        let workload = csv.required(&[WORKLOAD])?;
        let time = match csv.preferred(&TIME_NAMES)? {
            Some(column) => column,
            // This fails, with a message that lists all the names.
            None => csv.required(&TIME_NAMES)?,
        };

        let mut name_parts = Vec::new();
        for name in NAME_PARTS {
            name_parts.extend(csv.optional(&[name])?);
        }

        Ok(Self {
            workload,
            name_parts,
            time,
            counts_steps: csv.optional(&[STEP])?.is_some(),
            cpu_request: csv.required(&[CPU_REQUEST])?,
            cpu_usage: csv.required(&[CPU_USAGE])?,
            memory_request: csv.required(&[MEMORY_REQUEST])?,
            memory_usage: csv.required(&[MEMORY_USAGE])?,
        })
    }

    pub(super) fn parse<'a>(&self, row: &'a Row) -> Result<TraceRow<'a>> {
        let workload = self.parse_name(row)?;
        let (time, time_unit) = parse_time(row, self.time)?;

        Ok(TraceRow {
            workload,
            time,
            time_unit,
            requests: self.parse_requests(row)?,
            usage: self.parse_usage(row)?,
        })
    }

    fn parse_name<'a>(&self, row: &'a Row) -> Result<Cow<'a, str>> {
        let workload = row.filled(self.workload, row.text(self.workload))?;
        if self.name_parts.len() == 1 {
            return Ok(workload.into());
        }

        let columns = self.name_parts.iter();
        let parts: Vec<_> = columns.filter_map(|column| row.text(*column)).collect();
        Ok(parts.join("/").into())
    }

    fn parse_requests(&self, row: &Row) -> Result<Resources> {
        let millicores = row.filled(self.cpu_request, parse_millicores(row, self.cpu_request)?)?;
        if 0.0 < millicores && millicores < 1.0 {
            let problem = "is under a millicore; write millicores, not cores";
            return Err(row.refuse(self.cpu_request, problem));
        }
        let mib = row.filled(self.memory_request, parse_mib(row, self.memory_request)?)?;

        Ok(Resources {
            cpu: Millicores::from_f64(millicores.round()),
            memory: Bytes::from_f64(mib * BYTES_PER_MIB as f64),
        })
    }

    /// Parses the use. An empty cell is a missing reading.
    fn parse_usage(&self, row: &Row) -> Result<UsageSample> {
        let millicores = parse_millicores(row, self.cpu_usage)?;
        let mib = parse_mib(row, self.memory_usage)?;

        Ok(UsageSample {
            millicores: millicores.unwrap_or(f64::NAN) as f32,
            mib: mib.unwrap_or(f64::NAN) as f32,
        })
    }
}

fn parse_millicores(row: &Row, column: Column) -> Result<Option<f64>> {
    parse_amount(row, column, MAX_MILLICORES, "millicores")
}

fn parse_mib(row: &Row, column: Column) -> Result<Option<f64>> {
    parse_amount(row, column, MAX_MIB, "MiB, not bytes")
}

fn parse_amount(row: &Row, column: Column, max: f64, unit: &str) -> Result<Option<f64>> {
    let amount = row.number(column)?;
    if amount.is_some_and(|amount| amount > max) {
        let problem = format!("is more than any machine has; write {unit}");
        return Err(row.refuse(column, problem));
    }
    Ok(amount)
}

/// Parses a step number, Unix seconds, Unix milliseconds or a date.
fn parse_time(row: &Row, column: Column) -> Result<(u32, TimeUnit)> {
    let text = row.filled(column, row.text(column))?;

    let unix_seconds = match text.parse::<f64>() {
        Ok(number) if number >= MIN_UNIX_MILLISECONDS => Some((number / 1000.0) as i64),
        Ok(number) if number >= MIN_UNIX_SECONDS => Some(number as i64),
        Ok(_) => {
            let step = row.filled(column, row.whole_number(column)?)?;
            return Ok((step as u32, TimeUnit::Steps));
        }
        Err(_) => parse_date(text).map(Timestamp::as_second),
    };

    let Some(seconds) = unix_seconds.and_then(|seconds| u32::try_from(seconds).ok()) else {
        let problem =
            "is not a step or a time; write it like 12, 2026-03-02 14:05:00 or 1772460300";
        return Err(row.refuse(column, problem));
    };
    Ok((seconds, TimeUnit::UnixSeconds))
}

/// Parses a date and time, which is in UTC unless it has an offset.
fn parse_date(text: &str) -> Option<Timestamp> {
    if let Ok(timestamp) = text.parse() {
        return Some(timestamp);
    }
    let without_offset = text.parse::<DateTime>().ok().or_else(|| {
        let mut formats = DATE_FORMATS.into_iter();
        formats.find_map(|format| DateTime::strptime(format, text).ok())
    })?;
    Offset::UTC.to_timestamp(without_offset).ok()
}
