//! What a result had to leave out or assume. Each is said once, with all that it is true of.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_core::text::abbreviate_list;

const NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Remarks(BTreeMap<String, BTreeSet<String>>);

impl Remarks {
    pub fn add(&mut self, subject: impl Into<String>, remark: impl Into<String>) {
        self.0
            .entry(remark.into())
            .or_default()
            .insert(subject.into());
    }

    pub fn lines(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(remark, subjects)| {
            format!(
                "{}: {remark}",
                abbreviate_list(&Vec::from_iter(subjects), NAMED)
            )
        })
    }
}
