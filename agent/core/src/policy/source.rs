//! Where a rule was written down.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Kind;

/// The object or flag that a rule comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Object {
        kind: Kind,
        namespace: Option<String>,
        name: String,
    },
    Flag(String),
    /// No policy: every amplified node has the rule.
    Default,
}

impl Source {
    /// Returns the kind, namespace and name, if the source is an object.
    pub fn object(&self) -> Option<(Kind, Option<&str>, &str)> {
        match self {
            Self::Object {
                kind,
                namespace,
                name,
            } => Some((*kind, namespace.as_deref(), name)),
            Self::Flag(_) | Self::Default => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object {
                kind,
                namespace: None,
                name,
            } => write!(f, "{kind} {name}"),
            Self::Object {
                kind,
                namespace: Some(namespace),
                name,
            } => {
                write!(f, "{kind} {namespace}/{name}")
            }
            Self::Flag(flag) => write!(f, "flag {flag}"),
            Self::Default => f.write_str("the default for an amplified node"),
        }
    }
}
