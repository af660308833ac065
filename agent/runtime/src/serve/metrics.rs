//! Builds a page of Prometheus metrics from the values of the moment.
//!
//! Nothing is kept between scrapes, so a series goes as soon as its subject does, and a reading
//! that is missing is absent.

use hyper::StatusCode;
use prometheus::{
    Registry, TEXT_FORMAT, TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::http::{self, Response};

pub type Labels<'a> = Vec<(&'static str, &'a str)>;

pub struct Page(Vec<MetricFamily>);

impl Page {
    /// Starts with the registry's counters.
    pub fn new(registry: &Registry) -> Self {
        Self(registry.gather())
    }

    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn series<'a>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels<'a>, Option<f64>)>,
    ) {
        let counts = name.ends_with("_total");
        let known = |(labels, value): (_, Option<_>)| Some(metric(labels, value?, counts));
        let metrics: Vec<_> = values.into_iter().filter_map(known).collect();
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(if counts {
                MetricType::COUNTER
            } else {
                MetricType::GAUGE
            });
            family.set_metric(metrics);
            self.0.push(family);
        }
    }

    pub fn one(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.series(name, help, [(Vec::new(), value.into())]);
    }

    pub fn count(&mut self, name: &str, help: &str, value: u64) {
        self.one(name, help, value as f64);
    }

    pub fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.one(name, help, f64::from(value));
    }

    pub fn response(&self) -> Response {
        match TextEncoder::new().encode_to_string(&self.0) {
            Ok(body) => http::reply(StatusCode::OK, TEXT_FORMAT, body),
            Err(_) => http::text(
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics\n",
            ),
        }
    }
}

fn metric(labels: Labels, value: f64, counts: bool) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
    if counts {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}
