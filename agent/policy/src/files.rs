//! Reads Kubernetes objects of any kind from files, folders and standard input.
//!
//! This is what `-f` means to every command. It takes what `kubectl` takes, within limits that keep
//! a damaged or hostile file from exhausting memory.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use plimsoll_core::text::{decode_by_bom, escape_control_chars};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

use crate::document::Document;

const MANIFEST_EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// The most that one file may hold.
const MAX_MEBIBYTES: u64 = 32;

// The limits of the YAML parser, which reads all but a stream of several JSON objects. Such a
// stream has no aliases, and serde_json limits its depth.
const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 100_000;
const MAX_VALUES: usize = 2_000_000;
/// The most parser events that YAML aliases may repeat in all.
const MAX_ALIAS_EVENTS: usize = 100_000;

/// A file or folder that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}", escape_control_chars(&format!("{origin}: {problem}")))]
pub struct ManifestError {
    origin: String,
    problem: ManifestProblem,
}

#[derive(Debug, thiserror::Error)]
enum ManifestProblem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("larger than the limit of {MAX_MEBIBYTES} MiB; split it")]
    TooLarge,
    #[error("not UTF-8 at byte {}; save the file as UTF-8", .0.valid_up_to())]
    Encoding(#[from] std::str::Utf8Error),
    #[error("{0}")]
    Syntax(String),
    #[error("document {number} holds something other than a Kubernetes object; each needs a kind")]
    NotAnObject { number: usize },
}

impl ManifestError {
    fn io(path: &Path, error: io::Error) -> Self {
        Self {
            origin: path.display().to_string(),
            problem: error.into(),
        }
    }
}

/// Reads the objects at each path in turn. The path `-` is standard input.
///
/// A list, such as a `PodList`, gives one document for each of its items.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, ManifestError> {
    let mut documents = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            documents.extend(read_documents("standard input", io::stdin())?);
        } else if path.is_dir() {
            let files = list_manifests(path).map_err(|error| ManifestError::io(path, error))?;
            for file in files {
                documents.extend(read_file(&file)?);
            }
        } else {
            documents.extend(read_file(path)?);
        }
    }
    Ok(documents)
}

/// Lists the manifests that are directly in `dir`, in the order of their names.
fn list_manifests(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_manifest = MANIFEST_EXTENSIONS
            .iter()
            .any(|extension| name.ends_with(extension));
        // Editors keep their copies under hidden names, and a mounted ConfigMap its `..data`.
        let is_hidden = name.starts_with('.');

        if is_manifest && !is_hidden && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }

    files.sort();
    Ok(files)
}

fn read_file(path: &Path) -> Result<Vec<Document>, ManifestError> {
    let file = File::open(path).map_err(|error| ManifestError::io(path, error))?;
    read_documents(&path.display().to_string(), file)
}

fn read_documents(origin: &str, input: impl Read) -> Result<Vec<Document>, ManifestError> {
    let objects = read_objects(input).map_err(|problem| ManifestError {
        origin: origin.into(),
        problem,
    })?;

    let documents = objects.into_iter().map(|value| Document {
        origin: origin.into(),
        value,
    });
    Ok(documents.collect())
}

fn read_objects(input: impl Read) -> Result<Vec<Value>, ManifestProblem> {
    let bytes = read_within_limit(input)?;
    let text = str::from_utf8(&bytes)?;

    // The YAML parser reads one JSON value, but refuses objects that stand back to back.
    let documents = if is_json_stream(text) {
        parse_json_stream(text)?
    } else {
        parse_yaml(text)?
    };

    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        flatten_lists(document, index + 1, &mut objects)?;
    }
    Ok(objects)
}

fn read_within_limit(input: impl Read) -> Result<Vec<u8>, ManifestProblem> {
    let max_bytes = MAX_MEBIBYTES << 20;

    // Reading one byte more than the limit shows whether the input goes on.
    let mut bytes = Vec::new();
    decode_by_bom(input)
        .take(max_bytes + 1)
        .read_to_end(&mut bytes)?;

    if bytes.len() as u64 > max_bytes {
        return Err(ManifestProblem::TooLarge);
    }
    Ok(bytes)
}

/// Whether `text` starts with a JSON object that another JSON value follows.
fn is_json_stream(text: &str) -> bool {
    let values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    text.trim_start().starts_with('{') && values.take(2).filter(Result::is_ok).count() == 2
}

fn parse_json_stream(text: &str) -> Result<Vec<Value>, ManifestProblem> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .collect::<Result<_, _>>()
        .map_err(|error| ManifestProblem::Syntax(error.to_string()))
}

fn parse_yaml(text: &str) -> Result<Vec<Value>, ManifestProblem> {
    let mut options = serde_saphyr::options! {
        with_snippet: false,
        // Kubectl reads `defaultMode: 0644` as octal.
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_VALUES,
            // A list or a map has an event for its start and one for its end.
            max_events: 2 * MAX_VALUES,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;

    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        ManifestProblem::Syntax(error.render_with_formatter(&UserMessageFormatter))
    })
}

/// Appends to `objects` each object in `value`, which is an object, an array, a `List` or null.
fn flatten_lists(
    mut value: Value,
    document_number: usize,
    objects: &mut Vec<Value>,
) -> Result<(), ManifestProblem> {
    if value.is_null() {
        return Ok(());
    }
    if let Value::Array(items) = value {
        for item in items {
            flatten_lists(item, document_number, objects)?;
        }
        return Ok(());
    }
    if !value["kind"].is_string() {
        return Err(ManifestProblem::NotAnObject {
            number: document_number,
        });
    }

    match take_list_items(&mut value) {
        Some(items) => flatten_lists(items, document_number, objects)?,
        None => objects.push(value),
    }
    Ok(())
}

/// Takes the `items` out of a `List`, or of a typed list such as a `PodList`.
fn take_list_items(list: &mut Value) -> Option<Value> {
    let item_kind = list["kind"].as_str()?.strip_suffix("List")?.to_owned();
    let mut items = list.get_mut("items")?.take();

    // The items of a typed list do not repeat their type.
    if !item_kind.is_empty()
        && let Value::Array(items) = &mut items
    {
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.entry("kind")
                .or_insert_with(|| item_kind.as_str().into());
            item.entry("apiVersion")
                .or_insert_with(|| list["apiVersion"].clone());
        }
    }
    Some(items)
}
