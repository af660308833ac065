//! The warnings about what a plan or an assessment had to leave out or assume.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_core::text::abbreviate_list;

/// How many subjects one line names. The rest are only counted.
const MAX_NAMED_SUBJECTS: usize = 5;

/// A set of warnings, each of which is printed once, with all the subjects that it applies to.
#[derive(Clone, Debug, Default)]
pub struct Caveats {
    subjects_by_message: BTreeMap<String, BTreeSet<String>>,
}

impl Caveats {
    pub(crate) fn add(&mut self, subject: impl Into<String>, message: impl Into<String>) {
        let subjects = self.subjects_by_message.entry(message.into()).or_default();
        subjects.insert(subject.into());
    }

    /// Gives one line for each message, as in "shop/web, shop/db: can be scaled further".
    pub(crate) fn into_lines(self) -> impl Iterator<Item = String> {
        self.subjects_by_message
            .into_iter()
            .map(|(message, subjects)| {
                let subjects = Vec::from_iter(subjects);
                format!(
                    "{}: {message}",
                    abbreviate_list(&subjects, MAX_NAMED_SUBJECTS)
                )
            })
    }
}
