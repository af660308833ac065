//! A Kubernetes object of any kind, as untyped JSON.
//!
//! [`files::read`](crate::files::read) produces documents. A command hands the policies among them
//! to a [`PolicySet`](crate::PolicySet), and parses others, such as Nodes and Pods, by itself.

use anyhow::{Result, anyhow};
use kube::api::ApiResource;
use plimsoll_core::{model::quantity, policy::Kind, text::escape_control_chars};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    api_resource::{KindExt, OVERLAY_KIND, overlay_resource},
    diagnostics::without_rust_types,
};

/// The names of the maps whose values are quantities.
const QUANTITY_MAPS: [&str; 14] = [
    "requests",
    "limits",
    "overhead",
    "allocatedResources",
    "capacity",
    "allocatable",
    "podFixed",
    "default",
    "defaultRequest",
    "min",
    "max",
    "maxLimitRequestRatio",
    "kubeReserved",
    "systemReserved",
];
/// The names of the maps whose values are plain strings.
const STRING_MAPS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];

/// A Kubernetes object, and where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The source of the object as messages name it, which is usually the path of a file.
    pub origin: String,
    pub value: Value,
}

/// The reason why a document is not loaded as a policy.
pub struct SkipReason {
    pub message: String,
    /// Whether the document seems to be a policy whose `kind` is misspelled.
    pub is_error: bool,
}

impl Document {
    /// Returns the documents that have this `kind`.
    pub fn of_kind<'a>(documents: &'a [Self], kind: &'a str) -> impl Iterator<Item = &'a Self> {
        documents
            .iter()
            .filter(move |document| document.value["kind"] == kind)
    }

    /// Returns the origin, the kind and the name, as a prefix for messages.
    pub fn name(&self) -> String {
        let kind = self.value["kind"].as_str().unwrap_or_default();
        let name = self.value["metadata"]["name"].as_str().unwrap_or_default();
        escape_control_chars(&format!("{}: {kind} {name}", self.origin))
    }

    /// Explains why the document is skipped, unless it is a policy or an overlay.
    pub fn skip_reason(&self) -> Option<SkipReason> {
        if Kind::of(&self.value).is_some() || self.value["kind"] == OVERLAY_KIND {
            return None;
        }

        let likely_kinds = self.likely_kinds();
        let is_error = !likely_kinds.is_empty();
        let problem = if is_error {
            format!("kind: is unknown; write {}", likely_kinds.join(" or "))
        } else {
            "is not a policy".into()
        };

        Some(SkipReason {
            message: format!("{}: {problem}", self.name()),
            is_error,
        })
    }

    /// Returns the kinds that the author probably meant, going by the `apiVersion`.
    fn likely_kinds(&self) -> Vec<String> {
        custom_resources()
            .filter(|resource| self.value["apiVersion"] == resource.api_version)
            // Katalyst's `config` group has many kinds besides the two that are policies.
            .filter(|resource| !resource.group.starts_with("config."))
            .map(|resource| resource.kind)
            .collect()
    }

    /// Deserializes the object, such as a Node or a Pod.
    ///
    /// As with `kubectl`, a quantity may be written as a number.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        self.parse_part(self.value.clone())
    }

    /// Deserializes a value that was taken from the object. An error names the object.
    pub fn parse_part<T: DeserializeOwned>(&self, mut part: Value) -> Result<T> {
        normalize_scalars(&mut part, "")
            .map_err(|problem| anyhow!("{}: {problem}", self.name()))?;
        serde_path_to_error::deserialize(part).map_err(|error| {
            let problem = without_rust_types(&error.to_string());
            anyhow!("{}: {problem}", self.name())
        })
    }
}

/// Returns every custom resource that Plimsoll reads.
fn custom_resources() -> impl Iterator<Item = ApiResource> {
    Kind::ALL
        .into_iter()
        .filter(|kind| *kind != Kind::ConfigMap)
        .map(Kind::api_resource)
        .chain([overlay_resource()])
}

/// Turns numbers and booleans into strings where Kubernetes has strings, and checks each quantity.
///
/// `parent` is the name of the field that holds `value`. It is empty for the root and list items.
fn normalize_scalars(value: &mut Value, parent: &str) -> Result<(), String> {
    match value {
        Value::Array(items) => {
            for item in items {
                normalize_scalars(item, "")?;
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                normalize_field(parent, name, field)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn normalize_field(parent: &str, name: &str, field: &mut Value) -> Result<(), String> {
    let holds_quantity = QUANTITY_MAPS.contains(&parent)
        || name == "sizeLimit"
        || name.starts_with("katalyst.kubewharf.io/original_");
    let holds_string = holds_quantity || STRING_MAPS.contains(&parent);

    if holds_string && (field.is_number() || field.is_boolean()) {
        *field = Value::String(field.to_string());
    }
    if holds_quantity && let Some(text) = field.as_str() {
        quantity::count(text).map_err(|problem| format!("{parent}.{name}: {problem}"))?;
    }

    normalize_scalars(field, name)
}
