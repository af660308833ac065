//! Reads weeks of a whole cluster's series, in pieces that the server can bear.
//!
//! A piece that fails is asked for again. One that is too large is split, first by time and then by
//! pod, and the later pieces keep the smaller size.

use std::{ops::Range, time::Duration};

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBuilder};
use plimsoll_core::decide::{HistorySlot, SLOTS_PER_DAY};

use super::{
    Prometheus, RangeQuery, RangeSeries,
    error::{FailureKind, QueryError},
};

/// The limit on one reply.
const MAX_REPLY_BYTES: usize = 128 << 20;
/// A piece has about this many points at first.
const POINTS_PER_PIECE: usize = 400_000;
/// A piece of this many slots is split by pod before it is split by time again.
const SLOTS_PER_SMALL_PIECE: usize = 12;
/// Pods are split by the last character of their names, which is mostly random.
const LAST_CHARACTERS: &str = "abcdefghijklmnopqrstuvwxyz0123456789";
const MAX_SHARDS: usize = 16;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// The retries of a piece, which last about a minute.
const MAX_RETRIES: usize = 8;
/// The retries of a first question, whose failure more likely means a wrong address.
const MAX_RETRIES_OF_PROBE: usize = 3;

/// How many points a query gives for each piece of time.
#[derive(Clone, Copy)]
pub enum Sampling {
    EachSlot,
    /// One, at the end of the piece. The query has to look back over all of it.
    OncePerPiece,
}

/// A query over a long time, which is asked in pieces.
pub struct BulkQuery<'a> {
    /// Writes the query from the length of a piece, and the label matchers to add.
    pub promql: &'a dyn Fn(Duration, &str) -> String,
    pub sampling: Sampling,
    pub slots: Range<HistorySlot>,
    /// About how many series the query has at any time.
    pub series: usize,
    /// Whether the series have the label `pod`, by which they can be split.
    pub is_by_pod: bool,
}

/// The size of the pieces.
struct PieceSize {
    slots: usize,
    shards: usize,
}

impl PieceSize {
    /// Halves the size, and returns false if it cannot be.
    fn halve(&mut self, is_by_pod: bool) -> bool {
        if self.slots <= SLOTS_PER_SMALL_PIECE && is_by_pod && self.shards < MAX_SHARDS {
            self.shards *= 2;
        } else if self.slots > 1 {
            self.slots /= 2;
        } else {
            return false;
        }
        true
    }

    /// The label matcher of each shard.
    fn shard_matchers(&self) -> Vec<String> {
        if self.shards == 1 {
            return vec![String::new()];
        }
        let matcher = |shard: usize| {
            let characters: String = LAST_CHARACTERS
                .chars()
                .skip(shard)
                .step_by(self.shards)
                .collect();
            format!(r#",pod=~".*[{characters}]""#)
        };
        (0..self.shards).map(matcher).collect()
    }
}

impl Prometheus {
    /// Asks for the value of a query at the end of one slot. `promql` gets the matchers to add.
    pub async fn probe(
        &self,
        promql: impl Fn(&str) -> String,
        slot: HistorySlot,
    ) -> Result<Vec<RangeSeries>> {
        let promql = promql(&self.matchers);
        let query = RangeQuery {
            promql: &promql,
            slots: slot..HistorySlot(slot.0 + 1),
            max_reply_bytes: MAX_REPLY_BYTES,
        };
        let series = self.query_with_retries(&query, MAX_RETRIES_OF_PROBE).await;
        series.map_err(|error| self.describe_failure(&error))
    }

    /// Runs `query` from its newest piece to its oldest. `visit` gets each piece's series, and the
    /// share of the time that is done. It may get a series twice.
    pub async fn query_in_pieces(
        &self,
        query: &BulkQuery<'_>,
        mut visit: impl FnMut(Vec<RangeSeries>, f64) -> Result<()>,
    ) -> Result<()> {
        let all = &query.slots;
        let mut size = PieceSize {
            slots: match query.sampling {
                Sampling::EachSlot => {
                    (POINTS_PER_PIECE / query.series.max(1)).clamp(1, SLOTS_PER_DAY)
                }
                Sampling::OncePerPiece => SLOTS_PER_DAY,
            },
            shards: 1,
        };

        let mut end = all.end;
        'pieces: while end > all.start {
            let start = HistorySlot(end.0 - size.slots as i64).max(all.start);
            let done = all.end.since(start) as f64 / all.end.since(all.start) as f64;

            for shard in size.shard_matchers() {
                match self.query_piece(query, start..end, &shard).await {
                    Ok(series) => visit(series, done)?,
                    Err(error)
                        if error.kind == FailureKind::TooLarge && size.halve(query.is_by_pod) =>
                    {
                        continue 'pieces;
                    }
                    Err(error) => {
                        return Err(self.describe_failure_after(&error, all.end.since(end)));
                    }
                }
            }
            end = start;
        }
        Ok(())
    }

    async fn query_piece(
        &self,
        query: &BulkQuery<'_>,
        slots: Range<HistorySlot>,
        shard: &str,
    ) -> Result<Vec<RangeSeries>, QueryError> {
        // The extra slot covers a pod that ended just before the piece began, but has readings in it.
        let seconds = (slots.end.since(slots.start) + 1) * HistorySlot::SECONDS;
        let matchers = format!("{}{shard}", self.matchers);
        let promql = (query.promql)(Duration::from_secs(seconds.unsigned_abs()), &matchers);

        let piece = RangeQuery {
            promql: &promql,
            slots: match query.sampling {
                Sampling::EachSlot => slots,
                Sampling::OncePerPiece => HistorySlot(slots.end.0 - 1)..slots.end,
            },
            max_reply_bytes: MAX_REPLY_BYTES,
        };
        self.query_with_retries(&piece, MAX_RETRIES).await
    }

    async fn query_with_retries(
        &self,
        query: &RangeQuery<'_>,
        retries: usize,
    ) -> Result<Vec<RangeSeries>, QueryError> {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .with_max_times(retries)
            .build();

        loop {
            let error = match self.query(query).await {
                Ok(series) => return Ok(series),
                Err(error) => error,
            };
            match (error.kind, delays.next()) {
                (FailureKind::BeyondRetention, _) => return Ok(Vec::new()),
                (FailureKind::Transient { retry_after }, Some(delay)) => {
                    let asked_for = retry_after.unwrap_or_default().min(MAX_RETRY_DELAY);
                    tokio::time::sleep(delay.max(asked_for)).await;
                }
                (
                    FailureKind::Transient { .. } | FailureKind::TooLarge | FailureKind::Permanent,
                    _,
                ) => return Err(error),
            }
        }
    }

    /// Words a failure that came after the latest `slots_read` had been read.
    fn describe_failure_after(&self, error: &QueryError, slots_read: i64) -> anyhow::Error {
        let failure = self.describe_failure(error);
        match slots_read / SLOTS_PER_DAY as i64 {
            0 => failure,
            days => anyhow!("{failure}; the later part could be read, so try --days {days}"),
        }
    }
}
