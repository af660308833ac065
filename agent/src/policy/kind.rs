//! The kinds of object that carry policy.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    NodeOvercommitConfig,
    NodeSchedulingConfig,
    AdminQoSConfiguration,
    KatalystCustomConfig,
    ColocationPolicy,
    /// Volcano's `volcano-agent-configuration`.
    ConfigMap,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
