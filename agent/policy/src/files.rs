//! Reads Kubernetes objects of any kind from files, folders and standard input.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

use super::Document;
use plimsoll_core::text::{decode_by_bom, escape_control_chars};

const MAX_MEBIBYTES: u64 = 32;
const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 100_000;
const MAX_VALUES: usize = 2_000_000;
/// How many parser events aliases may repeat in all.
const MAX_REPEATED: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("{}", escape_control_chars(&format!("{origin}: {problem}")))]
pub struct Error {
    pub origin: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("larger than the limit of {MAX_MEBIBYTES} MiB; split it")]
    TooLarge,
    #[error("not UTF-8 at byte {}; save the file as UTF-8", .0.valid_up_to())]
    Encoding(#[from] std::str::Utf8Error),
    #[error("{0}")]
    Syntax(String),
    #[error("document {0} holds something that is no Kubernetes object; each needs a kind")]
    NoObject(usize),
}

/// Reads each path in turn. `-` is standard input, and lists are taken apart.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            documents.extend(read_one("standard input".into(), Ok(io::stdin()))?);
            continue;
        }
        let files = if path.is_dir() {
            manifests_in(path)
        } else {
            Ok(vec![path.clone()])
        };
        let failed = |why: io::Error| Error {
            origin: path.display().to_string(),
            problem: why.into(),
        };
        for file in files.map_err(failed)? {
            documents.extend(read_one(file.display().to_string(), File::open(&file))?);
        }
    }
    Ok(documents)
}

/// Hidden names are left out: editors keep copies under them, and a mounted ConfigMap its `..data`.
fn manifests_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let manifest = [".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| name.ends_with(ending));
        if manifest && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn read_one(origin: String, input: io::Result<impl Read>) -> Result<Vec<Document>, Error> {
    let values = input.map_err(Problem::from).and_then(objects);
    let values = values.map_err(|problem| Error {
        origin: origin.clone(),
        problem,
    })?;
    Ok(values
        .into_iter()
        .map(|value| Document {
            origin: origin.clone(),
            value,
        })
        .collect())
}

fn objects(input: impl Read) -> Result<Vec<Value>, Problem> {
    let mut bytes = Vec::new();
    let limit = MAX_MEBIBYTES << 20;
    if decode_by_bom(input)
        .take(limit + 1)
        .read_to_end(&mut bytes)? as u64
        > limit
    {
        return Err(Problem::TooLarge);
    }
    let mut options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_REPEATED;
    // JSON is YAML too, but for objects back to back.
    let text = str::from_utf8(&bytes)?;
    let stream = || serde_json::Deserializer::from_str(text);
    let documents: Vec<Value> = match stream().into_iter::<IgnoredAny>().take(2).flatten().count() {
        2 if text.trim_start().starts_with('{') => (stream().into_iter().collect::<Result<_, _>>())
            .map_err(|why| Problem::Syntax(why.to_string()))?,
        _ => serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|why| Problem::Syntax(why.render_with_formatter(&UserMessageFormatter)))?,
    };
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        unpack(document, &mut objects).ok_or(Problem::NoObject(index + 1))?;
    }
    Ok(objects)
}

fn unpack(mut value: Value, objects: &mut Vec<Value>) -> Option<()> {
    match value {
        Value::Null => return Some(()),
        Value::Array(items) => return items.into_iter().try_for_each(|item| unpack(item, objects)),
        _ => {}
    }
    let item_kind = value["kind"]
        .as_str()?
        .strip_suffix("List")
        .map(str::to_owned);
    let Some((item_kind, mut items)) = item_kind.zip(value.get_mut("items").map(Value::take))
    else {
        objects.push(value);
        return Some(());
    };
    // The items of a typed list, such as a PodList, do not repeat their type.
    if !item_kind.is_empty() {
        for item in items
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            item.entry("kind")
                .or_insert_with(|| item_kind.as_str().into());
            item.entry("apiVersion")
                .or_insert_with(|| value["apiVersion"].clone());
        }
    }
    unpack(items, objects)
}
