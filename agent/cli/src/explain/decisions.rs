//! Summarizes a node's journal for `plimsoll explain --since`.
//!
//! Evictions and taints come first, since they cost a pod or closed the node. Routine entries, such
//! as resizes, are only counted.

use std::collections::BTreeMap;

use plimsoll_core::{
    decide::{Event, EventReason, Severity},
    model::Taint,
    report::JournalEntry,
    text::pluralize,
};

use crate::output::{join_paragraphs, wrapped};

/// The indent of an entry's later lines: the width of its time, and of the spaces around that.
const ENTRY_INDENT: usize = 24;
const ROUTINE_INDENT: usize = 4;

/// The phrases by which a load taint is known to last only while the node's size changes, in the
/// journal of a release that stored no severity.
const RESIZE_PHRASES: [&str; 2] = ["its size is", "resources are changing"];

pub(super) fn lines(journal: &[JournalEntry]) -> Vec<String> {
    let mut digest = JournalDigest::default();
    for entry in journal {
        digest.add(entry);
    }

    let routine = digest
        .routine
        .iter()
        .flat_map(|(kind, entries)| routine_lines(kind, entries))
        .collect();

    join_paragraphs([
        vec![format!("Decisions: {}", journal.len())],
        titled("Evictions", digest.evictions),
        titled("Taints", digest.taints),
        titled("Other decisions", digest.others),
        titled("Routine, all of which is in -o json", routine),
    ])
}

/// A journal, sorted into the summary's sections.
#[derive(Default)]
struct JournalDigest<'a> {
    evictions: Vec<String>,
    taints: Vec<String>,
    others: Vec<String>,
    /// The routine entries, by the name of their kind.
    routine: BTreeMap<&'static str, Vec<&'a JournalEntry>>,
    /// The latest load taint of such a journal was for a resize, so its removal is not worth a line.
    load_taint_is_for_resize: bool,
}

impl<'a> JournalDigest<'a> {
    fn add(&mut self, entry: &'a JournalEntry) {
        let event = &entry.note;
        let is_routine = event.severity == Severity::Routine;
        match event.reason {
            EventReason::Amplify => self.add_routine("resize", entry),
            EventReason::AdvertiseBatch => self.add_routine("batch resize", entry),
            EventReason::Quota => self.add_routine("quota change", entry),
            EventReason::Taint if is_routine => self.add_routine("routine taint", entry),
            EventReason::Untaint if is_routine => {}
            EventReason::Taint if is_about_load_taint(event) => self.add_load_taint(entry),
            EventReason::Untaint if is_about_load_taint(event) && self.load_taint_is_for_resize => {
            }
            EventReason::Taint | EventReason::Untaint => self.taints.extend(entry_lines(entry)),
            EventReason::Evict | EventReason::EvictionFailed | EventReason::NothingToEvict => {
                self.evictions.extend(entry_lines(entry));
            }
            _ => self.others.extend(entry_lines(entry)),
        }
    }

    fn add_load_taint(&mut self, entry: &'a JournalEntry) {
        self.load_taint_is_for_resize = RESIZE_PHRASES
            .iter()
            .any(|phrase| entry.note.message.contains(phrase));

        if self.load_taint_is_for_resize {
            self.add_routine("routine taint", entry);
        } else {
            self.taints.extend(entry_lines(entry));
        }
    }

    fn add_routine(&mut self, kind: &'static str, entry: &'a JournalEntry) {
        self.routine.entry(kind).or_default().push(entry);
    }
}

/// Whether a `Taint` or `Untaint` Event is for the load taint. Its message begins with the key.
fn is_about_load_taint(event: &Event) -> bool {
    event.message.split([':', ' ']).next() == Some(Taint::Load.key())
}

fn entry_lines(entry: &JournalEntry) -> Vec<String> {
    let text = format!("  {:.0}  {}", entry.time, entry.note);
    wrapped(&text, ENTRY_INDENT)
}

/// Counts the entries of one kind, and quotes the start of the last.
fn routine_lines(kind: &str, entries: &[&JournalEntry]) -> Vec<String> {
    let Some(last) = entries.last() else {
        return Vec::new();
    };

    let count = pluralize(entries.len(), kind);
    let excerpt = first_clause(&last.note.message);
    let text = format!("  {count}, the last at {:.0}: {excerpt}", last.time);
    wrapped(&text, ROUTINE_INDENT)
}

/// Cuts a message off before its calculation.
fn first_clause(message: &str) -> &str {
    let first_sentence = message.split(". ").next().unwrap_or_default();
    first_sentence.split([';', '=']).next().unwrap_or_default()
}

/// Puts a title above the lines, unless there are none.
fn titled(title: &str, mut lines: Vec<String>) -> Vec<String> {
    if !lines.is_empty() {
        lines.insert(0, title.into());
    }
    lines
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn entry(reason: EventReason, message: &str) -> JournalEntry {
        JournalEntry::new(Timestamp::UNIX_EPOCH, Event::new(reason, message.into()))
    }

    #[test]
    fn an_eviction_leads_and_resizes_take_a_line() {
        let long_resize = format!(
            "allocatable cpu 3000m, memory 5Gi. {}",
            "a step; ".repeat(50)
        );
        let long_eviction = format!("evicted a/b, {}", "for a reason ".repeat(20));
        let untaint = entry(EventReason::Untaint, "plimsoll.dev/load no longer applies");
        let mut journal = Vec::new();
        for _ in 0..30 {
            journal.extend([
                entry(EventReason::Taint, "plimsoll.dev/load: its size is rising"),
                entry(EventReason::Amplify, &long_resize),
                untaint.clone(),
            ]);
        }
        journal.extend([
            entry(EventReason::Taint, "plimsoll.dev/load: cpu use is 1900m"),
            untaint,
            entry(EventReason::Evict, &long_eviction),
        ]);

        let lines = lines(&journal);

        assert_eq!(lines[2], "Evictions", "{lines:#?}");
        assert!(lines[3].contains("evicted a/b"), "{lines:#?}");
        assert!(lines.len() < 20, "{lines:#?}");
        assert!(lines.iter().all(|line| line.len() <= 100), "{lines:#?}");
        for phrase in ["30 resizes", "1900m", "no longer"] {
            let mentions = lines.iter().filter(|line| line.contains(phrase)).count();
            assert_eq!(mentions, 1, "{phrase:?} in {lines:#?}");
        }
    }
}
