//! Parses the replies of Prometheus's HTTP API.

use std::{borrow::Cow, collections::HashMap, ops::Range, time::Duration};

use bytes::Bytes;
use hyper::StatusCode;
use plimsoll_core::{decide::HistorySlot, text::quote_excerpt};
use serde::Deserialize;

use super::error::{FailureKind, QueryError};

/// Words by which Prometheus, Thanos, Mimir and VictoriaMetrics say that a query asks for too much.
/// Their status codes do not tell that from other errors.
const TOO_LARGE_WORDS: [&str; 7] = [
    "too many samples",
    "too large",
    "exceed",
    "limit",
    "timed out",
    "timeout",
    "deadline",
];
/// Words by which they say that they hold nothing that old.
const RETENTION_WORDS: [&str; 3] = ["no storeapis matched", "no store matched", "retention"];

/// An HTTP reply from Prometheus, or from whatever has answered in its place.
pub(super) struct PrometheusReply {
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<Duration>,
    pub(super) body: Bytes,
}

/// A series from a range query.
pub struct RangeSeries {
    labels: HashMap<String, String>,
    pub readings: Vec<(HistorySlot, f64)>,
}

impl RangeSeries {
    /// Returns the value of the first of these labels that the series has.
    pub fn label(&self, names: &[&str]) -> Option<&str> {
        let mut values = names.iter().filter_map(|name| self.labels.get(*name));
        values.find(|value| !value.is_empty()).map(String::as_str)
    }
}

/// The body of a reply from `/api/v1/query_range`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RangeBody<'a> {
    error: Option<String>,
    warnings: Vec<String>,
    is_partial: bool,
    #[serde(borrow)]
    data: Option<Matrix<'a>>,
}

#[derive(Deserialize)]
struct Matrix<'a> {
    #[serde(borrow)]
    result: Vec<MatrixRow<'a>>,
}

#[derive(Deserialize)]
struct MatrixRow<'a> {
    /// The series' labels.
    #[serde(default)]
    metric: HashMap<String, String>,
    #[serde(borrow)]
    values: Vec<Point<'a>>,
}

/// A Unix time in seconds, and a number as text.
#[derive(Deserialize)]
struct Point<'a>(f64, #[serde(borrow)] Cow<'a, str>);

/// The body of a reply from `/api/v1/label/NAME/values`.
#[derive(Deserialize)]
struct LabelValuesBody {
    data: Option<Vec<String>>,
}

impl PrometheusReply {
    /// Parses the reply to a range query, and keeps the valid readings that lie in these slots.
    pub(super) fn series_within(
        &self,
        slots: &Range<HistorySlot>,
    ) -> Result<Vec<RangeSeries>, QueryError> {
        let mut body: RangeBody = serde_json::from_slice(&self.body).unwrap_or_default();

        if let Some(error) = body.error {
            return Err(self
                .kind_of_failure(&error)
                .because(format!("refuses the query: {error}")));
        }
        let Some(matrix) = body.data else {
            let text = String::from_utf8_lossy(&self.body);
            let message = format!(
                "answers {} with {}; check its URL and token",
                self.status,
                quote_excerpt(&text)
            );
            return Err(self.kind_of_failure("").because(message));
        };

        // What is missing from a partial reply would read as less use. PromQL's own warnings are
        // about the query, and take nothing away.
        body.warnings
            .retain(|warning| !warning.starts_with("PromQL "));
        if body.is_partial || !body.warnings.is_empty() {
            let warnings = body.warnings.join("; ");
            let kind = if matrix.result.is_empty() && has_any(&warnings, &RETENTION_WORDS) {
                FailureKind::BeyondRetention
            } else {
                FailureKind::TRANSIENT
            };
            return Err(kind.because(format!("gives a partial reply: {warnings}")));
        }

        let rows = matrix.result.into_iter();
        Ok(rows.map(|row| row.into_series(slots)).collect())
    }

    /// Parses a list of a label's values. Returns `None` if the server did not give one.
    pub(super) fn label_values(&self) -> Option<Vec<String>> {
        if !self.status.is_success() {
            return None;
        }
        let body: LabelValuesBody = serde_json::from_slice(&self.body).ok()?;
        Some(body.data.unwrap_or_default())
    }

    fn kind_of_failure(&self, error: &str) -> FailureKind {
        let transient = FailureKind::Transient {
            retry_after: self.retry_after,
        };

        match self.status {
            StatusCode::TOO_MANY_REQUESTS => transient,
            StatusCode::GATEWAY_TIMEOUT | StatusCode::PAYLOAD_TOO_LARGE => FailureKind::TooLarge,
            _ if has_any(error, &RETENTION_WORDS) => FailureKind::BeyondRetention,
            _ if has_any(error, &TOO_LARGE_WORDS) => FailureKind::TooLarge,
            status if status.is_server_error() => transient,
            _ => FailureKind::Permanent,
        }
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

impl MatrixRow<'_> {
    fn into_series(self, slots: &Range<HistorySlot>) -> RangeSeries {
        let mut readings = Vec::new();
        for Point(seconds, value) in self.values {
            // A point describes the five minutes before it.
            let slot = HistorySlot(seconds as i64 / HistorySlot::SECONDS - 1);
            let Ok(used) = value.parse::<f64>() else {
                continue;
            };
            if used.is_finite() && used >= 0.0 && slots.contains(&slot) {
                readings.push((slot, used));
            }
        }

        RangeSeries {
            labels: self.metric,
            readings,
        }
    }
}
