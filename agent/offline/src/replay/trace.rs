//! A usage trace: one row for each workload and step.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::track::{Sample, Track};
use crate::text::{
    CsvFile, Input,
    csv_file::{Column, Row},
};
use plimsoll_core::{
    decide::Slot,
    model::{Amount, Bytes, Millicores, Resources},
    text::quote_excerpt,
};

/// A little over a year of five-minute steps.
const MAX_STEPS: u64 = 110_000;
/// Workloads times steps.
pub const MAX_SAMPLES: u64 = 60_000_000;
const SLOT: u64 = Slot::SECONDS.unsigned_abs();
/// Unix time has been past this since 2001, in seconds, and past the second in milliseconds.
const UNIX_TIMES: [f64; 2] = [1e9, 1e12];
/// No machine has more, so a greater number is in another unit.
const MOST_MILLICORES: f64 = 4_096_000.0;
const MOST_MIB: f64 = 16_777_216.0;

const WORKLOAD: [&str; 1] = ["workload"];
const TIME: [&str; 4] = ["step", "time", "timestamp", "date"];
const AMOUNTS: [&str; 4] = [
    "cpu_request_m",
    "cpu_usage_m",
    "mem_request_mib",
    "mem_usage_mib",
];
const GIVE: &str = "give a CSV with the columns workload, step or time, cpu_request_m, cpu_usage_m, mem_request_mib \
                    and mem_usage_mib, or have `plimsoll assess --prometheus URL` ask for itself";

#[derive(Default)]
pub struct Trace {
    pub workloads: Vec<(String, Track)>,
    /// The file's number for the tracks' step 0, which is 0 where it has times.
    pub first_step: u64,
    pub steps: usize,
    /// The seconds between two rows, where that is more than a step.
    pub coarse: Option<u64>,
}

/// One row. It is small, since a trace has tens of millions.
#[derive(Clone, Copy)]
struct Reading {
    /// A step, or seconds since 1970.
    at: u32,
    /// Among the workload's requests.
    requests: u32,
    sample: Sample,
}

#[derive(Default)]
struct Rows {
    name: String,
    readings: Vec<Reading>,
    requests: Vec<Resources>,
}

impl Trace {
    /// `progress` hears of the rows so far.
    pub fn read(input: Input, (most, fix): (usize, &str), progress: impl Fn(u64)) -> Result<Self> {
        let origin = input.origin.clone();
        if input.is_json() {
            let is_reply = input.head.contains("\"resultType\"");
            bail!(
                "{origin}: is {}; {GIVE}",
                if is_reply {
                    "a reply of Prometheus, which holds one metric and no requests"
                } else {
                    "JSON"
                }
            );
        }
        let mut csv = CsvFile::new(input, &[&WORKLOAD[..], &TIME, &AMOUNTS].concat())?;
        let has = |names: &[&str]| csv.header().iter().any(|it| names.contains(&it.as_str()));
        ensure!(
            has(&WORKLOAD) || has(&AMOUNTS) || !has(&TIME[1..]),
            "{origin}: is the export of one Grafana panel, with a column for each series and no requests; {GIVE}"
        );
        let (workload, time) = (csv.required(&WORKLOAD)?, csv.preferred(&TIME)?);
        let time = time.map_or_else(|| csv.required(&TIME), Ok)?;
        let amounts = AMOUNTS
            .iter()
            .map(|name| csv.required(&[name]))
            .collect::<Result<Vec<_>>>()?;

        let (mut all, mut indices) = (Vec::<Rows>::new(), HashMap::new());
        let (mut span, mut is_timed, mut count, mut index) = ((u32::MAX, 0), None, 0, 0);
        csv.each_row(|row| {
            let name = row.filled(workload, row.text(workload))?;
            if all.get(index).is_none_or(|last| last.name != name) {
                index = indices.get(name).copied().unwrap_or_else(|| {
                    indices.insert(name.to_owned(), all.len());
                    all.push(Rows { name: name.into(), ..Rows::default() });
                    all.len() - 1
                });
            }
            let ((at, timed), (requests, sample)) = (moment(row, time)?, figures(row, &amounts)?);
            (span, count) = ((span.0.min(at), span.1.max(at)), count + 1);
            let steps = u64::from(span.1 - span.0) / if timed { SLOT } else { 1 };
            if *is_timed.get_or_insert(timed) != timed {
                return Err(row.refuse(time, "mixes steps and times; write all in one way"));
            } else if all.len() > most {
                return Err(row.error(format!("there are more than the limit of {most} workloads; {fix}")));
            } else if steps >= MAX_STEPS || steps * all.len() as u64 > MAX_SAMPLES {
                let limits = format!("{MAX_STEPS} steps, or {MAX_SAMPLES} in all workloads");
                return Err(row.error(format!("the trace spans more than the limit of {limits}; count in steps of 300 s, or split it")));
            }
            let rows = &mut all[index];
            if rows.readings.last().is_some_and(|last| last.at == at) {
                return Err(row.error(rows.repeated(at)));
            } else if rows.requests.last() != Some(&requests) {
                rows.requests.push(requests);
            }
            rows.readings.push(Reading { at, requests: rows.requests.len() as u32 - 1, sample });
            u64::is_multiple_of(count, 1 << 16).then(|| progress(count));
            Ok(())
        })?;
        Self::on_grid(all, span, is_timed == Some(true))
            .map_err(|problem| anyhow!("{origin}: {problem}"))
    }

