//! Reads values out of Prometheus's text format.

/// One scrape.
#[derive(Clone, Debug)]
pub struct Metrics(String);

impl Metrics {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// The first sample of `name` that has at least these labels, whose values need no escaping.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.0.lines().find_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
            let has = |(label, value): &(&str, &str)| {
                format!(",{pairs}").contains(&format!(",{label}=\"{value}\""))
            };
            (found == name && labels.iter().all(has)).then(|| value.parse().ok())?
        })
    }

    /// The scrape as it was served.
    pub fn text(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_names_and_whole_labels() {
        let text =
            "# HELP up 7\nup_total 3\nup 1\ncpu{subclass=\"a\"} 9\ncpu{x=\"\",class=\"a\"} 0.5\n";
        let metrics = Metrics::new(text.to_owned());
        assert_eq!(metrics.get("up", &[]), Some(1.0));
        assert_eq!(metrics.get("cpu", &[("class", "a")]), Some(0.5));
        assert_eq!(metrics.get("cpu", &[("class", "b")]), None);
        assert_eq!(metrics.get("down", &[]), None);
    }
}
