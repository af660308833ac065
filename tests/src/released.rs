//! The names that releases made public, from each `names.tsv` under `tests/released`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

const LISTS: [&str; 2] = [
    include_str!("../released/25d6c97/names.tsv"),
    include_str!("../released/2865e21/names.tsv"),
];

/// The names of one kind, by their place.
pub fn released_names(kind: &str) -> Result<BTreeMap<&'static str, Vec<&'static str>>> {
    let mut names = BTreeMap::<_, Vec<&str>>::new();
    for line in LISTS.into_iter().flat_map(str::lines) {
        if let [found, place, name] = line.split('\t').collect::<Vec<_>>()[..]
            && found == kind
        {
            // A release lists again what it has kept of an earlier one's.
            let listed = names.entry(place).or_default();
            if !listed.contains(&name) {
                listed.push(name);
            }
        }
    }
    ensure!(!names.is_empty(), "no {kind} is listed");
    Ok(names)
}

/// Fails if what a command printed lacks one of these fields, each a path with dots.
pub fn has_fields(command: &str, printed: &str, fields: &[&str]) -> Result<()> {
    let printed = serde_json::Deserializer::from_str(printed)
        .into_iter()
        .next()
        .transpose()?;
    let printed: Value = printed.unwrap_or_else(|| "nothing".into());
    let gone: Vec<_> = fields.iter().filter(|path| !has(&printed, path)).collect();
    ensure!(gone.is_empty(), "`{command}` no longer prints {gone:?}");
    Ok(())
}

/// What is null or an empty list cannot show its fields.
fn has(value: &Value, path: &str) -> bool {
    let (field, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty() || items.iter().any(|item| has(item, path)),
        _ => value
            .get(field)
            .is_some_and(|inner| rest.is_empty() || has(inner, rest)),
    }
}
