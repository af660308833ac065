//! One object from a file.

use crate::KindExt;
use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Kind,
    api_resource::{OVERLAY, overlay_resource},
};
use plimsoll_core::{model::quantity, text::escape_control_chars};

/// The maps whose values are quantities.
const QUANTITIES: [&str; 14] = [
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
const TEXTS: [&str; 4] = ["labels", "annotations", "nodeSelector", "matchLabels"];

/// One object, and the file that held it.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub origin: String,
    pub value: Value,
}

/// An object that is no policy.
pub struct PassedOver {
    pub message: String,
    /// It looks as if it was meant to be one.
    pub is_error: bool,
}

impl Document {
    pub fn of_kind<'a>(all: &'a [Self], kind: &'a str) -> impl Iterator<Item = &'a Self> {
        all.iter()
            .filter(move |document| document.value["kind"] == kind)
    }

    pub fn passed_over(&self) -> Option<PassedOver> {
        if Kind::of(&self.value).is_some() || self.value["kind"] == OVERLAY {
            return None;
        }
        let policies = Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::ConfigMap);
        let known = policies.map(Kind::api_resource).chain([overlay_resource()]);
        let meant: Vec<_> = known
            .filter(|it| self.value["apiVersion"] == it.api_version)
            .collect();
        // Katalyst's `config` group, which two policies share, has many other kinds.
        let is_error = meant
            .first()
            .is_some_and(|it| !it.group.starts_with("config."));
        let kinds = Vec::from_iter(meant.into_iter().map(|it| it.kind)).join(" or ");
        let problem = if is_error {
            format!("kind: is unknown; write {kinds}")
        } else {
            "is no policy".into()
        };
        Some(PassedOver {
            message: format!("{}: {problem}", self.name()),
            is_error,
        })
    }

    /// As a Node or a Pod. As for `kubectl`, a quantity may be written as a number.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        self.parse_part(self.value.clone())
    }

    /// The same for a value that was taken from the object.
    pub fn parse_part<T: DeserializeOwned>(&self, mut value: Value) -> Result<T> {
        as_text(&mut value, "").map_err(|problem| anyhow!("{}: {problem}", self.name()))?;
        serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{}: {error}", self.name()))
    }

    pub fn name(&self) -> String {
        let [kind, name] = [&self.value["kind"], &self.value["metadata"]["name"]]
            .map(|text| text.as_str().unwrap_or_default());
        escape_control_chars(&format!("{}: {kind} {name}", self.origin))
    }
}

/// Turns bare numbers into text where Kubernetes holds text, and checks each quantity.
fn as_text(value: &mut Value, parent: &str) -> Result<(), String> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| as_text(item, "")),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, field)| {
            let is_quantity = QUANTITIES.contains(&parent)
                || name == "sizeLimit"
                || name.starts_with("katalyst.kubewharf.io/original_");
            if (is_quantity || TEXTS.contains(&parent)) && (field.is_number() || field.is_boolean())
            {
                *field = field.to_string().into();
            }
            match field.as_str().filter(|_| is_quantity) {
                Some(text) => quantity::count(text)
                    .map(drop)
                    .map_err(|why| format!("{parent}.{name}: {why}")),
                None => as_text(field, name),
            }
        }),
        _ => Ok(()),
    }
}
