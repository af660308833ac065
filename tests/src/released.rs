//! The names that earlier releases made public, which every later one must keep.
//!
//! Each release has a `names.tsv` under `tests/released`. A line of it holds a kind, such as
//! `flag`; a place, such as a command; and the name. The `README.md` there lists the kinds.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Deserializer, Value};

const NAME_LISTS: [&str; 2] = [
    include_str!("../released/25d6c97/names.tsv"),
    include_str!("../released/2865e21/names.tsv"),
];

/// Returns all releases' names of one kind, grouped by their place.
pub fn released_names(kind: &str) -> Result<BTreeMap<&'static str, Vec<&'static str>>> {
    let mut names_by_place: BTreeMap<&str, Vec<&str>> = BTreeMap::new();

    for line in NAME_LISTS.into_iter().flat_map(str::lines) {
        let columns: Vec<&str> = line.split('\t').collect();
        let [line_kind, place, name] = columns[..] else {
            continue;
        };
        if line_kind != kind {
            continue;
        }

        // A release lists again the names that it has kept from an earlier one.
        let names = names_by_place.entry(place).or_default();
        if !names.contains(&name) {
            names.push(name);
        }
    }

    ensure!(!names_by_place.is_empty(), "no {kind} is listed");
    Ok(names_by_place)
}

/// Fails unless the first JSON value in `output`, which `command` printed, has all of `fields`.
/// Each field is a path with dots.
pub fn has_fields(command: &str, output: &str, fields: &[&str]) -> Result<()> {
    let printed = match Deserializer::from_str(output).into_iter::<Value>().next() {
        Some(parsed) => parsed?,
        // Empty output must lack every field, as a string does. Null would pass.
        None => Value::from("nothing"),
    };

    let missing: Vec<_> = fields
        .iter()
        .filter(|path| !has_path(&printed, path))
        .collect();
    ensure!(
        missing.is_empty(),
        "`{command}` no longer prints {missing:?}"
    );
    Ok(())
}

/// Returns whether `value` has the field at `path`. In a list, one item with the field is enough.
/// Null and an empty list cannot show their fields, so they pass.
fn has_path(value: &Value, path: &str) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty() || items.iter().any(|item| has_path(item, path)),
        _ => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            value
                .get(field)
                .is_some_and(|inner| rest.is_empty() || has_path(inner, rest))
        }
    }
}