    /// Rows within one step give their mean CPU and greatest memory. One that spans several fills them.
    fn on_grid(
        mut all: Vec<Rows>,
        (first, last): (u32, u32),
        is_timed: bool,
    ) -> Result<Self, String> {
        let mut least_gap = None::<u32>;
        for rows in &mut all {
            rows.readings.sort_by_key(|reading| reading.at);
            for pair in rows.readings.windows(2) {
                let gap = Some(pair[1].at - pair[0].at)
                    .filter(|gap| *gap > 0)
                    .ok_or_else(|| rows.repeated(pair[0].at))?;
                least_gap = Some(least_gap.unwrap_or(gap).min(gap));
            }
        }
        let unit = if is_timed { SLOT as u32 } else { 1 };
        // Times are seldom on the dot.
        let leeway = if least_gap.is_none_or(|gap| gap > unit / 2) {
            unit / 2
        } else {
            0
        };
        let step = |at: u32| ((at - first + leeway) / unit) as usize;
        let width = least_gap.filter(|_| is_timed).map_or(1, |gap| {
            (gap.saturating_add(unit / 2) / unit).max(1) as usize
        });
        let track = |rows: Rows| {
            let mut track = Track::default();
            for within in rows.readings.chunk_by(|a, b| step(a.at) == step(b.at)) {
                let (samples, start) = (within.iter().map(|it| it.sample), step(within[0].at));
                let read = samples.clone().map(|it| it.cpu).filter(|it| !it.is_nan());
                let cpu = read.clone().sum::<f32>() / read.count() as f32;
                let sample = Sample {
                    cpu,
                    ..samples.fold(Sample::UNREAD, Sample::max)
                };
                (start..(start + width).min(step(last) + 1))
                    .for_each(|each| track.add(each, sample));
                let requests = rows.requests[within[0].requests as usize];
                if track
                    .requests
                    .last()
                    .is_none_or(|known| known.1 != requests)
                {
                    track.requests.push((start, requests));
                }
            }
            (rows.name, track)
        };
        Ok(Self {
            workloads: all.into_iter().map(track).collect(),
            first_step: if is_timed { 0 } else { first.into() },
            steps: step(last) + 1,
            coarse: (width > 1).then_some(width as u64 * SLOT),
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |seconds| {
            format!("the rows are {seconds} s apart, which hides peaks; export one for every 300 s")
        };
        Vec::from_iter(self.coarse.map(warning))
    }
}

impl Rows {
    fn repeated(&self, at: u32) -> String {
        let time = Timestamp::from_second(at.into())
            .ok()
            .filter(|_| f64::from(at) >= UNIX_TIMES[0]);
        let when = time.map_or(format!("step {at}"), |time| {
            time.strftime("%F %T").to_string()
        });
        format!(
            "{} has a second row for {when}; give each pod a name of its own, and any times in UTC",
            quote_excerpt(&self.name)
        )
    }
}

/// A step, or with true the seconds since 1970.
fn moment(row: &Row, column: Column) -> Result<(u32, bool)> {
    let text = row.filled(column, row.text(column))?;
    let seconds = match text.parse::<f64>() {
        Ok(millis) if millis >= UNIX_TIMES[1] => Some((millis / 1000.0) as i64),
        Ok(seconds) if seconds >= UNIX_TIMES[0] => Some(seconds as i64),
        Ok(_) => return Ok((row.filled(column, row.whole_number(column)?)? as u32, false)),
        Err(_) => {
            let local = || {
                Offset::UTC
                    .to_timestamp(text.parse::<DateTime>().ok()?)
                    .ok()
            };
            text.parse().ok().or_else(local).map(Timestamp::as_second)
        }
    };
    let seconds = seconds.and_then(|seconds| seconds.try_into().ok());
    let problem = "is no step and no time; write it like 12, 2026-03-02 14:05:00 or 1772460300";
    Ok((seconds.ok_or_else(|| row.refuse(column, problem))?, true))
}

/// The requests and the use, from the columns of [`AMOUNTS`].
fn figures(row: &Row, columns: &[Column]) -> Result<(Resources, Sample)> {
    let read = |index: usize| {
        let (most, unit) = if index < 2 {
            (MOST_MILLICORES, "millicores")
        } else {
            (MOST_MIB, "MiB, not bytes")
        };
        match row.number(columns[index])? {
            Some(amount) if amount > most => Err(row.refuse(
                columns[index],
                format!("is more than any machine has; write {unit}"),
            )),
            Some(amount) if index == 0 && 0.0 < amount && amount < 1.0 => Err(row.refuse(
                columns[0],
                "is under a millicore; write millicores, not cores",
            )),
            amount => Ok(amount),
        }
    };
    let requests = Resources {
        cpu: Millicores::from_f64(row.filled(columns[0], read(0)?)?.round()),
        memory: Bytes::from_f64(row.filled(columns[2], read(2)?)? * f64::from(1 << 20)),
    };
    let [cpu, mib] = [read(1)?, read(3)?].map(|it| it.unwrap_or(f64::NAN) as f32);
    Ok((requests, Sample { cpu, mib }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "workload,time,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib\n";

    fn read(text: &str) -> Result<Trace> {
        Trace::read(Input::read("f", text.as_bytes())?, (9, ""), drop)
    }

    /// Of rows that use 100m, 200m and so on at these times.
    fn cpu(times: &[&str]) -> Vec<Option<u64>> {
        let rows = times
            .iter()
            .zip(1..)
            .map(|(time, n)| format!("a,{time},1000,{},64,32\n", 100 * n));
        let trace = read(&format!(
            "sep=,\nCPU by pod\n{HEADER}{}",
            rows.collect::<String>()
        ))
        .unwrap();
        (0..trace.steps)
            .map(|step| Some(trace.workloads[0].1.at(step)?.cpu()?.0))
            .collect()
    }

    #[test]
    fn steps_dates_and_unix_times_give_the_same_steps() {
        for times in [
            ["7", "8", "10"],
            ["1772409600", "1772409899.5", "1772410501"],
            ["1772409600000", "1772409900000", "1.7724105e12"],
            [
                "2026-03-02 00:00:00",
                "2026-03-02 00:05:00",
                "2026-03-02 00:15",
            ],
            [
                "2026-03-02T01:00:00+01:00",
                "2026-03-02T00:05:00Z",
                "2026-03-02T00:15:00.000Z",
            ],
        ] {
            assert_eq!(
                cpu(&times),
                [Some(100), Some(200), None, Some(300)],
                "{times:?}"
            );
        }
    }

    #[test]
    fn finer_rows_are_averaged_coarser_ones_held_and_any_order_will_do() {
        assert_eq!(
            cpu(&["1772409600", "1772409660", "1772409900"]),
            [Some(150), Some(300)]
        );
        assert_eq!(
            cpu(&["1772409600", "1772410200"]),
            [Some(100), Some(100), Some(200)]
        );
        assert_eq!(cpu(&["2", "0", "1"]), [Some(200), Some(300), Some(100)]);
    }

    #[test]
    fn a_use_with_three_decimals_is_read_between_tabs() {
        let text = format!("{HEADER}web,0,1000,12.375,64,32").replace(',', "\t");
        assert_eq!(
            read(&text).unwrap().workloads[0].1.at(0).unwrap().cpu,
            12.375
        );
    }

    #[test]
    fn a_workload_may_be_named_sum() {
        let trace = read(&format!("{HEADER}sum,0,1000,12,64,32")).unwrap();
        assert_eq!(trace.workloads[0].0, "sum");
    }

    #[test]
    fn what_is_ambiguous_says_what_the_file_is_and_what_to_give() {
        let rows = |rows: &str| format!("{HEADER}{rows}");
        for (text, expected) in [
            (
                r#"{"status":"success","data":{"resultType":"matrix"}}"#.into(),
                "is a reply of Prometheus",
            ),
            (
                "sep=,\n\"Time\",\"web-0\",\"api-0\"\n2026-03-02 00:00:00,0.2,0.3".into(),
                "one Grafana panel",
            ),
            (
                rows("a,01/02/2026 10:00,1,1,1,1"),
                "line 2: time: \"01/02/2026 10:00\" is no step and no time",
            ),
            (
                rows("a,0,1000,1,1024,419430400"),
                "mem_usage_mib: \"419430400\" is more than any machine has; write MiB",
            ),
            (rows("a,0,0.5,1,1,1"), "not cores"),
            (
                rows("a,0,1,1,1,1\na,1772409600,1,1,1,1"),
                "mixes steps and times",
            ),
            (
                rows("a,0,1,1,1,1\na,1,1,1,1,1\na,0,1,1,1,1"),
                "a second row for step 0",
            ),
            (
                rows("a,0,1,1,1,1\na,110000,1,1,1,1"),
                "limit of 110000 steps",
            ),
        ] {
            let message = format!("{:#}", read(&text).err().unwrap());
            assert!(message.contains(expected), "{message}");
        }
    }
}
