//! Progress messages for an assessment that takes long.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tracing::info;

const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// A rate-limited log of what the command is doing. A quick run logs nothing.
pub(super) struct ProgressLog {
    last_logged: Cell<Instant>,
}

impl ProgressLog {
    pub(super) fn new() -> Self {
        Self {
            last_logged: Cell::new(Instant::now()),
        }
    }

    /// Logs the message, unless one was logged recently. The message is built only if it is logged.
    pub(super) fn report(&self, message: impl Fn() -> String) {
        if self.last_logged.get().elapsed() < LOG_INTERVAL {
            return;
        }
        self.last_logged.set(Instant::now());
        info!("{}", message());
    }
}
