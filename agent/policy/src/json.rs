//! Helpers for deserializing manifests as people write them, and as the API server reads them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// The fields of another project's schema that Plimsoll does not act on.
///
/// A struct collects them with `#[serde(flatten)]`, so that they are reported and not refused.
pub(crate) type UnknownFields = BTreeMap<String, Value>;

/// A string that may be written without quotes, so that YAML reads it as a number or a boolean.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct LenientString(pub String);

impl TryFrom<Value> for LenientString {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("expected text or a number"),
        }
    }
}

/// Removes every null field, at any depth. The API server too treats a null as a missing field.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
