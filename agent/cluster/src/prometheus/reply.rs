//! Parses the replies of Prometheus's HTTP API.

use std::{collections::HashMap, ops::Range};

use anyhow::{Result, bail};
use bytes::Bytes;
use hyper::StatusCode;
use plimsoll_core::{decide::HistorySlot, text::quote_excerpt};
use serde::Deserialize;

/// An HTTP reply from Prometheus, or from whatever has answered in its place.
pub(super) struct PrometheusReply {
    pub(super) status: StatusCode,
    pub(super) body: Bytes,
}

/// A series from a range query. Its labels are empty if the query has aggregated over them.
pub(super) struct RangeSeries {
    pub(super) namespace: String,
    pub(super) pod: String,
    pub(super) readings: Vec<(HistorySlot, f64)>,
}

/// The body of a reply from `/api/v1/query_range`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RangeBody {
    error: Option<String>,
    warnings: Vec<String>,
    is_partial: bool,
    data: Option<Matrix>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<MatrixRow>,
}

#[derive(Deserialize)]
struct MatrixRow {
    /// The series' labels.
    #[serde(default)]
    metric: HashMap<String, String>,
    /// The series' points, each a Unix time in seconds and a number as text.
    values: Vec<(f64, String)>,
}

/// The body of a reply from `/api/v1/label/NAME/values`.
#[derive(Deserialize)]
struct LabelValuesBody {
    data: Option<Vec<String>>,
}

impl PrometheusReply {
    /// Parses the reply to a range query, and keeps the valid readings that lie in these slots.
    pub(super) fn series_within(&self, slots: &Range<HistorySlot>) -> Result<Vec<RangeSeries>> {
        let body: RangeBody = serde_json::from_slice(&self.body).unwrap_or_default();

        if let Some(error) = body.error {
            bail!("Prometheus refuses the query: {error}");
        }
        // What is missing from a partial reply would read as less use.
        if body.is_partial || !body.warnings.is_empty() {
            bail!(
                "Prometheus's reply is partial: {}",
                body.warnings.join("; ")
            );
        }
        let Some(matrix) = body.data else {
            let status = self.status;
            let body = quote_excerpt(&String::from_utf8_lossy(&self.body));
            bail!("Prometheus answers {status} with {body}; check its URL and token");
        };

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
}

impl MatrixRow {
    fn into_series(mut self, slots: &Range<HistorySlot>) -> RangeSeries {
        let mut readings = Vec::new();
        for (seconds, value) in self.values {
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
            namespace: self.metric.remove("namespace").unwrap_or_default(),
            pod: self.metric.remove("pod").unwrap_or_default(),
            readings,
        }
    }
}
