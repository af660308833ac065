//! What is wrong with an object, or worth knowing about it, field by field.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, time::Duration};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Source;
use plimsoll_core::{model::Share, text::escape_control_chars};

/// The verdict on one object.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub source: Source,
    /// The file that the object came from.
    pub origin: Option<String>,
    pub generation: Option<i64>,
    /// Why this version is refused. Empty if it is valid.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The paths of fields that are accepted and have no effect.
    pub not_acted_on: Vec<String>,
    /// An earlier version governs, because this one is refused or paused.
    pub last_good_in_force: bool,
    /// The value that the last-good annotation should have.
    pub last_good: Option<String>,
}

impl Report {
    /// The errors and the warnings, each as a line that names the file and the object.
    pub fn messages(&self) -> (Vec<String>, Vec<String>) {
        let origin = self
            .origin
            .as_ref()
            .map(|origin| format!("{origin}: "))
            .unwrap_or_default();
        let line =
            |message: &String| escape_control_chars(&format!("{origin}{}: {message}", self.source));
        let ignored = (!self.not_acted_on.is_empty())
            .then(|| format!("not acted on: {}", self.not_acted_on.join(", ")));
        let warnings = self.warnings.iter().chain(&ignored);
        (
            self.errors.iter().map(line).collect(),
            warnings.map(line).collect(),
        )
    }
}

/// The fields of a foreign schema that Plimsoll does not act on.
pub(super) type Other = BTreeMap<String, Value>;

/// Text, which YAML reads as a number or a boolean when it is not in quotes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected text or a number"),
        }
    }
}

/// Collects every problem of an object, so that one attempt shows them all.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub not_acted_on: Vec<String>,
}

impl Findings {
    pub(crate) fn error(&mut self, path: &str, problem: impl Display) {
        self.errors.push(format!("{path}: {problem}"));
    }

    pub(crate) fn warn(&mut self, path: &str, problem: impl Display) {
        self.warnings.push(format!("{path}: {problem}"));
    }

    /// Names each setting under `path` as having no effect.
    pub(crate) fn ignore<'a>(
        &mut self,
        path: &str,
        fields: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) {
        for (name, value) in fields {
            let path = format!("{path}.{name}");
            match value {
                Value::Object(inner) if !inner.is_empty() => self.ignore(&path, inner),
                _ => self.not_acted_on.push(path),
            }
        }
    }

    pub(crate) fn decode<T: DeserializeOwned>(&mut self, path: &str, value: &Value) -> Option<T> {
        let report = |error: serde_path_to_error::Error<serde_json::Error>| {
            let problem = error
                .inner()
                .to_string()
                .replace("expected f64", "expected a number");
            match error.path().iter().next() {
                Some(_) => self.error(&format!("{path}.{}", error.path()), problem),
                None => self.error(path, problem),
            }
        };
        serde_path_to_error::deserialize(value).map_err(report).ok()
    }

    /// Hands `value` back either way: an object with an error is never used.
    pub(crate) fn within<T: PartialOrd + Display>(
        &mut self,
        path: &str,
        value: T,
        range: RangeInclusive<T>,
    ) -> T {
        if !range.contains(&value) {
            let (least, most) = range.into_inner();
            self.error(
                path,
                format!("{value} is out of range; write {least} to {most}"),
            );
        }
        value
    }

    /// A percentage from `least` to 100.
    pub(crate) fn percent(&mut self, path: &str, value: f64, least: f64) -> Share {
        Share::from_percent(self.within(path, value, least..=100.0))
    }

    pub(crate) fn duration(&mut self, path: &str, text: &str) -> Option<Duration> {
        let duration = text
            .parse::<SignedDuration>()
            .ok()
            .and_then(|read| read.try_into().ok());
        if duration.is_none() {
            self.error(
                path,
                format!("{text:?} is no duration; write it like 2ms, 300s or 1h30m"),
            );
        }
        duration
    }

    /// How long something must last before it counts. Its signal spans most of a minute.
    pub(crate) fn patience(
        &mut self,
        path: &str,
        text: Option<String>,
        usual: Duration,
    ) -> Option<Duration> {
        let time = text.map_or(Some(usual), |text| self.duration(path, &text))?;
        if time < Duration::from_mins(1) {
            self.error(path, format!("{time:?} is too short; write at least 1m"));
        }
        Some(time)
    }
}

/// Null means absent, as it does to the API server.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
