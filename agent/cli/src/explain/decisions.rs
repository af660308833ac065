//! A node's journal for a reader: what cost a pod or closed the node first, and the routine summed up.

use std::collections::BTreeMap;

use crate::output::wrapped;
use plimsoll_core::{decide::EventReason, text::pluralize};
use plimsoll_node::state::JournalEntry;

/// The width of a time, and the space around it.
const INDENT: usize = 24;

/// The name of an entry's kind, if such entries are routine.
fn routine(entry: &JournalEntry, resizing: &mut bool) -> Option<&'static str> {
    let is_load = entry.note.message.split([':', ' ']).next()
        == Some(plimsoll_core::model::Taint::Load.key());
    Some(match entry.note.reason {
        EventReason::Amplify => "resize",
        EventReason::AdvertiseBatch => "batch offer",
        EventReason::Quota => "quota change",
        EventReason::Taint if is_load => {
            *resizing = ["its size is", "resources are changing"]
                .iter()
                .any(|it| entry.note.message.contains(it));
            return resizing.then_some("brief load taint");
        }
        EventReason::Untaint if is_load && *resizing => "",
        _ => return None,
    })
}

pub(super) fn lines(journal: &[JournalEntry]) -> Vec<String> {
    let show =
        |entry: &JournalEntry| wrapped(&format!("  {:.0}  {}", entry.time, entry.note), INDENT);
    let (mut evictions, mut taints, mut others) = (Vec::new(), Vec::new(), Vec::new());
    let (mut sums, mut resizing) = (BTreeMap::new(), false);
    for entry in journal {
        match (routine(entry, &mut resizing), entry.note.reason) {
            (Some(""), _) => {}
            (Some(kind), _) => {
                let count = sums.get(kind).map_or(0, |sum: &(usize, _)| sum.0);
                sums.insert(kind, (count + 1, entry));
            }
            (_, EventReason::Evict | EventReason::EvictionFailed | EventReason::NothingToEvict) => {
                evictions.extend(show(entry))
            }
            (_, EventReason::Taint | EventReason::Untaint) => taints.extend(show(entry)),
            _ => others.extend(show(entry)),
        }
    }
    let sum = |(kind, (count, last)): (_, (_, &JournalEntry))| {
        let gist = last
            .note
            .message
            .split(". ")
            .flat_map(|it| it.split([';', '=']))
            .next()
            .unwrap_or_default();
        wrapped(
            &format!(
                "  {}, the last at {:.0}: {gist}",
                pluralize(count, kind),
                last.time
            ),
            4,
        )
    };
    let routine = sums.into_iter().flat_map(sum).collect();
    let mut lines = vec![format!("Decisions: {}", journal.len()), String::new()];
    for (title, items) in [
        ("Evictions", evictions),
        ("Taints", taints),
        ("Other decisions", others),
        ("Routine, all of which is in -o json", routine),
    ] {
        lines.extend(
            (!items.is_empty())
                .then(|| [vec![title.into()], items, vec![String::new()]].concat())
                .into_iter()
                .flatten(),
        );
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_core::decide::Event;

    #[test]
    fn an_eviction_leads_and_resizes_take_a_line() {
        let entry = |action, message: &str| {
            JournalEntry::new(Default::default(), Event::new(action, message.into()))
        };
        let resize = [
            entry(EventReason::Taint, "plimsoll.dev/load: its size is rising"),
            entry(
                EventReason::Amplify,
                &format!(
                    "allocatable cpu 3000m, memory 5Gi. {}",
                    "a step; ".repeat(50)
                ),
            ),
            entry(EventReason::Untaint, "plimsoll.dev/load no longer applies"),
        ];
        let mut journal: Vec<_> = resize.iter().cycle().take(90).cloned().collect();
        journal.push(entry(
            EventReason::Taint,
            "plimsoll.dev/load: cpu use is 1900m",
        ));
        journal.push(entry(
            EventReason::Untaint,
            "plimsoll.dev/load no longer applies",
        ));
        journal.push(entry(
            EventReason::Evict,
            &format!("evicted a/b, {}", "for a reason ".repeat(20)),
        ));
        let lines = lines(&journal);
        assert!(
            lines[2] == "Evictions" && lines[3].contains("evicted a/b"),
            "{lines:#?}"
        );
        assert!(
            lines.len() < 20 && lines.iter().all(|line| line.len() <= 100),
            "{lines:#?}"
        );
        let count = |part| lines.iter().filter(|line| line.contains(part)).count();
        assert_eq!(
            [count("30 resizes"), count("1900m"), count("no longer")],
            [1, 1, 1]
        );
    }
}
