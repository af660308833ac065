//! Finds the `AdminQoSConfiguration`s that one may clash with, without looking at all the others.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Source, schema::Reach, selector};

/// Those that are in force, in classes: only objects of one class can clash.
#[derive(Default)]
pub(super) struct Taken(BTreeMap<(u8, i32), Class>);

#[derive(Default)]
struct Class {
    objects: Vec<(Source, Timestamp, Reach)>,
    /// For each key, the objects that need it to have one of some values, and those by value.
    keys: BTreeMap<String, Needing>,
}

type Needing = (BTreeSet<usize>, BTreeMap<String, Vec<usize>>);
type Needs = Vec<(String, Vec<String>)>;

/// Its class, and the values that it needs of each key. Nodes' names have the empty key.
fn needs(reach: &Reach) -> ((u8, i32), Needs) {
    match reach {
        Reach::Everywhere => ((0, 0), Vec::new()),
        Reach::Names { names, .. } => (
            (1, 0),
            vec![(String::new(), names.iter().cloned().collect())],
        ),
        Reach::Labels { selector, priority } => {
            let tests = selector::label_tests(selector.clone()).into_iter();
            let listed = tests.filter(|it| !it.negated && !it.values.is_empty());
            (
                (2, *priority),
                listed.map(|it| (it.key, it.values)).collect(),
            )
        }
    }
}

impl Taken {
    pub(crate) fn add(&mut self, source: Source, created: Timestamp, reach: &Reach) {
        let (class, needed) = needs(reach);
        let Class { objects, keys } = self.0.entry(class).or_default();
        for (key, values) in needed {
            let (all, by_value) = keys.entry(key).or_default();
            all.insert(objects.len());
            values
                .into_iter()
                .for_each(|value| by_value.entry(value).or_default().push(objects.len()));
        }
        objects.push((source, created, reach.clone()));
    }

    /// The error for the first that it clashes with.
    pub(crate) fn clash(&self, created: Timestamp, reach: &Reach) -> Option<String> {
        let (class, needed) = needs(reach);
        let Class { objects, keys } = self.0.get(&class)?;
        // Two that need different values of one key cannot meet.
        let by_key = needed.iter().filter_map(|(key, values)| {
            let (all, by_value) = keys.get(key)?;
            let sharing: Vec<_> = values
                .iter()
                .filter_map(|value| by_value.get(value))
                .collect();
            Some((
                objects.len() - all.len() + sharing.iter().map(|it| it.len()).sum::<usize>(),
                all,
                sharing,
            ))
        });
        let candidates: BTreeSet<usize> = match by_key.min_by_key(|it| it.0) {
            Some((_, all, sharing)) => {
                let free = (0..objects.len())
                    .filter(|index| !all.contains(index))
                    .take(objects.len() - all.len());
                sharing.into_iter().flatten().copied().chain(free).collect()
            }
            None => (0..objects.len()).collect(),
        };
        let mut others = candidates.into_iter().map(|index| &objects[index]);
        others.find_map(|(other, since, theirs)| reach.clash(created, theirs, *since, other))
    }
}
