//! Looks up values in a scrape of Prometheus's text format.

use anyhow::{Context, Result};
use prometheus_parse::{Sample, Scrape, Value};

/// A scrape of a `/metrics` endpoint.
#[derive(Clone, Debug)]
pub struct Metrics {
    text: String,
    samples: Vec<Sample>,
}

impl Metrics {
    pub fn parse(text: String) -> Result<Self> {
        let lines = text.lines().map(|line| Ok(line.to_owned()));
        let scrape = Scrape::parse(lines).context("cannot parse the metrics")?;

        Ok(Self {
            text,
            samples: scrape.samples,
        })
    }

    /// Returns the value of the first series of `name` that has at least these labels.
    ///
    /// A histogram or a summary has no single value. The parser does not understand label values
    /// that need escaping, or that contain `,`, `=` or `}`.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let sample = self
            .samples
            .iter()
            .find(|sample| sample.metric == name && has_labels(sample, labels))?;

        match sample.value {
            Value::Counter(value) | Value::Gauge(value) | Value::Untyped(value) => Some(value),
            Value::Histogram(_) | Value::Summary(_) => None,
        }
    }

    /// Returns the scrape as it was served.
    pub fn text(&self) -> &str {
        &self.text
    }
}

fn has_labels(sample: &Sample, labels: &[(&str, &str)]) -> bool {
    labels
        .iter()
        .all(|&(name, value)| sample.labels.get(name) == Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_and_whole_labels_match() {
        let text = "# HELP up 7\n\
                    up_total 3\n\
                    up 1\n\
                    cpu{subclass=\"a\"} 9\n\
                    cpu{x=\"\",class=\"a\"} 0.5\n";

        let metrics = Metrics::parse(text.to_owned()).unwrap();

        assert_eq!(metrics.get("up", &[]), Some(1.0));
        assert_eq!(metrics.get("cpu", &[("class", "a")]), Some(0.5));
        assert_eq!(metrics.get("cpu", &[("class", "b")]), None);
        assert_eq!(metrics.get("down", &[]), None);
    }
}
