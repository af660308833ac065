//! The pages that need a token, and what a page's callers and its server agree on.

use std::time::Duration;

/// How long a caller reuses a token, and how long a server relies on its review of one.
pub(super) const TOKEN_REUSE_PERIOD: Duration = Duration::from_mins(5);

/// A page that is served only to a caller with a token for it.
#[derive(Clone, Copy, Debug)]
pub enum ProtectedPage {
    /// The agent's `/why`, which traces a pod.
    Why,
    /// The controller's `/history`, which has the workloads' past use.
    History,
}

impl ProtectedPage {
    /// The service account that the page's tokens are for. A Role of the same name grants the right
    /// to create them.
    pub(super) fn service_account(self) -> &'static str {
        match self {
            Self::Why => "plimsoll-why",
            Self::History => "plimsoll-history",
        }
    }

    pub(super) fn audience(self) -> &'static str {
        match self {
            Self::Why => "plimsoll.dev/why",
            Self::History => "plimsoll.dev/history",
        }
    }
}
