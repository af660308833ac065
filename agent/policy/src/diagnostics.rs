//! Collects the errors and warnings of one object while it is parsed.
//!
//! Each message starts with the path of the field at fault, such as `spec.cpu.floor`. Parsing goes
//! on after an error wherever it can, so that the user sees every problem in one attempt.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use jiff::SignedDuration;
use plimsoll_core::model::Share;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The shortest time for which a condition can be required to last. The signals behind such
/// conditions span most of a minute.
const MIN_WAITING_PERIOD: Duration = Duration::from_mins(1);

/// The problems that have been found in one object so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Diagnostics {
    /// The problems that make the object invalid.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The paths of fields that are accepted and have no effect.
    pub not_acted_on: Vec<String>,
}

impl Diagnostics {
    pub(crate) fn error(&mut self, path: &str, problem: impl Display) {
        self.errors.push(format!("{path}: {problem}"));
    }

    pub(crate) fn warn(&mut self, path: &str, problem: impl Display) {
        self.warnings.push(format!("{path}: {problem}"));
    }

    /// Returns the value of `result`, or records its error against the field at `path`.
    pub(crate) fn ok_or_record<T>(
        &mut self,
        path: &str,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.error(path, problem);
                None
            }
        }
    }

    /// Records the unknown fields of the section at `path` as not acted on, leaf by leaf.
    pub(crate) fn record_unknown<'a>(
        &mut self,
        path: &str,
        fields: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) {
        for (name, value) in fields {
            let field_path = format!("{path}.{name}");
            match value {
                Value::Object(nested) if !nested.is_empty() => {
                    self.record_unknown(&field_path, nested);
                }
                _ => self.not_acted_on.push(field_path),
            }
        }
    }

    /// Deserializes the section at `path`. An error names the innermost field that is at fault.
    pub(crate) fn deserialize<T: DeserializeOwned>(
        &mut self,
        path: &str,
        section: &Value,
    ) -> Option<T> {
        let error = match serde_path_to_error::deserialize(section) {
            Ok(parsed) => return Some(parsed),
            Err(error) => error,
        };

        let problem = without_rust_types(&error.inner().to_string());

        let is_in_nested_field = error.path().iter().next().is_some();
        if is_in_nested_field {
            self.error(&format!("{path}.{}", error.path()), problem);
        } else {
            self.error(path, problem);
        }
        None
    }

    /// Records an error if `value` is outside `range`.
    ///
    /// The value is returned either way, since an object that has an error is never used.
    pub(crate) fn check_range<T: PartialOrd + Display>(
        &mut self,
        path: &str,
        value: T,
        range: RangeInclusive<T>,
    ) -> T {
        if !range.contains(&value) {
            let (min, max) = range.into_inner();
            let problem = format!("{value} is out of range; write {min} to {max}");
            self.error(path, problem);
        }
        value
    }

    /// Checks the range of a percentage, and converts it to a share.
    pub(crate) fn check_percent(
        &mut self,
        path: &str,
        percent: f64,
        range: RangeInclusive<f64>,
    ) -> Share {
        Share::from_percent(self.check_range(path, percent, range))
    }

    /// Parses a duration such as `300s`. A negative one is an error.
    pub(crate) fn parse_duration(&mut self, path: &str, text: &str) -> Option<Duration> {
        if let Ok(signed) = text.parse::<SignedDuration>()
            && let Ok(duration) = Duration::try_from(signed)
        {
            return Some(duration);
        }

        let problem = format!("invalid duration {text:?}; write it like 2ms, 300s or 1h30m");
        self.error(path, problem);
        None
    }

    /// Parses an `after` field, which says how long a condition must last before it counts.
    pub(crate) fn parse_waiting_period(
        &mut self,
        path: &str,
        text: Option<&str>,
        default: Duration,
    ) -> Option<Duration> {
        let period = match text {
            Some(text) => self.parse_duration(path, text)?,
            None => default,
        };

        if period < MIN_WAITING_PERIOD {
            self.error(path, format!("{period:?} is too short; write at least 1m"));
        }
        Some(period)
    }
}

/// Replaces the Rust type that ends a serde error, as in "expected u32", with plain words.
pub(crate) fn without_rust_types(message: &str) -> String {
    let Some((problem, expected)) = message.rsplit_once(", expected ") else {
        return message.into();
    };

    let expected = match expected {
        "f64" => "a number",
        "i32" | "i64" => "a whole number",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number of 0 or more",
        "a sequence" => "a list",
        name if name.starts_with("struct ") => "a map",
        other => other,
    };
    format!("{problem}, expected {expected}")
}
