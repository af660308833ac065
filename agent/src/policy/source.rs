//! Where a rule was written down.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::kind::{AnyKind, Kind};

/// `Source` is released and can gain no variant, so a `BalancePolicy` is a flag that begins so.
const BALANCE: &str = "BalancePolicy/";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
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

/// In JSON, objects of every kind look alike.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Written {
    Object {
        kind: AnyKind,
        namespace: Option<String>,
        name: String,
    },
    Flag(String),
    Default,
}

impl Source {
    pub(crate) fn of(kind: AnyKind, namespace: Option<String>, name: String) -> Self {
        match kind {
            AnyKind::Released(kind) => Self::Object {
                kind,
                namespace,
                name,
            },
            AnyKind::BalancePolicy => Self::Flag(format!("{BALANCE}{name}")),
        }
    }

    /// The kind, namespace and name, if it is an object.
    pub(crate) fn object(&self) -> Option<(AnyKind, Option<&str>, &str)> {
        match self {
            Self::Object {
                kind,
                namespace,
                name,
            } => Some(((*kind).into(), namespace.as_deref(), name)),
            Self::Flag(flag) => Some((AnyKind::BalancePolicy, None, flag.strip_prefix(BALANCE)?)),
            Self::Default => None,
        }
    }

    pub(crate) fn is_balance(&self) -> bool {
        matches!(self.object(), Some((AnyKind::BalancePolicy, ..)))
    }
}

impl From<Written> for Source {
    fn from(written: Written) -> Self {
        match written {
            Written::Object {
                kind,
                namespace,
                name,
            } => Self::of(kind, namespace, name),
            Written::Flag(flag) => Self::Flag(flag),
            Written::Default => Self::Default,
        }
    }
}

impl From<Source> for Written {
    fn from(source: Source) -> Self {
        match source {
            Source::Object {
                kind,
                namespace,
                name,
            } => Self::Object {
                kind: kind.into(),
                namespace,
                name,
            },
            Source::Flag(flag) => match flag.strip_prefix(BALANCE).map(String::from) {
                Some(name) => Self::Object {
                    kind: AnyKind::BalancePolicy,
                    namespace: None,
                    name,
                },
                None => Self::Flag(flag),
            },
            Source::Default => Self::Default,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.clone().into() {
            Written::Object {
                kind,
                namespace: None,
                name,
            } => write!(f, "{kind} {name}"),
            Written::Object {
                kind,
                namespace: Some(namespace),
                name,
            } => {
                write!(f, "{kind} {namespace}/{name}")
            }
            Written::Flag(flag) => write!(f, "flag {flag}"),
            Written::Default => f.write_str("the default for an amplified node"),
        }
    }
}
