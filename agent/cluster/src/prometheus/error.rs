//! Why a query to Prometheus failed, in the terms that decide what to try next.

use std::time::Duration;

/// A failed query. The message follows the server's name.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct QueryError {
    pub(super) kind: FailureKind,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FailureKind {
    /// The same query may work later. The server may have said how much later.
    Transient {
        retry_after: Option<Duration>,
    },
    /// A query for less may work.
    TooLarge,
    /// The server holds nothing that old.
    BeyondRetention,
    Permanent,
}

impl FailureKind {
    pub(super) const TRANSIENT: Self = Self::Transient { retry_after: None };

    pub(super) fn because(self, message: impl Into<String>) -> QueryError {
        QueryError {
            kind: self,
            message: message.into(),
        }
    }
}
