//! The result of validating one policy object.
//!
//! `plimsoll validate` prints these reports, the controller turns them into each object's status,
//! and an agent logs them.

use plimsoll_core::{policy::Source, text::escape_control_chars};
use serde::Serialize;

/// The errors and warnings of one object, and which of its versions is in force.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ValidationReport {
    pub source: Source,
    /// The file that the object came from, if it did not come from the API server.
    pub origin: Option<String>,
    pub generation: Option<i64>,
    /// The reasons why the current version is refused. A valid version has none.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// The paths of fields that are accepted and have no effect.
    pub not_acted_on: Vec<String>,
    /// Whether an earlier version is in force, because the current one is refused or paused.
    pub last_good_in_force: bool,
    /// The value that the annotation `plimsoll.dev/last-good` should have.
    pub last_good: Option<String>,
}

impl ValidationReport {
    /// Returns each error as a line that names the file and the object.
    pub fn error_lines(&self) -> Vec<String> {
        self.errors.iter().map(|error| self.line(error)).collect()
    }

    /// Returns each warning as such a line, and one more for all the fields that have no effect.
    pub fn warning_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for warning in &self.warnings {
            lines.push(self.line(warning));
        }

        if !self.not_acted_on.is_empty() {
            let fields = self.not_acted_on.join(", ");
            lines.push(self.line(&format!("not acted on: {fields}")));
        }
        lines
    }

    fn line(&self, message: &str) -> String {
        let source = &self.source;
        let line = match &self.origin {
            Some(file) => format!("{file}: {source}: {message}"),
            None => format!("{source}: {message}"),
        };
        escape_control_chars(&line)
    }
}
