//! What the agent and the controller both need to run as services: HTTP, metrics and signals.

pub mod http;
mod metrics;

use std::io;

pub use metrics::MetricsPage;
use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that completes on SIGTERM or SIGINT. The handlers are installed by this call,
/// so a signal that arrives before the future is first polled is not lost.
pub fn shutdown() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
