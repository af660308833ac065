//! The identity of the object or flag that set a rule, which Events and `explain` name.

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
    /// A command-line flag, such as `--stop-line-cpu`.
    Flag(String),
    /// No policy: every amplified node has the rule.
    Default,
}

/// The borrowed fields of a [`Source::Object`].
#[derive(Clone, Copy, Debug)]
pub struct SourceObject<'a> {
    pub kind: Kind,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl Source {
    /// Returns the Kubernetes object, unless the source is a flag or the default.
    pub fn object(&self) -> Option<SourceObject<'_>> {
        match self {
            Self::Object {
                kind,
                namespace,
                name,
            } => Some(SourceObject {
                kind: *kind,
                namespace: namespace.as_deref(),
                name,
            }),
            Self::Flag(_) | Self::Default => None,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object {
                kind,
                namespace,
                name,
            } => match namespace {
                Some(namespace) => write!(f, "{kind} {namespace}/{name}"),
                None => write!(f, "{kind} {name}"),
            },
            Self::Flag(flag) => write!(f, "flag {flag}"),
            Self::Default => f.write_str("the default for an amplified node"),
        }
    }
}
