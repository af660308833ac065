//! Renders the `/metrics` page from the values that a process has at the time of the scrape.
//!
//! The gauges and counters here are created for one scrape and then dropped. So a series disappears
//! as soon as its subject does, such as a pod, and a value that is unknown has no series at all.

use axum::http::StatusCode;
use prometheus::{
    Counter, CounterVec, Gauge, GaugeVec, Opts, Registry, Result, TEXT_FORMAT, TextEncoder,
    core::Collector,
};

use super::http::{self, Response};

/// A page in Prometheus's text format, to which metrics are added one by one.
pub struct MetricsPage {
    text: String,
}

impl MetricsPage {
    /// Renders the long-lived metrics in `registry`, followed by those that `add_metrics` adds.
    pub fn render(
        registry: &Registry,
        add_metrics: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Response {
        let mut page = Self {
            text: String::new(),
        };

        match page.encode(registry).and_then(|()| add_metrics(&mut page)) {
            Ok(()) => http::with_content_type(StatusCode::OK, TEXT_FORMAT, page.text),
            Err(_) => http::text(
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics\n",
            ),
        }
    }

    /// Adds a gauge with no labels, unless its value is `None`.
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) -> Result<()> {
        let Some(value) = value.into() else {
            return Ok(());
        };

        let gauge = Gauge::new(name, help)?;
        gauge.set(value);
        self.add(Box::new(gauge))
    }

    /// Adds a gauge that is 1 for true and 0 for false.
    pub fn flag(&mut self, name: &str, help: &str, value: bool) -> Result<()> {
        self.gauge(name, help, f64::from(value))
    }

    /// Adds a counter with no labels.
    pub fn counter(&mut self, name: &str, help: &str, total: f64) -> Result<()> {
        let counter = Counter::new(name, help)?;
        counter.inc_by(total);
        self.add(Box::new(counter))
    }

    /// Adds a gauge with one label. Each series is a value of that label, and the gauge's value for
    /// it. A series whose value is `None` is left out.
    pub fn gauge_by(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: &[(&str, Option<f64>)],
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &[label])?;

        for &(label_value, value) in series {
            if let Some(value) = value {
                let gauge = gauges.get_metric_with_label_values(&[label_value])?;
                gauge.set(value);
            }
        }
        self.add(Box::new(gauges))
    }

    /// Adds a counter with one label. Each series is a value of that label, and the total for it.
    pub fn counter_by(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: &[(&str, f64)],
    ) -> Result<()> {
        let counters = CounterVec::new(Opts::new(name, help), &[label])?;

        for &(label_value, total) in series {
            let counter = counters.get_metric_with_label_values(&[label_value])?;
            counter.inc_by(total);
        }
        self.add(Box::new(counters))
    }

    /// Adds any metric, unless it has no series.
    ///
    /// The metric is encoded and dropped at once, so that only one is in memory at a time.
    pub fn add(&mut self, metric: Box<dyn Collector>) -> Result<()> {
        // A registry sorts the series, and leaves out a metric that has none.
        let registry = Registry::new();
        registry.register(metric)?;
        self.encode(&registry)
    }

    fn encode(&mut self, registry: &Registry) -> Result<()> {
        TextEncoder::new().encode_utf8(&registry.gather(), &mut self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_value_has_no_series() {
        let mut page = MetricsPage {
            text: String::new(),
        };
        let one_known = [("online", Some(1.5)), ("besteffort", None)];
        let none_known = [("online", None)];

        page.gauge("steal", "Steal.", None).unwrap();
        page.gauge_by("cpu", "CPU.", "class", &one_known).unwrap();
        page.gauge_by("memory", "Memory.", "class", &none_known)
            .unwrap();

        let expected = "# HELP cpu CPU.\n\
                        # TYPE cpu gauge\n\
                        cpu{class=\"online\"} 1.5\n";
        assert_eq!(page.text, expected);
    }
}
